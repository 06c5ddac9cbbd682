//! Where a pod's cgroup is.

use std::path::{Path, PathBuf};

use ration_policy::Percent;

const SHARES_RANGE: (f64, f64) = (2.0, 262_144.0);
const WEIGHT_RANGE: (f64, f64) = (1.0, 10_000.0);
/// Stands for the kernel's idle class, `cpu.idle`, in which any other sibling that wakes runs at once.
pub(crate) const IDLE_WEIGHT: u64 = 0;
/// What that class weighs.
const IDLE_WORTH: Percent = Percent(0.3);

/// Where a cgroup's CPU files are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Cgroup {
    /// The two directories are the same where the controllers share a mount.
    V1 {
        cpu: PathBuf,
        cpuacct: PathBuf,
    },
    V2 {
        dir: PathBuf,
    },
}

/// A cgroup that Ration made, and must remove.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Created {
    pub(crate) cgroup: Cgroup,
    /// Where the command came from, and where processes that outlive it go back to.
    pub(crate) origin: Cgroup,
    /// Whether the origin's processes were moved to its waiting room.
    pub(crate) vacated: bool,
    /// The process that waits for the command.
    pub(crate) runner: u32,
}

impl Cgroup {
    /// The directory that holds the limit.
    pub(crate) fn dir(&self) -> &Path {
        match self {
            Self::V1 { cpu: dir, .. } | Self::V2 { dir } => dir,
        }
    }

    pub(crate) fn is_v2(&self) -> bool {
        matches!(self, Self::V2 { .. })
    }

    /// The CPU weight of a request for `cpu`. One core has the default weight, but among kubelet's pods
    /// on v2, where it maps the one version's range onto the other's.
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is clamped")]
    pub(crate) fn weight_of(&self, cpu: Percent, under_kubelet: bool) -> u64 {
        let ((least, most), (low, high)) = (SHARES_RANGE, WEIGHT_RANGE);
        let shares = (1024.0 * (cpu / Percent::WHOLE)).round().clamp(least, most);
        (match self {
            Self::V1 { .. } => shares,
            Self::V2 { .. } if under_kubelet => {
                low + (shares - least) * (high - low) / (most - least)
            }
            Self::V2 { .. } => cpu.0.round().clamp(low, high),
        }) as u64
    }

    pub(crate) fn most_weight(&self) -> u64 {
        self.weight_of(Percent(f64::INFINITY), false)
    }

    /// The weight of a borrower that is to get so many `times` what one in the idle class does. The kernel
    /// spreads such small loads over cores poorly, so the lead is overstated, and limits keep the proportion.
    pub(crate) fn borrowers_weight(&self, times: f64, earned: u64) -> u64 {
        self.weight_of(IDLE_WORTH * times * times, false).min(self.most_for_borrowing(earned))
    }

    /// A borrower stays well below the weight that it has `earned`.
    pub(super) fn most_for_borrowing(&self, earned: u64) -> u64 {
        (earned / 4).max(self.weight_of(Percent::ZERO, false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_weighs_what_it_does_for_the_cgroups_siblings() {
        let v1 = Cgroup::V1 { cpu: "/a".into(), cpuacct: "/a".into() };
        let v2 = Cgroup::V2 { dir: "/a".into() };
        let weights =
            |cpu| [v1.weight_of(cpu, true), v2.weight_of(cpu, true), v2.weight_of(cpu, false)];
        assert_eq!(
            [100.0, 1e-3, 1e10].map(Percent).map(weights),
            [[1024, 39, 100], [2, 1, 1], [262_144, 10_000, 10_000]]
        );
    }
}
