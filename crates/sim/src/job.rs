//! A job: phases that follow each other, each as fast as its limits allow.

use std::sync::Arc;

use crate::TINY;

/// A stretch of work, as it would run with no limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Phase {
    /// Its length.
    pub seconds: f64,
    /// Its use of CPU and GPU. Held back on one, it slows down on both.
    pub demand: [f64; 2],
}

impl Phase {
    /// A phase that uses `cpu` and `gpu` percent for `seconds`.
    pub const fn new(seconds: f64, cpu: f64, gpu: f64) -> Self {
        Self { seconds, demand: [cpu, gpu] }
    }
}

/// A job and how far it has come. Clones share their phases.
#[derive(Debug, Clone)]
pub struct Job {
    phases: Arc<[Phase]>,
    current: usize,
    /// The part of the current phase that is done.
    into: f64,
    progress: f64,
}

impl Job {
    /// A job that has not begun. Phases of no length are left out.
    pub fn new(phases: impl IntoIterator<Item = Phase>) -> Self {
        let phases = phases.into_iter().filter(|phase| phase.seconds > TINY).collect();
        Self { phases, current: 0, into: 0.0, progress: 0.0 }
    }

    /// All of its phases.
    pub fn phases(&self) -> &[Phase] {
        &self.phases
    }

    /// How long the whole job takes with no limit.
    pub fn length(&self) -> f64 {
        self.phases.iter().map(|phase| phase.seconds).sum()
    }

    /// How much of that length is done.
    pub fn progress(&self) -> f64 {
        self.progress
    }

    pub(crate) fn phase(&self) -> Option<&Phase> {
        self.phases.get(self.current)
    }

    /// The time until the next phase, at `speed`.
    pub(crate) fn lasts(&self, speed: f64) -> f64 {
        self.phase().map_or(f64::INFINITY, |phase| (phase.seconds - self.into) / speed)
    }

    pub(crate) fn advance(&mut self, seconds: f64) {
        self.into += seconds;
        self.progress += seconds;
        if self.phase().is_some_and(|phase| phase.seconds - self.into <= TINY) {
            (self.current, self.into) = (self.current + 1, 0.0);
        }
    }
}
