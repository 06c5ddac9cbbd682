//! One pod: its terms, its account, its resources and the policy that steers them.

mod pace;

use std::time::Duration;

use self::pace::Unread;
use crate::ewma::Ewma;
use crate::lane::{Lane, Reason, Resource, Sample};
use crate::ledger::Ledger;
use crate::node::Node;
use crate::policies::{self, Context, Policy};
use crate::split::split;
use crate::terms::{Bounds, InvalidTerms, PolicyKind, Prices, Terms};

/// A pod that pays for its use may owe this many seconds of income before its limits are cut for it.
/// Two quota writes can overshoot by nearly that much, and repaying takes two more.
const TOLERATED_DEBT_S: f64 = 0.25;
const MINUTE_S: f64 = 60.0;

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
    ledger: Ledger,
    policy: Box<dyn Policy>,
    /// CPU first, then GPUs in the order in which they were added.
    pub(crate) lanes: Vec<Lane>,
    /// The planned time between ticks, in seconds.
    tick: f64,
    since_decision: f64,
    unread: Unread,
    /// Whether its reservation has been raised since the last tick.
    raised: bool,
    missed: Duration,
    age: f64,
    /// The price of the pod's use over about the last minute, and the most that that has been.
    minute: Ewma,
    busiest_minute: f64,
    /// Whether the debt is more than an enforcer's usual overshoot.
    repaying: bool,
}

impl Pod {
    /// A pod with CPU alone and an empty queue. It holds no limit until [`Node::share`] is called.
    pub fn new(terms: Terms, node: &Node) -> Result<Self, InvalidTerms> {
        terms.check()?;
        let prices = node.prices();
        let mut pod = Self {
            policy: policies::build(&terms),
            terms,
            prices,
            mode: Mode::Steered,
            ledger: Ledger::default(),
            lanes: vec![Lane::new(Resource::Cpu, prices.cpu(), node.cpu())],
            tick: node.interval().as_secs_f64(),
            since_decision: 0.0,
            unread: Unread::default(),
            raised: false,
            missed: Duration::ZERO,
            age: 0.0,
            minute: Ewma::default(),
            busiest_minute: 0.0,
            repaying: false,
        };
        pod.start_over();
        Ok(pod)
    }

    /// Gives the pod a GPU, and returns its lane. `share_weight`
    /// replaces the reservation as the pod's weight on that GPU.
    pub fn add_gpu(&mut self, gpu: usize, share_weight: Option<f64>) -> usize {
        let mut lane = Lane::new(Resource::Gpu(gpu), self.prices.gpu(), 100.0);
        lane.share_weight = share_weight.filter(|weight| *weight > 0.0);
        self.lanes.push(lane);
        self.start_over();
        self.lanes.len() - 1
    }

    /// Tells the pod that a lane's limit can be enforced only from `low` to `high` percent.
    pub fn set_enforceable(&mut self, lane: usize, low: f64, high: f64) {
        if std::mem::replace(&mut self.lanes[lane].enforceable, (low, high)) != (low, high) {
            self.start_over();
        }
    }

    /// Says whether anything enforces a lane's limit. If not, the pod pays for what it uses there.
    pub fn set_enforced(&mut self, lane: usize, enforced: bool) {
        if std::mem::replace(&mut self.lanes[lane].enforced, enforced) != enforced {
            self.start_over();
        }
    }

    /// Tells the pod that a lane's meter may show use this late.
    pub fn set_lag(&mut self, lane: usize, lag: Duration) {
        self.lanes[lane].lag = lag.as_secs_f64();
        self.start_over();
    }

    /// Takes note that the node's CPU, prices or interval have changed.
    pub fn follow(&mut self, node: &Node) {
        self.tick = node.interval().as_secs_f64();
        self.prices = node.prices();
        self.lanes[0].price = self.prices.cpu();
        for gpu in &mut self.lanes[1..] {
            gpu.share_weight =
                gpu.share_weight.map(|weight| weight * self.prices.gpu() / gpu.price);
            gpu.price = self.prices.gpu();
        }
        self.lanes[0].capacity = node.cpu();
        self.start_over();
    }

    /// Says whether neighbours keep the pod from the CPU that its limit allows. While they do, it
    /// pays only for what it gets, whatever its policy.
    pub fn set_starved(&mut self, starved: bool) {
        self.lanes[0].starved = starved;
    }

    /// Changes the terms. Savings above the new bank are lost; a debt stays.
    pub fn set_terms(&mut self, terms: Terms) -> Result<(), InvalidTerms> {
        terms.check()?;
        // A policy keeps what it has learnt through a change of income alone.
        if terms != (Terms { reservation: terms.reservation, ..self.terms.clone() }) {
            self.policy = policies::build(&terms);
        }
        let rise = terms.reservation.get() / self.terms.reservation.get();
        let held: Vec<f64> = self.lanes.iter().map(Lane::asked).collect();
        (self.terms, self.raised) = (terms, rise > 1.0);
        // Savings that a smaller bank loses may have been spent since the pod was read.
        self.ledger.queue =
            self.ledger.queue.min(self.terms.bank_tokens() + self.unread.most_spent);
        self.start_over();
        if self.raised && self.mode == Mode::Paused {
            // Its use since the pause would split the tokens anew, and lower one limit.
            for (lane, held) in self.lanes.iter_mut().zip(held) {
                lane.asked = (rise * held).min(lane.ceiling).max(lane.floor);
            }
        }
        Ok(())
    }

    /// Pauses, resumes or observes the pod.
    pub fn set_mode(&mut self, mode: Mode) {
        if std::mem::replace(&mut self.mode, mode) != mode {
            self.start_over();
        }
    }

    /// Replaces the account, as after a restart or to start with a full queue.
    pub fn set_ledger(&mut self, ledger: Ledger) {
        self.ledger = Ledger { queue: ledger.queue.min(self.terms.bank_tokens()), ..ledger };
        if self.pays_for_use() && self.mode != Mode::Paused {
            self.start_over();
        }
    }

    /// Restores a lane's long-run use after a restart.
    pub fn set_long_run_usage(&mut self, lane: usize, usage: f64) {
        self.lanes[lane].long_run = Ewma::settled(usage.clamp(0.0, 1e6));
        self.start_over();
    }

    /// Hands in a lane's sample for the coming tick. A lane that gets none is taken as unreadable.
    pub fn record(&mut self, lane: usize, sample: Sample) {
        self.lanes[lane].sample = Some(sample);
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
        self.terms.policy == PolicyKind::Adaptive
    }

    /// The account. Under `kuscale` the queue is that policy's own.
    pub fn ledger(&self) -> Ledger {
        let saved = self.ledger.queue.min(self.terms.bank_tokens());
        Ledger { queue: self.policy.own_queue().unwrap_or(saved), ..self.ledger }
    }

    /// The smallest reservation that would have covered the pod's busiest minute so far.
    pub fn needed_tokens(&self) -> f64 {
        self.busiest_minute.max(self.minute.get())
    }

    /// Whether the last tick ended with a decision.
    pub fn has_just_decided(&self) -> bool {
        self.since_decision == 0.0
    }

    /// What its savings buy of a GPU that it has not opened yet, in percent.
    pub fn opening_gpu_limit(&self) -> f64 {
        if !self.pays_for_use() || self.mode != Mode::Steered {
            return 0.0;
        }
        let Context { queue, interval, .. } = self.context(self.tick);
        let even_part =
            queue / policies::horizon(interval, &self.lanes) / (self.lanes.len() + 1) as f64;
        (even_part / self.prices.gpu()).clamp(0.0, self.terms.gpu.ceiling.unwrap_or(100.0))
    }

    /// The CPU lane, then one lane per GPU.
    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    /// The reservation split by long-run use, with at least a quarter of it for CPU and a quarter
    /// for the GPUs together. Use that nothing limits is paid for first, but cannot take that quarter.
    /// One limit per lane.
    pub(crate) fn resting(&self) -> Vec<f64> {
        let spent = |lane: &Lane| lane.price * lane.long_run.get() + 1e-9;
        let on_gpus: f64 = self.lanes[1..].iter().map(spent).sum();
        let on_cpu = spent(&self.lanes[0]);
        let cpu_share = (on_cpu / (on_cpu + on_gpus)).clamp(0.25, 0.75);
        let unlimited = self.lanes.iter().filter(|lane| !lane.enforced);
        let taken: f64 = unlimited.map(|lane| lane.price * lane.floor).sum();
        let income = self.terms.reservation.get();
        let limit = split(&self.lanes, income.max(taken + income / 4.0), cpu_share);
        self.lanes.iter().map(limit).collect()
    }

    /// Charges the pod for the time since its last samples and, when a decision is due, asks its
    /// policy for limits.
    pub(crate) fn step(&mut self, elapsed: Duration) {
        let Some(unread) = self.unread.end_tick() else { return };
        let tick = elapsed.as_secs_f64();
        let own = elapsed.saturating_sub(std::mem::take(&mut self.missed)).as_secs_f64().max(1e-9);
        self.charge(unread, own);
        self.raised = false;

        self.since_decision += unread.time.as_secs_f64() + own;
        let interval = self.terms.decision_interval().map_or(tick, |time| time.as_secs_f64());
        if self.since_decision + tick / 2.0 < interval {
            return;
        }
        if self.mode != Mode::Paused && self.repaying != self.must_repay(tick) {
            self.repaying = !self.repaying;
            self.fit_bounds();
        }
        let context = self.context(tick);
        self.since_decision = 0.0;
        self.lanes.iter_mut().for_each(Lane::close_window);
        if self.mode == Mode::Paused {
            return;
        }
        if self.lanes.iter().any(Lane::is_lost) {
            return self.rest();
        }
        self.policy.decide(&context, &mut self.lanes);
    }

    /// Settles the account for a `tick`, and the time that was `unread` before it.
    fn charge(&mut self, unread: Unread, tick: f64) {
        let (elapsed, pays_for_use) = (unread.time.as_secs_f64() + tick, self.pays_for_use());
        let (mut paid, mut used) = (0.0, 0.0);
        for lane in &mut self.lanes {
            let (charge, usage) = lane.bill(elapsed, pays_for_use);
            let held = lane.price * lane.limit * elapsed;
            paid += match self.mode {
                Mode::Observed if pays_for_use => charge.min(held),
                Mode::Observed => held,
                _ => charge,
            };
            used += usage;
        }
        let (income, bank) = (self.terms.reservation.get(), self.terms.bank_tokens());
        let earlier = (paid * (1.0 - tick / elapsed)).min(unread.most_spent);
        self.ledger.earned += unread.earned - unread.kept;
        self.ledger.settle(unread.kept, earlier, 0.0, bank);
        self.ledger.settle(income * tick, paid - earlier, used, bank);

        self.age += elapsed;
        self.minute.add(used / elapsed, elapsed, MINUTE_S);
        if self.age >= MINUTE_S {
            self.busiest_minute = self.needed_tokens();
        }
    }

    /// Whether the debt is worth cutting limits for. It must stay well within one `tick` of the node.
    fn must_repay(&self, tick: f64) -> bool {
        let mut tolerated = self.cost(|lane| lane.capacity) * tick / 3.0;
        if self.pays_for_use() {
            tolerated = tolerated.min(TOLERATED_DEBT_S * self.terms.reservation.get());
        }
        self.ledger.queue < if self.repaying { 0.0 } else { -tolerated }
    }

    /// The tokens a second that an `amount` of each resource costs.
    fn cost(&self, amount: impl Fn(&Lane) -> f64) -> f64 {
        self.lanes.iter().map(|lane| lane.price * amount(lane)).sum()
    }

    fn context(&self, tick: f64) -> Context {
        let unknown = self.lanes.iter().map(Lane::owed_at_most).sum::<f64>();
        Context {
            elapsed: self.since_decision,
            interval: match self.terms.decision_interval() {
                Some(interval) if !self.pays_for_use() => interval.as_secs_f64(),
                own => own.unwrap_or_default().as_secs_f64().max(self.tick).max(tick),
            },
            income: self.terms.reservation.get(),
            queue: self.ledger.queue - unknown - self.unread.most_spent,
            repaying: self.repaying,
        }
    }

    fn rest(&mut self) {
        let limits = self.resting();
        for (lane, limit) in self.lanes.iter_mut().zip(limits) {
            lane.ask(limit, Reason::Resting);
        }
    }

    /// Sets bounds and limits after a change of terms, mode or resources.
    fn start_over(&mut self) {
        self.repaying =
            self.pays_for_use() && self.mode != Mode::Paused && self.must_repay(self.tick);
        self.fit_bounds();
        self.rest();
        if self.mode != Mode::Paused {
            self.policy.start(&self.context(self.tick), &mut self.lanes);
        }
        self.wake();
    }

    /// Sets each lane's floor and ceiling. Floors shrink to fit the income, or half of it while a
    /// debt is being repaid.
    fn fit_bounds(&mut self) {
        let income = self.terms.reservation.get() / if self.repaying { 2.0 } else { 1.0 };
        let (cpu, gpu) = (self.terms.cpu, self.terms.gpu);
        let mut floors_cost = 0.0;
        for lane in &mut self.lanes {
            if !lane.enforced {
                lane.floor = lane.usage().min(lane.capacity);
                lane.ceiling = lane.floor;
                continue;
            }
            let Bounds { floor, ceiling } = if lane.resource == Resource::Cpu { cpu } else { gpu };
            let (low, high) = lane.enforceable;
            lane.ceiling = ceiling.unwrap_or(high).min(high).min(lane.capacity).max(low);
            lane.floor = floor.min(lane.ceiling).max(low);
            floors_cost += lane.price * lane.floor;
        }
        if floors_cost > income {
            let fixed: f64 = self
                .lanes
                .iter()
                .filter(|lane| lane.enforced)
                .map(|lane| lane.price * lane.enforceable.0)
                .sum();
            let kept = ((income - fixed) / (floors_cost - fixed)).max(0.0);
            for lane in self.lanes.iter_mut().filter(|lane| lane.enforced) {
                lane.floor = lane.enforceable.0 + kept * (lane.floor - lane.enforceable.0);
            }
        }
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
