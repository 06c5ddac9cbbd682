//! What a pod or a workload is known to want of CPU and GPU.

use std::collections::HashMap;
use std::time::Duration;

use ration_policy::{Ewma, Prices};

use crate::reading::PodReading;

/// The time constant of a workload's mix, in seconds of its pods' running.
const WORKLOAD_S: f64 = 1800.0;
/// The same for one pod. At this age its own past counts as much as its workload's.
const POD_S: f64 = 120.0;
/// A workload is known once its pods have run for this many seconds.
const KNOWN_AFTER_S: f64 = 5.0;
/// Workloads that have stopped are remembered for this long, and up to this many.
const REMEMBERED: (Duration, usize) = (Duration::from_secs(48 * 3600), 10_000);

/// An average use of CPU, and of all GPUs together.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Mix {
    pub(super) cpu: f64,
    pub(super) gpu: f64,
}

impl Mix {
    /// A pod of which nothing is known spends all its tokens, half of them on GPUs if it has any.
    pub(super) fn guess(tokens: f64, has_gpu: bool, prices: Prices) -> Self {
        let on_gpus = if has_gpu { tokens / 2.0 } else { 0.0 };
        Self { cpu: (tokens - on_gpus) / prices.cpu().0, gpu: on_gpus / prices.gpu().0 }
    }

    /// What `tokens` buy of it in the long run.
    pub(super) fn within(self, tokens: f64, prices: Prices) -> Self {
        let price = self.cpu * prices.cpu().0 + self.gpu * prices.gpu().0;
        let part = if price > tokens { tokens / price } else { 1.0 };
        Self { cpu: self.cpu * part, gpu: self.gpu * part }
    }
}

/// A running average of demand.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct History {
    cpu: Ewma,
    gpu: Ewma,
    seconds: f64,
}

impl History {
    fn add(&mut self, pod: &PodReading, elapsed: f64, time_constant: f64) {
        self.cpu.add(pod.cpu_demand(), elapsed, time_constant);
        self.gpu.add(pod.gpu_demand(), elapsed, time_constant);
        self.seconds += elapsed;
    }

    pub(super) fn follow(&mut self, pod: &PodReading, elapsed: f64) {
        self.add(pod, elapsed, POD_S);
    }

    /// A young pod has shown only its first phase, so it is expected to turn out as `usual`.
    pub(super) fn expected(&self, usual: Mix) -> Mix {
        let own = self.seconds / (self.seconds + POD_S);
        let blend = |seen: Ewma, usual: f64| own * seen.get() + (1.0 - own) * usual;
        Mix { cpu: blend(self.cpu, usual.cpu), gpu: blend(self.gpu, usual.gpu) }
    }
}

/// Every workload's history, and when one of its pods was last seen.
#[derive(Debug, Default)]
pub(super) struct Workloads(HashMap<String, (History, Duration)>);

impl Workloads {
    pub(super) fn learn(&mut self, workload: &str, pod: &PodReading, now: Duration, elapsed: f64) {
        let (history, seen) = match self.0.get_mut(workload) {
            Some(known) => known,
            None => self.0.entry(workload.to_owned()).or_default(),
        };
        history.add(pod, elapsed, WORKLOAD_S);
        *seen = now;
    }

    pub(super) fn mix(&self, workload: &str) -> Option<Mix> {
        let (history, _) = self.0.get(workload)?;
        let mix = Mix { cpu: history.cpu.get(), gpu: history.gpu.get() };
        (history.seconds >= KNOWN_AFTER_S).then_some(mix)
    }

    /// Forgets those that stopped longest ago.
    pub(super) fn prune(&mut self, now: Duration) {
        let mut stopped: Vec<_> =
            self.0.values().map(|(_, seen)| *seen).filter(|seen| *seen < now).collect();
        let mut oldest = now.saturating_sub(REMEMBERED.0);
        if let Some(excess) = stopped.len().checked_sub(REMEMBERED.1 + 1) {
            oldest = oldest.max(*stopped.select_nth_unstable(excess).1 + Duration::from_nanos(1));
        }
        self.0.retain(|_, (_, seen)| *seen >= oldest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workloads_that_come_and_go_take_bounded_room() {
        let mut workloads = Workloads::default();
        let at = |seconds| Duration::from_secs(seconds);
        for second in 0..12_000 {
            workloads.learn(&second.to_string(), &PodReading::default(), at(second), 9.0);
        }
        workloads.prune(at(12_000));
        assert_eq!(workloads.0.len(), 10_000);
        assert!(workloads.mix("2000").is_some() && workloads.mix("1999").is_none());
        workloads.prune(at(12_000) + REMEMBERED.0);
        assert!(workloads.0.is_empty());
    }
}
