//! The agent behind gRPC. Each call is carried out off the async threads.

use std::fmt::Display;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use ration_api::{Action, Fleet, Gate, Identity, LARGEST_REQUEST_BYTES, NodeView, api_routes};
use ration_proto::v1::agent_service_server::{AgentService, AgentServiceServer, SERVICE_NAME};
use ration_proto::v1::{self as api};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::codegen::http::{Extensions, HeaderMap};
use tonic::transport::server::UdsConnectInfo;
use tonic::{Request, Response, Status};

use super::{calls, view};
use crate::model::{self, Error, ErrorKind, Notice};
use crate::runtime::Handle;
use crate::sources::local::Caller;

type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Service {
    pub(super) handle: Handle,
    /// For callers on the network. Without one, they come through the socket, whose mode lets them in.
    pub(super) gate: Option<Gate>,
}

fn failed(error: impl Display) -> Error {
    ErrorKind::Failed.because(format!("cannot serve the API: {error}"))
}

/// Serves the API on the socket.
pub(crate) async fn serve(handle: Handle, listener: UnixListener) -> model::Result<()> {
    let service = Arc::new(Service { handle, gate: None });
    let own = AgentServiceServer::from_arc(Arc::clone(&service))
        .max_decoding_message_size(LARGEST_REQUEST_BYTES);
    let routes = api_routes(service, &[SERVICE_NAME]).await.map_err(failed)?.add_service(own);
    let incoming =
        UnixListenerStream::new(tokio::net::UnixListener::from_std(listener).map_err(failed)?);
    let incoming = incoming.then(async |accepted| {
        // Out of descriptors, most likely. Trying again at once would spin.
        if accepted.is_err() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        accepted
    });
    tonic::transport::Server::builder()
        .add_routes(routes)
        .serve_with_incoming(incoming)
        .await
        .map_err(failed)
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error.kind() {
            ErrorKind::Invalid => Self::invalid_argument(message),
            ErrorKind::NotFound => Self::not_found(message),
            ErrorKind::Conflict => Self::already_exists(message),
            ErrorKind::Denied => Self::permission_denied(message),
            ErrorKind::Exhausted => Self::resource_exhausted(message),
            ErrorKind::Failed => Self::failed_precondition(message),
        }
    }
}

fn caller(connection: &Extensions) -> Result<Caller, Status> {
    let peer = connection.get::<UdsConnectInfo>().and_then(|info| info.peer_cred);
    let peer = peer.ok_or_else(|| Status::unauthenticated("the caller is unknown"))?;
    Ok(Caller { uid: peer.uid(), pid: peer.pid().and_then(|pid| pid.try_into().ok()).unwrap_or(0) })
}

impl Service {
    async fn answer<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        work: fn(&Handle, &Q, Caller) -> model::Result<A>,
    ) -> Answer<A> {
        let caller = caller(request.extensions())?;
        let answer = self.handle.blocking(move |handle| work(handle, request.get_ref(), caller));
        Ok(Response::new(answer.await?))
    }

    pub(super) async fn view(&self) -> Result<NodeView, Status> {
        Ok(self.handle.blocking(view::node).await?)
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
        Ok(self.handle.blocking(move |handle| calls::change(handle, &command)).await?)
    }

    async fn follow(&self, pod: &api::Pod) {
        self.handle.tell(Notice::Watched(pod.full_name()));
    }
}

#[tonic::async_trait]
impl AgentService for Service {
    async fn add_pod(&self, request: Request<api::AddPodRequest>) -> Answer<api::AddPodResponse> {
        self.answer(request, calls::add).await
    }

    async fn start_pod(
        &self,
        request: Request<api::StartPodRequest>,
    ) -> Answer<api::StartPodResponse> {
        self.answer(request, calls::start).await
    }

    async fn remove_pods(
        &self,
        request: Request<api::RemovePodsRequest>,
    ) -> Answer<api::RemovePodsResponse> {
        self.answer(request, calls::remove).await
    }
}
