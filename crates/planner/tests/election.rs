//! Two candidates and a Lease that takes a write only for its present version.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ration_planner::Election;

#[derive(Default)]
struct World {
    version: u32,
    holder: Option<usize>,
    candidates: [Election; 2],
    now: Duration,
}

impl World {
    /// Each candidate's clock has a start of its own.
    fn clock(&self, who: usize) -> Duration {
        self.now + Duration::from_secs(1000 * who as u64)
    }

    fn take_turn(&mut self, who: usize) {
        let (now, other) = (self.clock(who), self.holder.is_some_and(|holder| holder != who));
        if self.candidates[who].should_claim(now, &self.version.to_string(), other) {
            (self.version, self.holder) = (self.version + 1, Some(who));
            self.candidates[who].claimed(now);
        }
    }

    fn primaries(&self) -> Vec<usize> {
        (0..2).filter(|who| self.candidates[*who].is_primary(self.clock(*who))).collect()
    }

    /// Lets these candidates take turns every two seconds, and returns who is primary afterwards.
    fn run(&mut self, seconds: u64, alive: &[usize]) -> Vec<usize> {
        for _ in 0..seconds / 2 {
            self.now += Duration::from_secs(2);
            alive.iter().for_each(|who| self.take_turn(*who));
        }
        self.primaries()
    }
}

#[test]
fn the_holder_keeps_the_lease_and_the_other_takes_it_within_12_seconds_of_its_death() {
    let mut world = World::default();
    assert_eq!(world.run(600, &[0, 1]), [0]);
    assert_eq!(world.run(8, &[1]), []);
    assert_eq!(world.run(4, &[1]), [1]);
    assert_eq!(world.run(600, &[0, 1]), [1]);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn there_are_never_two_primaries_however_they_stall(
        turns in prop::collection::vec((0..2usize, 0..6000u64), 1..200),
    ) {
        let mut world = World::default();
        for (who, milliseconds) in turns {
            world.now += Duration::from_millis(milliseconds);
            // Each still believes what it did before it has looked again.
            prop_assert!(world.primaries().len() < 2);
            world.take_turn(who);
            prop_assert!(world.primaries().len() < 2);
        }
    }
}
