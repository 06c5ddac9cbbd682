//! The `adaptive` policy: a pod pays for what it uses, and its limits are all that its tokens buy.

use super::{Observation, Policy, Standing, answer, at_least, has_unlimited_gpu};
use crate::lane::{Decision, Lane, Reason};
use crate::split::split_by;
use crate::units::{Percent, Seconds, TokenRate, Tokens};

/// Savings are spread over this many decisions. Writing a quota refills the kernel's bucket, so a
/// pod can use twice its limit in one of them.
const DECISIONS_TO_SPEND: f64 = 2.0;
/// The usual CFS period. A quota can be used all at once, however often it is decided.
const PERIOD: Seconds = Seconds(0.1);
/// The part of the income that each resource claims whatever it has used. Without it, a resource
/// that has been idle could never win tokens from a greedy one.
const FOOTHOLD: f64 = 0.02;
/// GPUs that cost less than this part of the income are idle.
const IDLE: f64 = 0.002;
/// The same for light use of the CPU. Half of the income and this still repay a debt.
const LIGHT: f64 = 0.25;
/// A debt of more than the income of this long puts the pod's GPUs on their floors.
pub const DEEP_DEBT: Seconds = Seconds(2.0);

#[derive(Debug, Default)]
pub(super) struct Adaptive {
    decisions: Vec<Decision>,
}

/// The time over which savings are spent.
pub(crate) fn horizon(interval: Seconds, lanes: &[Lane]) -> Seconds {
    let lag = lanes.iter().map(|lane| lane.terms.lag).fold(Seconds::ZERO, Seconds::max);
    DECISIONS_TO_SPEND * interval.max(PERIOD) + lag
}

/// The price of what the pod has lately used of its GPUs.
fn gpu_cost(lanes: &[Lane]) -> TokenRate {
    lanes.iter().skip(1).map(|lane| lane.price() * lane.usage()).sum()
}

/// What keeps a pod in debt usable: half of its income for CPU, or a quarter while its GPUs take more than that.
fn working_share(income: TokenRate, lanes: &[Lane]) -> TokenRate {
    if gpu_cost(lanes) > income / 4.0 { income / 4.0 } else { income / 2.0 }
}

fn reason(lane: &Lane, limit: Percent, repaying: bool) -> Reason {
    match (limit >= lane.ceiling(), lane.is_pressed(limit)) {
        (true, false) if lane.ceiling() >= lane.terms.capacity => Reason::Open,
        (true, _) => Reason::Ceiling,
        _ if repaying => Reason::Debt,
        (false, true) => Reason::Budget,
        _ if limit <= lane.floor() => Reason::Floor,
        _ => Reason::Demand,
    }
}

impl Policy for Adaptive {
    fn start(&mut self, seen: &Observation<'_>) -> &[Decision] {
        self.decide(seen)
    }

    fn decide(&mut self, &Observation { standing, lanes }: &Observation<'_>) -> &[Decision] {
        let Standing { income, queue, interval, repaying, .. } = standing;
        let from_savings = queue.max(Tokens::ZERO) / horizon(interval, lanes);
        // Runtimes size their pools from the quota. It needs no splitting unless both resources are in use.
        let cpu_is_light = lanes[0].price() * lanes[0].usage() < LIGHT * income;
        // A debt is repaid in steps. A limit that followed it smoothly would be written on every
        // tick, and the refills would keep the debt from shrinking.
        let (budget, for_cpu) = match repaying {
            false if cpu_is_light || gpu_cost(lanes) < IDLE * income => {
                (income + from_savings, income)
            }
            false => (income + from_savings, TokenRate::ZERO),
            true if queue < -DEEP_DEBT * income => (TokenRate::ZERO, working_share(income, lanes)),
            true if cpu_is_light => (income / 2.0, income),
            true if has_unlimited_gpu(lanes) => (income / 2.0, income / 4.0),
            true => (income / 2.0, TokenRate::ZERO),
        };
        let even_part = from_savings / lanes.len() as f64 + FOOTHOLD * income;
        // Tokens go to the resources that cannot be borrowed at present.
        let paid_for = |lane: &Lane| if lane.is_lent() { Percent::ZERO } else { lane.usage() };
        let claim = |lane: &Lane| lane.price() * paid_for(lane) + even_part;
        let claims: TokenRate = lanes.iter().map(claim).sum();
        let limit = split_by(lanes, budget, |lane| claim(lane) / claims);

        // A stall on one resource lowers the use of the others too.
        let stall = lanes.iter().filter_map(Lane::stall).fold(0.0, f64::max);
        let decide = |lane: &Lane| {
            let limit = at_least(for_cpu, lane, limit(lane));
            Decision { limit, reason: reason(lane, limit, repaying), demand: lane.unstalled(stall) }
        };
        answer(&mut self.decisions, lanes.iter().map(decide))
    }
}
