//! NVML, loaded at run time and optional. Its calls can hang, so they have a thread of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use parking_lot::Mutex;
use ration_shim_protocol::{NVML_THREAD, PodChannel};

use super::health::{self, Inventory};
use super::tally::{POLL_EVERY, Poller, Seen, Watched};
use crate::host::cgroup::pids;
use crate::model::{Cgroup, Device, ErrorKind, Outsider, Result};

/// The GPUs' health, mode and load are checked once in this many polls.
const POLLS_PER_CHECK: u32 = 4;
/// How long NVML may take to start, or stay silent, before it counts as hung.
const PATIENCE: Duration = Duration::from_secs(5);
/// A silence this long is taken as the failure of every GPU.
const BROKEN_AFTER: Duration = Duration::from_secs(30);
/// The driver may be loaded after the agent has started.
const RETRY_EVERY: Duration = Duration::from_secs(10);
const REOPEN_EVERY: Duration = Duration::from_secs(5);

/// What all processes together do to a GPU.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Load {
    pub(crate) usage_percent: Option<f64>,
    pub(crate) memory_free_bytes: u64,
}

struct Shared {
    loads: Mutex<BTreeMap<String, Load>>,
    outsiders: Mutex<Vec<Outsider>>,
    devices: Mutex<Result<Vec<Device>>>,
    watched: Mutex<Vec<Weak<Watched>>>,
    polled: Mutex<Instant>,
    /// The GPUs that containers cannot be given.
    withheld: Mutex<BTreeSet<String>>,
}

/// Starts NVML's thread when it is first needed.
#[derive(Default)]
pub(super) struct Monitor(OnceLock<Arc<Shared>>);

/// One pod's usage according to NVML.
pub(crate) struct Watch(Arc<Watched>, Arc<Shared>);

/// A line for each of this host's GPUs, or why NVML cannot list them.
pub fn describe_gpus() -> Result<Vec<String>> {
    let describe = |gpu: Device| {
        let mig = if gpu.mig { ", in MIG mode, which Ration does not share" } else { "" };
        format!(
            "{}, {} MiB, {}{mig}",
            gpu.name,
            (gpu.memory_bytes + gpu.reserved_bytes) >> 20,
            gpu.uuid
        )
    };
    Ok(Monitor::default().devices()?.into_iter().map(describe).collect())
}

/// What NVML sees of one process that is in no pod, read as an agent would.
pub struct NvmlMeter(Watch);

impl NvmlMeter {
    /// Fails if NVML does not work here.
    pub fn start(pid: u32) -> Result<Self> {
        let monitor = Monitor::default();
        monitor.devices().map(|_| Self(monitor.watch_those(move || vec![pid])))
    }

    /// Its GPU time since the start.
    pub fn used(&self) -> Duration {
        self.0.tally().values().map(|seen| seen.used).sum()
    }

    /// The GPU memory that it holds.
    pub fn memory_bytes(&self) -> u64 {
        self.0.tally().values().map(|seen| seen.memory_bytes).sum()
    }

    /// Tells the process's shim how much memory it holds.
    pub fn inform(&self, channel: &PodChannel) {
        self.0.inform(channel);
    }
}

impl Monitor {
    fn shared(&self) -> &Arc<Shared> {
        self.0.get_or_init(|| {
            let shared = Arc::new(Shared {
                loads: Mutex::default(),
                outsiders: Mutex::default(),
                devices: Mutex::new(Err(ErrorKind::Failed.because("NVML does not answer"))),
                watched: Mutex::default(),
                withheld: Mutex::default(),
                polled: Mutex::new(Instant::now()),
            });
            let (started, wait) = mpsc::channel();
            let weak = Arc::downgrade(&shared);
            let _ =
                thread::Builder::new().name(NVML_THREAD.into()).spawn(move || run(&weak, started));
            let _ = wait.recv_timeout(PATIENCE);
            shared
        })
    }

    pub(super) fn devices(&self) -> Result<Vec<Device>> {
        let mut devices = self.shared().devices.lock().clone()?;
        let answers = self.shared().polled.lock().elapsed() < BROKEN_AFTER;
        let withheld = self.shared().withheld.lock();
        devices
            .iter_mut()
            .for_each(|device| device.healthy &= answers && !withheld.contains(&device.uuid));
        Ok(devices)
    }

    pub(super) fn withhold(&self, uuids: BTreeSet<String>) {
        *self.shared().withheld.lock() = uuids;
    }

    pub(super) fn load(&self, uuid: &str) -> Option<Load> {
        self.shared().loads.lock().get(uuid).copied()
    }

    pub(super) fn outsiders(&self) -> Vec<Outsider> {
        self.shared().outsiders.lock().clone()
    }

    /// The pod is watched from whenever NVML starts.
    pub(super) fn watch(&self, cgroup: &Cgroup) -> Watch {
        let cgroup = cgroup.clone();
        self.watch_those(move || pids(&cgroup))
    }

    fn watch_those(&self, members: impl Fn() -> Vec<u32> + Send + Sync + 'static) -> Watch {
        let (watched, mut all) =
            (Arc::new(Watched::new(Box::new(members))), self.shared().watched.lock());
        all.retain(|watched| watched.strong_count() > 0);
        all.push(Arc::downgrade(&watched));
        Watch(watched, Arc::clone(self.shared()))
    }

    /// The same, for a pod that cannot do without. An NVML that is there but slow or failing may yet start.
    pub(super) fn must_watch(&self, cgroup: &Cgroup) -> Result<Watch> {
        match self.devices() {
            Err(why) if why.is_not_found() => Err(ErrorKind::Failed
                .because(format!("this pod's GPU usage must come from NVML, but {why}"))),
            _ => Ok(self.watch(cgroup)),
        }
    }
}

impl Watch {
    /// By GPU, for each that the pod has been seen on.
    pub(in crate::host) fn tally(&self) -> BTreeMap<String, Seen> {
        self.0.tally()
    }

    /// The same, for a pod whose usage is known from nothing else.
    pub(super) fn fresh_tally(&self) -> Result<BTreeMap<String, Seen>> {
        if self.1.polled.lock().elapsed() > PATIENCE && self.1.devices.lock().is_ok() {
            return Err(ErrorKind::Failed.because("NVML has stopped answering"));
        }
        Ok(self.tally())
    }

    /// Tells a pod's shims how much memory each of their processes holds.
    pub(super) fn inform(&self, channel: &PodChannel) {
        channel.set_measures(
            self.1.polled.lock().elapsed() < PATIENCE && self.1.devices.lock().is_ok(),
        );
        self.0.each_measurement(|uuid, at, by_pid| channel.set_measured(uuid, at, by_pid));
    }

    /// Says which processes the shim meters.
    pub(super) fn vouch_for(&self, pids: &[u32]) {
        self.0.vouch_for(pids);
    }
}

fn load(nvml: &Nvml, uuid: &str) -> Option<Load> {
    let device = nvml.device_by_uuid(uuid).ok()?;
    let usage_percent = device.utilization_rates().ok().map(|rates| rates.gpu.into());
    Some(Load { usage_percent, memory_free_bytes: device.memory_info().ok()?.free })
}

fn open() -> Result<Nvml> {
    Nvml::init().map_err(|error| match error {
        NvmlError::LibloadingError(_) => {
            ErrorKind::NotFound.because("libnvidia-ml.so.1 is not installed")
        }
        error => ErrorKind::Failed.because(format!("NVML failed to start: {error}")),
    })
}

/// After a driver's upgrade, NVML works again only once it has been closed and opened.
fn run(weak: &Weak<Shared>, started: mpsc::Sender<()>) {
    let (mut started, mut inventory, mut poller) =
        (Some(started), Inventory::default(), Poller::default());
    while weak.strong_count() > 0 {
        match open() {
            Ok(nvml) => follow(&nvml, weak, &mut inventory, &mut poller, &mut started),
            Err(_) if !inventory.devices.is_empty() => thread::sleep(REOPEN_EVERY),
            Err(why) => {
                weak.upgrade()
                    .into_iter()
                    .for_each(|shared| *shared.devices.lock() = Err(why.clone()));
                started.take();
                thread::sleep(RETRY_EVERY);
            }
        }
    }
}

/// Returns when NVML should be opened again, or is no longer needed.
fn follow(
    nvml: &Nvml,
    weak: &Weak<Shared>,
    inventory: &mut Inventory,
    poller: &mut Poller,
    started: &mut Option<mpsc::Sender<()>>,
) {
    let (xids, opened) = (health::watch_xids(nvml), Instant::now());
    for poll in (0..POLLS_PER_CHECK).cycle() {
        let Some(shared) = weak.upgrade() else { return };
        if poll == 0 {
            let all_answer = inventory.check(nvml, &xids);
            // The time before a late NVML started is no silence.
            *shared.polled.lock() = Instant::now();
            *shared.devices.lock() = Ok(inventory.devices.clone());
            let loads = inventory
                .devices
                .iter()
                .filter_map(|gpu| Some((gpu.uuid.clone(), load(nvml, &gpu.uuid)?)));
            let loads = loads.collect();
            *shared.loads.lock() = loads;
            started.take();
            let outsiders = poller.take_outsiders();
            *shared.outsiders.lock() = outsiders;
            if !all_answer && opened.elapsed() > REOPEN_EVERY {
                return;
            }
        }
        let watched: Vec<_> = shared.watched.lock().iter().filter_map(Weak::upgrade).collect();
        for gpu in &inventory.devices {
            if let Ok(device) = nvml.device_by_uuid(gpu.uuid.as_str()) {
                poller.poll(&device, &gpu.uuid, &watched);
            }
        }
        *shared.polled.lock() = Instant::now();
        drop((shared, watched));
        thread::sleep(POLL_EVERY);
    }
}
