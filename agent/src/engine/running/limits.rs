//! Writing a pod's limits, keeping them in place, and what the guard is to write instead.

use std::collections::BTreeMap;

use ration_policy::{CPU_LANE, Mode, Percent, Reason};
use tracing::Level;

use super::Running;
use crate::engine::messages::Turn;
use crate::model::{Bandwidth, ErrorKind, Fallback, GpuLimit, Limits, Op, Part, ReadBack, Result};

/// The kernel hands a quota out in slices and books use in jiffies, so it throttles a pod that may use
/// every core unless its quota is this many times what they give.
const CLEAR_OF_THE_HOST: f64 = 1.25;

impl Running {
    /// Returns whether any has changed.
    pub(in crate::engine) fn set_resting(&mut self, limits: Vec<Percent>) -> bool {
        self.has_new_lane = false;
        let meters = self.meters.iter_mut().zip(limits);
        meters.fold(false, |any, (meter, limit)| meter.resting.replace(limit) != Some(limit) || any)
    }

    fn resting(&self, lane: usize) -> Percent {
        self.meters[lane].resting.unwrap_or(self.pod.lanes()[lane].limit())
    }

    /// Enforces each lane's limit.
    pub(in crate::engine) fn apply(&mut self, turn: &mut Turn) {
        // A borrower is ranked last before its limit is opened.
        self.follow_rank(turn);
        let mut cpu = self.pod.cpu().limit();
        if cpu >= self.whole_host && self.pod.pays_for_use() {
            cpu = (self.whole_host * CLEAR_OF_THE_HOST).min(self.highest);
        }
        self.write(cpu, turn, |pod, index| {
            let lane = &pod.pod.lanes()[index];
            let (guaranteed, share, is_lent) = (lane.guaranteed(), lane.share(), lane.is_lent());
            GpuLimit {
                limit: lane.limit(),
                resting: pod.resting(index),
                guaranteed,
                share,
                is_lent,
            }
        });
    }

    /// Sets the most memory that there is room for on each of these GPUs.
    pub(in crate::engine) fn set_rooms(&mut self, rooms: BTreeMap<String, u64>, turn: &mut Turn) {
        let was_crowded = std::mem::replace(&mut self.is_crowded, !rooms.is_empty());
        if (was_crowded || self.is_crowded) && self.spec().shim().is_some() {
            self.ask(Op::SetRooms(rooms), turn);
        }
    }

    /// Leaves the pod on its resting limits and its own weight.
    pub(in crate::engine) fn rest(&mut self, turn: &mut Turn) {
        self.write(self.resting(CPU_LANE), turn, |pod, lane| GpuLimit::fixed(pod.resting(lane)));
        self.weigh(None, turn);
    }

    /// The quota is written only when it changes, since each write refills the kernel's bucket.
    fn write(&mut self, cpu: Percent, turn: &mut Turn, gpu: impl Fn(&Self, usize) -> GpuLimit) {
        if !self.has_gpu_source && self.written.is_some_and(|(written, _)| written == cpu) {
            return;
        }
        let original = self.record.hold.and_then(|hold| hold.original);
        let Some(original) = original.filter(|_| self.pod.mode() != Mode::Observed) else { return };
        let wanted = Bandwidth::of_percent(cpu, original.period_us);
        if self.spec().cpu_left_alone() {
            self.record
                .owed_limit()
                .into_iter()
                .for_each(|own| self.ask(Op::RestoreCpu(own), turn));
        } else if self.written.replace((cpu, wanted)).is_none_or(|(_, before)| before != wanted) {
            self.ask(Op::SetCpu(wanted), turn);
        }
        if self.spec().shim().is_some() {
            self.ask(Op::SetOpeningGpu(self.pod.opening_gpu_limit()), turn);
        }
        for (lane, meter) in self.meters.iter().enumerate().skip(1).filter(|_| self.has_gpu_source)
        {
            self.ask(Op::SetGpu(meter.id.clone(), gpu(self, lane)), turn);
        }
    }

    pub(in crate::engine) fn take_write(
        &mut self,
        part: Part,
        outcome: Result<bool>,
        turn: &mut Turn,
    ) {
        let error = outcome.clone().err();
        if part == Part::CpuWrite {
            self.written.take_if(|_| error.is_some());
            // A limit of its own that the kernel calls invalid has given way to none.
            let is_done = error.as_ref().is_none_or(|error| error.kind() == ErrorKind::Invalid);
            self.record.hold.iter_mut().for_each(|hold| hold.limit_lingers &= !is_done);
        }
        self.health.writes.done += u64::from(outcome == Ok(true));
        self.health.writes.failed += u64::from(error.is_some());
        self.health.note(&self.record.spec.name, part, error, turn);
    }

    /// Looks for outside changes to the limits, which the next write then undoes.
    pub(in crate::engine) fn read_back(&mut self, was_away: bool, turn: &mut Turn) {
        if self.pod.mode() != Mode::Steered {
            return;
        }
        let used = self.meters[CPU_LANE].used.sum();
        let has_run = std::mem::replace(&mut self.used_at_read_back, used) != used;
        self.was_away = was_away;
        let read_back = ReadBack {
            quota: !self.spec().cpu_left_alone(),
            // They make no difference to a pod that does not run.
            rest: has_run || was_away,
            // A parent's limit matters once a write fails, or the pod is at its ceiling.
            ancestors: self.written.is_none() || self.pod.cpu().reason() == Reason::Ceiling,
        };
        self.ask(Op::ReadBack(read_back), turn);
    }

    pub(in crate::engine) fn take_limits(&mut self, found: Limits, turn: &mut Turn) {
        found.weight.into_iter().for_each(|weight| self.record.note_weight(weight));
        if let Some(highest) = found.highest {
            self.pod.set_enforceable(CPU_LANE, Bandwidth::LEAST, highest);
            self.highest = highest;
        }
        let was_changed = |(_, written): &mut (Percent, Bandwidth)| {
            found.cpu.is_some_and(|it| !written.is_kept_by(it))
        };
        if (self.written.take_if(was_changed).is_some() || found.gpu_was_changed) && !self.was_away
        {
            self.health.writes.repairs += 1;
            let times = self.health.writes.repairs;
            if times.is_power_of_two() {
                let text =
                    format!("something else changed a limit; putting it back (time {times})");
                turn.log(Level::WARN, Some(self.name()), text);
            }
        }
    }

    /// The resting limits. A pod that is not steered has no need of them.
    pub(in crate::engine) fn resting_fallback(&self) -> Option<Fallback> {
        let original = self.record.hold?.original.filter(|_| self.pod.mode() == Mode::Steered)?;
        let resting = Bandwidth::of_percent(self.meters[CPU_LANE].resting?, original.period_us);
        let cpu =
            if self.spec().cpu_left_alone() { self.record.owed_limit() } else { Some(resting) };
        self.fallback(cpu, self.meters.get(1).and_then(|gpu| gpu.resting))
    }

    /// The limits that releasing the pod gives it.
    pub(in crate::engine) fn parting_fallback(&self) -> Option<Fallback> {
        self.record.hold?.original?;
        self.fallback(self.record.owed_limit(), Some(Percent::WHOLE))
    }

    /// Shims need no guard: they rest by themselves.
    fn fallback(&self, cpu: Option<Bandwidth>, gpu: Option<Percent>) -> Option<Fallback> {
        let spec = self.spec();
        Some(Fallback {
            name: spec.name.clone(),
            cgroup: spec.cgroup.clone(),
            identity: self.record.hold?.identity,
            cpu,
            weights: self.record.owed_weight(),
            gpu: spec.gpu.clone().filter(|_| spec.shim().is_none()).zip(gpu.map(|limit| limit.0)),
            created: spec.created().cloned(),
        })
    }
}
