//! One resource of one pod: its terms, what it used, what its policy asks for and what it gets.

mod gauge;

use std::time::Duration;

use self::gauge::Gauge;
pub use self::gauge::Sample;
pub(crate) use self::gauge::{LONGEST_GAP, RECENT};
use crate::account::Usage;
use crate::ewma::Ewma;
use crate::stall;
use crate::units::{Percent, Price, Seconds, TokenRate};

/// Use at this fraction of a limit presses against it. Not every enforcer reports throttling.
pub(crate) const AT_LIMIT: f64 = 0.9;

/// A resource of the node. GPUs are numbered by the caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// All of the node's cores.
    Cpu,
    /// One GPU.
    Gpu(usize),
}

/// Why a limit is what it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Reason {
    /// Nothing is steering the pod, or nothing is known about it yet.
    #[default]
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
    /// The pod is out of tokens, and may have what paying work leaves.
    Borrowed,
}

/// What the resource costs the pod, and the limits that it can have.
#[derive(Debug, Clone)]
pub(crate) struct LaneTerms {
    pub(crate) resource: Resource,
    pub(crate) price: Price,
    /// All that the node has of the resource.
    pub(crate) capacity: Percent,
    /// The range that the resource's enforcer accepts.
    pub(crate) enforceable: (Percent, Percent),
    /// Whether a limit has any effect.
    pub(crate) enforced: bool,
    /// Whether a borrower may go past its tokens here.
    pub(crate) lendable: bool,
    /// How late its meter may show use.
    pub(crate) lag: Seconds,
    /// The weight in node sharing, if it is not the reservation.
    pub(crate) share_weight: Option<TokenRate>,
    pub(crate) floor: Percent,
    pub(crate) ceiling: Percent,
}

/// A policy's answer for one lane.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Decision {
    pub(crate) limit: Percent,
    pub(crate) reason: Reason,
    /// What the pod would use with no limit.
    pub(crate) demand: Percent,
}

/// What the node makes of that.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Grant {
    pub(crate) limit: Percent,
    /// Whether the node gave less than the policy asked for.
    pub(crate) cut: bool,
    /// For how long the limit has been what it is.
    pub(crate) held_for: Seconds,
    pub(crate) set_aside: Percent,
    pub(crate) guaranteed: Percent,
    /// Whether the limit is a loan, for which the pod must give way to any that pays.
    pub(crate) is_lent: bool,
    /// Whether the pod would take one.
    pub(crate) would_borrow: bool,
}

/// One resource of one pod.
#[derive(Debug, Clone)]
pub struct Lane {
    pub(crate) terms: LaneTerms,
    pub(crate) gauge: Gauge,
    pub(crate) decision: Decision,
    pub(crate) grant: Grant,
}

impl Lane {
    pub(crate) fn new(resource: Resource, price: Price, capacity: Percent) -> Self {
        let terms = LaneTerms {
            resource,
            price,
            capacity,
            enforceable: (Percent::ZERO, capacity),
            enforced: true,
            lendable: true,
            lag: Seconds::ZERO,
            share_weight: None,
            floor: Percent::ZERO,
            ceiling: capacity,
        };
        Self {
            terms,
            gauge: Gauge::default(),
            decision: Decision::default(),
            grant: Grant::default(),
        }
    }

    /// The resource that this lane is for.
    pub fn resource(&self) -> Resource {
        self.terms.resource
    }

    /// The limit to enforce.
    pub fn limit(&self) -> Percent {
        self.grant.limit
    }

    /// The limit as the policy gave it, before node sharing and the dead band.
    pub fn asked(&self) -> Percent {
        self.decision.limit
    }

    /// The part of a GPU that the pod is sure of. Those of one GPU add up to no more than all of it.
    pub fn guaranteed(&self) -> Percent {
        self.grant.guaranteed
    }

    /// The same, or more while the pod uses what others leave.
    pub fn share(&self) -> Percent {
        self.grant.set_aside.max(self.grant.guaranteed)
    }

    /// Whether the pod is borrowing here, and must give way to any that pays.
    pub fn is_lent(&self) -> bool {
        self.grant.is_lent
    }

    /// The time that it has used without paying.
    pub fn borrowed(&self) -> Duration {
        self.gauge.borrowed
    }

    /// The estimate of what the pod would use with no limit.
    pub fn demand(&self) -> Percent {
        self.decision.demand
    }

    /// The use over about the last second.
    pub fn usage(&self) -> Percent {
        self.gauge.recent_usage.get()
    }

    /// The fraction of about the last second that the limit held the pod back, if that is known.
    pub fn stall(&self) -> Option<f64> {
        self.gauge.recent_stall.map(Ewma::get)
    }

    /// The price of 1% of the resource.
    pub fn price(&self) -> Price {
        self.terms.price
    }

    /// The average use over the last minutes.
    pub fn long_run_usage(&self) -> Percent {
        self.gauge.long_run.get()
    }

    /// The floor in force, after fitting it into the budget.
    pub fn floor(&self) -> Percent {
        self.terms.floor
    }

    /// The ceiling in force.
    pub fn ceiling(&self) -> Percent {
        self.terms.ceiling
    }

    /// Why the limit is what it is.
    pub fn reason(&self) -> Reason {
        match (self.terms.enforced, self.grant.cut) {
            (false, _) => Reason::Unenforced,
            _ if self.grant.is_lent => Reason::Borrowed,
            (true, true) => Reason::NodeShare,
            (true, false) => self.decision.reason,
        }
    }

    /// The recent use, had the pod not been held back for the fraction `stall` of the time.
    pub(crate) fn unstalled(&self, stall: f64) -> Percent {
        let usage = self.usage();
        (usage / stall::speed(stall, 1e-9)).min(self.terms.capacity.max(usage))
    }

    /// What the pod would use of this resource if its other limits stayed as they are.
    fn appetite(&self) -> Percent {
        self.gauge.last_usage.max(self.unstalled(self.stall().unwrap_or(0.0)))
    }

    /// Whether `limit` would hold the pod back.
    pub(crate) fn is_pressed(&self, limit: Percent) -> bool {
        self.appetite() >= AT_LIMIT * limit
    }

    /// What the pod wants, unless its limit or its neighbours hide that. If it gets a `fair` turn, one
    /// that has just stopped running and waiting wants nothing.
    pub(crate) fn wanted(&self, fair: bool) -> Option<Percent> {
        let Gauge { last_usage, last_throttled, starved, .. } = self.gauge;
        let wanted = match last_throttled {
            Some(held) if fair => self.appetite().min(2.0 * (held + last_usage)),
            _ => self.appetite(),
        };
        let is_at_limit = self.limit() > Percent::ZERO && wanted >= AT_LIMIT * self.limit();
        (!starved && !is_at_limit).then_some(wanted)
    }

    /// Takes in the sample for the `elapsed` time, and returns what the account needs to know of it.
    pub(crate) fn measure(&mut self, elapsed: Seconds) -> Usage {
        self.grant.held_for += elapsed;
        let is_lost = self.gauge.is_lost();
        Usage {
            price: self.price(),
            limit: self.limit(),
            is_held: self.terms.enforced && !self.gauge.starved,
            used: self.gauge.measure(elapsed),
            is_lost,
            is_lent: self.grant.is_lent,
        }
    }

    /// Readies the lane for a decision.
    pub(crate) fn close_window(&mut self) {
        self.gauge.close_window();
        if let Some(usage) = self.gauge.reading.filter(|_| !self.terms.enforced) {
            self.pin(usage);
        }
    }

    /// Sets both bounds to a use that cannot be limited, so that it is spent before anything else.
    pub(crate) fn pin(&mut self, usage: Percent) {
        self.terms.floor = usage.min(self.terms.capacity);
        self.terms.ceiling = self.terms.floor;
    }
}
