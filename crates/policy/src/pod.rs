//! One pod: its terms, its account, its resources and the policy that steers them.

mod borrow;
mod member;
mod pace;
mod steer;

use std::time::Duration;

pub use self::borrow::Rank;
use self::member::Member;
pub(crate) use self::member::Part;
use self::pace::Pace;
use crate::account::{Account, Ledger};
use crate::ewma::Ewma;
use crate::lane::{Lane, Resource, Sample};
use crate::need::Need;
use crate::policies::{self, Policy};
use crate::terms::{InvalidTerms, NodeTerms, Prices, Terms};
use crate::units::{Percent, PercentSeconds, Seconds, TokenRate, Tokens};

/// The place of CPU among a pod's lanes. Its GPUs follow, in the order in which they were added.
pub const CPU_LANE: usize = 0;

/// Whether and how a pod's limits take effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The policy sets the limits, and they are enforced.
    Steered,
    /// The pod holds its resting limits.
    Paused,
    /// The policy sets limits that nothing enforces: usage is demand, and runs up no debt.
    Observed,
}

/// The state of one pod's steering.
#[derive(Debug)]
pub struct Pod {
    terms: Terms,
    prices: Prices,
    mode: Mode,
    account: Account,
    policy: Box<dyn Policy>,
    pub(crate) lanes: Vec<Lane>,
    /// The planned time between ticks.
    tick: Seconds,
    since_decision: Seconds,
    pace: Pace,
    need: Need,
    /// Whether its reservation has been raised since the last tick.
    raised: bool,
    missed: Duration,
    /// Whether the debt is more than an enforcer's usual overshoot.
    repaying: bool,
    member: Option<Member>,
    /// Whether it is a borrower that has run out of tokens.
    is_out: bool,
    /// While it borrows CPU, its weight over that of the lightest pod that does.
    pub(crate) among_borrowers: f64,
    held_back: Duration,
}

impl Pod {
    /// A pod with CPU alone and an empty queue. It holds no limit until
    /// [`Node::share`](crate::Node::share) is called.
    pub fn new(terms: Terms, node: &impl AsRef<NodeTerms>) -> Result<Self, InvalidTerms> {
        terms.check()?;
        let NodeTerms { cpu, prices, interval } = *node.as_ref();
        let mut pod = Self {
            policy: policies::build(&terms),
            terms,
            prices,
            mode: Mode::Steered,
            account: Account::default(),
            lanes: vec![Lane::new(Resource::Cpu, prices.cpu(), cpu)],
            tick: interval.into(),
            since_decision: Seconds::ZERO,
            pace: Pace::default(),
            need: Need::default(),
            raised: false,
            missed: Duration::ZERO,
            repaying: false,
            member: None,
            is_out: false,
            among_borrowers: 1.0,
            held_back: Duration::ZERO,
        };
        pod.account.set_terms(&pod.terms);
        pod.start_over();
        Ok(pod)
    }

    /// Gives the pod a GPU, and returns its lane. `share_weight`
    /// replaces the reservation as the pod's weight on that GPU.
    pub fn add_gpu(&mut self, gpu: usize, share_weight: Option<TokenRate>) -> usize {
        let mut lane = Lane::new(Resource::Gpu(gpu), self.prices.gpu(), Percent::WHOLE);
        lane.terms.share_weight = share_weight.filter(|weight| *weight > TokenRate::ZERO);
        self.lanes.push(lane);
        self.start_over();
        self.lanes.len() - 1
    }

    /// Tells the pod that a lane's limit can be enforced only from `low` to `high`.
    pub fn set_enforceable(&mut self, lane: usize, low: Percent, high: Percent) {
        if std::mem::replace(&mut self.lanes[lane].terms.enforceable, (low, high)) != (low, high) {
            self.start_over();
        }
    }

    /// Says whether anything enforces a lane's limit. If not, the pod pays for what it uses there.
    pub fn set_enforced(&mut self, lane: usize, enforced: bool) {
        if std::mem::replace(&mut self.lanes[lane].terms.enforced, enforced) != enforced {
            self.start_over();
        }
    }

    /// Tells the pod that a lane's meter may show use this late.
    pub fn set_lag(&mut self, lane: usize, lag: Duration) {
        self.lanes[lane].terms.lag = lag.into();
        self.start_over();
    }

    /// Takes note that the node's CPU, prices or interval have changed.
    pub fn follow(&mut self, node: &impl AsRef<NodeTerms>) {
        let NodeTerms { cpu, prices, interval } = *node.as_ref();
        (self.tick, self.prices) = (interval.into(), prices);
        for Lane { terms, .. } in &mut self.lanes {
            if terms.resource == Resource::Cpu {
                (terms.price, terms.capacity) = (prices.cpu(), cpu);
            } else {
                let share = terms.share_weight.map(|weight| weight / terms.price);
                terms.price = prices.gpu();
                terms.share_weight = share.map(|share| share * terms.price);
            }
        }
        self.start_over();
    }

    /// Says whether neighbours keep the pod from the CPU that its limit allows. While they do, it
    /// pays only for what it gets, whatever its policy.
    pub fn set_starved(&mut self, starved: bool) {
        self.lanes[CPU_LANE].gauge.starved = starved;
    }

    /// Changes the terms. Savings above the new bank are withheld until it grows again.
    pub fn set_terms(&mut self, terms: Terms) -> Result<(), InvalidTerms> {
        terms.check()?;
        if !policies::is_same(&self.terms, &terms) {
            self.policy = policies::build(&terms);
        }
        let rise = terms.reservation.rate() / self.terms.reservation.rate();
        let held: Vec<Percent> = self.lanes.iter().map(Lane::asked).collect();
        self.account.set_terms(&terms);
        (self.terms, self.raised) = (terms, rise > 1.0);
        self.start_over();
        if self.raised && self.mode == Mode::Paused {
            // Its use since the pause would split the tokens anew, and lower one limit.
            for (lane, held) in self.lanes.iter_mut().zip(held) {
                lane.decision.limit = (rise * held).min(lane.ceiling()).max(lane.floor());
            }
        }
        Ok(())
    }

    /// Pauses, resumes or observes the pod.
    pub fn set_mode(&mut self, mode: Mode) {
        if std::mem::replace(&mut self.mode, mode) != mode {
            self.account.is_observed = mode == Mode::Observed;
            self.start_over();
        }
    }

    /// Replaces the account, as after a restart or to start with a full queue.
    pub fn set_ledger(&mut self, ledger: Ledger) {
        self.account.set_ledger(ledger);
        if self.pays_for_use() && self.mode != Mode::Paused {
            self.start_over();
        }
    }

    /// Bills for a time in which nothing steered the pod, given lanes and the time `used` on each. It
    /// pays for that use, and the income of that time goes towards it and no further.
    pub fn bill_absence(
        &mut self,
        away: Duration,
        used: impl IntoIterator<Item = (usize, Duration)>,
    ) {
        let used = Vec::from_iter(used);
        let spent = used.iter().map(|&(lane, time)| self.price_of(lane, time)).sum();
        let before = self.ledger();
        let after = self.account.after_absence(before, away, spent, self.borrows());
        let free_part = (after.borrowed - before.borrowed) / spent.max(Tokens(1e-9));
        for (lane, time) in used {
            self.lanes[lane].gauge.borrowed += time.mul_f64(free_part.clamp(0.0, 1.0));
        }
        self.owe(after.paid - before.paid, away);
        self.set_ledger(after);
    }

    /// Takes as much of the pod's savings as this many `gpus` could have spent, for a time whose
    /// counters are lost.
    pub fn forfeit(&mut self, away: Duration, gpus: usize) {
        let most = gpus as f64 * Percent::WHOLE * self.prices.gpu() * away;
        let before = self.ledger();
        let after = self.account.after_forfeit(before, most);
        self.owe(after.paid - before.paid, Duration::ZERO);
        self.set_ledger(after);
    }

    /// Counts use of a lane in such a time, once it is known after all.
    pub fn count_late(&mut self, lane: usize, time: Duration) {
        self.account.count_late(self.price_of(lane, time));
    }

    fn price_of(&self, lane: usize, time: Duration) -> Tokens {
        self.lanes[lane].price() * PercentSeconds::of(time)
    }

    /// Restores a lane's long-run use after a restart.
    pub fn set_long_run_usage(&mut self, lane: usize, usage: Percent) {
        self.lanes[lane].gauge.long_run = Ewma::settled(Percent(usage.0.clamp(0.0, 1e6)));
        self.start_over();
    }

    /// Hands in a lane's sample for the coming tick. A lane that gets none is taken as unreadable.
    pub fn record(&mut self, lane: usize, sample: Sample) {
        self.lanes[lane].gauge.sample = Some(sample);
    }

    /// Says that the pod was not there for the first part of the coming tick.
    pub fn arrived_late(&mut self, missed: Duration) {
        self.missed = missed;
    }

    /// The node's prices.
    pub fn prices(&self) -> Prices {
        self.prices
    }

    /// The terms in force.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Whether the pod is steered, paused or observed.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Whether it pays for what it uses, and not for the limits that it holds.
    pub fn pays_for_use(&self) -> bool {
        self.terms.pays_for_use()
    }

    /// The account. Under `kuscale` the queue is that policy's own.
    pub fn ledger(&self) -> Ledger {
        let ledger = self.account.ledger();
        Ledger { queue: self.policy.own_queue().unwrap_or(ledger.queue), ..ledger }
    }

    /// The smallest reservation that would have covered the pod's busiest minute so far.
    pub fn needed_tokens(&self) -> TokenRate {
        self.need.get()
    }

    /// For how long its limits have held it back.
    pub fn held_back(&self) -> Duration {
        self.held_back
    }

    /// Whether the last tick ended with a decision.
    pub fn has_just_decided(&self) -> bool {
        self.since_decision == Seconds::ZERO
    }

    /// The CPU lane, then one lane per GPU.
    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    /// The CPU lane.
    pub fn cpu(&self) -> &Lane {
        &self.lanes[CPU_LANE]
    }

    /// The lanes of its GPUs.
    pub fn gpus(&self) -> &[Lane] {
        &self.lanes[CPU_LANE + 1..]
    }
}

impl AsMut<Pod> for Pod {
    fn as_mut(&mut self) -> &mut Pod {
        self
    }
}

impl AsRef<Pod> for Pod {
    fn as_ref(&self) -> &Pod {
        self
    }
}
