//! Noticing a pod that cannot get the CPU that its tokens buy. With no CPU request a pod has the least weight that
//! the kernel knows, and busy neighbours leave it next to nothing whatever its quota is.

use std::collections::HashMap;

use procfs::process::Process;
use ration_proto::v1;

use crate::cgroup::Cgroup;

/// A pod counts as starved after this many looks in a row, and as fed after as many.
const LOOKS: u8 = 2;
/// The threads that are looked at, to bound the cost.
const MOST_THREADS: usize = 256;
/// Time spent waiting for a core between two looks, a second apart, that counts as being kept from it.
const WAITING_NS: u64 = 500_000_000;

#[derive(Debug, Clone, Copy)]
struct Thread {
    runnable: bool,
    sleeps: Option<u64>,
    waited_ns: u64,
}

#[derive(Debug, Default)]
pub(super) struct Starvation {
    threads: HashMap<i32, Thread>,
    /// Looks in a row that disagree with `starved`.
    against: u8,
    starved: bool,
}

fn threads(cgroup: &Cgroup) -> HashMap<i32, Thread> {
    let processes =
        cgroup.pids().into_iter().filter_map(|pid| Process::new(pid.try_into().ok()?).ok());
    let tasks = processes.flat_map(|process| process.tasks().into_iter().flatten().flatten());
    let read = tasks.take(MOST_THREADS).filter_map(|task| {
        let status = task.status().ok()?;
        let waited_ns = task.schedstat().map_or(0, |stat| stat.run_delay);
        Some((
            task.tid,
            Thread {
                runnable: status.state.starts_with('R'),
                sleeps: status.voluntary_ctxt_switches,
                waited_ns,
            },
        ))
    });
    read.collect()
}

impl Starvation {
    /// Takes one look, and returns whether the pod is starved.
    pub(super) fn look(&mut self, cgroup: &Cgroup, cpu: &v1::Resource, income: f64) -> bool {
        // An open limit is no entitlement.
        let due = cpu.limit_percent.min(income / cpu.price).min(100.0);
        let far_below_limit = cpu.usage_percent < due / 2.0;
        let before = std::mem::replace(
            &mut self.threads,
            if far_below_limit { threads(cgroup) } else { HashMap::new() },
        );
        let pairs = || self.threads.iter().filter_map(|(tid, now)| Some((before.get(tid)?, now)));
        // The kernel books a wait only when it ends, so a thread that never gets a core shows none.
        let never_slept =
            pairs().any(|(then, now)| then.runnable && now.runnable && then.sleeps == now.sleeps);
        let waited_ns: u64 =
            pairs().map(|(then, now)| now.waited_ns.saturating_sub(then.waited_ns)).sum();
        let kept_waiting =
            (never_slept || waited_ns > WAITING_NS) && cpu.throttled_percent < Some(50.0);

        self.against = if kept_waiting == self.starved { 0 } else { self.against + 1 };
        if self.against >= LOOKS {
            (self.starved, self.against) = (kept_waiting, 0);
        }
        self.starved
    }
}
