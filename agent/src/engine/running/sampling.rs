//! Reading a pod's counters.

use std::mem::discriminant;
use std::time::Duration;

use ration_policy::{Bounds, CPU_LANE, Node, Percent, Pod, Sample};
use tracing::Level;

use super::Running;
use crate::engine::messages::Turn;
use crate::model::{CpuTotals, GpuReading, GpuSource, GpuTotals, Meter, Op, Part, Problem, Result};

impl Running {
    /// A pod with no backend of its own can use only the GPUs that NVML lists.
    pub(in crate::engine) fn read_gpus(&self, node_has_gpus: bool, turn: &mut Turn) {
        if node_has_gpus || self.has_gpu_source {
            self.ask(Op::ReadGpus, turn);
        }
    }

    pub(in crate::engine) fn read_cpu(&self, turn: &mut Turn) {
        self.ask(Op::ReadCpu, turn);
    }

    pub(in crate::engine) fn take_cpu(&mut self, totals: Result<CpuTotals>, turn: &mut Turn) {
        self.health.note(&self.record.spec.name, Part::CpuRead, totals.clone().err(), turn);
        self.cpu = Some(totals);
    }

    /// Gives the pod a lane for each GPU that is new. `ids` numbers them for the whole node.
    pub(in crate::engine) fn take_gpus(
        &mut self,
        reading: Result<GpuReading>,
        ids: &mut Vec<String>,
        turn: &mut Turn,
    ) {
        self.health.note(
            &self.record.spec.name,
            Part::GpuRead,
            reading.as_ref().err().cloned(),
            turn,
        );
        let reading = reading.unwrap_or_default();
        let is_new = |new: &&Problem| {
            self.gpus.problems.iter().all(|old| discriminant(old) != discriminant(*new))
        };
        for problem in reading.problems.iter().filter(is_new) {
            turn.log(Level::WARN, Some(self.name()), problem);
        }
        for gpu in &reading.gpus {
            if !self.meters[1..].iter().any(|meter| meter.id == gpu.id) {
                ids.extend((!ids.contains(&gpu.id)).then(|| gpu.id.clone()));
                self.add_lane(gpu, ids.iter().take_while(|id| **id != gpu.id).count());
            }
        }
        if self.pod.terms().borrow {
            // Work that goes around the shim would not give way.
            let obeys = !reading.problems.iter().any(|it| matches!(it, Problem::Bypass(_)));
            (1..self.meters.len()).for_each(|lane| self.pod.set_lendable(lane, obeys));
        }
        self.gpus = reading;
    }

    fn add_lane(&mut self, gpu: &GpuTotals, number: usize) {
        let spec = &self.record.spec;
        // Slots are weighed by what their share of the GPU costs, to compare with reservations.
        let share = spec.shim().and_then(|shim| shim.grant(&gpu.id)?.share);
        let weight = share.map(|share| Percent::WHOLE * share * self.pod.prices().gpu());
        let lane = self.pod.add_gpu(number, weight);
        let lowest = spec.gpu.as_ref().map_or(Bounds::LOWEST, GpuSource::lowest);
        self.pod.set_enforceable(lane, lowest, Percent::WHOLE);
        self.pod.set_lag(lane, gpu.terms.lag);
        self.pod.set_enforced(lane, !gpu.terms.is_unenforced);
        self.meters.push(Meter::for_gpu(gpu));
        self.resume_meter(lane);
        self.has_new_lane = true;
    }

    /// Leaves the pod out of this tick, if the `node` can do without its CPU counter.
    pub(in crate::engine) fn skip(&mut self, elapsed: Duration, node: &Node) -> bool {
        let gpus = &self.gpus.gpus;
        let is_idle =
            |meter: &Meter| gpus.iter().any(|gpu| gpu.id == meter.id && meter.stands_at(gpu));
        // Only a read shows that a unit has stopped, and it must be taken up again as soon as it starts.
        let may_wait = !self.is_unit && self.meters[1..].iter().all(is_idle);
        may_wait && node.skip(&mut self.pod, elapsed)
    }

    /// Whether its cgroup has turned out to be removed.
    pub(in crate::engine) fn is_gone(&self) -> bool {
        matches!(&self.cpu, Some(Err(error)) if error.is_not_found())
    }

    /// Hands the counters' growth to the policy, unless the pod was left out.
    pub(in crate::engine) fn sample(&mut self, elapsed: Duration) {
        if self.cpu.is_none() {
            return;
        }
        let (missed, span) = (std::mem::take(&mut self.head_start), elapsed + self.pod.unread());
        self.pod.arrived_late(missed);
        self.age += span.saturating_sub(missed);
        self.advance_meters(span, Pod::record);
    }

    /// Gives `take` the growth on each lane that could be read.
    pub(super) fn advance_meters(
        &mut self,
        elapsed: Duration,
        mut take: impl FnMut(&mut Pod, usize, Sample),
    ) {
        let cpu = self.cpu.take().and_then(Result::ok);
        self.count_late();
        for (lane, meter) in self.meters.iter_mut().enumerate() {
            let totals = match lane {
                CPU_LANE => cpu.map(|cpu| (cpu.used, cpu.throttled)),
                _ => self.gpus.gpus.iter().find(|gpu| gpu.id == meter.id).map(|gpu| {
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
