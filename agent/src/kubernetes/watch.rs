//! Watching this node, its pods and the collectors through the API server.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher;
use kube::{Api, Client};
use ration_kube::{Mirror, quantity};
use serde::{Deserialize, Serialize};

use super::Shared;
use super::manifest::Manifest;

/// What the Node object says. It is stored, for starting while the API server is away.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeFacts {
    pub(crate) allocatable_cores: Option<f64>,
    /// Whether NVIDIA's plugin advertises the node's GPUs.
    pub(crate) gpus_sold_elsewhere: bool,
}

impl NodeFacts {
    fn of(node: &Node) -> Self {
        let status = node.status.as_ref();
        let allocatable = status.and_then(|status| status.allocatable.as_ref());
        // Capacity, since a GPU that NVIDIA's plugin holds as unhealthy is still its own.
        let mut capacity = status.and_then(|status| status.capacity.as_ref()).into_iter().flatten();
        let is_gpu = |name: &str| name.starts_with("nvidia.com/gpu");
        Self {
            allocatable_cores: allocatable
                .and_then(|all| quantity(&all.get("cpu")?.0))
                .filter(|cores| *cores > 0.0),
            gpus_sold_elsewhere: capacity
                .any(|(name, count)| is_gpu(name) && quantity(&count.0) > Some(0.0)),
        }
    }
}

pub(super) async fn node(client: Client, name: String, shared: Arc<Shared>) {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut nodes =
        Mirror::start(Api::all(client), config, |node| Some(NodeFacts::of(node)), |_| {});
    while nodes.changed().await {
        if let Some(facts) = nodes.read(|all| all.values().next().copied()).flatten() {
            *shared.node.lock() = Some(facts);
            shared.poke();
        }
    }
}

pub(super) async fn pods(client: Client, node: String, shared: Arc<Shared>) {
    let mut config = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
    if shared.agent.config().observe {
        config = config.labels(&shared.settings().observe_selector);
    }
    let tokens = shared.settings().token_resource();
    let digest = move |pod: &Pod| Manifest::of(pod, tokens);
    let mut pods = Mirror::start(Api::all(client), config, digest, |_| {});
    while pods.changed().await {
        *shared.pods.lock() = pods.read(Clone::clone);
        shared.poke();
    }
}

/// The addresses behind a Service, ready or not: a new collector needs its agents to become useful.
pub(crate) async fn follow_service(
    namespace: &str,
    name: &str,
) -> crate::error::Result<tokio::sync::watch::Receiver<BTreeSet<SocketAddr>>> {
    let api = Api::<EndpointSlice>::namespaced(super::client().await?, namespace);
    let config = watcher::Config::default().labels(&format!("kubernetes.io/service-name={name}"));
    let (found, addresses) = tokio::sync::watch::channel(BTreeSet::new());
    let mut slices = Mirror::start(api, config, |slice| Some(addresses_in(slice)), |_| {});
    tokio::spawn(async move {
        while slices.changed().await {
            slices.read(|all| found.send_replace(all.values().flatten().copied().collect()));
        }
    });
    Ok(addresses)
}

fn addresses_in(slice: &EndpointSlice) -> Vec<SocketAddr> {
    let port = slice.ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok());
    let hosts =
        slice.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first()?.parse().ok());
    hosts.filter_map(|host| Some(SocketAddr::new(host, port?))).collect()
}
