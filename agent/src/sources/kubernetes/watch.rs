//! Watching this node, its pods, the namespaces and the collectors through the API server.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::mpsc::SyncSender;

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher;
use kube::{Api, Client};
use ration_kube::Mirror;
use ration_kube::drop_in::{Labelled, MODE_LABEL};

use super::manifest::Manifest;
use super::node::NodeObject;
use crate::config::Config;
use crate::model::Result;

pub(super) fn node(
    client: Client,
    name: &str,
    config: &Config,
    wake: SyncSender<()>,
) -> Mirror<NodeObject> {
    let selection = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let taint = config.kubernetes.startup_taint.clone();
    let digest = move |node: &Node| Some(NodeObject::of(node, &taint));
    Mirror::start(Api::all(client), selection, digest, move |_| _ = wake.try_send(()))
}

pub(super) fn namespaces(client: Client) -> Mirror<Labelled> {
    Mirror::start(
        Api::all(client),
        watcher::Config::default().labels(MODE_LABEL),
        Labelled::of,
        |_| {},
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
    let (tokens, rates) = (config.kubernetes.token_resource(), config.drop_in_rates());
    let digest = move |pod: &Pod| Manifest::of(pod, tokens, &rates);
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
