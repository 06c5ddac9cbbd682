//! Not billing a pod for GPU time that a process outside Ration took.
//!
//! Such a process takes no turns, so the shim's events take in its time slices. NVML knows each process's
//! part, but coarsely and late. So while there is outside work, the shim's account is scaled to NVML's.

use std::time::{Duration, Instant};

use super::tally::Seen;

const WINDOW: Duration = Duration::from_secs(1);
/// Outside work on less of a window than this is ignored.
const NOTICEABLE: f64 = 0.02;
/// A tenth is what ten processes leave each other.
const LEAST_SCALE: f64 = 0.1;

#[derive(Debug, Default)]
pub(super) struct Discount {
    /// The window's start, and the totals then: the shim's, NVML's for the pod, and NVML's for outside work.
    window: Option<(Instant, [Duration; 3])>,
    /// The growth of the same in seconds, with each window counting half as much as the next.
    recent: [f64; 3],
    /// The part of the shim's account that is the pod's own, unless that is all of it.
    scale: Option<f64>,
    reported: Duration,
    /// What was billed in full before the outside work was known, and has yet to be given back.
    overbilled: Duration,
    forgiven: Duration,
}

impl Discount {
    pub(super) fn scale(&self) -> f64 {
        self.scale.unwrap_or(1.0)
    }

    /// Returns how much to take off the shim's `reported` total. What is left never goes down.
    pub(super) fn update(&mut self, now: Instant, reported: Duration, seen: &Seen) -> Duration {
        let grown = reported.saturating_sub(std::mem::replace(&mut self.reported, reported));
        let own = grown.mul_f64(self.scale()).min(grown);
        let refund = self.overbilled.min(own / 2);
        self.overbilled -= refund;
        self.forgiven += grown - own + refund;

        let totals = [reported, seen.used, seen.beside];
        let (start, before) = *self.window.get_or_insert((now, [Duration::ZERO; 3]));
        if now - start >= WINDOW {
            self.window = Some((now, totals));
            self.rescale([0, 1, 2].map(|at| totals[at].saturating_sub(before[at])), now - start);
        }
        self.forgiven
    }

    fn rescale(&mut self, grown: [Duration; 3], span: Duration) {
        if grown[2] < span.mul_f64(NOTICEABLE) {
            (self.recent, self.scale) = Default::default();
            return;
        }
        self.recent = [0, 1, 2].map(|at| self.recent[at] / 2.0 + grown[at].as_secs_f64());
        let [reported, own, outside] = self.recent;
        // No more is forgiven than outside work took.
        let scale = (own.max(reported - outside) / reported.max(1e-9)).clamp(LEAST_SCALE, 1.0);
        if self.scale.replace(scale).is_none() {
            self.overbilled += grown[0].mul_f64(1.0 - scale);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds billed for 20 s in which each account grew at its rate.
    fn billed(shim: f64, nvml: f64, outside: f64) -> f64 {
        let (mut discount, start, mut billed) =
            (Discount::default(), Instant::now(), Duration::ZERO);
        for time in (0..=200).map(|tick| Duration::from_millis(100 * tick)) {
            let [reported, used, beside] = [shim, nvml, outside].map(|rate| time.mul_f64(rate));
            let seen = Seen { used, beside, ..Seen::default() };
            let total = reported - discount.update(start + time, reported, &seen);
            assert!(total >= std::mem::replace(&mut billed, total));
        }
        (billed.as_secs_f64() * 100.0).round() / 100.0
    }

    #[test]
    fn a_pod_is_forgiven_what_outside_work_took_and_no_more() {
        let bills = [
            billed(0.95, 0.5, 0.5),
            billed(0.9, 0.1, 0.2),
            billed(0.9, 0.1, 0.0),
            billed(0.3, 0.4, 0.5),
        ];
        assert_eq!(format!("{bills:?}"), "[10.0, 14.0, 18.0, 6.0]");
    }
}
