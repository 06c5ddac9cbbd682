//! The agent's end of the channel.
//!
//! Two threads serve a node. [`door`] accepts connections and does all that may be slow; [`server`] answers
//! shims and grants leases. The agent's tick shares only short locks with them, never held across I/O.

mod directory;
mod door;
mod lease;
mod loan;
mod meter;
mod pod;
mod server;
mod worker;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::control::{MEASURES, RELEASED, Share};
use crate::{Uuid, clock};
use pod::Pod;
use worker::{Mailbox, Worker};

/// Settings for a whole node.
#[derive(Clone, Copy, Debug)]
pub struct BrokerSettings {
    /// How long a pod may launch while another waits for the GPU. Kept between 1 ms and 1 s.
    pub lease: Duration,
}

impl Default for BrokerSettings {
    fn default() -> Self {
        Self { lease: Duration::from_millis(20) }
    }
}

/// The GPUs that a pod may use. Memory caps are bytes, for all of the pod's processes together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gpus {
    /// Whichever it can see.
    Any {
        /// The cap on each.
        memory_cap: Option<u64>,
    },
    /// These UUIDs, each with its cap. The shim refuses any other GPU.
    Only(Vec<(String, Option<u64>)>),
}

/// Settings for one pod.
pub struct PodSettings {
    /// The pod's own directory, made if missing. It must not be a link, and no link in it is followed.
    pub dir: PathBuf,
    /// Whether a pid, in the agent's namespace, belongs to the pod. Asked once per connection.
    pub admits: Box<dyn Fn(u32) -> bool + Send>,
    /// The GPUs that it may use.
    pub gpus: Gpus,
    /// Makes contexts sleep, not spin, while they wait for the GPU.
    pub block_on_sync: bool,
    /// The fraction of a GPU that it gets until [`PodChannel::set_limit`].
    pub limit: f64,
    /// The resting limit until then.
    pub resting: f64,
}

/// A pod's use of one GPU since [`Broker::add_pod`].
///
/// The three times only rise, and between two readings they rise by no more than wall time together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuReading {
    /// As NVML prints it.
    pub uuid: String,
    /// Time in which the GPU ran the pod's work.
    pub used: Duration,
    /// Time in which it ran none because of the pod's limit.
    pub throttled: Duration,
    /// Time in which it ran none because another pod had the lease.
    pub lease_wait: Duration,
    /// Memory held now, by the pod's own account.
    pub memory_bytes: u64,
    /// The time used before this agent served the pod, by the same account.
    pub earlier: Duration,
}

/// Serves the shims of one node. Dropping it sends them all to their resting limits.
pub struct Broker {
    door: Worker<door::Entrance>,
    server: Worker<server::Connection>,
}

impl Broker {
    /// Starts the broker's threads.
    pub fn start(settings: BrokerSettings) -> io::Result<Self> {
        let lease = clock::nanos(settings.lease).clamp(clock::MS, clock::SECOND);
        let server = Worker::spawn("gpu-leases", move |inbox| server::run(&inbox, lease))?;
        let admitted = server.mailbox();
        let door = Worker::spawn("gpu-door", move |inbox| door::run(&inbox, &admitted))?;
        Ok(Self { door, server })
    }

    /// Serves a pod, taking its directory over from any earlier agent. The first heartbeat is due in 1 s.
    ///
    /// A pod costs four descriptors, one more for each of up to [`MAX_PROCESSES`](crate::MAX_PROCESSES)
    /// connections, and at most 650 KiB of shared memory.
    pub fn add_pod(&self, settings: PodSettings) -> io::Result<PodChannel> {
        let located = |error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("cannot serve GPU shims in {}: {error}", settings.dir.display()),
            )
        };
        let directory = directory::Directory::open(&settings.dir).map_err(located)?;
        let listener = directory.listen().map_err(located)?;
        let pod = Arc::new(Pod::new(&settings, directory).map_err(located)?);
        pod.save_terms().map_err(located)?;
        let channel = PodChannel {
            pod: pod.clone(),
            door: self.door.mailbox(),
            server: self.server.mailbox(),
        };
        channel.heartbeat(Duration::from_secs(1));
        channel.door.send(door::Entrance::new(pod, listener, settings.admits));
        Ok(channel)
    }
}

/// The agent's handle on one pod. Dropping it means that the agent is stopping: the pod's shims go to their
/// resting limits, and attach to whoever serves the directory next.
pub struct PodChannel {
    pod: Arc<Pod>,
    door: Mailbox<door::Entrance>,
    server: Mailbox<server::Connection>,
}

impl PodChannel {
    /// Reads each GPU that the pod has opened. A GPU stays listed after its processes have gone.
    pub fn read(&self) -> Vec<GpuReading> {
        self.pod.read()
    }

    /// Sets a GPU's limit and resting limit, as fractions kept between 0.001 and 1. Does nothing for a GPU
    /// that the pod may not use.
    pub fn set_limit(&self, uuid: &str, limit: f64, resting: f64) {
        if let Some(uuid) = Uuid::parse(uuid) {
            self.pod.set_limits(uuid, Share::from_fraction(limit), Share::from_fraction(resting));
        }
    }

    /// Sets the fraction of an opened GPU's time for which the pod may keep others waiting. It is never more
    /// than its limit, which is also the default.
    pub fn set_share(&self, uuid: &str, share: f64) {
        if let Some(uuid) = Uuid::parse(uuid) {
            self.pod.set_share(uuid, Share::from_fraction(share));
        }
    }

    /// Says whether the pod borrows an opened GPU, and so may launch only while no other has work there.
    pub fn set_borrows(&self, uuid: &str, borrows: bool) {
        if Uuid::parse(uuid).is_some_and(|uuid| self.pod.set_borrows(uuid, borrows)) {
            self.server.wake();
        }
    }

    /// Changes the memory cap on a GPU that the pod may use. What it holds beyond that stays.
    pub fn set_memory_cap(&self, uuid: &str, cap: Option<u64>) {
        Uuid::parse(uuid).into_iter().for_each(|uuid| self.pod.set_memory_cap(uuid, cap));
    }

    /// Says whether [`Self::set_measured`] will be called, so that a shim may wait for it.
    pub fn set_measures(&self, measures: bool) {
        self.pod.control.set_flag(MEASURES, measures);
    }

    /// Tells each process how many bytes NVML saw it hold on a GPU, when asked at a [`clock::now`]. What its shim
    /// has not counted of that is its contexts and code.
    pub fn set_measured(&self, uuid: &str, at: u64, by_pid: &BTreeMap<u32, u64>) {
        Uuid::parse(uuid).into_iter().for_each(|uuid| self.pod.set_measured(uuid, at, by_pid));
    }

    /// Replaces [`PodSettings::limit`] for the GPUs that the pod has not opened yet.
    pub fn set_opening_limit(&self, limit: f64) {
        self.pod.set_opening_limit(Share::from_fraction(limit));
    }

    /// Keeps the limits in force for `good_for`, after which the shims go to their resting limits.
    pub fn heartbeat(&self, good_for: Duration) {
        self.pod
            .control
            .alive_until
            .store(clock::now().saturating_add(clock::nanos(good_for)), SeqCst);
    }

    /// The processes whose shims are attached.
    pub fn attached_pids(&self) -> Vec<u32> {
        self.pod.attached_pids()
    }

    /// The same, and those that have left since the last call.
    pub fn take_recent_pids(&self) -> Vec<u32> {
        [self.pod.attached_pids(), self.pod.take_departed()].concat()
    }

    /// How many times a shim has been turned away for speaking another version of the channel.
    pub fn version_mismatches(&self) -> u64 {
        self.pod.version_mismatches.load(SeqCst)
    }

    /// Removes the pod from Ration: its shims stop limiting time and memory, and the directory is emptied.
    pub fn release(self) {
        self.pod.control.flags.fetch_or(RELEASED, SeqCst);
        if let Some(directory) = self.pod.take_directory() {
            directory.clear();
        }
    }
}

impl Drop for PodChannel {
    fn drop(&mut self) {
        // The older copy serves if this fails.
        let _ = self.pod.save_terms();
        self.pod.take_directory();
        self.pod.control.alive_until.store(0, SeqCst);
        self.pod.control.announce();
        self.pod.closed.store(true, SeqCst);
        self.door.wake();
        self.server.wake();
    }
}
