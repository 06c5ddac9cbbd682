//! How the scheduler treats a cgroup's threads.

use std::collections::HashMap;

use procfs::process::Process;

use super::{Cgroup, pids};

/// The threads that are looked at, to bound the cost.
const MOST_THREADS: usize = 256;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Thread {
    pub(crate) runnable: bool,
    pub(crate) sleeps: Option<u64>,
    /// The time that it has waited for a core.
    pub(crate) waited_ns: u64,
}

/// By thread id.
pub(crate) fn threads(cgroup: &Cgroup) -> HashMap<i32, Thread> {
    let processes =
        pids(cgroup).into_iter().filter_map(|pid| Process::new(pid.try_into().ok()?).ok());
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
