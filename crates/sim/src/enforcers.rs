//! What holds a pod to its limits: CFS bandwidth control, and the shim's bucket.
//!
//! Amounts are in percent-seconds.

use crate::TINY;

/// The CFS period.
pub(crate) const PERIOD: f64 = 0.1;
/// The shim's bucket holds what the limit earns in this time.
const GPU_BURST: f64 = 0.05;

/// The growth of a resource's counters.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Counters {
    pub(crate) used: f64,
    pub(crate) throttled: f64,
    /// The periods that ended with the pod held back.
    pub(crate) throttled_periods: f64,
}

/// A cgroup's quota. The pod runs at full speed until the period's pool is empty, and then not at all.
#[derive(Debug, Clone, Default)]
pub(crate) struct Cfs {
    pub(crate) limit: f64,
    pub(crate) counters: Counters,
    pub(crate) writes: u64,
    /// All periods so far that ended with the pod held back.
    pub(crate) throttled_periods: u64,
    /// The time until the period ends.
    pub(crate) period_left: f64,
    pool: f64,
    /// Throttled time, which the kernel books only when it releases the pod.
    waiting: f64,
}

impl Cfs {
    /// As in the kernel, a write refills the pool and leaves the period's timer alone.
    pub(crate) fn set(&mut self, limit: f64) {
        if limit.to_bits() != self.limit.to_bits() {
            self.limit = limit;
            self.writes += 1;
            self.refill();
        }
    }

    fn refill(&mut self) {
        self.pool = self.limit * PERIOD;
        self.counters.throttled += std::mem::take(&mut self.waiting);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pool <= TINY
    }

    /// The time until the pool is emptied or refilled, when it is used at `rate`.
    pub(crate) fn lasts(&self, rate: f64) -> f64 {
        if rate > 0.0 { self.period_left.min(self.pool / rate) } else { self.period_left }
    }

    /// `held` is the CPU that threads would be using if the pool were not empty.
    pub(crate) fn advance(&mut self, seconds: f64, rate: f64, held: f64) {
        self.pool -= rate * seconds;
        self.counters.used += rate * seconds;
        // Every core with a thread waiting counts in full, however little that thread wants.
        self.waiting += 100.0 * (held / 100.0 - TINY).ceil().max(0.0) * seconds;
        self.period_left -= seconds;
        if self.period_left <= TINY {
            self.period_left += PERIOD;
            self.counters.throttled_periods += f64::from(self.waiting > 0.0);
            self.throttled_periods += u64::from(self.waiting > 0.0);
            self.refill();
        }
    }
}

/// A level that rises at a fixed rate up to a brim. Once it is empty, that rate is all there is.
#[derive(Debug, Clone, Default)]
pub(crate) struct Bucket {
    pub(crate) rate: f64,
    pub(crate) brim: f64,
    pub(crate) level: f64,
}

impl Bucket {
    pub(crate) fn set_gpu_limit(&mut self, limit: f64) {
        (self.rate, self.brim) = (limit, limit * GPU_BURST);
    }

    /// The fraction of `demand` that the bucket can serve now.
    pub(crate) fn allows(&self, demand: f64) -> f64 {
        if self.level <= TINY && demand > self.rate { self.rate / demand } else { 1.0 }
    }

    /// The time until it is empty, when it is used at `rate`.
    pub(crate) fn lasts(&self, rate: f64) -> f64 {
        if self.level > TINY && rate > self.rate {
            self.level / (rate - self.rate)
        } else {
            f64::INFINITY
        }
    }

    pub(crate) fn advance(&mut self, seconds: f64, rate: f64) {
        self.level = (self.level + (self.rate - rate) * seconds).clamp(0.0, self.brim);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What one busy thread gets under a 20% limit that is rewritten at this interval.
    fn share(interval: f64) -> f64 {
        let mut cfs = Cfs { period_left: 0.035, ..Cfs::default() };
        for write in 0..1000 {
            cfs.set(20.0 + 1e-9 * f64::from(write));
            let mut left = interval;
            while left > TINY {
                let rate = if cfs.is_empty() { 0.0 } else { 100.0 };
                let seconds = cfs.lasts(rate).min(left);
                cfs.advance(seconds, rate, 100.0 - rate);
                left -= seconds;
            }
        }
        cfs.counters.used / (1000.0 * interval)
    }

    /// The shares were measured on Linux with cgroup v1.
    #[test]
    fn writes_give_away_as_much_cpu_as_they_do_in_the_kernel() {
        for (interval, measured) in [(0.097, 36.2), (0.05, 55.9), (0.02, 91.9)] {
            let modelled = share(interval);
            assert!((modelled / measured - 1.0).abs() < 0.1, "{modelled} at {interval}");
        }
    }

    #[test]
    fn throttled_time_is_summed_over_cores_and_booked_on_release() {
        let mut cfs = Cfs { period_left: PERIOD, ..Cfs::default() };
        cfs.advance(0.04, 0.0, 150.0);
        assert!(cfs.counters.throttled.abs() < TINY);
        cfs.advance(0.06, 0.0, 150.0);
        assert!((cfs.counters.throttled - 200.0 * PERIOD).abs() < TINY);
    }
}
