//! Turns a running total that others keep into growth per tick that can be trusted.

use std::time::Duration;

/// The most growth, in seconds at full rate, that is carried over to later ticks.
const LONGEST_BACKLOG: Duration = Duration::from_secs(2);

/// A total that may be reset, jump, or grow in lumps.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Counter {
    last: Option<Duration>,
    /// The most seconds that the total can truly grow in one second.
    rate: f64,
    backlog: Duration,
    /// Time since the last reading.
    waited: Duration,
    sum: Duration,
}

impl Counter {
    pub(crate) fn new(baseline: Option<Duration>, rate: f64) -> Self {
        let zero = Duration::ZERO;
        Self { last: baseline, rate, backlog: zero, waited: zero, sum: zero }
    }

    /// The growth to bill for this tick, if there is a reading. A total that went back starts a new
    /// baseline. A lump is spread over the next ticks, and what is beyond belief is dropped.
    pub(crate) fn advance(
        &mut self,
        total: Option<Duration>,
        elapsed: Duration,
    ) -> Option<Duration> {
        self.waited += elapsed;
        let total = total?;
        let grown =
            self.last.replace(total).map_or(Duration::ZERO, |last| total.saturating_sub(last));
        let possible = std::mem::take(&mut self.waited).mul_f64(self.rate);
        let pending = self.backlog.saturating_add(grown);
        let billed = pending.min(possible);
        self.backlog = (pending - billed).min(LONGEST_BACKLOG.mul_f64(self.rate));
        self.sum += billed;
        Some(billed)
    }

    /// Whether a reading of `total` would give no growth.
    pub(crate) fn stands_at(&self, total: Duration) -> bool {
        self.last == Some(total) && self.backlog.is_zero()
    }

    /// The last reading.
    pub(crate) fn last(&self) -> Option<Duration> {
        self.last
    }

    /// The growth from `then`, read `ago`, to the last reading, as far as that is possible.
    pub(crate) fn grown_since(&self, then: Duration, ago: Duration) -> Option<Duration> {
        Some(self.last?.saturating_sub(then).min(ago.mul_f64(self.rate)))
    }

    /// All growth billed so far.
    pub(crate) fn sum(&self) -> Duration {
        self.sum
    }

    /// Counts from this reading on.
    pub(crate) fn rebase(&mut self, total: Option<Duration>) {
        self.last = total;
    }

    /// Counts growth from a time that it did not watch.
    pub(crate) fn add(&mut self, grown: Duration) {
        self.sum = self.sum.saturating_add(grown);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn billed(totals_ms: &[Option<u64>]) -> Vec<Option<u128>> {
        let mut counter = Counter::new(Some(Duration::from_millis(1000)), 1.0);
        let tick = Duration::from_millis(100);
        let advance = |ms: &Option<u64>| counter.advance(ms.map(Duration::from_millis), tick);
        totals_ms.iter().map(advance).map(|growth| growth.map(|time| time.as_millis())).collect()
    }

    #[test]
    fn a_reset_gives_a_new_baseline() {
        assert_eq!(billed(&[Some(1050), Some(3), Some(43)]), [Some(50), Some(0), Some(40)]);
    }

    #[test]
    fn a_lump_is_spread_and_a_gap_is_made_up() {
        assert_eq!(billed(&[Some(1250); 4]), [Some(100), Some(100), Some(50), Some(0)]);
        assert_eq!(billed(&[None, None, Some(1280)]), [None, None, Some(280)]);
    }

    #[test]
    fn an_impossible_jump_costs_two_seconds_at_most() {
        let total: u128 = billed(&[Some(u64::MAX); 50]).into_iter().flatten().sum();
        assert_eq!(total, 2100);
    }
}
