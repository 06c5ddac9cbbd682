//! When a pod turns from paying to borrowing, and how the kernel is to rank it.

use super::member::TRACE;
use super::{Mode, Pod};
use crate::lane::{Lane, Reason};
use crate::policies::horizon;
use crate::units::{Percent, Seconds, TokenRate};

/// A borrower is out of tokens with less than the income of this long saved, and pays again from twice that.
const LAST_SAVINGS: Seconds = Seconds(0.5);

/// A pod's place in the kernel's sharing of the CPU.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rank {
    /// It weighs as much as the CPU that this income buys.
    Paying(TokenRate),
    /// It comes after all that pay, and weighs this many times the lightest that does not.
    Borrowing(f64),
}

impl Pod {
    /// Says whether a lane may be borrowed on. One whose use nothing holds back may not.
    pub fn set_lendable(&mut self, lane: usize, lendable: bool) {
        self.lanes[lane].terms.lendable = lendable;
    }

    /// How the kernel is to rank it.
    pub fn rank(&self) -> Rank {
        match self.cpu().is_lent() {
            true => Rank::Borrowing(self.among_borrowers),
            false => Rank::Paying(self.cpu_weight()),
        }
    }

    /// Whether that can change with no change to its terms.
    pub fn has_moving_rank(&self) -> bool {
        self.terms.borrow || self.member.is_some()
    }

    pub(super) fn borrows(&self) -> bool {
        self.terms.borrow && self.mode == Mode::Steered
    }

    pub(super) fn check_tokens(&mut self) {
        if !self.borrows() || self.lanes.iter().any(|lane| lane.gauge.is_lost()) {
            self.is_out = false;
            return;
        }
        let (income, queue) = (self.income(), self.queue());
        self.is_out = if self.is_out {
            let budget = income + queue / horizon(self.tick, &self.lanes);
            queue < income * (2.0 * LAST_SAVINGS) || budget < 2.0 * self.recent_cost()
        } else {
            let is_held = |lane: &Lane| lane.decision.reason == Reason::Budget;
            queue < income * LAST_SAVINGS || self.lanes.iter().any(is_held)
        };
    }

    /// If it would borrow on a lane, what its income buys there at its present mix of resources.
    pub(crate) fn due_if_borrowing(&self, lane: &Lane) -> Option<Percent> {
        let would = self.is_out && lane.terms.enforced && lane.terms.lendable;
        let affordable = || self.drawn_income() / self.recent_cost();
        would.then(|| ((lane.usage() + TRACE) * affordable()).min(lane.ceiling()))
    }
}
