//! Running on a Kubernetes node: selling tokens and GPU slots, and finding the pods that hold them.
//!
//! Watches and kubelet's calls only update [`Shared`]. One thread, in `follow`, asks `reconcile` how that
//! differs from the agent's pods. Steering depends on none of it, and goes on while any of it is away.

mod advertise;
mod allocations;
mod annotations;
mod cdi;
mod delivery;
mod events;
mod follow;
mod inject;
mod manifest;
mod offer;
mod plugin;
mod reconcile;
mod registration;
mod slots;
mod start;
mod starvation;
mod uninstall;
mod wanted;
mod watch;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use ration_kube::Mirror;
use tonic::transport::{Channel, Endpoint};

pub(crate) use self::inject::free_unclaimed;
use self::manifest::Manifest;
use self::offer::Offer;
use self::plugin::Kind;
pub(crate) use self::watch::follow_service;
use crate::config::KubernetesConfig;
use crate::model::{ErrorKind, NodeFacts, Result};
use crate::runtime::{Handle, spawn};

const KUBELET_PATIENCE: Duration = Duration::from_secs(10);

/// What the watches and the device plugin know.
struct Shared {
    handle: Handle,
    settings: KubernetesConfig,
    pods: Mirror<Manifest>,
    node: Mirror<NodeFacts>,
    /// The tokens that kubelet has been granted since its allocations were last listed.
    granted: Mutex<BTreeSet<u32>>,
    /// None until it is known what to offer.
    offer: tokio::sync::watch::Sender<Option<Arc<Offer>>>,
    /// Has the reconciler look at things now.
    wake: mpsc::SyncSender<()>,
}

/// A channel to one of kubelet's sockets.
async fn connect(socket: &Path) -> Result<Channel> {
    let connected = async {
        Endpoint::from_shared(format!("unix:{}", socket.display()))?
            .timeout(KUBELET_PATIENCE)
            .connect()
            .await
    };
    connected.await.map_err(|error| {
        ErrorKind::Failed.because(format!("cannot reach kubelet on {}: {error}", socket.display()))
    })
}

async fn client() -> Result<kube::Client> {
    let client = kube::Client::try_default().await;
    client.map_err(|error| {
        ErrorKind::Failed.because(format!("cannot find the Kubernetes API: {error}"))
    })
}

/// Returns only if the node cannot be served.
pub(crate) async fn run(handle: Handle) -> Result<()> {
    let (client, config) = (client().await?, handle.config());
    let (wake, woken) = mpsc::sync_channel(1);
    let events = events::Events::start(client.clone(), handle.node_name().to_owned());
    let shared = Arc::new(Shared {
        settings: config.kubernetes.clone(),
        pods: watch::pods(client.clone(), handle.node_name(), &config, wake.clone()),
        node: watch::node(client, handle.node_name(), wake.clone()),
        granted: Mutex::default(),
        offer: Default::default(),
        wake,
        handle,
    });
    if !config.observe {
        inject::prepare(&shared.handle)?;
        tokio::spawn(registration::keep_registered(Arc::clone(&shared), Kind::Tokens));
        tokio::spawn(registration::keep_registered(Arc::clone(&shared), Kind::Slots));
    }
    let (finished, outcome) = tokio::sync::oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    spawn("kubernetes", move || {
        drop(finished.send(follow::run(&shared, events, &runtime, &woken)))
    })?;
    outcome.await.map_err(|_| ErrorKind::Failed.because("pod discovery has stopped"))?
}
