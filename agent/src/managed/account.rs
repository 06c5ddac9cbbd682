//! A pod's account across times when nothing steers it, and on its way to and from the state file.

use std::time::Duration;

use ration_policy::{Ledger, Mode};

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
                self.pod.set_long_run_usage(lane, usage);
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
            Some(100.0 * grown.as_secs_f64() * self.pod.lanes()[lane].price())
        };
        let spent: f64 = (0..self.meters.len()).filter_map(used_since).sum();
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
        let most = 100.0 * gpus as f64 * self.pod.prices().gpu() * away.as_secs_f64();
        let ledger = self.pod.ledger();
        let lost = most.min(ledger.queue).max(0.0);
        self.pod.set_ledger(Ledger {
            queue: ledger.queue - lost,
            paid: ledger.paid + lost,
            ..ledger
        });
    }

    /// Bills for a time in which the agent was stopped or stuck, and has every limit written again.
    pub(crate) fn catch_up(&mut self, away: Duration, numbers: &mut GpuNumbers) {
        let mut spent = 0.0;
        self.head_start = Duration::ZERO;
        let (unread, gpus) = (self.pod.take_unread(), self.read_gpus(numbers));
        self.age += unread;
        self.read(unread + away, &gpus, |pod, lane, sample| {
            spent += 100.0 * sample.used.as_secs_f64() * pod.lanes()[lane].price();
        });
        self.bill_absence(away, spent);
        if self.pod.mode() == Mode::Steered && self.cpu.refresh().is_ok() {
            self.written.take_if(|written| *written != self.cpu.held());
            let _ = self.gpu.as_mut().map(|gpu| gpu.was_changed());
            self.check_weight();
        }
    }

    /// Nobody knows which limits the pod held while it was `away`, so it pays for what it `spent`. Its
    /// income goes towards that and no further, so an absence never gains a pod tokens.
    fn bill_absence(&mut self, away: Duration, spent: f64) {
        let Ledger { queue, earned, paid, used } = self.pod.ledger();
        let income = self.record.income().get() * away.as_secs_f64();
        let observed = self.pod.mode() == Mode::Observed;
        let covered = if observed { spent } else { spent.min(income) };
        self.age += away;
        self.pod.set_ledger(Ledger {
            queue: queue + covered - spent,
            earned: earned + income,
            paid: paid + spent,
            used: used + spent,
        });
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
                long_run_percent: Some(lane.long_run_usage()),
            });
        let unread = self.pod.unread();
        let account = Account {
            at_ns: now_ns(),
            unread_ns: nanos(unread),
            is_final: false,
            age_seconds: (self.age + unread).as_secs_f64(),
            queue,
            earned,
            paid,
            used,
            resources: resources.collect(),
        };
        Record { account, ..self.record.clone() }
    }
}
