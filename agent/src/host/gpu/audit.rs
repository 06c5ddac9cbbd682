//! Checking a shim's account of one GPU against NVML's. The shim runs inside the pod, so a process
//! can go without it, and a pod can understate what it used.

use std::time::{Duration, Instant};

use super::tally::Seen;
use crate::model::Bypass;

/// NVML is coarse and late, so the two accounts are compared over this long.
const WINDOW: Duration = Duration::from_secs(5);
/// NVML may read this many times the shim's figure, plus [`SLACK`] of the window, before it is believed.
const TOLERANCE: f64 = 1.5;
const SLACK: f64 = 0.15;
/// A context cannot be refused, and the shim learns late of what code takes.
const UNSEEN_MEMORY_BYTES: u64 = 1 << 30;

#[derive(Debug, Default)]
pub(super) struct Audit {
    /// The window's start, and both accounts then.
    window: Option<(Instant, Duration, Duration)>,
    /// Use that the shim left out, in all windows so far.
    understated: Duration,
    understating: bool,
    seen: Seen,
}

impl Audit {
    /// Returns the total use to bill on top of the shim's `reported`.
    pub(super) fn update(&mut self, now: Instant, reported: Duration, seen: &Seen) -> Duration {
        let observed = seen.used.saturating_sub(seen.unmetered);
        let (start, reported_then, observed_then) =
            *self.window.get_or_insert((now, reported, observed));
        if now - start >= WINDOW {
            let (claimed, found) =
                (reported.saturating_sub(reported_then), observed.saturating_sub(observed_then));
            // A process with no shim is flagged by itself.
            let excess = found > claimed.mul_f64(TOLERANCE) + (now - start).mul_f64(SLACK);
            self.understating = excess && seen.unmetered_pids.is_empty();
            if excess {
                self.understated += found - claimed;
            }
            self.window = Some((now, reported, observed));
        }
        self.seen.clone_from(seen);
        self.understated + seen.unmetered
    }

    pub(super) fn findings(
        &self,
        gpu: &str,
        memory_cap: Option<u64>,
    ) -> impl Iterator<Item = Bypass> {
        let (gpu, seen) = (|| gpu.to_owned(), &self.seen);
        let is_over_cap = memory_cap
            .is_some_and(|cap| seen.memory_bytes > cap.saturating_add(UNSEEN_MEMORY_BYTES));
        let findings = [
            seen.unmetered_pids.first().map(|&pid| Bypass::Process { gpu: gpu(), pid }),
            self.understating.then(|| Bypass::Work { gpu: gpu() }),
            is_over_cap.then(|| Bypass::Memory { gpu: gpu() }),
        ];
        findings.into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The extra seconds billed, and the problems, after 10 s in which each account grew at its rate.
    fn audit(shim: f64, nvml: f64) -> (f64, Vec<String>) {
        let (mut audit, start, mut extra) = (Audit::default(), Instant::now(), Duration::ZERO);
        for second in (0..=10).map(Duration::from_secs) {
            let seen = Seen { used: second.mul_f64(nvml), ..Seen::default() };
            extra = audit.update(start + second, second.mul_f64(shim), &seen);
        }
        (extra.as_secs_f64(), audit.findings("GPU-a", None).map(|it| it.to_string()).collect())
    }

    #[test]
    fn ordinary_disagreement_is_not_billed() {
        assert_eq!(audit(0.3, 0.5), (0.0, Vec::new()));
        assert_eq!(audit(0.5, 0.0), (0.0, Vec::new()));
    }

    #[test]
    fn an_understated_account_is_made_up_to_nvmls() {
        let (extra, problems) = audit(0.1, 0.9);
        assert!((extra - 8.0).abs() < 1e-6, "{extra}");
        assert!(problems[0].contains("bypasses the shim on GPU-a"));
    }

    #[test]
    fn memory_well_above_the_cap_is_flagged() {
        let mut audit = Audit::default();
        audit.update(
            Instant::now(),
            Duration::ZERO,
            &Seen { memory_bytes: 4 << 30, ..Seen::default() },
        );
        let flagged = |cap| audit.findings("GPU-a", cap).next().is_some();
        assert_eq!([None, Some(7 << 29), Some(2 << 30)].map(flagged), [false, false, true]);
    }
}
