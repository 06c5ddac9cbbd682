//! `PodService`, with health checks and reflection, over any [`Fleet`].

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ration_proto::v1::command::Change;
use ration_proto::v1::pod_service_server::{PodService, PodServiceServer};
use ration_proto::v1::{self as api, Pod};
use tokio::sync::Semaphore;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_stream::wrappers::IntervalStream;
use tokio_stream::{Stream, StreamExt};
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::error::Error;
use crate::fleet::{Action, Fleet, Identity};
use crate::query;

/// The limit on every request but an agent's report.
pub const LARGEST_REQUEST_BYTES: usize = 64 << 10;
const MOST_WATCHES: usize = 256;
/// A watch is authorized when it starts, so it does not last for ever.
const LONGEST_WATCH: Duration = Duration::from_secs(30 * 60);

type Answer<T> = Result<Response<T>, Status>;

struct Service<F> {
    fleet: Arc<F>,
    watches: Arc<Semaphore>,
}

/// The routes that every server has. `services` names the others that it adds.
pub async fn api_routes<F: Fleet>(fleet: Arc<F>, services: &[&str]) -> Result<Routes, Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let mut reflected = Vec::new();
    for &name in [api::pod_service_server::SERVICE_NAME].iter().chain(services) {
        reporter.set_service_status(name, tonic_health::ServingStatus::Serving).await;
        reflected.push(name);
    }
    reflected.push(tonic_health::pb::health_server::SERVICE_NAME);
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(api::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        reflected.iter().fold(builder, |builder, name| builder.with_service_name(*name))
    };
    let failed = |error| Error(format!("cannot describe the API: {error}"));
    let pods =
        PodServiceServer::new(Service { fleet, watches: Arc::new(Semaphore::new(MOST_WATCHES)) });
    Ok(Routes::new(pods.max_decoding_message_size(LARGEST_REQUEST_BYTES))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(failed)?)
        .add_service(reflection().build_v1alpha().map_err(failed)?))
}

/// A request's name, namespace and node.
type Named<'a> = [&'a str; 3];

impl<F: Fleet> Service<F> {
    async fn authorize<T>(&self, request: &Request<T>, action: Action) -> Result<Identity, Status> {
        self.fleet.authorize(request.metadata().as_ref(), request.extensions(), action).await
    }

    /// Nothing is said about a pod, not even that it exists, before the caller is known to be allowed.
    async fn find<T>(
        &self,
        request: &Request<T>,
        [name, namespace, node]: Named<'_>,
        action: fn(String) -> Action,
    ) -> Result<Pod, Status> {
        let scope = name.split_once('/').map_or(namespace, |(namespace, _)| namespace);
        let caller = self.authorize(request, action(scope.to_owned())).await?;
        let nodes = self.fleet.nodes().await?;
        let own = caller.uid.and_then(|_| query::own_namesake(&nodes, name, &caller.name));
        own.map_or_else(|| query::locate(&nodes, name, namespace, node), Ok)
    }

    async fn change<T>(
        &self,
        request: &Request<T>,
        named: Named<'_>,
        change: Change,
        force: bool,
    ) -> Answer<Pod> {
        let pod = self.find(request, named, Action::Change).await?;
        // The pod may turn out to have no namespace, and overbooking a node affects all of them.
        let scope = if force { String::new() } else { pod.namespace.clone() };
        let caller = self.authorize(request, Action::Change(scope)).await?;
        if force && !caller.may_force {
            return Err(Status::permission_denied("only root may book past the node's tokens"));
        }
        let claimed = request.metadata().get("ration-user").and_then(|user| user.to_str().ok());
        let who = claimed.map_or(caller.name.clone(), |user| {
            format!("{}, who says they are {user:.100}", caller.name)
        });
        let command =
            api::Command { id: 0, pod: pod.full_name(), who, change: Some(change), force };
        self.fleet.change(&pod.node, command, &caller).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl<F: Fleet> PodService for Service<F> {
    type WatchPodsStream =
        Pin<Box<dyn Stream<Item = Result<api::WatchPodsResponse, Status>> + Send>>;

    async fn list_pods(
        &self,
        request: Request<api::ListPodsRequest>,
    ) -> Answer<api::ListPodsResponse> {
        self.authorize(&request, Action::Read(request.get_ref().namespace.clone())).await?;
        query::page(&self.fleet.nodes().await?, request.get_ref()).map(Response::new)
    }

    async fn get_pod(&self, request: Request<api::GetPodRequest>) -> Answer<Pod> {
        let api::GetPodRequest { name, namespace, node } = request.get_ref();
        let pod = self.find(&request, [name, namespace, node], Action::Read).await?;
        self.fleet.follow(&pod).await;
        Ok(Response::new(pod))
    }

    /// A list is made only when the reader is ready for it, so one that stops reading costs nothing.
    async fn watch_pods(
        &self,
        request: Request<api::WatchPodsRequest>,
    ) -> Answer<Self::WatchPodsStream> {
        self.authorize(&request, Action::Read(request.get_ref().namespace.clone())).await?;
        let api::WatchPodsRequest {
            interval_seconds,
            namespace,
            node,
            label_selector,
            owner,
            account,
        } = request.into_inner();
        let seconds = interval_seconds.unwrap_or(1.0);
        if !(0.1..=600.0).contains(&seconds) {
            return Err(Status::invalid_argument(format!(
                "the interval must be from 0.1 to 600 seconds, not {seconds}"
            )));
        }
        let full = |_| {
            Status::resource_exhausted(format!(
                "this server already has its {MOST_WATCHES} watches"
            ))
        };
        let permit = Arc::clone(&self.watches).try_acquire_owned().map_err(full)?;
        let filter = api::ListPodsRequest {
            namespace,
            node,
            label_selector,
            owner,
            account,
            ..Default::default()
        };
        let watch = Arc::new((Arc::clone(&self.fleet), filter, permit));

        let mut interval = tokio::time::interval(Duration::from_secs_f64(seconds));
        interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let end = Instant::now() + LONGEST_WATCH;
        let lists = IntervalStream::new(interval).take_while(move |_| Instant::now() < end).then(
            move |_| {
                let watch = Arc::clone(&watch);
                async move {
                    Ok(api::WatchPodsResponse {
                        pods: query::all(&watch.0.nodes().await?, &watch.1)?,
                    })
                }
            },
        );
        Ok(Response::new(Box::pin(lists)))
    }

    async fn set_reservation(&self, request: Request<api::SetReservationRequest>) -> Answer<Pod> {
        let api::SetReservationRequest { name, namespace, node, reservation, force } =
            request.get_ref();
        self.change(&request, [name, namespace, node], Change::Reservation(*reservation), *force)
            .await
    }

    async fn reset_reservation(
        &self,
        request: Request<api::ResetReservationRequest>,
    ) -> Answer<Pod> {
        let api::ResetReservationRequest { name, namespace, node, force } = request.get_ref();
        self.change(&request, [name, namespace, node], Change::Reset(true), *force).await
    }

    async fn pause_pod(&self, request: Request<api::PausePodRequest>) -> Answer<Pod> {
        let api::PausePodRequest { name, namespace, node } = request.get_ref();
        self.change(&request, [name, namespace, node], Change::Paused(true), false).await
    }

    async fn resume_pod(&self, request: Request<api::ResumePodRequest>) -> Answer<Pod> {
        let api::ResumePodRequest { name, namespace, node } = request.get_ref();
        self.change(&request, [name, namespace, node], Change::Paused(false), false).await
    }

    async fn list_nodes(
        &self,
        request: Request<api::ListNodesRequest>,
    ) -> Answer<api::ListNodesResponse> {
        self.authorize(&request, Action::Read(String::new())).await?;
        let views = self.fleet.nodes().await?.into_iter();
        let nodes = views.map(|view| api::Node {
            stale: view.stale,
            pods: view
                .pods
                .iter()
                .filter(|pod| !pod.is_on_trial())
                .count()
                .try_into()
                .unwrap_or(u32::MAX),
            report_age_seconds: view.age.as_secs_f64(),
            ..(*view.node).clone()
        });
        Ok(Response::new(api::ListNodesResponse { nodes: nodes.collect() }))
    }
}
