//! The machine: cgroups, GPU backends, the guard, the state file and the clock. It decides nothing.

pub(crate) mod cgroup;
pub(crate) mod gpu;
pub(crate) mod guard;
pub(crate) mod load;
pub(crate) mod pod;
pub(crate) mod state;

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::model::Monotonic;

pub(crate) fn now() -> Monotonic {
    Monotonic(clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from))
}
