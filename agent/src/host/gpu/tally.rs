//! Adding NVML's per-process samples up by pod.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use nvml_wrapper::enums::device::UsedGpuMemory;
use parking_lot::Mutex;
use ration_policy::Percent;
use ration_shim_protocol::clock;

use super::samples::{Cursor, Sample};
use crate::host::users;
use crate::model::Outsider;

pub(super) const POLL_EVERY: Duration = Duration::from_millis(250);
/// NVML's own periods are at most this long.
const LONGEST_SAMPLE: Duration = Duration::from_secs(1);
/// The most time between use and the poll that shows it.
pub(super) const LATEST_SAMPLE: Duration = LONGEST_SAMPLE.saturating_add(POLL_EVERY);
/// How long shims have to find an agent that has restarted.
const REATTACHING: Duration = Duration::from_millis(500);
/// How long a process may be on a GPU with no shim attached before that is reported: long enough for NVML to
/// forget one that has ended.
const GRACE: Duration = Duration::from_secs(2);

/// What NVML has seen of one pod on one GPU.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::host) struct Seen {
    pub(in crate::host) used: Duration,
    /// The part of that by processes that nobody has vouched for.
    pub(super) unmetered: Duration,
    /// Those of them that are on the GPU now.
    pub(super) unmetered_pids: Vec<u32>,
    pub(in crate::host) memory_bytes: u64,
    /// What processes in no pod have used of that GPU meanwhile.
    pub(super) beside: Duration,
}

/// When NVML was asked, by the shims' clock, and the bytes that each process held.
type Measurement = (u64, BTreeMap<u32, u64>);
type Members = Box<dyn Fn() -> Vec<u32> + Send + Sync>;

pub(super) struct Watched {
    members: Members,
    since: Instant,
    tally: Mutex<BTreeMap<String, Seen>>,
    processes: Mutex<HashMap<u32, Process>>,
    /// By GPU.
    memory: Mutex<BTreeMap<String, Measurement>>,
}

struct Process {
    /// When it was first seen or last vouched for, and when it was last heard of.
    since: Instant,
    heard: Instant,
    was_vouched_for: bool,
    /// By GPU, its use since then that has not been found to be unmetered.
    in_doubt: BTreeMap<String, Duration>,
}

impl Process {
    fn new(now: Instant, was_vouched_for: bool) -> Self {
        Self { since: now, heard: now, was_vouched_for, in_doubt: BTreeMap::new() }
    }

    fn is_past_grace(&self) -> bool {
        self.heard - self.since > GRACE
    }
}

impl Watched {
    pub(super) fn new(members: Members) -> Self {
        let (tally, processes, memory) = Default::default();
        Self { members, since: Instant::now(), tally, processes, memory }
    }

    pub(super) fn tally(&self) -> BTreeMap<String, Seen> {
        self.tally.lock().clone()
    }

    pub(super) fn each_measurement(&self, mut action: impl FnMut(&str, u64, &BTreeMap<u32, u64>)) {
        self.memory.lock().iter().for_each(|(uuid, (at, by_pid))| action(uuid, *at, by_pid));
    }

    /// A shim attaches before its process can use a GPU. So all the use of one that never has is unmetered.
    pub(super) fn vouch_for(&self, pids: &[u32]) {
        let now = Instant::now();
        let (mut tally, mut processes) = (self.tally.lock(), self.processes.lock());
        processes.retain(|_, process| now - process.heard < 5 * GRACE);
        processes.extend(pids.iter().map(|pid| (*pid, Process::new(now, true))));
        let is_unmetered = |it: &&mut Process| {
            it.is_past_grace() || !it.was_vouched_for && now - self.since > REATTACHING
        };
        for (uuid, used) in processes
            .values_mut()
            .filter(is_unmetered)
            .flat_map(|it| std::mem::take(&mut it.in_doubt))
        {
            tally.entry(uuid).or_default().unmetered += used;
        }
    }

    /// Takes note of a process's use, and says whether it has had no shim for too long.
    fn hear_of(&self, pid: u32, uuid: &str, used: Duration) -> bool {
        let now = Instant::now();
        let mut processes = self.processes.lock();
        processes.retain(|_, process| now - process.heard < 5 * GRACE);
        let process = processes.entry(pid).or_insert_with(|| Process::new(now, false));
        process.heard = now;
        *process.in_doubt.entry(uuid.to_owned()).or_default() += used;
        process.is_past_grace()
    }
}

/// One process on one GPU, since the last poll.
#[derive(Default)]
struct Activity {
    used: Duration,
    memory_bytes: u64,
    is_listed: bool,
}

#[derive(Default)]
pub(super) struct Poller {
    /// By GPU and process in no pod, its use and its memory.
    outside: BTreeMap<(String, u32), (Duration, u64)>,
    outside_since: Option<Instant>,
    /// By GPU, with when it was last polled.
    cursors: HashMap<String, (Cursor, Instant)>,
    /// By process, its pod if it has one, and when that was looked up.
    owners: HashMap<u32, (Weak<Watched>, Instant)>,
    newest_pod: Option<Instant>,
}

fn calendar_micros() -> u64 {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since.as_micros().try_into().unwrap_or(0)
}

impl Poller {
    fn activities(&mut self, device: &nvml_wrapper::Device, uuid: &str) -> BTreeMap<u32, Activity> {
        let mut by_pid = BTreeMap::new();
        for process in device.running_compute_processes().unwrap_or_default() {
            let memory_bytes =
                if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory { bytes } else { 0 };
            by_pid.insert(
                process.pid,
                Activity { used: Duration::ZERO, memory_bytes, is_listed: true },
            );
        }
        let is_first = !self.cursors.contains_key(uuid);
        let start = || (Cursor::starting(calendar_micros()), Instant::now());
        let (cursor, polled) = self.cursors.entry(uuid.to_owned()).or_insert_with(start);
        let since =
            cursor.since(calendar_micros(), std::mem::replace(polled, Instant::now()).elapsed());
        // An idle GPU answers "not found".
        let samples = device.process_utilization_stats(since).unwrap_or_default();
        let is_known = |pid| {
            by_pid.contains_key(&pid)
                || self.owners.contains_key(&pid)
                || users::status(pid).is_some()
        };
        let known = samples.iter().filter(|it| it.pid != 0 && is_known(it.pid));
        let used = cursor.read(
            calendar_micros(),
            known.map(|it| Sample { pid: it.pid, at: it.timestamp, percent: it.sm_util }),
        );
        // What was used before the first poll is not this agent's to bill.
        used.into_iter()
            .filter(|_| !is_first)
            .for_each(|(pid, used)| by_pid.entry(pid).or_default().used = used);
        by_pid
    }

    pub(super) fn poll(
        &mut self,
        device: &nvml_wrapper::Device,
        uuid: &str,
        watched: &[Arc<Watched>],
    ) {
        let (asked_at, by_pid) = (clock::now(), self.activities(device, uuid));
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
                (*used, *memory) = (*used + activity.used, activity.memory_bytes);
                beside += activity.used;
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
            let held =
                own.clone().map(|(_, pid, activity)| (*pid, activity.memory_bytes)).collect();
            pod.memory.lock().insert(uuid.to_owned(), (asked_at, held));
            for (_, pid, activity) in own {
                seen.used += activity.used;
                seen.memory_bytes = seen.memory_bytes.saturating_add(activity.memory_bytes);
                if pod.hear_of(*pid, uuid, activity.used) {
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

    /// Answers are kept for a second or until a pod is added, since finding one reads the watched cgroups.
    fn owner(&mut self, pid: u32, watched: &[Arc<Watched>]) -> Option<Arc<Watched>> {
        let newest = watched.last().map(|pod| pod.since);
        let is_same = std::mem::replace(&mut self.newest_pod, newest) == newest;
        self.owners.retain(|_, (_, found)| is_same && found.elapsed() < Duration::from_secs(1));
        let (owner, _) = self.owners.entry(pid).or_insert_with(|| {
            let owner = watched.iter().find(|pod| (pod.members)().contains(&pid));
            (owner.map_or_else(Weak::new, Arc::downgrade), Instant::now())
        });
        owner.upgrade()
    }
}
