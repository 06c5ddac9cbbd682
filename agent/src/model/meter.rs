//! The counters behind one of a pod's resources.

use std::time::Duration;

use ration_policy::{Percent, Sample};

use super::counter::Counter;
use super::files::CpuTotals;
use super::gpu::GpuTotals;

#[derive(Debug, Clone)]
pub(crate) struct Meter {
    pub(crate) id: String,
    pub(crate) used: Counter,
    pub(crate) throttled: Counter,
    /// The limit for when the agent falls silent, once that has been worked out.
    pub(crate) resting: Option<Percent>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) most_memory_bytes: u64,
    pub(crate) memory_cap_bytes: Option<u64>,
    /// What had been borrowed before this agent started.
    pub(crate) borrowed_before: Duration,
    /// What a shim has counted in all, and the same as last stored by an earlier agent, until the time
    /// between the two agents has been counted.
    pub(crate) lifetime: Option<Duration>,
    pub(crate) stored_lifetime: Option<Duration>,
}

impl Meter {
    pub(crate) const CPU: &str = "cpu";

    /// `rate` is the most seconds of use that fit in a second.
    fn new(id: &str, used: Duration, throttled: Option<Duration>, rate: f64) -> Self {
        Self {
            id: id.to_owned(),
            used: Counter::new(Some(used), rate),
            throttled: Counter::new(throttled, rate),
            resting: None,
            memory_bytes: None,
            most_memory_bytes: 0,
            memory_cap_bytes: None,
            borrowed_before: Duration::ZERO,
            lifetime: None,
            stored_lifetime: Some(Duration::ZERO),
        }
    }

    /// A tick's growth can exceed what the `host` has by a little: the kernel books time in jiffies.
    pub(crate) fn for_cpu(first: CpuTotals, host: Percent) -> Self {
        Self::new(Self::CPU, first.used, first.throttled, 1.25 * (host / Percent::WHOLE))
    }

    pub(crate) fn for_gpu(first: &GpuTotals) -> Self {
        let baseline = |total| if first.terms.counts_from_zero { Duration::ZERO } else { total };
        let meter = Self::new(&first.id, baseline(first.used), first.throttled.map(baseline), 1.05);
        Self { memory_cap_bytes: first.terms.memory_cap_bytes, ..meter }
    }

    /// The growth of the used and throttled totals, if they could be read.
    pub(crate) fn sample(
        &mut self,
        totals: Option<(Duration, Option<Duration>)>,
        elapsed: Duration,
    ) -> Option<Sample> {
        let throttled = self.throttled.advance(totals.and_then(|totals| totals.1), elapsed);
        Some(Sample { used: self.used.advance(totals.map(|totals| totals.0), elapsed)?, throttled })
    }

    /// Whether this reading shows nothing new.
    pub(crate) fn stands_at(&self, gpu: &GpuTotals) -> bool {
        self.used.stands_at(gpu.used)
            && gpu.throttled.is_none_or(|total| self.throttled.stands_at(total))
    }

    pub(crate) fn note_memory(&mut self, bytes: Option<u64>) {
        self.memory_bytes = bytes;
        self.most_memory_bytes = self.most_memory_bytes.max(bytes.unwrap_or(0));
    }
}
