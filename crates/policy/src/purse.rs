//! One income and one queue over many pods.
//!
//! Each pod gets an even part of the income. What one leaves unspent comes back as savings, which raise
//! the others' limits, so the pods share the purse max-min and more of them gain nothing.

use std::time::Duration;

use crate::account::deepest;
use crate::membership::PurseId;
use crate::pod::{Part, Pod};
use crate::units::{Percent, TokenRate, Tokens};

/// The part of the income that keeps a purse's logins usable, whatever its jobs do.
const FOR_SHELLS: f64 = 0.5;
/// The count of busy pods follows their use only when it is off by this factor, since it sets weights.
const RECOUNT: f64 = 1.3;

/// A budget that pods share, and that outlives them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Purse {
    /// The income.
    pub income: TokenRate,
    /// The most that the queue can hold.
    pub bank: Tokens,
    /// Saved tokens, or a debt if negative.
    pub queue: Tokens,
    /// The charges that would have made its debt more than one bank.
    pub forgiven: Tokens,
}

impl Purse {
    /// With the `queue`, as far as the bank allows savings or a debt.
    fn holding(self, queue: Tokens) -> Self {
        let kept = queue.max(deepest(self.bank, self.income));
        Self { queue: kept.min(self.bank), forgiven: self.forgiven + (kept - queue), ..self }
    }
}

/// A purse's pods, added up.
#[derive(Debug, Clone, Copy, Default)]
struct Census {
    pods: f64,
    logins: f64,
    appetite: f64,
    cost: TokenRate,
    cpu: Percent,
    most_cpu: Percent,
    /// Charges from a time in which nothing steered, and that time.
    absence: (Tokens, Duration),
}

#[derive(Debug, Clone, Copy, Default)]
struct Entry {
    purse: Purse,
    census: Census,
    /// How many pods as busy as the busiest would use the CPU that they all do.
    busy: f64,
}

impl Entry {
    fn even_income(&self) -> TokenRate {
        self.purse.income / self.census.pods
    }

    /// A pod's claim on the savings. Idle pods hold few between them, however many they are.
    fn appetite(&self, pod: &Pod) -> f64 {
        (pod.recent_cost() / self.even_income()).min(1.0).max(1.0 / self.census.pods)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Purses(Vec<Entry>);

impl Purses {
    pub(crate) fn get(&self, id: PurseId) -> Option<Purse> {
        self.0.get(id.0).map(|entry| entry.purse)
    }

    pub(crate) fn set(&mut self, id: PurseId, purse: Purse) {
        self.0.resize(self.0.len().max(id.0 + 1), Entry::default());
        self.0[id.0].purse = purse.holding(purse.queue);
    }

    fn of(&mut self, pod: &Pod) -> Option<&mut Entry> {
        self.0.get_mut(pod.membership()?.purse.0)
    }

    /// Credits the income of the `elapsed` time, and takes over what the pods have been charged. The
    /// income of an absence goes towards its charges and no further.
    pub(crate) fn settle<P: AsMut<Pod>>(&mut self, elapsed: Duration, pods: &mut [P]) {
        if self.0.is_empty() {
            return;
        }
        for pod in pods.iter_mut().map(P::as_mut) {
            let (owed, away) = pod.take_owed();
            let Some(Entry { purse, census, .. }) = self.of(pod) else { continue };
            purse.queue -= owed;
            if !away.is_zero() {
                census.absence = (census.absence.0 + owed, census.absence.1.max(away));
            }
        }
        for Entry { purse, census, .. } in &mut self.0 {
            let (spent, away) = std::mem::take(&mut census.absence);
            let earned = purse.income * elapsed + spent.min(purse.income * away);
            *purse = purse.holding(purse.queue + earned);
        }
    }

    /// Gives each pod its part. `pods` must be all that the node has.
    pub(crate) fn deal<P: AsRef<Pod> + AsMut<Pod>>(&mut self, pods: &mut [P]) {
        if self.0.is_empty() {
            return;
        }
        self.count(pods);
        for pod in pods.iter_mut().map(P::as_mut) {
            let Some(entry) = self.of(pod) else { continue };
            let Entry { purse, census, busy } = *entry;
            let of_savings = entry.appetite(pod) / census.appetite;
            let is_login = pod.membership().is_some_and(|it| it.is_login);
            pod.take_part(Part {
                income: entry.even_income(),
                queue: purse.queue
                    * if purse.queue > Tokens::ZERO { of_savings } else { 1.0 / census.pods },
                whole: purse.income,
                drawn: purse.income * (pod.recent_cost() / census.cost),
                cpu_weight: purse.income / busy,
                for_shell: purse.income * if is_login { FOR_SHELLS / census.logins } else { 0.0 },
            });
        }
    }

    fn count<P: AsRef<Pod>>(&mut self, pods: &[P]) {
        self.0.iter_mut().for_each(|entry| entry.census = Census::default());
        for pod in pods.iter().map(P::as_ref) {
            let Some(Entry { census, .. }) = self.of(pod) else { continue };
            census.pods += 1.0;
            census.logins += f64::from(pod.membership().is_some_and(|it| it.is_login));
            census.cost += pod.recent_cost();
            census.cpu += pod.cpu().usage();
            census.most_cpu = census.most_cpu.max(pod.cpu().usage());
        }
        for pod in pods.iter().map(P::as_ref) {
            let Some(entry) = self.of(pod) else { continue };
            entry.census.appetite += entry.appetite(pod);
        }
        for Entry { census, busy, .. } in &mut self.0 {
            let now = (census.cpu / census.most_cpu.max(Percent(1.0))).max(1.0);
            if !(*busy / RECOUNT..=*busy * RECOUNT).contains(&now) {
                *busy = now;
            }
        }
    }
}
