//! One pod's tick: it is charged, its bounds are fitted to its income, and its policy is asked.

use std::time::Duration;

use super::{CPU_LANE, Mode, Pod};
use crate::lane::{Decision, Lane, Reason, Resource};
use crate::policies::{DEEP_DEBT, Observation, Standing, horizon};
use crate::split::split;
use crate::terms::Bounds;
use crate::units::{Percent, Seconds, TokenRate, Tokens};

/// A pod that pays for its use may owe the income of this long before its limits are cut for it. Two
/// quota writes can overshoot by nearly that much, and repaying takes two more.
const TOLERATED_DEBT: Seconds = Seconds(0.25);

impl Pod {
    /// What an even part of its income and savings buys of a GPU that it has not opened yet.
    pub fn opening_gpu_limit(&self) -> Percent {
        if !self.pays_for_use() || self.mode != Mode::Steered {
            return Percent::ZERO;
        }
        let Standing { income, queue, interval, .. } = self.standing(self.tick);
        let even_part =
            (income + queue / horizon(interval, &self.lanes)) / (self.lanes.len() + 1) as f64;
        let ceiling = self.terms.gpu.ceiling.unwrap_or(Percent::WHOLE);
        (even_part / self.prices.gpu()).max(Percent::ZERO).min(ceiling)
    }

    /// Whether it owes more than a limit's overshoot explains.
    pub fn is_deep_in_debt(&self) -> bool {
        self.policy.own_queue().is_none() && self.queue() < -DEEP_DEBT * self.income()
    }

    /// The reservation split by long-run use, with at least a quarter of it for CPU and a quarter
    /// for the GPUs together. Use that nothing limits is paid for first, but cannot take that quarter.
    /// Returns what gives each lane its limit.
    pub(crate) fn resting(&self) -> impl Fn(&Lane) -> Percent + use<> {
        let spent = |lane: &Lane| lane.price() * lane.long_run_usage() + TokenRate(1e-9);
        let (on_cpu, on_gpus) = (spent(self.cpu()), self.gpus().iter().map(spent).sum());
        let cpu_share = (on_cpu / (on_cpu + on_gpus)).clamp(0.25, 0.75);
        let taken =
            self.cost(|lane| if lane.terms.enforced { Percent::ZERO } else { lane.floor() });
        let income = self.income();
        split(&self.lanes, income.max(taken + income / 4.0), cpu_share)
    }

    /// Charges the pod for the time since its last samples, unless it was left out of the tick.
    pub(crate) fn charge(&mut self, elapsed: Duration) {
        if self.pace.skips_this_tick {
            return;
        }
        let own = elapsed.saturating_sub(std::mem::take(&mut self.missed));
        let (whole, own) = (self.unread() + own, Seconds::from(own).max(Seconds(1e-9)));
        let span = Seconds::from(self.unread()) + own;
        let means = self.queue() + self.income() * own;
        let usages = self.lanes.iter_mut().map(|lane| lane.measure(span));
        let charge = self.account.charge(own, means, usages);
        if self.mode != Mode::Observed {
            self.owe(charge.paid, Duration::ZERO);
        }
        let mut stall = 0f64;
        for Lane { gauge, grant, .. } in &mut self.lanes {
            stall = stall.max(gauge.last_tick.1);
            if grant.is_lent {
                gauge.borrowed += gauge.last_tick.0.mul_f64(charge.free_part);
            }
        }
        self.held_back += whole.mul_f64(stall);
        self.need.add(charge.used, span);
        self.raised = false;
        self.since_decision += span;
    }

    /// Asks the pod's policy for limits, if it has been charged and a decision is due.
    pub(crate) fn steer(&mut self, elapsed: Duration) {
        if self.pace.end_tick() {
            return;
        }
        let tick = Seconds::from(elapsed);
        let interval = self.terms.decision_interval().map_or(tick, Seconds::from);
        if self.since_decision + tick / 2.0 >= interval {
            self.decide(tick);
        }
        self.check_tokens();
    }

    fn decide(&mut self, tick: Seconds) {
        if self.mode != Mode::Paused && self.repaying != self.must_repay(tick) {
            self.repaying = !self.repaying;
            self.fit_bounds();
        }
        let standing = self.standing(tick);
        self.since_decision = Seconds::ZERO;
        self.lanes.iter_mut().for_each(Lane::close_window);
        if self.mode == Mode::Paused {
            return;
        }
        if self.lanes.iter().any(|lane| lane.gauge.is_lost()) {
            return self.rest();
        }
        let decisions = self.policy.decide(&Observation { standing, lanes: &self.lanes });
        adopt(&mut self.lanes, decisions);
    }

    /// Sets bounds and limits after a change of terms, mode or resources.
    pub(super) fn start_over(&mut self) {
        self.repaying =
            self.pays_for_use() && self.mode != Mode::Paused && self.must_repay(self.tick);
        self.fit_bounds();
        if self.mode == Mode::Paused {
            self.rest();
        } else {
            let seen = Observation { standing: self.standing(self.tick), lanes: &self.lanes };
            let decisions = self.policy.start(&seen);
            adopt(&mut self.lanes, decisions);
        }
        self.check_tokens();
        self.wake();
    }

    fn rest(&mut self) {
        let limit = self.resting();
        for lane in &mut self.lanes {
            lane.decision =
                Decision { limit: limit(lane), reason: Reason::Resting, ..lane.decision };
        }
    }

    /// Whether the debt is worth cutting limits for. It must stay well within one `tick` of the node.
    fn must_repay(&self, tick: Seconds) -> bool {
        let mut tolerated = self.cost(|lane| lane.terms.capacity) * tick / 3.0;
        if self.pays_for_use() {
            tolerated = tolerated.min(TOLERATED_DEBT * self.income());
        }
        self.queue() < if self.repaying { Tokens::ZERO } else { -tolerated }
    }

    /// What an `amount` of each resource costs.
    pub(super) fn cost(&self, amount: impl Fn(&Lane) -> Percent) -> TokenRate {
        self.lanes.iter().map(|lane| lane.price() * amount(lane)).sum()
    }

    fn standing(&self, tick: Seconds) -> Standing {
        Standing {
            elapsed: self.since_decision,
            interval: match self.terms.decision_interval().map(Seconds::from) {
                Some(interval) if !self.pays_for_use() => interval,
                own => own.unwrap_or_default().max(self.tick).max(tick),
            },
            income: self.income(),
            queue: self.queue() - self.account.at_risk(self.lanes.iter().map(Lane::price)),
            repaying: self.repaying,
        }
    }

    /// Sets each lane's floor and ceiling. Floors shrink to fit the income, or half of it while a
    /// debt is being repaid. A login's CPU keeps enough for a shell.
    fn fit_bounds(&mut self) {
        let income = self.income() / if self.repaying { 2.0 } else { 1.0 };
        let (cpu, gpu) = (self.terms.cpu, self.terms.gpu);
        let (mut floors_cost, mut fixed) = (TokenRate::ZERO, TokenRate::ZERO);
        for lane in &mut self.lanes {
            if !lane.terms.enforced {
                lane.pin(lane.usage());
                continue;
            }
            let lane = &mut lane.terms;
            let Bounds { floor, ceiling } = if lane.resource == Resource::Cpu { cpu } else { gpu };
            let (low, high) = lane.enforceable;
            lane.ceiling = ceiling.unwrap_or(high).min(high).min(lane.capacity).max(low);
            lane.floor = floor.min(lane.ceiling).max(low);
            floors_cost += lane.price * lane.floor;
            fixed += lane.price * low;
        }
        if floors_cost > income {
            let kept = ((income - fixed) / (floors_cost - fixed)).max(0.0);
            let lanes = self.lanes.iter_mut().map(|lane| &mut lane.terms);
            for lane in lanes.filter(|lane| lane.enforced) {
                lane.floor = lane.enforceable.0 + kept * (lane.floor - lane.enforceable.0);
            }
        }
        let for_shell = self.part().map_or(TokenRate::ZERO, |part| part.for_shell);
        let cpu = &mut self.lanes[CPU_LANE].terms;
        cpu.floor = cpu.floor.max((for_shell / cpu.price).min(Percent::WHOLE).min(cpu.ceiling));
    }
}

fn adopt(lanes: &mut [Lane], decisions: &[Decision]) {
    lanes.iter_mut().zip(decisions).for_each(|(lane, decision)| lane.decision = *decision);
}
