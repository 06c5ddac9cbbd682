//! Sharing tokens out, tier by tier.

use ration_policy::level;

/// What is served first. No tier gets anything until the one before has all that it asks.
#[derive(Debug, Clone, Copy)]
pub(super) enum Tier {
    /// What cannot be taken away, or would not be freed by that.
    Fixed,
    Guarantee,
    /// What a workload keeps while nothing is known of it.
    Kept,
    Goal,
    NoGoal,
}

const TIERS: usize = Tier::NoGoal as usize + 1;

/// What is asked for up to and including each tier.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Asks([f64; TIERS]);

impl Asks {
    /// The same, but at least `tokens` from `tier` on.
    pub(super) fn with(mut self, tier: Tier, tokens: f64) -> Self {
        self.0[tier as usize..].iter_mut().for_each(|ask| *ask = ask.max(tokens));
        self
    }

    pub(super) fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self(self.0.map(change))
    }

    pub(super) fn sum(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |sum, one| Self(std::array::from_fn(|at| sum.0[at] + one.0[at])))
    }

    pub(super) fn all(self) -> f64 {
        self.0[TIERS - 1]
    }
}

/// What each bid, with its weight, gets of `capacity`: by weighted max-min within each tier. The first tier is
/// served even past the capacity.
pub(super) fn share(bids: &[(Asks, f64)], capacity: f64) -> Vec<f64> {
    let mut given: Vec<f64> = bids.iter().map(|(asks, _)| asks.0[0]).collect();
    for tier in 1..TIERS {
        let left = capacity - given.iter().sum::<f64>();
        let claims = bids.iter().map(|(asks, weight)| (asks.0[tier] - asks.0[tier - 1], *weight));
        let level = level(claims.clone(), left + 1e-9);
        for (given, (claim, weight)) in given.iter_mut().zip(claims) {
            *given += claim.min(level * weight);
        }
        if level.is_finite() {
            break;
        }
    }
    given
}
