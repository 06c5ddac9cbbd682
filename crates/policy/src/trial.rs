//! What a budget would have done to a pod that has none.

use std::time::Duration;

use crate::need::Need;
use crate::units::{TokenRate, Tokens};

/// The queue that a watched pod would have had, from an empty start.
#[derive(Debug, Default)]
pub struct Trial {
    need: Need,
    queue: Tokens,
}

impl Trial {
    /// Takes in the price of what was `used` in the `elapsed` time. Returns the part of that time for
    /// which this `income` and `bank` would have held the pod back.
    pub fn add(
        &mut self,
        used: Tokens,
        elapsed: Duration,
        income: TokenRate,
        bank: Duration,
    ) -> Duration {
        self.need.add(used, elapsed.into());
        let left = self.queue + income * elapsed - used;
        self.queue = left.max(Tokens::ZERO).min(income * bank);
        if left < Tokens::ZERO { elapsed.mul_f64(-left / used) } else { Duration::ZERO }
    }

    /// The smallest reservation that would have covered its busiest minute.
    pub fn needed_tokens(&self) -> TokenRate {
        self.need.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds held at 25 tokens, for a pod that idles and then uses a core.
    fn held(idle: u64, busy: u64) -> u128 {
        let (mut trial, time) = (Trial::default(), Duration::from_secs);
        let uses = (0..idle + busy).map(|second| Tokens(if second < idle { 0.0 } else { 100.0 }));
        let held: Duration =
            uses.map(|used| trial.add(used, time(1), TokenRate(25.0), time(60))).sum();
        held.as_millis() / 1000
    }

    #[test]
    fn a_burst_is_held_back_only_past_what_the_bank_has_saved() {
        assert_eq!([held(30, 10), held(0, 8), held(600, 20), held(600, 28)], [0, 6, 0, 6]);
    }
}
