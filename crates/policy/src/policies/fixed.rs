//! The `static` policy: a fixed split of the reservation.

use super::{Observation, Policy, answer, at_least, has_unlimited_gpu};
use crate::lane::{Decision, Lane, Reason};
use crate::split::split;
use crate::units::TokenRate;

#[derive(Debug)]
pub(super) struct Fixed {
    cpu_share: f64,
    decisions: Vec<Decision>,
}

impl Fixed {
    pub(super) fn new(cpu_share: f64) -> Self {
        Self { cpu_share, decisions: Vec::new() }
    }
}

impl Policy for Fixed {
    fn start(&mut self, &Observation { standing, lanes }: &Observation<'_>) -> &[Decision] {
        let limit = split(lanes, standing.income, self.cpu_share);
        let decide =
            |lane: &Lane| Decision { limit: limit(lane), reason: Reason::Policy, ..lane.decision };
        answer(&mut self.decisions, lanes.iter().map(decide))
    }

    fn decide(&mut self, &Observation { standing, lanes }: &Observation<'_>) -> &[Decision] {
        // A debt is repaid in one step down and one step up, since every write overshoots again.
        let (share, reason) =
            if standing.repaying { (0.5, Reason::Debt) } else { (1.0, Reason::Policy) };
        let is_stale = |lane: &Lane| lane.decision.reason != reason || !lane.terms.enforced;
        let budget = lanes.iter().any(is_stale).then_some(share * standing.income);
        let limit = budget.map(|budget| split(lanes, budget, self.cpu_share));
        let is_crowded_out = standing.repaying && has_unlimited_gpu(lanes);
        let for_cpu = if is_crowded_out { standing.income / 4.0 } else { TokenRate::ZERO };
        let decide = |lane: &Lane| Decision {
            limit: limit
                .as_ref()
                .map_or(lane.asked(), |limit| at_least(for_cpu, lane, limit(lane))),
            reason,
            demand: lane.gauge.reading.unwrap_or(lane.demand()),
        };
        answer(&mut self.decisions, lanes.iter().map(decide))
    }
}
