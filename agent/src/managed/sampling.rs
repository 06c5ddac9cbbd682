//! Reading a pod's counters.

use std::time::Duration;

use ration_policy::{Node, Percent, Pod, Sample};

use super::Managed;
use crate::error::ErrorKind;
use crate::gpu::GpuTotals;
use crate::health::Part;
use crate::meter::{GpuNumbers, Meter};

impl Managed {
    /// Reads the GPU backend, and gives the pod a lane for each GPU that is new.
    pub(super) fn read_gpus(&mut self, numbers: &mut GpuNumbers) -> Vec<GpuTotals> {
        let Some(backend) = &mut self.gpu else { return Vec::new() };
        let readings =
            self.health.note(&self.record.name, Part::GpuRead, backend.read()).unwrap_or_default();
        let new =
            readings.iter().filter(|gpu| !self.meters[1..].iter().any(|meter| meter.id == gpu.id));
        let new: Vec<_> = new.map(|gpu| (gpu, backend.terms(&gpu.id))).collect();
        for (gpu, terms) in new {
            // Slots are weighed by what their share of the GPU costs, to compare with reservations.
            let weight = terms.share.map(|share| share * Percent::WHOLE * self.pod.prices().gpu());
            let lane = self.pod.add_gpu(numbers.of(&gpu.id), weight);
            self.pod.set_enforceable(lane, Percent(terms.lowest_percent), Percent::WHOLE);
            self.pod.set_lag(lane, terms.lag);
            if !terms.enforced {
                self.pod.set_enforced(lane, false);
            }
            self.meters.push(Meter::for_gpu(gpu, terms));
            self.resume_meter(lane);
        }
        readings
    }

    /// Hands the counters' growth to the policy, unless the `node` can do without it. GPUs are always
    /// read, since that is also their shims' heartbeat.
    pub(crate) fn sample(&mut self, elapsed: Duration, node: &Node, numbers: &mut GpuNumbers) {
        let gpus = self.read_gpus(numbers);
        let is_idle = |meter: &Meter| {
            gpus.iter().any(|gpu| {
                gpu.id == meter.id
                    && meter.used.stands_at(gpu.used)
                    && gpu.throttled.is_none_or(|total| meter.throttled.stands_at(total))
            })
        };
        // Only a read shows that a unit has stopped, and it must be taken up again as soon as it starts.
        let may_wait = self.record.unit.is_none() && self.meters[1..].iter().all(is_idle);
        if may_wait && node.skip(&mut self.pod, elapsed) {
            return;
        }
        let (missed, span) = (std::mem::take(&mut self.head_start), elapsed + self.pod.unread());
        self.pod.arrived_late(missed);
        self.age += span.saturating_sub(missed);
        self.read(span, &gpus, Pod::record);
    }

    /// Gives `take` the growth on each lane that can be read.
    pub(super) fn read(
        &mut self,
        elapsed: Duration,
        gpus: &[GpuTotals],
        mut take: impl FnMut(&mut Pod, usize, Sample),
    ) {
        let cpu = self.cpu.totals();
        self.gone |= cpu.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let cpu = self.health.note(&self.record.name, Part::CpuRead, cpu);
        for (lane, meter) in self.meters.iter_mut().enumerate() {
            let totals = match lane {
                0 => cpu.map(|cpu| (cpu.used, cpu.throttled)),
                _ => gpus.iter().find(|gpu| gpu.id == meter.id).map(|gpu| {
                    meter.note_memory(gpu.memory_bytes);
                    (gpu.used, gpu.throttled)
                }),
            };
            if let Some(sample) = meter.sample(totals, elapsed) {
                take(&mut self.pod, lane, sample);
            }
        }
    }
}
