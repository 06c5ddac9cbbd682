//! What the guard is to do for a pod.

use ration_policy::Mode;

use super::Managed;
use crate::cgroup::Bandwidth;
use crate::guard::Fallback;

impl Managed {
    /// The resting limits. A pod that is not steered has no need of them.
    pub(crate) fn fallback(&self) -> Option<Fallback> {
        let original = self.record.original.filter(|_| self.pod.mode() == Mode::Steered)?;
        let cpu = Bandwidth::of_percent(self.meters[0].resting_percent?, original.period_us);
        Some(self.fallback_to(cpu, self.meters.get(1).and_then(|gpu| gpu.resting_percent)))
    }

    /// The limits that releasing the pod gives it.
    pub(crate) fn parting_fallback(&self) -> Option<Fallback> {
        Some(self.fallback_to(self.record.own_limit()?, Some(100.0)))
    }

    fn fallback_to(&self, cpu: Bandwidth, gpu_percent: Option<f64>) -> Fallback {
        let record = &self.record;
        Fallback {
            name: record.name.clone(),
            cgroup: record.cgroup.clone(),
            identity: record.identity,
            cpu: (!record.cpu_left_alone()).then_some(cpu),
            weights: self.weights_to_swap(),
            gpu: record
                .gpu
                .as_ref()
                .filter(|source| source.shim().is_none())
                .cloned()
                .zip(gpu_percent),
            created: record.created.clone(),
        }
    }
}
