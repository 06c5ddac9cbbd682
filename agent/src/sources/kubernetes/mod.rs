//! Running on a Kubernetes node: selling tokens and GPU slots or claims, and finding the pods that hold them.
//!
//! Watches and kubelet's calls only update [`Shared`]. One thread, in `follow`, asks `reconcile` how that
//! differs from the agent's pods. Steering depends on none of it, and goes on while any of it is away.

mod advertise;
mod allocations;
mod annotations;
mod cdi;
mod claims;
mod delivery;
mod events;
mod follow;
mod inject;
mod manifest;
mod node;
mod offer;
mod plugin;
mod publish;
mod reconcile;
mod registration;
mod room;
mod slots;
mod start;
mod starvation;
mod trials;
mod uninstall;
mod wanted;
mod watch;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use ration_kube::Mirror;
use ration_kube::drop_in::Labelled;
use tonic::transport::{Channel, Endpoint};

use self::claims::{Prepared, Slice};
pub(crate) use self::inject::free_unclaimed;
use self::manifest::Manifest;
use self::node::NodeObject;
use self::offer::Offer;
use self::plugin::Kind;
use self::room::Books;
pub(crate) use self::watch::follow_service;
use crate::config::KubernetesConfig;
use crate::model::{ErrorKind, Result};
use crate::runtime::{Handle, spawn};

const KUBELET_PATIENCE: Duration = Duration::from_secs(10);

/// What the watches and the plugins know.
struct Shared {
    handle: Handle,
    settings: KubernetesConfig,
    pods: Mirror<Manifest>,
    node: Mirror<NodeObject>,
    namespaces: Mirror<Labelled>,
    /// The node's ResourceSlices, once the cluster is known to have such.
    slices: OnceLock<Mirror<Slice>>,
    /// The tokens that kubelet has been granted since its allocations were last listed.
    granted: Mutex<BTreeSet<u32>>,
    books: Mutex<Books>,
    prepared: Mutex<Prepared>,
    /// Whether kubelet is following the list of slots.
    slots_are_registered: AtomicBool,
    /// Whether kubelet has accepted the DRA driver.
    driver_is_registered: AtomicBool,
    /// None until it is known what to offer.
    offer: tokio::sync::watch::Sender<Option<Arc<Offer>>>,
    /// Has the reconciler look at things now.
    wake: mpsc::SyncSender<()>,
}

impl Shared {
    fn node(&self) -> Option<NodeObject> {
        self.node.read(|all| all.values().next().cloned()).flatten()
    }

    fn has_slice(&self, is_one: impl Fn(&Slice) -> bool) -> bool {
        self.slices.get().and_then(|it| it.read(|all| all.values().any(is_one))) == Some(true)
    }

    fn offer(&self) -> Arc<Offer> {
        self.offer.borrow().clone().unwrap_or_default()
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

/// Why a write was refused. An API server that is away or busy is no fault of this node's.
fn refusal(what: &str, error: &kube::Error) -> Option<String> {
    let kube::Error::Api(answer) = error else { return None };
    let lasts = answer.code < 500 && ![409, 429].contains(&answer.code);
    lasts.then(|| format!("cannot {what}: {}", answer.message))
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
        node: watch::node(client.clone(), handle.node_name(), &config, wake.clone()),
        namespaces: watch::namespaces(client.clone()),
        slices: OnceLock::new(),
        granted: Mutex::default(),
        books: Mutex::new(Books::new(&config)),
        prepared: Mutex::new(Prepared::load(&config)),
        slots_are_registered: AtomicBool::new(false),
        driver_is_registered: AtomicBool::new(false),
        offer: Default::default(),
        wake,
        handle,
    });
    if !config.observe {
        inject::prepare(&shared.handle)?;
        tokio::spawn(registration::keep_registered(Arc::clone(&shared), Kind::Tokens));
        tokio::spawn(registration::keep_registered(Arc::clone(&shared), Kind::Slots));
        tokio::spawn(publish::keep_published(Arc::clone(&shared), client.clone()));
        tokio::spawn(claims::keep_slices(Arc::clone(&shared), client.clone()));
        claims::serve(&shared, client)?;
    }
    let (finished, outcome) = tokio::sync::oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    spawn("kubernetes", move || {
        drop(finished.send(follow::run(&shared, events, &runtime, &woken)))
    })?;
    outcome.await.map_err(|_| ErrorKind::Failed.because("pod discovery has stopped"))?
}
