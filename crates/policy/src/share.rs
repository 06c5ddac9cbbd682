//! Weighted max-min sharing of one resource.

use crate::units::Percent;

/// One pod's part in the sharing of a resource.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bid {
    pub(crate) weight: f64,
    pub(crate) kind: Kind,
    /// The limit that its policy asks for, and then the one that it gets.
    pub(crate) limit: Percent,
    /// How much it seems to want, and then how much is set aside for it.
    pub(crate) claim: Percent,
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
