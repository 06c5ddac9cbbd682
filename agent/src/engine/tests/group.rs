//! One cgroup in memory, with a GPU of its own.

use std::time::Duration;

use ration_policy::Percent;

use crate::model::{
    Bandwidth, CpuTotals, ErrorKind, GpuReading, GpuTerms, Limits, Op, Outcome, Part, Problem,
    Remains, Result, Spec,
};

pub(crate) const OWN_WEIGHT: u64 = 777;
pub(crate) const GPU: &str = "GPU-a";

/// A cgroup, and the processes in it.
#[derive(Debug, Clone)]
pub(crate) struct Group {
    pub(crate) identity: u64,
    pub(crate) limit: Bandwidth,
    pub(crate) weight: u64,
    pub(crate) gpu_limit: Percent,
    /// What its shim falls back to while no agent runs.
    pub(super) gpu_resting: Percent,
    /// What it would use of the CPU and the GPU, and what it has.
    pub(crate) demand: [Percent; 2],
    pub(crate) used: [Duration; 2],
    pub(crate) reads: usize,
    pub(crate) remains: Remains,
    /// Whether its files can be neither opened nor written.
    pub(crate) is_locked: bool,
    pub(crate) refuses_weights: bool,
    pub(crate) gpu_is_garbled: bool,
    pub(crate) findings: Vec<Problem>,
}

impl Group {
    pub(super) fn new(identity: u64, limit: Bandwidth) -> Self {
        Self {
            identity,
            limit,
            weight: OWN_WEIGHT,
            gpu_limit: Percent::WHOLE,
            gpu_resting: Percent::WHOLE,
            demand: Default::default(),
            used: Default::default(),
            reads: 0,
            remains: Remains::Runner,
            is_locked: false,
            refuses_weights: false,
            gpu_is_garbled: false,
            findings: Vec::new(),
        }
    }

    /// Uses what it wants, up to its limits. Returns its use of the CPU.
    pub(super) fn run(&mut self, time: Duration) -> Percent {
        let cpu = self.demand[0].min(Percent(self.limit.percent()));
        self.used[0] += time.mul_f64(cpu / Percent::WHOLE);
        self.used[1] += time.mul_f64(self.demand[1].min(self.gpu_limit) / Percent::WHOLE);
        cpu
    }

    pub(super) fn carry_out(
        &mut self,
        op: Op,
        spec: &Spec,
        gpu_start: Duration,
    ) -> Option<Outcome> {
        Some(match op {
            Op::ReadCpu => {
                self.reads += 1;
                Outcome::Cpu(Ok(CpuTotals { used: self.used[0], throttled: None }))
            }
            Op::ReadGpus => Outcome::Gpus(self.read_gpu(gpu_start, spec)),
            Op::ReadBack(what) => Outcome::Limits(Limits {
                cpu: what.quota.then_some(self.limit),
                weight: what.rest.then_some(self.weight),
                ..Limits::default()
            }),
            Op::SetCpu(limit) | Op::RestoreCpu(limit) => {
                let written = self.check_unlocked().map(|()| self.limit = limit);
                Outcome::Wrote(Part::CpuWrite, written.map(|()| true))
            }
            Op::SwapWeight([_, new]) if self.refuses_weights => {
                Outcome::Weight(new, Err(ErrorKind::Failed.because("the cgroup is idle")))
            }
            Op::SwapWeight(weights) => Outcome::Weight(
                weights[1],
                self.check_unlocked().map(|()| self.swap_weight(weights)),
            ),
            Op::SetGpu(_, new) => {
                self.gpu_resting = if spec.shim().is_some() { new.resting } else { new.limit };
                let before = std::mem::replace(&mut self.gpu_limit, new.limit);
                Outcome::Wrote(Part::GpuWrite, Ok(before != new.limit))
            }
            Op::NoteOwn(_) | Op::SetOpeningGpu(_) | Op::SetRooms(_) => return None,
        })
    }

    pub(super) fn check_unlocked(&self) -> Result<()> {
        if self.is_locked { Err(ErrorKind::Denied.because("the cgroup is locked")) } else { Ok(()) }
    }

    pub(super) fn swap_weight(&mut self, [old, new]: [u64; 2]) -> u64 {
        self.weight = if self.weight == old { new } else { self.weight };
        self.weight
    }

    pub(super) fn read_gpu(&self, start: Duration, spec: &Spec) -> Result<GpuReading> {
        if self.gpu_is_garbled {
            return Err(ErrorKind::Invalid.because("the counter is garbled"));
        }
        let is_unenforced = spec.gpu.is_none();
        let terms = GpuTerms {
            is_unenforced,
            counts_from_zero: spec.shim().is_some(),
            ..GpuTerms::default()
        };
        Ok(GpuReading {
            problems: self.findings.clone(),
            ..GpuReading::of_one(GPU, self.used[1] - start, terms)
        })
    }
}
