//! Lending what paying work leaves of one resource to the borrowers that are out of tokens.

use crate::claims::Supply;
use crate::share::{Bid, level, pool_weights};
use crate::units::Percent;

/// Lending starts when it would give borrowers this part of the resource beyond what they can pay for.
const WORTH_LENDING: f64 = 0.05;

/// What paying work leaves, if that is more than the borrowers' incomes buy. If not, they do better to pay.
/// `paid_use` is the use of the pods that pay.
pub(crate) fn left_over(bids: &[Bid], paid_use: Percent, supply: Supply) -> Option<Percent> {
    let payers = bids.iter().filter(|bid| bid.loan.is_none());
    let claimed: Percent = payers.map(|bid| bid.claim.min(bid.limit)).sum();
    let left = supply.capacity - claimed.max(paid_use + supply.taken);
    let loans = || bids.iter().filter_map(|bid| bid.loan);
    let due: Percent = loans().map(|loan| loan.due.min(loan.wanted)).sum();
    let margin = if loans().any(|loan| loan.is_running) { 0.0 } else { WORTH_LENDING };
    (left - due > margin * supply.capacity).then_some(left)
}

/// Raises each borrower's limit to its weighted max-min share of what is `left`, and at least what its
/// income buys. If the scheduler puts borrowers last by itself, only other borrowers limit them.
pub(crate) fn lend(bids: &mut [Bid], left: Percent, come_last: bool) {
    let wish = |bid: &Bid| Some(Bid { claim: bid.loan?.wanted, weight: bid.even_weight, ..*bid });
    let mut wishes: Vec<Bid> = bids.iter().filter_map(wish).collect();
    pool_weights(&mut wishes, left.0);
    let level = level(wishes.iter().map(|wish| (wish.claim.0, wish.weight)), left.0);
    let is_open = come_last && (wishes.len() == 1 || level.is_infinite());
    let borrowers = bids.iter_mut().filter_map(|bid| Some((bid.loan?, bid)));
    for ((loan, bid), wish) in borrowers.zip(wishes) {
        let share = Percent(level * wish.weight).max(loan.due).min(left);
        bid.limit = if is_open { loan.ceiling } else { share.min(loan.ceiling).max(loan.floor) };
        bid.claim = loan.wanted.min(share).min(bid.limit);
    }
}
