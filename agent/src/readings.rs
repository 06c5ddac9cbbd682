//! How busy the whole host is, by pods and everything else.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use procfs::{Current, CurrentSI, KernelStats, Meminfo};
use ration_policy::{HostLoad, Percent};

use crate::cgroup::online_cores;

/// The kernel counts in hundredths of a second, so a shorter span would be mostly rounding.
const SHORTEST_SPAN: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(crate) struct HostCpu {
    /// When the busy time was last read, and what it was, in milliseconds.
    last: Option<(Instant, u64)>,
    percent: f64,
}

impl HostCpu {
    /// The use since the last reading, in percent of a core.
    pub(crate) fn usage_percent(&mut self) -> f64 {
        if self.last.is_none_or(|(at, _)| at.elapsed() >= SHORTEST_SPAN)
            && let Ok(KernelStats { total, .. }) = KernelStats::current()
        {
            let interrupts = total.irq_ms().unwrap_or(0) + total.softirq_ms().unwrap_or(0);
            let busy = total.user_ms() + total.nice_ms() + total.system_ms() + interrupts;
            if let Some((at, before)) = self.last.replace((Instant::now(), busy)) {
                self.percent =
                    (busy.saturating_sub(before) as f64 / 10.0 / at.elapsed().as_secs_f64())
                        .round();
            }
        }
        self.percent
    }
}

/// The host's load at every tick. It goes by idle time, which the kernel measures and does not sample.
#[derive(Debug)]
pub(crate) struct HostIdle {
    stat: Option<File>,
    capacity: f64,
    /// In hundredths of a second, as are percent-seconds.
    last: Option<u64>,
}

impl HostIdle {
    pub(crate) fn open() -> Self {
        let mut host = Self { stat: File::open("/proc/stat").ok(), capacity: 0.0, last: None };
        host.count_cores();
        host.last = host.idle();
        host
    }

    /// Takes note of cores that have come or gone.
    pub(crate) fn count_cores(&mut self) {
        self.capacity = 100.0 * online_cores();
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

    /// The load over the `elapsed` time since the last call.
    pub(crate) fn load(&mut self, elapsed: Duration) -> Option<HostLoad> {
        let now = self.idle();
        let idle = now? as f64 - std::mem::replace(&mut self.last, now)? as f64;
        let busy = self.capacity - idle / elapsed.as_secs_f64();
        busy.is_finite()
            .then_some(HostLoad { capacity: Percent(self.capacity), busy: Percent(busy) })
    }
}

/// The host's memory, and how much of it is free or can be freed, in bytes.
pub(crate) fn memory() -> (u64, u64) {
    Meminfo::current()
        .map_or((0, 0), |info| (info.mem_total, info.mem_available.unwrap_or(info.mem_free)))
}
