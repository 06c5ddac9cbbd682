//! The machine: cgroups, GPU backends, the guard, the state file, the ledger, users and the clock. It decides nothing.

pub(crate) mod cgroup;
pub(crate) mod gpu;
pub(crate) mod guard;
pub(crate) mod held;
pub(crate) mod ledger;
pub(crate) mod load;
pub(crate) mod onlooker;
pub(crate) mod pod;
pub(crate) mod scratch;
pub(crate) mod state;
pub(crate) mod users;

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

use crate::model::Monotonic;

pub(crate) fn now() -> Monotonic {
    Monotonic(clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from))
}

pub(crate) fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// The id of a job that started this long `ago`.
pub(crate) fn job_id(ago: Duration) -> i64 {
    // A coarse clock gives two callers the same time.
    static SERIAL: AtomicI64 = AtomicI64::new(0);
    let micros = i64::try_from(unix_time().saturating_sub(ago).as_micros()).unwrap_or(0);
    micros.saturating_mul(1000).saturating_add(SERIAL.fetch_add(1, Relaxed) % 1000 + 1)
}
