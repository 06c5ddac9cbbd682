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

use super::{calls, jobs, usage, view};
use crate::host::users;
use crate::model::{self, Asker, Error, ErrorKind, Notice, User};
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

    /// With no user, for root, or for whoever a collector has let through.
    pub(super) async fn change_for(
        &self,
        user: Option<User>,
        command: api::Command,
    ) -> Result<api::Pod, Status> {
        let asker = user.map_or(Asker::Operator(command.who.clone()), Asker::User);
        Ok(self.handle.blocking(move |handle| calls::change(handle, &command, asker)).await?)
    }

    pub(super) async fn report(&self) -> Result<api::Report, Status> {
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
        // A user database on the network can be slow.
        let name = self.handle.blocking(move |_| Ok(users::user(caller.uid).name)).await?;
        Ok(Identity { name, node: None, may_force: caller.is_operator(), uid: Some(caller.uid) })
    }

    async fn nodes(&self) -> Result<Vec<NodeView>, Status> {
        Ok(vec![self.report().await?.into()])
    }

    async fn change(
        &self,
        _node: &str,
        command: api::Command,
        caller: &Identity,
    ) -> Result<api::Pod, Status> {
        let user = caller
            .uid
            .filter(|_| !caller.may_force)
            .map(|uid| User { uid, name: caller.name.clone() });
        self.change_for(user, command).await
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
        self.answer(request, jobs::start).await
    }

    async fn finish_pod(
        &self,
        request: Request<api::FinishPodRequest>,
    ) -> Answer<api::FinishPodResponse> {
        self.answer(request, jobs::finish).await
    }

    async fn start_login(
        &self,
        request: Request<api::StartLoginRequest>,
    ) -> Answer<api::StartPodResponse> {
        let answer = self.answer(request, jobs::log_in).await;
        answer.inspect_err(|why| tracing::warn!(why = why.message(), "a login has no budget"))
    }

    async fn get_usage(
        &self,
        request: Request<api::GetUsageRequest>,
    ) -> Answer<api::GetUsageResponse> {
        self.answer(request, usage::totals).await
    }

    async fn list_jobs(
        &self,
        request: Request<api::ListJobsRequest>,
    ) -> Answer<api::ListJobsResponse> {
        self.answer(request, usage::jobs).await
    }

    async fn remove_pods(
        &self,
        request: Request<api::RemovePodsRequest>,
    ) -> Answer<api::RemovePodsResponse> {
        self.answer(request, calls::remove).await
    }
}
