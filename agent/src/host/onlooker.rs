//! Reading a pod's use with no way to change anything.

use super::cgroup::{self, CpuControl};
use super::gpu::{Gpus, Watch};
use crate::model::{Cgroup, Glance, Result};

pub(crate) struct Onlooker {
    cpu: CpuControl,
    nvml: Watch,
}

impl Onlooker {
    pub(crate) fn open(cgroup: &Cgroup, gpus: &Gpus) -> Result<Self> {
        Ok(Self { cpu: CpuControl::open(cgroup, false)?, nvml: gpus.watch(cgroup) })
    }

    pub(crate) fn glance(&self) -> Result<Glance> {
        let gpus = self.nvml.tally().into_iter().map(|(id, it)| (id, (it.used, it.memory_bytes)));
        Ok(Glance {
            cpu: self.cpu.totals()?.used,
            throttled: cgroup::throttled(self.cpu.cgroup()),
            gpus: gpus.collect(),
        })
    }
}
