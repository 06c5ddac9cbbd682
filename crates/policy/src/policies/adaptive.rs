//! The `adaptive` policy: a pod pays for what it uses, and its limits are all that its tokens buy.

use super::{Context, Policy};
use crate::lane::{Lane, Reason};
use crate::split::split_by;

/// Savings are spread over this many decisions. Writing a quota refills the kernel's bucket, so a
/// pod can use twice its limit in one of them.
const DECISIONS_TO_SPEND: f64 = 2.0;
/// The usual CFS period, in seconds. A quota can be used all at once, however often it is decided.
const PERIOD_S: f64 = 0.1;
/// The part of the income that each resource claims whatever it has used. Without it, a resource
/// that has been idle could never win tokens from a greedy one.
const FOOTHOLD: f64 = 0.02;
/// A debt of more than this many seconds of income puts the pod on its floors.
const DEEP_DEBT_S: f64 = 2.0;

#[derive(Debug)]
pub(super) struct Adaptive;

/// The time over which savings are spent, in seconds.
pub(crate) fn horizon(interval: f64, lanes: &[Lane]) -> f64 {
    let lag = lanes.iter().map(|lane| lane.lag).fold(0.0, f64::max);
    DECISIONS_TO_SPEND * interval.max(PERIOD_S) + lag
}

fn reason(lane: &Lane, limit: f64, repaying: bool) -> Reason {
    match (limit >= lane.ceiling, lane.is_pressed(limit)) {
        (true, false) if lane.ceiling >= lane.capacity => Reason::Open,
        (true, _) => Reason::Ceiling,
        _ if repaying => Reason::Debt,
        (false, true) => Reason::Budget,
        _ if limit <= lane.floor => Reason::Floor,
        _ => Reason::Demand,
    }
}

impl Policy for Adaptive {
    fn start(&mut self, context: &Context, lanes: &mut [Lane]) {
        self.decide(context, lanes);
    }

    fn decide(&mut self, context: &Context, lanes: &mut [Lane]) {
        let Context { income, queue, interval, repaying, .. } = *context;
        let from_savings = queue.max(0.0) / horizon(interval, lanes);
        // A debt is repaid in steps. A limit that followed it smoothly would be written on every
        // tick, and the refills would keep the debt from shrinking.
        let budget = match repaying {
            false => income + from_savings,
            true if queue >= -DEEP_DEBT_S * income => income / 2.0,
            true => 0.0,
        };
        let even_part = from_savings / lanes.len() as f64 + FOOTHOLD * income;
        let claim = |lane: &Lane| lane.price * lane.usage() + even_part;
        let claims: f64 = lanes.iter().map(claim).sum();
        let limit = split_by(lanes, budget, |lane| claim(lane) / claims);

        // A stall on one resource lowers the use of the others too.
        let stall = lanes.iter().filter_map(Lane::stall).fold(0.0, f64::max);
        for lane in lanes {
            let limit = limit(lane);
            lane.ask(limit, reason(lane, limit, repaying));
            lane.demand = lane.unstalled(stall);
        }
    }
}
