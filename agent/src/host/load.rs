//! How busy the whole host is, by pods and everything else.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::unistd::{SysconfVar, sysconf};
use procfs::{Current, Meminfo};
use ration_policy::{HostLoad, Percent};

use crate::model::Monotonic;

/// How often to look for cores that have come or gone.
const COUNT_EVERY: Duration = Duration::from_secs(2);

/// The host's cores that are running, and all that it has.
pub(super) fn cores() -> [Percent; 2] {
    let count = |which| sysconf(which).ok().flatten().unwrap_or(1) as f64;
    [SysconfVar::_NPROCESSORS_ONLN, SysconfVar::_NPROCESSORS_CONF]
        .map(|which| Percent::WHOLE * count(which))
}

/// Measures the host's load by its idle time, which the kernel measures and does not sample.
#[derive(Debug)]
pub(crate) struct LoadMeter {
    stat: Option<File>,
    /// The running cores, and when they were counted.
    capacity: (Percent, Monotonic),
    /// In hundredths of a second, as are percent-seconds.
    idle: Option<u64>,
    pub(crate) read_at: Monotonic,
}

impl LoadMeter {
    pub(crate) fn open(now: Monotonic) -> Self {
        let stat = File::open("/proc/stat").ok();
        let unread = Self { stat, capacity: (cores()[0], now), idle: None, read_at: now };
        Self { idle: unread.idle(), ..unread }
    }

    /// Only the first line is needed, and parsing a large host's others would cost more than the tick.
    fn idle(&self) -> Option<u64> {
        let mut start = [0; 256];
        let length = self.stat.as_ref()?.read_at(&mut start, 0).ok()?;
        let mut fields = str::from_utf8(&start[..length]).ok()?.split_whitespace().skip(4);
        let mut next = || fields.next()?.parse::<u64>().ok();
        // Idle, and idle while waiting for a disk.
        next()?.checked_add(next()?)
    }

    /// The load since the last call.
    pub(crate) fn load(&mut self, now: Monotonic) -> Option<HostLoad> {
        if now - self.capacity.1 >= COUNT_EVERY {
            self.capacity = (cores()[0], now);
        }
        let (total, elapsed) = (self.idle(), now - std::mem::replace(&mut self.read_at, now));
        let before = std::mem::replace(&mut self.idle, total);
        let idle = Percent((total? as f64 - before? as f64) / elapsed.as_secs_f64());
        let capacity = self.capacity.0;
        idle.0.is_finite().then_some(HostLoad { capacity, busy: capacity - idle })
    }
}

/// The host's memory, and how much of it is free or can be freed, in bytes.
pub(crate) fn memory() -> (u64, u64) {
    Meminfo::current()
        .map_or((0, 0), |info| (info.mem_total, info.mem_available.unwrap_or(info.mem_free)))
}
