//! The thread that shows the reconciler the node, and does what it says.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use ration_kube::NVIDIA_DRIVER;

use super::advertise::Advertiser;
use super::allocations::{self, Holding};
use super::claims::{Claimed, Slice};
use super::events::Events;
use super::manifest::{Manifest, Manifests};
use super::reconcile::{Action, Lookup, Reconciler, Seen};
use super::trials::Trials;
use super::{Shared, uninstall};
use crate::host::cgroup::{self, PodCgroups, Thread};
use crate::host::onlooker::Onlooker;
use crate::host::{now, unix_time};
use crate::model::{Cgroup, Command, ErrorKind, Notice, PodView, Result};

/// The time between passes when nothing is announced.
const IDLE: Duration = Duration::from_secs(1);
/// The same while a new pod's cgroup is awaited, which no watch announces.
const EAGER: Duration = Duration::from_millis(50);
/// The least time between passes, however busy the watches are.
const BREATHER: Duration = Duration::from_millis(20);
/// How long a starting agent waits for its Node object before it goes by what it last knew.
const NODE_PATIENCE: Duration = Duration::from_secs(3);
const NVIDIA_SOCKET: &str = "nvidia-gpu.sock";
const NO_ROOM: &str = "Other pods came or went as this one was scheduled, and its GPU has too few free slots. It starts when there is room. Delete it to have it scheduled anew.";

struct ThisNode<'a> {
    shared: &'a Shared,
    runtime: &'a tokio::runtime::Handle,
    cgroups: PodCgroups,
    /// What kubelet has listed in this pass, by `namespace/name`. It is asked once, since it may hang.
    listed: Option<Result<BTreeMap<String, Holding>>>,
}

/// Its sockets show it before any object does, and while kubelet restarts.
fn nvidia_is_here(shared: &Shared) -> bool {
    let plugin = shared.settings.plugin_dir().join(NVIDIA_SOCKET);
    let driver = shared.settings.registry_dir().join(format!("{NVIDIA_DRIVER}-reg.sock"));
    [plugin, driver].iter().any(|it| UnixStream::connect(it).is_ok())
        || shared.has_slice(Slice::is_nvidias)
}

/// Returns only if the agent has stopped, or must.
pub(super) fn run(
    shared: &Shared,
    mut events: Events,
    runtime: &tokio::runtime::Handle,
    woken: &Receiver<()>,
) -> Result<()> {
    let (handle, started) = (&shared.handle, now());
    let mut host = ThisNode { shared, runtime, cgroups: PodCgroups::default(), listed: None };
    let (mut reconciler, mut advertiser) = (Reconciler::default(), Advertiser::default());
    let (mut trials, mut wait) = (Trials::default(), Duration::ZERO);
    loop {
        std::thread::sleep(BREATHER);
        let _ = woken.recv_timeout(std::mem::replace(&mut wait, EAGER));
        let facts = shared.node().map(|node| node.facts);
        if facts.is_none() && now() - started < NODE_PATIENCE {
            continue;
        }
        let config = handle.config();
        handle.tell(Notice::Node(facts, !config.observe && nvidia_is_here(shared)));
        let node = handle.look()?.node;
        let by_uid = |pod: &Manifest| (pod.uid.clone(), pod.clone());
        let manifests: Option<Manifests> =
            shared.pods.read(|all| all.values().map(by_uid).collect());
        if !config.observe {
            advertiser.advertise(shared, &node, manifests.as_ref(), || host.list())?;
        }
        wait = IDLE;
        let Some(manifests) = &manifests else { continue };
        if uninstall::is_asked(manifests) {
            uninstall::free_this_node(shared, &node)?;
            continue;
        }
        host.listed = None;
        shared.prepared.lock().hand_over(manifests);
        let seen =
            Seen { now: now(), unix_time: unix_time(), config: &config, node: &node, manifests };
        for action in reconciler.pass(seen, &mut host) {
            let warning = match action {
                Action::Tell(notice) => {
                    handle.tell(notice);
                    continue;
                }
                Action::Ask(manifest, command) => {
                    let what = match command {
                        Command::Add(_) => "adopted",
                        Command::Remove(_) => "ended",
                        _ => "its terms have changed",
                    };
                    let outcome = handle.ask(command);
                    for PodView { spec, .. } in outcome.iter().flat_map(|answer| &answer.pods) {
                        let (tokens, cgroup) = (spec.income().get(), spec.cgroup.dir().display());
                        tracing::info!(pod = spec.name, tokens, %cgroup, "{what}");
                    }
                    let Some(manifest) = manifest else { continue };
                    outcome.err().and_then(|error| reconciler.failed(seen.now, manifest, &error))
                }
                warning @ Action::Warn(..) => Some(warning),
            };
            // An observing agent leaves no trace, not even an Event.
            if let Some(Action::Warn(manifest, reason, text)) = warning.filter(|_| !config.observe)
            {
                events.warn(manifest, reason, &text);
            }
        }
        let waiting = shared.books.lock().let_in(seen.now);
        for manifest in waiting.iter().filter_map(|uid| manifests.get(uid)) {
            events.warn(manifest, "WaitingForGpu", NO_ROOM);
        }
        let labelled = shared.namespaces.read(|all| Vec::from_iter(all.values().cloned()));
        let open = |uid: &str| Onlooker::open(&host.cgroup(uid)?, handle.gpus());
        if let Some(trials) = trials.look(seen, &labelled.unwrap_or_default(), open) {
            handle.tell(Notice::Trials(trials));
        }
        events.forget_all_but(|uid| seen.is_alive(uid));
        if reconciler.awaits_a_pod(seen.now) {
            wait = EAGER;
        }
    }
}

impl ThisNode<'_> {
    fn list(&self) -> Result<BTreeMap<String, Holding>> {
        self.runtime.block_on(allocations::list(&self.shared.settings))
    }
}

impl Lookup for ThisNode<'_> {
    fn cgroup(&mut self, uid: &str) -> Result<Cgroup> {
        self.cgroups
            .find(uid)?
            .ok_or_else(|| ErrorKind::NotFound.because("its cgroup cannot be found"))
    }

    fn holding(&mut self, pod: &Manifest, with_init_containers: bool) -> Result<Holding> {
        let listed = self.listed.take().unwrap_or_else(|| self.list());
        let listed = self.listed.insert(listed).as_mut().map_err(|error| error.clone())?;
        let unlisted = || ErrorKind::NotFound.because("kubelet does not list it");
        let mut holding = listed.remove(&pod.name).ok_or_else(unlisted)?;
        if with_init_containers {
            let stored = allocations::checkpoint(&self.shared.settings).holdings.remove(&pod.uid);
            holding.containers.extend(stored.into_iter().flat_map(|stored| stored.containers));
        }
        let books = self.shared.books.lock();
        holding.waits =
            holding.containers.values().any(|it| !it.slots.is_empty() && books.waits(&it.slots));
        Ok(holding)
    }

    fn claimed(&self, uid: &str) -> Option<Claimed> {
        self.shared.prepared.lock().of_pod(uid)
    }

    fn has_processes(&self, cgroup: &Cgroup) -> bool {
        !cgroup::pids(cgroup).is_empty()
    }

    fn threads(&self, cgroup: &Cgroup) -> HashMap<i32, Thread> {
        cgroup::threads(cgroup)
    }
}
