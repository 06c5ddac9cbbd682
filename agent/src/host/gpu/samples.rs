//! Reading one GPU's per-process samples from NVML, so that no time is left out or counted twice.
//!
//! A sample is an average, in whole percent, from the timestamp that the caller gives to its own.

use std::collections::BTreeMap;
use std::time::Duration;

/// NVML's own periods divide a second. All times here are microseconds of the calendar's clock, as its are.
const SECOND: u64 = 1_000_000;
/// How far the driver's clock may be from ours.
const SKEW: u64 = SECOND / 10;

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) pid: u32,
    pub(super) at: u64,
    pub(super) percent: u32,
}

/// How far the samples have been read.
pub(super) struct Cursor(u64);

impl Cursor {
    /// It starts in the past, since an average over less than one of the driver's periods would come out short.
    pub(super) fn starting(now: u64) -> Self {
        Self(now.saturating_sub(SECOND))
    }

    /// The timestamp to ask with, `idle` after the last poll. It follows a calendar that has been set.
    pub(super) fn since(&mut self, now: u64, idle: Duration) -> u64 {
        let furthest =
            u64::try_from(idle.as_micros()).unwrap_or(u64::MAX).saturating_add(3 * SECOND);
        if !(now.saturating_sub(furthest)..=now + SKEW).contains(&self.0) {
            self.0 = now;
        }
        self.0
    }

    /// Each process's use since the last call. Drivers have returned samples that cannot be true, and those are dropped.
    pub(super) fn read(
        &mut self,
        now: u64,
        samples: impl Iterator<Item = Sample>,
    ) -> BTreeMap<u32, Duration> {
        let is_possible =
            |it: &Sample| it.percent <= 100 && (self.0 + 1..=now + SKEW).contains(&it.at);
        let samples = Vec::from_iter(samples.filter(is_possible));
        let Some(newest) = samples.iter().map(|sample| sample.at).max() else {
            // Averaged over a long silence, a burst would round to nothing. Whole seconds keep to the driver's periods.
            self.0 += now.saturating_sub(self.0 + SECOND) / SECOND * SECOND;
            return BTreeMap::new();
        };
        let span = Duration::from_micros(newest - std::mem::replace(&mut self.0, newest));
        let mut sums = BTreeMap::<u32, (u32, u32)>::new();
        for sample in samples {
            let (percent, count) = sums.entry(sample.pid).or_default();
            (*percent, *count) = (*percent + sample.percent, *count + 1);
        }
        sums.into_iter()
            .map(|(pid, (percent, count))| (pid, span * percent / (100 * count)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_800_000_000 * SECOND;
    const MS: u64 = 1000;

    /// What is billed over what ran, for a minute of 100 ms bursts, from a driver with this sampling period.
    fn billed(every: u64, period: u64, junk: &[(u64, u32)]) -> f64 {
        let busy_by =
            |time: u64| (time - START) / every * 100 * MS + ((time - START) % every).min(100 * MS);
        let on_grid = |time: u64| time - (time - START) % period;
        let (mut cursor, mut total) = (Cursor::starting(START + SECOND), Duration::ZERO);
        for now in (1..240).map(|poll| START + poll * 253 * MS) {
            let (from, at) = (on_grid(cursor.since(now, Duration::from_millis(253))), on_grid(now));
            let percent =
                ((busy_by(at) - busy_by(from)) * 100 + (at - from) / 2) / (at - from).max(1);
            let real = (percent > 0).then_some((at, u32::try_from(percent).unwrap()));
            let made_up = junk.iter().map(|&(ahead, percent)| (now + ahead, percent));
            let samples = made_up.chain(real).map(|(at, percent)| Sample { pid: 7, at, percent });
            total += cursor.read(now, samples).values().sum::<Duration>();
        }
        total.as_secs_f64() * 1e6 / busy_by(START + 239 * 253 * MS) as f64
    }

    #[test]
    fn bursts_are_billed_at_any_period_whatever_else_the_driver_says() {
        for every in [400, 700, 1000, 2000, 3000, 4000, 9000] {
            for period in [166_667, 200 * MS, 350 * MS, SECOND] {
                let found = billed(every * MS, period, &[]);
                assert!(
                    (0.8..1.2).contains(&found),
                    "{found} for {every} ms, sampled every {period} us"
                );
                assert!(
                    (billed(every * MS, period, &[(0, 4000), (3600 * SECOND, 50)]) - found).abs()
                        < 1e-9
                );
            }
        }
    }

    #[test]
    fn a_calendar_that_is_set_neither_stops_the_billing_nor_adds_to_it() {
        for now in [START - 3600 * SECOND, START + 3600 * SECOND] {
            let mut cursor = Cursor::starting(START);
            assert_eq!(cursor.since(now, Duration::from_millis(250)), now);
            let sample = Sample { pid: 7, at: now + SECOND, percent: 50 };
            assert_eq!(
                cursor.read(now + SECOND, [sample].into_iter())[&7],
                Duration::from_millis(500)
            );
        }
    }
}
