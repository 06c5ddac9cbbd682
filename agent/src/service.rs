//! The agent behind the API: each call goes to the [`Agent`], off the async threads.

use std::sync::Arc;

use ration_api::{Action, Fleet, Gate, Identity, NodeView};
use ration_proto::v1::agent_service_server::AgentService;
use ration_proto::v1::{self as api};
use tonic::codegen::http::{Extensions, HeaderMap};
use tonic::transport::server::UdsConnectInfo;
use tonic::{Request, Response, Status};

use crate::admission::Caller;
use crate::agent::Agent;
use crate::error;

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct Service {
    pub(crate) agent: Arc<Agent>,
    /// For callers on the network. Without one, they come through the socket, whose mode lets them in.
    pub(crate) gate: Option<Gate>,
}

fn caller(connection: &Extensions) -> Result<Caller, Status> {
    let peer = connection.get::<UdsConnectInfo>().and_then(|info| info.peer_cred);
    let peer = peer.ok_or_else(|| Status::unauthenticated("the caller is unknown"))?;
    Ok(Caller { uid: peer.uid(), pid: peer.pid().and_then(|pid| pid.try_into().ok()).unwrap_or(0) })
}

impl Service {
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Agent) -> error::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let agent = Arc::clone(&self.agent);
        let done = tokio::task::spawn_blocking(move || work(&agent)).await;
        Ok(done.map_err(|error| Status::internal(error.to_string()))??)
    }

    async fn answer<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        work: fn(&Agent, &Q, Caller) -> error::Result<A>,
    ) -> Answer<A> {
        let caller = caller(request.extensions())?;
        self.blocking(move |agent| work(agent, request.get_ref(), caller)).await.map(Response::new)
    }

    pub(crate) async fn view(&self) -> Result<NodeView, Status> {
        self.blocking(Agent::view).await
    }
}

#[tonic::async_trait]
impl Fleet for Service {
    async fn authorize(
        &self,
        headers: &HeaderMap,
        connection: &Extensions,
        action: Action,
    ) -> Result<Identity, Status> {
        if let Some(gate) = &self.gate {
            return gate.check(headers, connection, action).await;
        }
        let caller = caller(connection)?;
        Ok(Identity {
            name: format!("uid {}", caller.uid),
            node: None,
            may_force: caller.is_operator(),
        })
    }

    async fn nodes(&self) -> Result<Vec<NodeView>, Status> {
        Ok(vec![self.view().await?])
    }

    async fn change(&self, _node: &str, command: api::Command) -> Result<api::Pod, Status> {
        self.blocking(move |agent| agent.carry_out(&command)).await
    }

    async fn follow(&self, pod: &api::Pod) {
        let name = pod.full_name();
        // The pod may have ended since.
        let _ = self.blocking(move |agent| agent.pod(&name)).await;
    }
}

#[tonic::async_trait]
impl AgentService for Service {
    async fn add_pod(&self, request: Request<api::AddPodRequest>) -> Answer<api::AddPodResponse> {
        self.answer(request, Agent::add).await
    }

    async fn start_pod(
        &self,
        request: Request<api::StartPodRequest>,
    ) -> Answer<api::StartPodResponse> {
        self.answer(request, Agent::start_pod).await
    }

    async fn remove_pods(
        &self,
        request: Request<api::RemovePodsRequest>,
    ) -> Answer<api::RemovePodsResponse> {
        self.answer(request, Agent::remove).await
    }
}
