//! One pod under management: its kernel handles and its steering state, side by side.

mod account;
mod fallback;
mod sampling;
mod weight;

use std::time::Duration;

use ration_policy::{Mode, Node, Percent, Pod, Reason};

use crate::cgroup::{Bandwidth, CpuControl, host_cores, online_cores};
use crate::error::{ErrorKind, Result};
use crate::gpu::{GpuBackend, GpuSource, Limit};
use crate::health::{Health, Part};
use crate::meter::{GpuNumbers, Meter};
use crate::record::Record;

pub(crate) const CPU_ID: &str = "cpu";
/// The kernel hands a quota out in slices and books use in jiffies, so it throttles a pod that may use
/// every core unless its quota is this many times what they give.
const CLEAR_OF_THE_HOST: f64 = 1.25;

/// A pod's open files. Opening them may wait for a disk, so it is done away from the tick.
pub(crate) struct Handles {
    pub(crate) cpu: CpuControl,
    pub(crate) cpu_range: (f64, f64),
    pub(crate) gpu: Result<Option<Box<dyn GpuBackend>>>,
}

pub(crate) struct Managed {
    pub(crate) record: Record,
    pub(crate) pod: Pod,
    /// One for each of the pod's lanes, in their order.
    pub(crate) meters: Vec<Meter>,
    pub(crate) gpu: Option<Box<dyn GpuBackend>>,
    pub(crate) health: Health,
    /// Why the pod cannot reach its CPU limit, while it cannot.
    pub(crate) starved: Option<&'static str>,
    pub(crate) age: Duration,
    /// The part of the current tick that had passed when the pod arrived, and earns it nothing.
    pub(crate) head_start: Duration,
    /// Set when the cgroup turns out to have been removed.
    pub(crate) gone: bool,
    cpu: CpuControl,
    /// In percent: all of the host's cores, and the highest limit that the cgroup's ancestors allow.
    whole_host: f64,
    highest: f64,
    /// The CPU limit last written. Until the policy wants another, nothing is.
    written: Option<Bandwidth>,
    /// The cgroup's CPU weight, as it was last read or written.
    weight: u64,
    /// The CPU that the pod had used when its limits were last read back.
    used_at_check: Duration,
}

impl AsRef<Pod> for Managed {
    fn as_ref(&self) -> &Pod {
        &self.pod
    }
}

impl AsMut<Pod> for Managed {
    fn as_mut(&mut self) -> &mut Pod {
        &mut self.pod
    }
}

impl Managed {
    pub(crate) fn new(
        record: Record,
        handles: Handles,
        node: &Node,
        numbers: &mut GpuNumbers,
    ) -> Result<Self> {
        let mut pod = Pod::new(record.current_terms(), node)?;
        pod.set_enforceable(0, Percent(handles.cpu_range.0), Percent(handles.cpu_range.1));
        let totals = handles.cpu.totals()?;
        let mut health = Health::default();
        let mut managed = Self {
            pod,
            // A tick's growth can exceed its length a little: the kernel books time in jiffies.
            meters: vec![Meter::new(CPU_ID, totals.used, totals.throttled, 1.25 * host_cores())],
            gpu: health.note(&record.name, Part::GpuOpen, handles.gpu).flatten(),
            health,
            age: Duration::try_from_secs_f64(record.account.age_seconds).unwrap_or_default(),
            head_start: Duration::ZERO,
            starved: None,
            gone: false,
            cpu: handles.cpu,
            whole_host: 100.0 * online_cores(),
            highest: handles.cpu_range.1,
            written: None,
            weight: 0,
            used_at_check: Duration::ZERO,
            record,
        };
        managed.resume_weight();
        managed.resume_meter(0);
        managed.read_gpus(numbers);
        managed.resume_account();
        Ok(managed)
    }

    /// Brings the steering state in line with the record.
    pub(crate) fn follow_record(&mut self, observe: bool) {
        let terms = self.record.current_terms();
        if *self.pod.terms() != terms
            && let Err(error) = self.pod.set_terms(terms)
        {
            tracing::warn!(pod = self.record.name, "{error}");
        }
        let left_alone = self.record.cpu_left_alone();
        self.pod.set_enforced(0, !left_alone);
        if let Some(own) =
            self.record.own_limit().filter(|_| left_alone && self.written.take().is_some())
        {
            self.health.note_write(
                &self.record.name,
                Part::CpuWrite,
                self.cpu.restore(own).map(|()| true),
            );
        }
        let steered = if self.record.is_paused() { Mode::Paused } else { Mode::Steered };
        self.pod.set_mode(if observe { Mode::Observed } else { steered });
    }

    /// Takes a GPU backend that could not be opened at first, or why it still cannot.
    pub(crate) fn retry_gpu(&mut self, opened: Result<Option<Box<dyn GpuBackend>>>) {
        self.gpu = self.health.note(&self.record.name, Part::GpuOpen, opened).flatten();
    }

    /// What is wrong at present, in words.
    pub(crate) fn problems(&self) -> Vec<String> {
        let mut problems = self.health.problems();
        problems.extend(self.starved.map(str::to_owned));
        problems.extend(self.gpu.iter().flat_map(|gpu| gpu.problems()));
        problems
    }

    /// Looks for outside changes to the limits, which the next `apply` then undoes.
    pub(crate) fn check_limits(&mut self) {
        let findings = self.gpu.as_ref().map(|gpu| gpu.problems()).unwrap_or_default();
        self.health.note_findings(&self.record.name, &findings);
        if self.pod.mode() != Mode::Steered {
            return;
        }
        // The period, the burst and the weight make no difference to a pod that does not run.
        let used = self.meters[0].used.sum();
        let has_run = std::mem::replace(&mut self.used_at_check, used) != used;
        if has_run {
            self.check_weight();
        }
        let cpu = &mut self.cpu;
        let mut read_back = || {
            if !has_run && cpu.holds_same_quota() {
                return Ok(cpu.held());
            }
            cpu.refresh().or_else(|error| {
                if error.kind() == ErrorKind::NotFound { cpu.regain() } else { Err(error) }
            })
        };
        let found = (!self.record.cpu_left_alone()).then(|| read_back().ok()).flatten();
        let cpu_changed =
            self.written.zip(found).is_some_and(|(written, found)| !written.is_kept_by(found));
        // A parent's limit may have moved. That matters once a write fails, or the pod is at its ceiling.
        if found.is_some()
            && (self.written.is_none() || self.pod.lanes()[0].reason() == Reason::Ceiling)
        {
            let (lowest, highest) = self.cpu.range();
            self.pod.set_enforceable(0, Percent(lowest), Percent(highest));
            self.highest = highest;
        }
        self.written.take_if(|_| cpu_changed);
        let gpu_changed = self.gpu.as_mut().is_some_and(|gpu| gpu.was_changed() == Ok(true));
        if cpu_changed || gpu_changed {
            self.health.repairs += 1;
            if self.health.repairs.is_power_of_two() {
                let (pod, times) = (&self.record.name, self.health.repairs);
                tracing::warn!(pod, times, "something else changed a limit; putting it back");
            }
        }
    }

    /// Enforces each lane's limit, or if the agent is about to be `away`, its resting limit. Only what
    /// has changed is written.
    pub(crate) fn apply(&mut self, away: bool) {
        let Some(original) = self.record.original.filter(|_| self.pod.mode() != Mode::Observed)
        else {
            return;
        };
        let name = &self.record.name;
        let limit = |index: usize| {
            let lane = &self.pod.lanes()[index];
            let resting_percent = self.meters[index].resting_percent.unwrap_or(lane.limit().0);
            if away {
                return Limit::fixed(resting_percent);
            }
            Limit {
                percent: lane.limit().0,
                resting_percent,
                guaranteed_percent: lane.guaranteed().0,
                share_percent: lane.share().0,
            }
        };
        let mut percent = limit(0).percent;
        if percent >= self.whole_host && self.pod.pays_for_use() && !away {
            percent = (CLEAR_OF_THE_HOST * self.whole_host).min(self.highest);
        }
        let wanted = Bandwidth::of_percent(percent, original.period_us);
        let mut outcome = Ok(false);
        if self.written != Some(wanted) && !self.record.cpu_left_alone() {
            outcome = self.cpu.set(wanted).map(|()| true);
            self.written = outcome.is_ok().then_some(wanted);
        }
        self.health.note_write(name, Part::CpuWrite, outcome);
        if let Some(backend) = &mut self.gpu {
            backend.set_opening_limit(self.pod.opening_gpu_limit().0);
            for (lane, meter) in self.meters.iter().enumerate().skip(1) {
                let outcome = backend.set_limit(&meter.id, limit(lane));
                self.health.note_write(name, Part::GpuWrite, outcome);
            }
        }
    }

    /// Undoes all that Ration did to the pod. Returns what the user should know about that, or the
    /// record, if the pod still has Ration's limit and must not be forgotten.
    pub(crate) fn release(mut self) -> std::result::Result<Vec<String>, Box<Record>> {
        let mut outcomes = Vec::new();
        if let Some(own) = self.record.own_limit() {
            match (!self.record.cpu_left_alone()).then(|| self.cpu.restore(own)) {
                Some(Err(error))
                    if matches!(error.kind(), ErrorKind::Failed | ErrorKind::Denied) =>
                {
                    return Err(Box::new(Record { leaving: true, ..self.to_record() }));
                }
                outcome => outcomes.extend(outcome),
            }
            let weights = self.weights_to_swap();
            outcomes.extend(weights.map(|weights| self.record.cgroup.restore_weight(weights)));
            let was_open = self.gpu.is_some();
            outcomes.extend(self.gpu.take().map(|gpu| gpu.release()));
            match &self.record.gpu {
                Some(GpuSource::Shim(shim)) => shim.clear(),
                Some(source) if !was_open => outcomes.push(source.write_once(100.0)),
                _ => {}
            }
        }
        let mut warnings = Vec::new();
        match self.record.created.as_ref().map(|created| created.remove()) {
            Some(Ok(left @ 1..)) => {
                warnings.push(format!("{left} process(es) still run, now with no budget"))
            }
            Some(Err(error)) => outcomes.push(Err(error)),
            _ => {}
        }
        let failures = outcomes.into_iter().filter_map(Result::err);
        warnings.extend(
            failures
                .filter(|error| error.kind() != ErrorKind::NotFound)
                .map(|error| error.to_string()),
        );
        Ok(warnings.iter().map(|warning| format!("{}: {warning}", self.record.name)).collect())
    }
}
