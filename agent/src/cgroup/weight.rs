//! A cgroup's CPU weight, which ranks it among its siblings while the CPU is short.

use super::{Cgroup, files};
use crate::error::Result;

const SHARES_RANGE: (f64, f64) = (2.0, 262_144.0);
const WEIGHT_RANGE: (f64, f64) = (1.0, 10_000.0);

impl Cgroup {
    fn weight_file(&self) -> &'static str {
        if self.is_v2() { "cpu.weight" } else { "cpu.shares" }
    }

    /// The weight of `cores`. One core has the default weight, but among kubelet's pods on v2, where
    /// it maps the one version's range onto the other's.
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is clamped")]
    pub(crate) fn weight_of(&self, cores: f64, under_kubelet: bool) -> u64 {
        let ((least, most), (low, high)) = (SHARES_RANGE, WEIGHT_RANGE);
        let shares = (1024.0 * cores).round().clamp(least, most);
        (match self {
            Self::V1 { .. } => shares,
            Self::V2 { .. } if under_kubelet => {
                low + (shares - least) * (high - low) / (most - least)
            }
            Self::V2 { .. } => (100.0 * cores).round().clamp(low, high),
        }) as u64
    }

    pub(crate) fn weight(&self) -> Result<u64> {
        files::read(self.dir().join(self.weight_file()), files::number)
    }

    pub(crate) fn set_weight(&self, weight: u64) -> Result<()> {
        files::write(self.dir(), self.weight_file(), &weight.to_string())
    }

    /// Gives the cgroup its `own` weight, unless something has changed the one that it was `given`.
    pub(crate) fn restore_weight(&self, [given, own]: [u64; 2]) -> Result<()> {
        if self.weight()? == given { self.set_weight(own) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_weighs_what_it_does_for_the_cgroups_siblings() {
        let v1 = Cgroup::V1 { cpu: "/a".into(), cpuacct: "/a".into() };
        let v2 = Cgroup::V2 { dir: "/a".into() };
        let weights = |cores| {
            [v1.weight_of(cores, true), v2.weight_of(cores, true), v2.weight_of(cores, false)]
        };
        assert_eq!(
            [1.0, 1e-5, 1e8].map(weights),
            [[1024, 39, 100], [2, 1, 1], [262_144, 10_000, 10_000]]
        );
    }
}
