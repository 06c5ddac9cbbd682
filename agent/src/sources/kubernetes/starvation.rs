//! Noticing a pod that cannot get the CPU that its tokens buy. With no CPU request a pod has the least weight that
//! the kernel knows, and busy neighbours leave it next to nothing whatever its quota is.

use std::collections::HashMap;

use ration_policy::{Lane, Percent, TokenRate};

use crate::host::cgroup::Thread;

/// A pod counts as starved after this many looks in a row, and as fed after as many.
const LOOKS: u8 = 2;
/// Time spent waiting for a core between two looks, a second apart, that counts as being kept from it.
const WAITING_NS: u64 = 500_000_000;

#[derive(Debug, Default)]
pub(super) struct Starvation {
    threads: HashMap<i32, Thread>,
    /// Looks in a row that disagree with `starved`.
    against: u8,
    starved: bool,
}

impl Starvation {
    /// Takes one look, and returns whether the pod is starved. Its `threads` are read only if it may be.
    pub(super) fn look(
        &mut self,
        cpu: &Lane,
        income: TokenRate,
        threads: impl FnOnce() -> HashMap<i32, Thread>,
    ) -> bool {
        // An open limit is no entitlement.
        let due = cpu.limit().min(income / cpu.price()).min(Percent::WHOLE);
        let found = if cpu.usage() < due / 2.0 { threads() } else { HashMap::new() };
        let before = std::mem::replace(&mut self.threads, found);
        let pairs = || self.threads.iter().filter_map(|(tid, now)| Some((before.get(tid)?, now)));
        // The kernel books a wait only when it ends, so a thread that never gets a core shows none.
        let never_slept =
            pairs().any(|(then, now)| then.runnable && now.runnable && then.sleeps == now.sleeps);
        let waited_ns: u64 =
            pairs().map(|(then, now)| now.waited_ns.saturating_sub(then.waited_ns)).sum();
        let kept_waiting = (never_slept || waited_ns > WAITING_NS) && cpu.stall() < Some(0.5);

        self.against = if kept_waiting == self.starved { 0 } else { self.against + 1 };
        if self.against >= LOOKS {
            (self.starved, self.against) = (kept_waiting, 0);
        }
        self.starved
    }
}
