//! Weighted max-min sharing of one resource.

use std::collections::BTreeMap;

use crate::membership::PurseId;
use crate::units::Percent;

/// One pod's part in the sharing of a resource.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bid {
    pub(crate) weight: f64,
    /// Its weight if all the pods of its purse are busy.
    pub(crate) even_weight: f64,
    /// Its purse, and the weight of all of that.
    pub(crate) purse: Option<(PurseId, f64)>,
    pub(crate) kind: Kind,
    /// The limit that its policy asks for, and then the one that it gets.
    pub(crate) limit: Percent,
    /// How much it seems to want, and then how much is set aside for it.
    pub(crate) claim: Percent,
    /// What it would borrow, and then what it does.
    pub(crate) loan: Option<Loan>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Loan {
    /// What the pod seems to want, whatever its tokens buy.
    pub(crate) wanted: Percent,
    /// What its income buys.
    pub(crate) due: Percent,
    pub(crate) floor: Percent,
    pub(crate) ceiling: Percent,
    pub(crate) is_running: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It pays for its use, so its limit is cut only while it wants more than its share.
    Open,
    /// It pays for its limit, so that must be there to be used.
    Held,
    /// The same, and its limit must not move with its neighbours' demand.
    Paused,
}

/// The water level: each claim, an amount and a weight, gets `min(amount, level × weight)`. Infinite
/// if all of them fit.
pub fn level(claims: impl Iterator<Item = (f64, f64)> + Clone, capacity: f64) -> f64 {
    if claims.clone().map(|(amount, _)| amount).sum::<f64>() <= capacity {
        return f64::INFINITY;
    }
    let mut claims: Vec<(f64, f64)> = claims.collect();
    claims.sort_unstable_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let mut left = capacity.max(0.0);
    let mut weights: f64 = claims.iter().map(|(_, weight)| weight).sum();
    for (amount, weight) in claims {
        let level = left / weights;
        if amount > level * weight {
            return level;
        }
        left -= amount;
        weights -= weight;
    }
    f64::INFINITY
}

/// Gives the pods of each purse the weight with which they get, between them, what one pod with the
/// purse's weight and all their claims would.
pub(crate) fn pool_weights(bids: &mut [Bid], capacity: f64) {
    let mut purses: BTreeMap<PurseId, (Vec<f64>, f64)> = BTreeMap::new();
    for (bid, (purse, weight)) in bids.iter().filter_map(|bid| Some((bid, bid.purse?))) {
        purses.entry(purse).or_insert((Vec::new(), weight)).0.push(bid.claim.0);
    }
    if purses.is_empty() {
        return;
    }
    let alone = bids.iter().filter(|bid| bid.purse.is_none()).map(|bid| (bid.claim.0, bid.weight));
    let pooled = purses.values().map(|(claims, weight)| (claims.iter().sum(), *weight));
    let outer = level(alone.chain(pooled), capacity).max(1e-9);
    for (claims, weight) in purses.values_mut() {
        let inner = level(claims.iter().map(|claim| (*claim, 1.0)), outer * *weight);
        *weight = if inner.is_finite() { inner / outer } else { *weight };
    }
    for bid in bids {
        bid.weight = bid.purse.map_or(bid.weight, |(purse, _)| purses[&purse].1);
    }
}

/// Cuts limits and claims until they fit `capacity`. If that is known to have room, whatever the
/// claims say, open limits stay so.
pub(crate) fn share(bids: &mut [Bid], Percent(capacity): Percent, has_room: bool) {
    let sure = capacity / bids.iter().map(|bid| bid.weight).sum::<f64>();
    for bid in bids.iter_mut() {
        bid.cut_to(if bid.kind == Kind::Paused { sure } else { f64::INFINITY });
    }

    let held =
        |bid: &Bid| (if bid.kind == Kind::Open { bid.claim.0 } else { bid.limit.0 }, bid.weight);
    let held_level = level(bids.iter().map(held), capacity);
    bids.iter_mut().filter(|bid| bid.kind == Kind::Held).for_each(|bid| bid.cut_to(held_level));

    if has_room {
        return;
    }
    pool_weights(bids, capacity);
    // What a held limit leaves unused is there for the others.
    let open_level = level(bids.iter().map(|bid| (bid.claim.0, bid.weight)), capacity);
    let is_over = |bid: &&mut Bid| bid.kind == Kind::Open && bid.claim.0 > open_level * bid.weight;
    bids.iter_mut().filter(is_over).for_each(|bid| bid.cut_to(open_level));
}

impl Bid {
    fn cut_to(&mut self, level: f64) {
        self.limit = self.limit.min(Percent(level * self.weight));
        self.claim = self.claim.min(self.limit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_small_claim_leaves_is_shared_by_weight() {
        let claims = [(500.0, 3.0), (20.0, 4.0), (500.0, 1.0)];
        assert!((level(claims.into_iter(), 200.0) - 45.0).abs() < 1e-9);
        assert!(level(claims.into_iter(), 1020.0).is_infinite());
    }
}
