//! A pod's account across times when nothing steers it, and on its way to and from the state file.

use std::time::Duration;

use ration_policy::{Ledger, Mode, Percent, Tokens};

use super::Managed;
use crate::gpu::GpuSource;
use crate::meter::GpuNumbers;
use crate::record::{Account, Record, ResourceAccount, nanos, now_ns};

impl Managed {
    fn saved(&self, lane: usize) -> Option<&ResourceAccount> {
        self.record.account.resources.iter().find(|saved| saved.id == self.meters[lane].id)
    }

    pub(super) fn resume_meter(&mut self, lane: usize) {
        if let Some(saved) = self.saved(lane).cloned() {
            self.meters[lane].used.resume(Duration::from_nanos(saved.used_ns));
            if let Some(usage) = saved.long_run_percent {
                self.pod.set_long_run_usage(lane, Percent(usage));
            }
        }
    }

    /// Takes up the stored account, and bills for the time since.
    pub(super) fn resume_account(&mut self) {
        let Account { at_ns, unread_ns, queue, earned, paid, used, .. } = self.record.account;
        let away = Duration::from_nanos(now_ns().saturating_sub(at_ns));
        let since_read = away + Duration::from_nanos(unread_ns);
        let used_since = |lane: usize| {
            let then = Duration::from_nanos(self.saved(lane)?.counter_ns?);
            let grown = self.meters[lane].used.grown_since(then, since_read)?;
            Some((lane, grown))
        };
        let spent = (0..self.meters.len()).filter_map(used_since).collect();
        let [queue, earned, paid, used] = [queue, earned, paid, used].map(Tokens);
        self.pod.set_ledger(Ledger { queue, earned, paid, used });
        self.bill_absence(away, spent);
        self.forfeit_unknown(away);
    }

    /// The counters of shims and NVML die with the agent. So after a crash a pod loses as much of its
    /// savings as its GPUs could have spent meanwhile, rather than get back what they did spend.
    fn forfeit_unknown(&mut self, away: Duration) {
        let Record { account, gpu, .. } = &self.record;
        if account.is_final || gpu.as_ref().is_some_and(GpuSource::counts_by_itself) {
            return;
        }
        let gpus = account.resources.iter().skip(1).filter(|gpu| gpu.counter_ns.is_some()).count();
        self.pod.forfeit(away, gpus);
    }

    /// Bills for a time in which the agent was stopped or stuck, and has every limit written again.
    pub(crate) fn catch_up(&mut self, away: Duration, numbers: &mut GpuNumbers) {
        let mut spent = Vec::new();
        self.head_start = Duration::ZERO;
        let (unread, gpus) = (self.pod.take_unread(), self.read_gpus(numbers));
        self.age += unread;
        self.read(unread + away, &gpus, |_, lane, sample| spent.push((lane, sample.used)));
        self.bill_absence(away, spent);
        if self.pod.mode() == Mode::Steered && self.cpu.refresh().is_ok() {
            self.written.take_if(|written| *written != self.cpu.held());
            let _ = self.gpu.as_mut().map(|gpu| gpu.was_changed());
            self.check_weight();
        }
    }

    fn bill_absence(&mut self, away: Duration, used: Vec<(usize, Duration)>) {
        self.age += away;
        self.pod.bill_absence(away, used);
    }

    /// The record, with the account as it stands.
    pub(crate) fn to_record(&self) -> Record {
        let Ledger { queue, earned, paid, used } = self.pod.ledger_with_unread_income();
        let resources =
            self.meters.iter().zip(self.pod.lanes()).map(|(meter, lane)| ResourceAccount {
                id: meter.id.clone(),
                // An observed pod is not held to its budget, so it must not be billed for that later.
                counter_ns: meter
                    .used
                    .last()
                    .filter(|_| self.pod.mode() != Mode::Observed)
                    .map(nanos),
                used_ns: nanos(meter.used.sum()),
                long_run_percent: Some(lane.long_run_usage().0),
            });
        let unread = self.pod.unread();
        let account = Account {
            at_ns: now_ns(),
            unread_ns: nanos(unread),
            is_final: false,
            age_seconds: (self.age + unread).as_secs_f64(),
            queue: queue.0,
            earned: earned.0,
            paid: paid.0,
            used: used.0,
            resources: resources.collect(),
        };
        Record { account, ..self.record.clone() }
    }
}
