//! A CPU limit as the kernel holds it, and the conversion from percent.

use ration_policy::Percent;

const LEAST_QUOTA_US: u64 = 1000;
const MOST_QUOTA_US: u64 = (1 << 44) - 1;
const USUAL_PERIOD_US: u64 = 100_000;
const LONGEST_PERIOD_US: u64 = 1_000_000;

/// A cgroup's CFS bandwidth settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bandwidth {
    /// `None` is no limit.
    pub(crate) quota_us: Option<u64>,
    pub(crate) period_us: u64,
    pub(crate) burst_us: u64,
}

impl Bandwidth {
    /// The lowest limit that the kernel can enforce.
    pub(crate) const LEAST: Percent =
        Percent(100.0 * LEAST_QUOTA_US as f64 / LONGEST_PERIOD_US as f64);

    /// The settings that give `percent` of a core, always within the kernel's range.
    ///
    /// The cgroup's own period is kept if it is 100 ms or less; a longer one would let each write
    /// hand out many ticks' worth of CPU. A limit too small for the period gets a longer one. There
    /// is no burst, as the queue does that job.
    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "saturates, then is clamped"
    )]
    pub(crate) fn of_percent(Percent(percent): Percent, own_period_us: u64) -> Self {
        let quota = |period_us: u64| (percent * period_us as f64 / 100.0).round() as u64;
        let own = own_period_us.clamp(LEAST_QUOTA_US, USUAL_PERIOD_US);
        let period_us = [own, USUAL_PERIOD_US, 200_000, 500_000]
            .into_iter()
            .find(|period_us| quota(*period_us) >= LEAST_QUOTA_US)
            .unwrap_or(LONGEST_PERIOD_US);
        let quota_us = quota(period_us).clamp(LEAST_QUOTA_US, MOST_QUOTA_US);
        Self { quota_us: Some(quota_us), period_us, burst_us: 0 }
    }

    /// These settings with the quota that kubelet gives a limit of `cores`.
    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "saturates, then is clamped"
    )]
    pub(crate) fn with_cores(self, cores: Option<f64>) -> Self {
        let quota = |cores: f64| {
            ((cores * self.period_us as f64).round() as u64).clamp(LEAST_QUOTA_US, MOST_QUOTA_US)
        };
        Self { quota_us: cores.map(quota), ..self }
    }

    /// The limit in percent of a core; infinite if there is none.
    pub(crate) fn percent(self) -> f64 {
        self.quota_us.map_or(f64::INFINITY, |quota| 100.0 * quota as f64 / self.period_us as f64)
    }

    /// Whether `found` is this limit, or this limit as systemd rounds it: up to a whole percent.
    pub(crate) fn is_kept_by(self, found: Self) -> bool {
        let rounded = self.percent()..=self.percent().ceil() + 1e-9;
        (found.period_us, found.burst_us) == (self.period_us, self.burst_us)
            && rounded.contains(&found.percent())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_gives_settings_that_the_kernel_accepts() {
        let odd = [0.0, -5.0, 1e-300, 0.05, 1e300, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        for (percent, period_us) in
            odd.into_iter().flat_map(|p| [0, 1000, 100_000, u64::MAX].map(|t| (p, t)))
        {
            let limit = Bandwidth::of_percent(Percent(percent), period_us);
            assert!((1000..1 << 44).contains(&limit.quota_us.unwrap()), "{limit:?}");
            assert!((1000..=1_000_000).contains(&limit.period_us), "{limit:?}");
        }
    }

    #[test]
    fn the_same_limit_gives_the_same_cores_at_any_period() {
        for period_us in [10_000, 100_000, 1_000_000] {
            for percent in [0.1, 0.25, 1.0, 7.5, 25.0, 1600.0] {
                let got = Bandwidth::of_percent(Percent(percent), period_us).percent();
                assert!((got - percent).abs() < 1e-3 * percent, "{percent} at {period_us}: {got}");
            }
        }
        assert_eq!(Bandwidth::of_percent(Percent(25.0), 10_000).period_us, 10_000);
    }

    #[test]
    fn rounding_up_to_a_whole_percent_is_no_change() {
        let ours = Bandwidth::of_percent(Percent(41.7), 100_000);
        let found = |quota_us| Bandwidth { quota_us, ..ours };
        assert!(ours.is_kept_by(ours) && ours.is_kept_by(found(Some(42_000))));
        assert!(
            [Some(42_001), Some(41_000), None].iter().all(|quota| !ours.is_kept_by(found(*quota)))
        );
    }
}
