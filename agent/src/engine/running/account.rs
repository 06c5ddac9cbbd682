//! A pod's account across times when nothing steers it, and on its way to and from the state file.

use std::time::Duration;

use ration_policy::{CPU_LANE, Mode};

use super::Running;
use crate::model::{GpuSource, Monotonic, Record, Statement, Usage};

impl Running {
    fn saved(&self, lane: usize) -> Option<&Usage> {
        self.record.account.usage.iter().find(|saved| saved.id == self.meters[lane].id)
    }

    pub(super) fn resume_meter(&mut self, lane: usize) {
        if let Some(Usage { used, borrowed, long_run, counter, .. }) = self.saved(lane).cloned() {
            let meter = &mut self.meters[lane];
            meter.used.add(used);
            (meter.borrowed_before, meter.stored_lifetime) = (borrowed, counter);
            long_run.into_iter().for_each(|usage| self.pod.set_long_run_usage(lane, usage));
        }
    }

    /// Counts what the pod's shims used between the last agent's last store and this one's start, once
    /// they have said.
    pub(super) fn count_late(&mut self) {
        for (lane, meter) in self.meters.iter_mut().enumerate().skip(1) {
            let Some(gpu) = self.gpus.gpus.iter().find(|gpu| gpu.id == meter.id) else { continue };
            meter.lifetime = gpu.lifetime;
            if let Some(stored) = meter.stored_lifetime.take_if(|_| !gpu.earlier.is_zero()) {
                let missed = gpu.earlier.saturating_sub(stored).min(self.age);
                meter.used.add(missed);
                self.pod.count_late(lane, missed);
            }
        }
    }

    /// Takes up the stored account `head_start` into a tick, and bills for the time since.
    pub(in crate::engine) fn resume(&mut self, now: Monotonic, head_start: Duration) {
        if let Some(Ok(totals)) = self.cpu.take() {
            self.meters[CPU_LANE].used.rebase(Some(totals.used));
            self.meters[CPU_LANE].throttled.rebase(totals.throttled);
        }
        let Statement { at, unread, is_final, ledger, ref usage, .. } = self.record.account;
        let away = now - at;
        let used_since = |lane: usize| {
            let then = self.saved(lane)?.counter?;
            Some((lane, self.meters[lane].used.grown_since(then, away.saturating_add(unread))?))
        };
        let used: Vec<_> = (0..self.meters.len()).filter_map(used_since).collect();
        used.iter().for_each(|&(lane, time)| self.meters[lane].used.add(time));
        self.pod.set_ledger(ledger);
        self.pod.bill_absence(away, used);
        // The counters of shims and NVML die with the agent. So after a crash a pod loses as much of its
        // savings as its GPUs could have spent meanwhile, rather than get back what they did spend.
        if !is_final && !self.spec().gpu.as_ref().is_some_and(GpuSource::counts_by_itself) {
            self.pod
                .forfeit(away, usage.iter().skip(1).filter(|gpu| gpu.counter.is_some()).count());
        }
        (self.age, self.head_start) = (self.age.saturating_add(away), head_start);
    }

    /// Bills for a time in which the agent was stopped or stuck.
    pub(in crate::engine) fn catch_up(&mut self, away: Duration) {
        let (span, mut used) = (self.pod.take_unread() + away, Vec::new());
        (self.age, self.head_start) = (self.age + span, Duration::ZERO);
        self.advance_meters(span, |_, lane, sample| used.push((lane, sample.used)));
        self.pod.bill_absence(away, used);
    }

    /// The record, with the account as it stood at the pod's `last_tick`, or when it came if that was later.
    pub(in crate::engine) fn settled(&self, last_tick: Monotonic) -> Record {
        let usage = self.meters.iter().zip(self.pod.lanes()).map(|(meter, lane)| Usage {
            id: meter.id.clone(),
            // An observed pod is not held to its budget, so it must not be billed for that later.
            counter: meter
                .lifetime
                .or(meter.used.last())
                .filter(|_| self.pod.mode() != Mode::Observed),
            used: meter.used.sum(),
            borrowed: meter.borrowed_before + lane.borrowed(),
            long_run: Some(lane.long_run_usage()),
        });
        // What it used of a GPU that it has not opened again still counts.
        let is_closed = |saved: &&Usage| self.meters.iter().all(|meter| meter.id != saved.id);
        let usage = usage.chain(self.record.account.usage.iter().filter(is_closed).cloned());
        let account = Statement {
            held_back: self.record.account.held_back + self.pod.held_back(),
            at: Monotonic(last_tick.0 + self.head_start),
            unread: self.pod.unread(),
            is_final: false,
            age: self.age + self.pod.unread(),
            ledger: self.pod.ledger_with_unread_income(),
            usage: usage.collect(),
        };
        Record { spec: self.record.spec.clone(), hold: self.record.hold, account }
    }
}
