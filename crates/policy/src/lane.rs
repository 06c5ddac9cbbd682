//! One resource of one pod: what it used, what that costs, and the limit it holds.

use std::time::Duration;

use crate::ewma::Ewma;

/// The time constant of long-run use, in seconds.
const LONG_RUN_S: f64 = 300.0;
/// The time constant of recent use and throttling, in seconds.
pub(crate) const RECENT_S: f64 = 0.5;
/// Use at this fraction of a limit presses against it. Not every enforcer reports throttling.
pub(crate) const AT_LIMIT: f64 = 0.9;
/// Seconds without a sample after which a pod is put on its resting limits, and pays for them.
pub(crate) const LONGEST_GAP_S: f64 = 1.0;
/// The most use above the limit that is set against later unused limit, in percent-seconds.
const MOST_PAID_AHEAD: f64 = 100.0;

/// A resource of the node. GPUs are numbered by the caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// All of the node's cores.
    Cpu,
    /// One GPU.
    Gpu(usize),
}

/// The growth of a resource's counters since its last sample.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sample {
    /// Time on the resource, summed over cores.
    pub used: Duration,
    /// Time held back by the limit, summed over cores, if the resource reports it.
    pub throttled: Option<Duration>,
}

/// Why a limit is what it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// Nothing is steering the pod, or nothing is known about it yet.
    Resting,
    /// The limit is all that the node has.
    Open,
    /// Tokens are short, and the resource is idle.
    Floor,
    /// The limit is what the tokens buy, and that covers the demand.
    Demand,
    /// There are too few tokens for the demand.
    Budget,
    /// The limit is lowered to repay a debt.
    Debt,
    /// The limit is the pod's ceiling, or the pod uses all that the node has.
    Ceiling,
    /// The node has too little of the resource.
    NodeShare,
    /// The `static` or `kuscale` policy says so.
    Policy,
    /// Nothing can enforce a limit, so the pod pays for what it uses.
    Unenforced,
}

/// A stretch of time, and an amount over it in percent-seconds.
#[derive(Debug, Clone, Copy, Default)]
struct Span {
    seconds: f64,
    amount: f64,
}

/// The fraction of the time for which a pod was held back. Throttled time is summed over cores, so
/// it is set against the cores that were in play: those that ran or waited, and at least one.
fn stall(usage: f64, throttled: f64) -> f64 {
    throttled / (usage + throttled).max(100.0)
}

/// One resource of one pod.
#[derive(Debug, Clone)]
pub struct Lane {
    pub(crate) resource: Resource,
    pub(crate) price: f64,
    /// All that the node has of the resource.
    pub(crate) capacity: f64,
    /// The range that the resource's enforcer accepts.
    pub(crate) enforceable: (f64, f64),
    /// Whether a limit has any effect.
    pub(crate) enforced: bool,
    /// How late its meter may show use, in seconds.
    pub(crate) lag: f64,
    /// Whether neighbours keep the pod from reaching its limit.
    pub(crate) starved: bool,
    /// The weight in node sharing, if it is not the reservation.
    pub(crate) share_weight: Option<f64>,
    pub(crate) floor: f64,
    pub(crate) ceiling: f64,

    pub(crate) sample: Option<Sample>,
    /// The time without a sample, and the limit that was paid for during it.
    gap: Span,
    /// The limit that was held during that time and not paid for, in percent-seconds.
    unbilled: f64,
    paid_ahead: f64,
    /// The use since the last decision.
    window: Span,
    /// The mean use between the last two decisions.
    pub(crate) reading: Option<f64>,
    /// The use in the last sample, and the time held back.
    pub(crate) last_usage: f64,
    last_throttled: Option<f64>,
    pub(crate) long_run: Ewma,
    recent_usage: Ewma,
    recent_stall: Option<Ewma>,
    /// The recent time held back, summed over cores, in percent.
    pub(crate) recent_throttled: Ewma,

    pub(crate) demand: f64,
    pub(crate) asked: f64,
    pub(crate) reason: Reason,
    /// Whether the node gave less than the policy asked for.
    pub(crate) cut: bool,
    pub(crate) limit: f64,
    /// The seconds for which the limit has been what it is.
    pub(crate) held_for: f64,
    pub(crate) granted: f64,
    pub(crate) guaranteed: f64,
}

impl Lane {
    pub(crate) fn new(resource: Resource, price: f64, capacity: f64) -> Self {
        Self {
            resource,
            price,
            capacity,
            enforceable: (0.0, capacity),
            enforced: true,
            lag: 0.0,
            starved: false,
            share_weight: None,
            floor: 0.0,
            ceiling: capacity,
            sample: None,
            gap: Span::default(),
            unbilled: 0.0,
            paid_ahead: 0.0,
            window: Span::default(),
            reading: None,
            last_usage: 0.0,
            last_throttled: None,
            long_run: Ewma::default(),
            recent_usage: Ewma::default(),
            recent_stall: None,
            recent_throttled: Ewma::default(),
            demand: 0.0,
            asked: 0.0,
            reason: Reason::Resting,
            cut: false,
            limit: 0.0,
            held_for: 0.0,
            granted: 0.0,
            guaranteed: 0.0,
        }
    }

    /// The resource that this lane is for.
    pub fn resource(&self) -> Resource {
        self.resource
    }

    /// The limit to enforce, in percent.
    pub fn limit(&self) -> f64 {
        self.limit
    }

    /// The limit as the policy gave it, before node sharing and the dead band.
    pub fn asked(&self) -> f64 {
        self.asked
    }

    /// The part of a GPU that the pod is sure of, in percent. Those of one GPU add up to no more
    /// than all of it.
    pub fn guaranteed(&self) -> f64 {
        self.guaranteed
    }

    /// The same, or more while the pod uses what others leave.
    pub fn share(&self) -> f64 {
        self.granted.max(self.guaranteed)
    }

    /// The estimate of what the pod would use with no limit, in percent.
    pub fn demand(&self) -> f64 {
        self.demand
    }

    /// The use over about the last second, in percent.
    pub fn usage(&self) -> f64 {
        self.recent_usage.get()
    }

    /// The fraction of about the last second that the limit held the pod back, if that is known.
    pub fn stall(&self) -> Option<f64> {
        self.recent_stall.map(Ewma::get)
    }

    /// The price of 1% of the resource.
    pub fn price(&self) -> f64 {
        self.price
    }

    /// The average use over the last minutes, in percent.
    pub fn long_run_usage(&self) -> f64 {
        self.long_run.get()
    }

    /// The floor in force, after fitting it into the budget.
    pub fn floor(&self) -> f64 {
        self.floor
    }

    /// The ceiling in force.
    pub fn ceiling(&self) -> f64 {
        self.ceiling
    }

    /// Why the limit is what it is.
    pub fn reason(&self) -> Reason {
        match (self.enforced, self.cut) {
            (false, _) => Reason::Unenforced,
            (true, true) => Reason::NodeShare,
            (true, false) => self.reason,
        }
    }

    /// The recent use, had the pod not been held back for the fraction `stall` of the time.
    pub(crate) fn unstalled(&self, stall: f64) -> f64 {
        let usage = self.usage();
        (usage / (1.0 - stall).max(1e-9)).min(self.capacity.max(usage))
    }

    /// What the pod would use of this resource if its other limits stayed as they are.
    fn appetite(&self) -> f64 {
        self.last_usage.max(self.unstalled(self.stall().unwrap_or(0.0)))
    }

    /// Whether `limit` would hold the pod back.
    pub(crate) fn is_pressed(&self, limit: f64) -> bool {
        self.appetite() >= AT_LIMIT * limit
    }

    /// What the pod wants, unless its limit or its neighbours hide that. If it gets a `fair` turn, one
    /// that has just stopped running and waiting wants nothing.
    pub(crate) fn wanted(&self, fair: bool) -> Option<f64> {
        let active = self.last_throttled.filter(|_| fair).map(|held| held + self.last_usage);
        let wanted = self.appetite().min(active.map_or(f64::INFINITY, |active| 2.0 * active));
        let is_hidden = self.starved || (self.limit > 0.0 && wanted >= AT_LIMIT * self.limit);
        (!is_hidden).then_some(wanted)
    }

    /// Whether the counter gave a sample when it was last asked.
    pub(crate) fn is_known(&self) -> bool {
        self.gap.seconds == 0.0
    }

    /// Whether the counter has been unreadable for too long to steer by.
    pub(crate) fn is_lost(&self) -> bool {
        self.gap.seconds > LONGEST_GAP_S
    }

    /// The most that the next sample can cost for the time in which there was none.
    pub(crate) fn owed_at_most(&self) -> f64 {
        self.price * self.unbilled
    }

    /// Takes in the tick's sample. Returns the tokens owed for it and the price of what was used.
    ///
    /// Unless the pod `pays_for_use`, the charge is the larger of limit and use. Use above the limit
    /// is later set against limit left unused, because enforcers overshoot and then hold back: one
    /// long GPU launch followed by its pause would otherwise be paid for twice.
    pub(crate) fn bill(&mut self, elapsed: f64, pays_for_use: bool) -> (f64, f64) {
        self.held_for += elapsed;
        let held = if self.enforced && !self.starved { self.limit * elapsed } else { 0.0 };
        let Some(sample) = self.sample.take() else {
            let can_wait = pays_for_use && !self.is_lost();
            self.gap.seconds += elapsed;
            *(if can_wait { &mut self.unbilled } else { &mut self.gap.amount }) += held;
            return (if can_wait { 0.0 } else { self.price * held }, 0.0);
        };
        let Span { seconds: gap, amount: prepaid } = std::mem::take(&mut self.gap);
        self.unbilled = 0.0;
        let used = 100.0 * sample.used.as_secs_f64();
        let span = gap + elapsed;
        self.window =
            Span { seconds: self.window.seconds + span, amount: self.window.amount + used };
        self.last_usage = used / span;
        self.last_throttled = sample.throttled.map(|time| 100.0 * time.as_secs_f64() / span);
        if let Some(throttled) = self.last_throttled {
            let stall = stall(self.last_usage, throttled);
            self.recent_throttled.add(throttled, span, RECENT_S);
            self.recent_stall.get_or_insert_default().add(stall, span, RECENT_S);
        }
        self.recent_usage.add(self.last_usage, span, RECENT_S);
        self.long_run.add(self.last_usage, span, LONG_RUN_S);

        let mut charge = (used - prepaid).max(0.0);
        if !pays_for_use {
            charge = charge.max(held - self.paid_ahead);
            self.paid_ahead = (self.paid_ahead + charge - held).min(MOST_PAID_AHEAD);
        }
        (self.price * charge, self.price * used)
    }

    /// Turns the samples since the last decision into the reading for the next.
    pub(crate) fn close_window(&mut self) {
        let Span { seconds, amount } = std::mem::take(&mut self.window);
        self.reading = (seconds > 0.0).then(|| amount / seconds);
        if let Some(usage) = self.reading.filter(|_| !self.enforced) {
            // What cannot be limited is spent before anything else is decided.
            self.floor = usage.min(self.capacity);
            self.ceiling = self.floor;
        }
    }

    pub(crate) fn ask(&mut self, limit: f64, reason: Reason) {
        (self.asked, self.reason) = (limit, reason);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn charges(pays_for_use: bool, limit: f64, used_ms: &[Option<u64>]) -> f64 {
        let mut lane = Lane { limit, ..Lane::new(Resource::Gpu(0), 3.0, 100.0) };
        let bill = |used: &Option<u64>| {
            lane.sample =
                used.map(|ms| Sample { used: Duration::from_millis(ms), throttled: None });
            lane.bill(0.1, pays_for_use).0
        };
        used_ms.iter().map(bill).sum()
    }

    #[test]
    fn the_larger_of_limit_and_use_is_charged() {
        assert!((charges(false, 50.0, &[Some(10); 10]) - 150.0).abs() < 1e-9);
        assert!((charges(false, 10.0, &[Some(50); 10]) - 150.0).abs() < 1e-9);
    }

    #[test]
    fn a_long_launch_and_its_pause_are_paid_for_once() {
        let mut used = [Some(0); 10];
        used[0] = Some(100);
        assert!((charges(false, 10.0, &used) - 30.0).abs() < 1e-9);
    }

    #[test]
    fn use_during_a_gap_in_the_samples_is_paid_for_once() {
        assert!((charges(false, 20.0, &[None, None, Some(60)]) - 18.0).abs() < 1e-9);
        assert!((charges(false, 20.0, &[None, None, Some(300)]) - 90.0).abs() < 1e-9);
    }

    #[test]
    fn a_pod_that_pays_for_use_pays_for_its_limit_only_once_its_counter_is_lost() {
        assert!((charges(true, 100.0, &[Some(10), None, None, Some(20)]) - 9.0).abs() < 1e-9);
        let for_longer = charges(true, 20.0, &[None; 40]) - charges(true, 20.0, &[None; 30]);
        assert!((for_longer - 60.0).abs() < 1e-9);
    }
}
