//! A cgroup's CPU weight, which ranks it among its siblings while the CPU is short.

use super::{Cgroup, files};
use crate::error::Result;

impl Cgroup {
    /// The file, the weight of a core as kubelet gives it, and the kernel's range.
    fn weight_scale(&self) -> (&'static str, f64, (f64, f64)) {
        match self {
            Self::V1 { .. } => ("cpu.shares", 1024.0, (2.0, 262_144.0)),
            Self::V2 { .. } => ("cpu.weight", 100.0, (1.0, 10_000.0)),
        }
    }

    /// The weight of a CPU request of `cores`.
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is clamped")]
    pub(crate) fn weight_of(&self, cores: f64) -> u64 {
        let (_, per_core, (least, most)) = self.weight_scale();
        (cores * per_core).round().clamp(least, most) as u64
    }

    pub(crate) fn weight(&self) -> Result<u64> {
        files::read(self.dir().join(self.weight_scale().0), files::number)
    }

    /// Writes the weight, unless the cgroup has it.
    pub(crate) fn set_weight(&self, weight: u64) -> Result<()> {
        if self.weight()? == weight {
            return Ok(());
        }
        files::write(self.dir(), self.weight_scale().0, &weight.to_string())
    }
}
