//! The `static` policy: a fixed split of the reservation.

use super::{Context, Policy};
use crate::lane::{Lane, Reason};
use crate::split::split;

#[derive(Debug)]
pub(super) struct Fixed {
    pub(super) cpu_share: f64,
}

impl Fixed {
    fn spend(&self, budget: f64, reason: Reason, lanes: &mut [Lane]) {
        let limit = split(lanes, budget, self.cpu_share);
        lanes.iter_mut().for_each(|lane| lane.ask(limit(lane), reason));
    }
}

impl Policy for Fixed {
    fn start(&mut self, context: &Context, lanes: &mut [Lane]) {
        self.spend(context.income, Reason::Policy, lanes);
    }

    fn decide(&mut self, context: &Context, lanes: &mut [Lane]) {
        for lane in lanes.iter_mut() {
            lane.demand = lane.reading.unwrap_or(lane.demand);
        }
        // A debt is repaid in one step down and one step up, since every write overshoots again.
        let (share, reason) =
            if context.repaying { (0.5, Reason::Debt) } else { (1.0, Reason::Policy) };
        if lanes.iter().any(|lane| lane.reason != reason || !lane.enforced) {
            self.spend(share * context.income, reason, lanes);
        }
    }
}
