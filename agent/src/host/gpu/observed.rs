//! The GPU use of a pod that has no shim: seen through NVML and billed, but not limited.

use std::time::Duration;

use super::GpuBackend;
use super::nvml::Watch;
use crate::model::{GpuLimit, GpuReading, GpuTerms, GpuTotals, Result};

pub(super) struct Observed(pub(super) Watch);

impl GpuBackend for Observed {
    fn read(&mut self, _interval: Duration) -> Result<GpuReading> {
        let terms = GpuTerms { is_unenforced: true, counts_from_zero: true, ..GpuTerms::default() };
        let gpus = self.0.fresh_tally()?.into_iter().map(|(id, seen)| {
            let memory_bytes = Some(seen.memory_bytes);
            GpuTotals { id, used: seen.used, memory_bytes, terms, ..GpuTotals::default() }
        });
        Ok(GpuReading { gpus: gpus.collect(), problems: Vec::new() })
    }

    fn set_limit(&mut self, _id: &str, _limit: GpuLimit) -> Result<bool> {
        Ok(false)
    }

    fn release(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
