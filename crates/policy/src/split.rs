//! Splitting a budget among a pod's resources, in given proportions and within their bounds.

use crate::lane::{Lane, Resource};
use crate::solve::{self, Goal};
use crate::units::{Percent, TokenRate};

/// Returns what gives each lane its limit: the fraction `part` of `budget`. What one lane's bounds
/// refuse goes to the others.
pub(crate) fn split_by<F: Fn(&Lane) -> f64>(
    lanes: &[Lane],
    TokenRate(budget): TokenRate,
    part: F,
) -> impl Fn(&Lane) -> Percent + use<F> {
    // With weights of price over demand, a short budget cuts all in proportion. Demand is inflated so
    // that this cut, not the demand, sets each limit.
    let goal = move |lane: &Lane| {
        let price = lane.price().0;
        let demand = 1024.0 * budget.max(1.0) * part(lane) / price;
        let weight = price / demand.max(1e-3);
        Goal { demand, weight, price, floor: lane.floor().0, ceiling: lane.ceiling().0 }
    };
    let lambda = solve::lambda(lanes.iter().map(&goal), budget);
    move |lane| Percent(goal(lane).limit(lambda))
}

/// The same with `cpu_share` for CPU and the rest evenly over the GPUs, or all for CPU if there are
/// none.
pub(crate) fn split(
    lanes: &[Lane],
    budget: TokenRate,
    cpu_share: f64,
) -> impl Fn(&Lane) -> Percent + use<> {
    let gpus = (lanes.len() - 1) as f64;
    let cpu_share = cpu_share.clamp(1e-3, 1.0 - 1e-3);
    split_by(lanes, budget, move |lane| {
        if lane.resource() == Resource::Cpu { cpu_share } else { (1.0 - cpu_share) / gpus }
    })
}
