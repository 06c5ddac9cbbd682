//! Watching this node, its pods and the collectors through the API server.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::mpsc::SyncSender;

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher;
use kube::{Api, Client};
use ration_kube::{Mirror, quantity};

use super::manifest::Manifest;
use crate::config::Config;
use crate::model::{NodeFacts, Result};

fn facts(node: &Node) -> NodeFacts {
    let status = node.status.as_ref();
    let allocatable = status.and_then(|status| status.allocatable.as_ref());
    // Capacity, since a GPU that NVIDIA's plugin holds as unhealthy is still its own.
    let mut capacity = status.and_then(|status| status.capacity.as_ref()).into_iter().flatten();
    let is_gpu = |name: &str| name.starts_with("nvidia.com/gpu");
    NodeFacts {
        allocatable_cores: allocatable
            .and_then(|all| quantity(&all.get("cpu")?.0))
            .filter(|cores| *cores > 0.0),
        gpus_sold_elsewhere: capacity
            .any(|(name, count)| is_gpu(name) && quantity(&count.0) > Some(0.0)),
    }
}

pub(super) fn node(client: Client, name: &str, wake: SyncSender<()>) -> Mirror<NodeFacts> {
    let selection = watcher::Config::default().fields(&format!("metadata.name={name}"));
    Mirror::start(
        Api::all(client),
        selection,
        |node| Some(facts(node)),
        move |_| _ = wake.try_send(()),
    )
}

pub(super) fn pods(
    client: Client,
    node: &str,
    config: &Config,
    wake: SyncSender<()>,
) -> Mirror<Manifest> {
    let mut selection = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
    if config.observe {
        selection = selection.labels(&config.kubernetes.observe_selector);
    }
    let tokens = config.kubernetes.token_resource();
    let digest = move |pod: &Pod| Manifest::of(pod, tokens);
    Mirror::start(Api::all(client), selection, digest, move |_| _ = wake.try_send(()))
}

/// The addresses behind a Service, ready or not: a new collector needs its agents to become useful.
pub(crate) async fn follow_service(
    namespace: &str,
    name: &str,
) -> Result<tokio::sync::watch::Receiver<BTreeSet<SocketAddr>>> {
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
