//! Running on a Kubernetes node: selling tokens and GPU slots, and finding the pods that hold them.
//!
//! Watches and kubelet's calls only update [`Shared`]. One thread, in `reconcile`, compares that with
//! the agent's pods. Steering depends on none of it, and goes on while any of it is away.

mod allocations;
mod annotations;
mod events;
mod inject;
mod manifest;
mod offer;
mod plugin;
mod reconcile;
mod registration;
mod slots;
mod starvation;
mod uninstall;
mod wanted;
mod watch;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use ration_kube::{KUSCALE_TOKEN_RESOURCE, SLOT_RESOURCE, TOKEN_RESOURCE};
use serde::Deserialize;
use tonic::transport::{Channel, Endpoint};
pub use uninstall::free_all_nodes;

use self::allocations::Granted;
pub(crate) use self::inject::free_unclaimed;
use self::manifest::Manifest;
use self::offer::Offer;
use self::plugin::Kind;
pub(crate) use self::watch::{NodeFacts, follow_service};
use crate::agent::Agent;
use crate::error::{ErrorKind, Result};

const KUBELET_PATIENCE: Duration = Duration::from_secs(10);

/// The `[kubernetes]` settings.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) enabled: bool,
    kubelet_dir: PathBuf,
    gpu_injection: Injection,
    kuscale_manifests: bool,
    pub(crate) observe_selector: String,
}

/// How a container is given its GPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Injection {
    Env,
    Cdi,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: false,
            kubelet_dir: "/var/lib/kubelet".into(),
            gpu_injection: Injection::Env,
            kuscale_manifests: false,
            observe_selector: String::new(),
        }
    }
}

impl Settings {
    fn token_resource(&self) -> &'static str {
        if self.kuscale_manifests { KUSCALE_TOKEN_RESOURCE } else { TOKEN_RESOURCE }
    }

    pub(crate) fn sells_first_gpu_only(&self) -> bool {
        self.kuscale_manifests
    }

    pub(crate) fn sells_slots(&self) -> bool {
        self.enabled && !self.kuscale_manifests
    }

    fn plugin_dir(&self) -> PathBuf {
        self.kubelet_dir.join("device-plugins")
    }
}

/// What the watches and the device plugin know.
struct Shared {
    agent: Arc<Agent>,
    settings: Settings,
    /// The node's pods by UID. None until the API server has listed them once.
    pods: Mutex<Option<BTreeMap<String, Manifest>>>,
    /// None until the API server has answered once.
    node: Mutex<Option<NodeFacts>>,
    /// What kubelet has been granted since its allocations were last listed.
    granted: Mutex<Granted>,
    /// None until it is known what to offer.
    offer: tokio::sync::watch::Sender<Option<Arc<Offer>>>,
    wake: mpsc::SyncSender<()>,
}

impl Shared {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Has the reconciler look at things now.
    fn poke(&self) {
        let _ = self.wake.try_send(());
    }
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
pub(crate) async fn run(agent: Arc<Agent>) -> Result<()> {
    let (client, node) = (client().await?, agent.node_name().to_owned());
    let settings = agent.config().kubernetes.clone();
    let (wake, woken) = mpsc::sync_channel(1);
    let (pods, facts, granted, offer) = Default::default();
    let shared = Arc::new(Shared { agent, settings, pods, node: facts, granted, offer, wake });

    if !shared.agent.config().observe {
        inject::prepare(&shared.agent)?;
        tokio::spawn(registration::keep_registered(Arc::clone(&shared), Kind::Tokens));
        tokio::spawn(registration::keep_registered(Arc::clone(&shared), Kind::Slots));
    }
    tokio::spawn(watch::pods(client.clone(), node.clone(), Arc::clone(&shared)));
    tokio::spawn(watch::node(client.clone(), node.clone(), Arc::clone(&shared)));
    let events = events::Events::start(client, node);

    let (finished, outcome) = tokio::sync::oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    let thread = std::thread::Builder::new().name("kubernetes".into());
    let stopped =
        |why: String| ErrorKind::Failed.because(format!("pod discovery has stopped: {why}"));
    thread
        .spawn(move || finished.send(reconcile::run(&shared, events, &runtime, &woken)))
        .map_err(|error| stopped(error.to_string()))?;
    outcome.await.map_err(|error| stopped(error.to_string()))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_resources_are_sold() {
        let tokens = |kuscale_manifests| {
            Settings { kuscale_manifests, ..Settings::default() }.token_resource()
        };
        for name in include_str!("../../../tests/golden/d371d57/resources.txt").lines() {
            assert!([tokens(false), tokens(true), SLOT_RESOURCE].contains(&name), "{name} is gone");
        }
    }
}
