//! Adding NVML's per-process samples up by pod.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nvml_wrapper::enums::device::UsedGpuMemory;
use parking_lot::Mutex;
use ration_policy::Percent;

use crate::host::cgroup::pids;
use crate::host::users;
use crate::model::{Cgroup, Outsider};

pub(super) const POLL_EVERY: Duration = Duration::from_millis(250);
/// NVML's own samples span at most this long, so a longer silence was idleness.
const LONGEST_SAMPLE: Duration = Duration::from_secs(1);
/// The most time between use and the poll that shows it.
pub(super) const LATEST_SAMPLE: Duration = LONGEST_SAMPLE.saturating_add(POLL_EVERY);
/// How long a process may be on a GPU with no shim attached: long enough to reattach after the
/// agent's restart, and for NVML to forget one that has ended.
const GRACE: Duration = Duration::from_secs(2);

/// What NVML has seen of one pod on one GPU.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Seen {
    pub(super) used: Duration,
    /// The part of that by processes that nobody has vouched for.
    pub(super) unmetered: Duration,
    /// Those of them that are on the GPU now.
    pub(super) unmetered_pids: Vec<u32>,
    pub(super) memory_bytes: u64,
    /// What processes in no pod have used of that GPU meanwhile.
    pub(super) beside: Duration,
}

pub(super) struct Watched {
    cgroup: Cgroup,
    tally: Mutex<BTreeMap<String, Seen>>,
    /// By process, when it was first seen or last vouched for, and when it was last heard of.
    processes: Mutex<HashMap<u32, (Instant, Instant)>>,
}

impl Watched {
    pub(super) fn new(cgroup: &Cgroup) -> Self {
        Self { cgroup: cgroup.clone(), tally: Mutex::default(), processes: Mutex::default() }
    }

    pub(super) fn tally(&self) -> BTreeMap<String, Seen> {
        self.tally.lock().clone()
    }

    pub(super) fn vouch_for(&self, pids: &[u32]) {
        let now = Instant::now();
        let mut processes = self.processes.lock();
        processes.retain(|_, (_, heard)| now - *heard < 5 * GRACE);
        processes.extend(pids.iter().map(|pid| (*pid, (now, now))));
    }

    fn is_unmetered(&self, pid: u32) -> bool {
        let now = Instant::now();
        let mut processes = self.processes.lock();
        processes.retain(|_, (_, heard)| now - *heard < 5 * GRACE);
        let (since, heard) = processes.entry(pid).or_insert((now, now));
        *heard = now;
        now - *since > GRACE
    }
}

/// One process on one GPU, since the last poll.
#[derive(Default)]
struct Activity {
    percent_sum: u32,
    samples: u32,
    memory_bytes: u64,
    is_listed: bool,
}

impl Activity {
    fn used(&self, span: Duration) -> Duration {
        span * self.percent_sum / (100 * self.samples.max(1))
    }
}

#[derive(Default)]
pub(super) struct Poller {
    /// By GPU and process in no pod, its use and its memory.
    outside: BTreeMap<(String, u32), (Duration, u64)>,
    outside_since: Option<Instant>,
    /// By GPU, the time of the newest sample, in microseconds.
    newest: HashMap<String, u64>,
    /// By process, its pod if it has one, and when that was looked up.
    owners: HashMap<u32, (Weak<Watched>, Instant)>,
}

impl Poller {
    pub(super) fn poll(
        &mut self,
        device: &nvml_wrapper::Device,
        uuid: &str,
        watched: &[Arc<Watched>],
    ) {
        let since = self.newest.get(uuid).copied();
        // An idle GPU answers "not found".
        let samples = device.process_utilization_stats(since).unwrap_or_default();
        let newest = samples.iter().map(|sample| sample.timestamp).max();
        self.newest.extend(newest.map(|newest| (uuid.to_owned(), newest)));
        let span = newest
            .zip(since)
            .map(|(newest, since)| Duration::from_micros(newest.saturating_sub(since)));
        let span = span.filter(|span| *span <= LATEST_SAMPLE).unwrap_or(POLL_EVERY);

        let mut by_pid: BTreeMap<u32, Activity> = BTreeMap::new();
        for sample in samples.iter().filter(|sample| sample.pid != 0) {
            let activity = by_pid.entry(sample.pid).or_default();
            activity.percent_sum += sample.sm_util.min(100);
            activity.samples += 1;
        }
        for process in device.running_compute_processes().unwrap_or_default() {
            let activity = by_pid.entry(process.pid).or_default();
            activity.is_listed = true;
            if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
                activity.memory_bytes = bytes;
            }
        }

        let owned: Vec<_> = by_pid
            .iter()
            .filter_map(|(pid, did)| Some((self.owner(*pid, watched)?, *pid, did)))
            .collect();
        let mut beside = Duration::ZERO;
        for (pid, activity) in &by_pid {
            // A pod's process that has just ended is in no cgroup either.
            let is_there = || activity.is_listed || users::status(*pid).is_some();
            if owned.iter().all(|(_, owned, _)| owned != pid) && is_there() {
                let (used, memory) = self.outside.entry((uuid.to_owned(), *pid)).or_default();
                (*used, *memory) = (*used + activity.used(span), activity.memory_bytes);
                beside += activity.used(span);
            }
        }
        for pod in watched {
            let mut own = owned.iter().filter(|(owner, ..)| Arc::ptr_eq(owner, pod)).peekable();
            let mut tally = pod.tally.lock();
            if own.peek().is_none() && !tally.contains_key(uuid) {
                continue;
            }
            let seen = tally.entry(uuid.to_owned()).or_default();
            (seen.memory_bytes, seen.unmetered_pids) = (0, Vec::new());
            seen.beside += beside;
            for (_, pid, activity) in own {
                let used = activity.used(span);
                seen.used += used;
                seen.memory_bytes = seen.memory_bytes.saturating_add(activity.memory_bytes);
                if pod.is_unmetered(*pid) {
                    seen.unmetered += used;
                    seen.unmetered_pids.push(*pid);
                }
            }
        }
    }

    /// The processes in no pod that have been seen since the last call.
    pub(super) fn take_outsiders(&mut self) -> Vec<Outsider> {
        let span =
            self.outside_since.replace(Instant::now()).map_or(POLL_EVERY, |since| since.elapsed());
        let describe = |((gpu, pid), (used, memory_bytes)): (_, (Duration, _))| {
            let status = users::status(pid);
            let user = status.as_ref().map(|it| users::user(it.euid).name).unwrap_or_default();
            let usage = Percent::WHOLE * used.div_duration_f64(span).min(1.0);
            let program = status.map(|status| status.name).unwrap_or_default();
            Outsider { gpu, pid, user, program, usage, memory_bytes }
        };
        std::mem::take(&mut self.outside).into_iter().map(describe).collect()
    }

    /// Answers are kept for a second, since finding one reads the watched cgroups.
    fn owner(&mut self, pid: u32, watched: &[Arc<Watched>]) -> Option<Arc<Watched>> {
        self.owners.retain(|_, (_, found)| found.elapsed() < Duration::from_secs(1));
        let (owner, _) = self.owners.entry(pid).or_insert_with(|| {
            let owner = watched.iter().find(|pod| pids(&pod.cgroup).contains(&pid));
            (owner.map_or_else(Weak::new, Arc::downgrade), Instant::now())
        });
        owner.upgrade()
    }
}
