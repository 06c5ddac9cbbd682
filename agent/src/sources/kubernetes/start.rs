//! For how long a pod with `ration.dev/borrow: until-ready` may borrow.

use std::time::Duration;

use super::manifest::Progress;
use crate::model::Monotonic;

/// The allowance comes back this many times more slowly than it is used, so restarts cannot keep a loan going.
const SLOWER: u32 = 5;

#[derive(Debug)]
pub(super) struct Start {
    seen: (Monotonic, Progress),
    used: Duration,
    /// Whether it has been ready since its containers last started.
    is_over: bool,
}

impl Start {
    pub(super) fn new(now: Monotonic, progress: Progress) -> Self {
        Self { seen: (now, progress), used: Duration::ZERO, is_over: false }
    }

    /// Whether the pod is starting, and has not used up its `allowance`. Waiting for an image uses none of that.
    pub(super) fn goes_on(
        &mut self,
        now: Monotonic,
        progress: Progress,
        allowance: Duration,
    ) -> bool {
        let (then, before) = std::mem::replace(&mut self.seen, (now, progress));
        self.used = match !self.is_over && before.any_runs {
            true => (self.used + (now - then)).min(allowance),
            false => self.used.saturating_sub((now - then) / SLOWER),
        };
        let is_same_run = progress.all_run && progress.restarts == before.restarts;
        self.is_over = progress.is_ready || self.is_over && is_same_run;
        !self.is_over && self.used < allowance
    }
}
