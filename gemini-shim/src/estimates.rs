//! How long kernels have taken before: a fixed table that launches read without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ration_shim_protocol::clock::US;

use crate::driver::Handle;

/// Below this, any two timings count as alike.
pub const SHORT: u64 = 50 * US;
/// The fewest and the most timings that a kernel needs before it is trusted.
const LEAST_DOUBT: u64 = 16;
const MOST_DOUBT: u64 = 1023;
const STEADY: u64 = 3;
const WAYS: usize = 4;
const SETS: usize = 4096;
const TAG_SHIFT: u32 = 44;

pub static ESTIMATES: Estimates = Estimates::new();

/// What is taken to run for the same time at every launch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key(pub u64);

impl Key {
    #[inline]
    pub fn of(handle: Handle) -> Self {
        Self(0).and(handle as u64)
    }

    #[inline]
    pub fn and(self, word: u64) -> Self {
        let mixed = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(mixed ^ mixed >> 29)
    }

    #[inline]
    #[allow(clippy::cast_possible_truncation, reason = "any bits of a hash will do")]
    pub fn place(self, among: usize) -> usize {
        self.0 as usize % among
    }

    fn tag(self) -> u64 {
        (self.0 >> TAG_SHIFT).max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Estimate {
    pub nanos: u64,
    /// How many more ordinary timings it needs.
    doubt: u64,
    /// Timings in a row that were near it.
    streak: u64,
}

impl Estimate {
    pub fn first(nanos: u64) -> Self {
        Self { nanos, doubt: LEAST_DOUBT, streak: 0 }
    }

    /// Whether it is right on average, so that launches can be billed from it.
    pub fn trusted(self) -> bool {
        self.doubt == 0
    }

    /// Whether it is right for each launch.
    pub fn is_steady(self) -> bool {
        self.streak + 1 >= STEADY
    }

    /// Whether it is steady, and has had no outlier that it is still being watched for.
    pub fn is_regular(self) -> bool {
        self.is_steady() && self.doubt < LEAST_DOUBT
    }

    pub fn is_near(self, sample: u64) -> bool {
        sample.abs_diff(self.nanos) <= self.nanos / 10 + 2 * US
    }

    pub fn is_far(self, sample: u64) -> bool {
        sample.max(self.nanos) > SHORT.max(3 * sample.min(self.nanos))
    }

    fn after(self, sample: u64) -> Self {
        let doubt = self.doubt.saturating_sub(1);
        if self.is_far(sample) {
            // It is timed for so long that outliers which matter to the bill are seen again before that ends.
            let (usual, excess) = (sample.min(self.nanos), sample.abs_diff(self.nanos));
            let worth = excess / if usual <= SHORT { 32 * US } else { usual / 32 };
            // It rises at once and falls slowly, since queueing too much is the worse mistake.
            let nanos = sample.max(self.nanos.midpoint(sample));
            return Self {
                nanos,
                doubt: doubt.max(worth.clamp(LEAST_DOUBT, MOST_DOUBT)),
                streak: 0,
            };
        }
        let weight = if doubt > LEAST_DOUBT / 2 { 1 } else { 7 };
        let streak = if self.is_near(sample) { (self.streak + 1).min(STEADY) } else { 0 };
        Self { nanos: (self.nanos * weight + sample) / (weight + 1), doubt, streak }
    }
}

/// Each entry is 20 bits of tag, 2 of streak, 10 of doubt and 32 of nanoseconds. Threads that learn at once may
/// lose an entry, which is then learned again.
pub struct Estimates([[AtomicU64; WAYS]; SETS]);

impl Estimates {
    const fn new() -> Self {
        Self([const { [const { AtomicU64::new(0) }; WAYS] }; SETS])
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<Estimate> {
        let mut entries = self.0[key.place(SETS)].iter().map(|way| way.load(Relaxed));
        let entry = entries.find(|entry| entry >> TAG_SHIFT == key.tag())?;
        let (doubt, streak) = (entry >> 32 & MOST_DOUBT, entry >> 42 & STEADY);
        Some(Estimate { nanos: entry & u64::from(u32::MAX), doubt, streak })
    }

    pub fn learn(&self, key: Key, sample: u64) {
        self.put(key, self.get(key).map_or(Estimate::first(sample), |known| known.after(sample)));
    }

    /// Takes note of a timing that neither bore an estimate out nor ruled it out.
    pub fn question(&self, key: Key) {
        self.get(key)
            .into_iter()
            .for_each(|it| self.put(key, Estimate { streak: it.streak.saturating_sub(1), ..it }));
    }

    /// Takes a sample in, and returns the shortest so far.
    pub fn shortest(&self, key: Key, sample: u64) -> u64 {
        let key = key.and(u64::MAX);
        let nanos = self.get(key).map_or(sample, |known| known.nanos.min(sample));
        self.put(key, Estimate::first(nanos));
        nanos
    }

    fn put(&self, key: Key, Estimate { nanos, doubt, streak }: Estimate) {
        // The newest goes first, and the others move back as far as the place that it had.
        let mut entry =
            key.tag() << TAG_SHIFT | streak << 42 | doubt << 32 | nanos.min(u64::from(u32::MAX));
        for way in &self.0[key.place(SETS)] {
            entry = way.swap(entry, Relaxed);
            if entry >> TAG_SHIFT == key.tag() {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many timings of `usual` it takes from here until the estimate is trusted.
    fn timings_to_trust(from: Estimate, usual: u64) -> usize {
        std::iter::successors(Some(from), |it| Some(it.after(usual)))
            .position(Estimate::trusted)
            .unwrap()
    }

    #[test]
    fn trust_takes_many_timings_and_more_after_a_larger_outlier() {
        assert_eq!(timings_to_trust(Estimate::first(200 * US), 200 * US), 16);
        let known = Estimate { nanos: 200 * US, doubt: 0, streak: STEADY };
        assert!(known.after(300 * US).trusted() && !known.after(300 * US).is_steady());
        let after = |outlier| timings_to_trust(known.after(outlier * US), 200 * US);
        // The first usual timings are themselves far from the raised estimate, and so do not count.
        assert_eq!([1000, 2200, 50_000].map(after), [128 + 1, 320 + 1, 1023 + 3]);
    }

    #[test]
    fn a_kernel_in_use_outlasts_any_number_of_others() {
        let table = Box::new(Estimates::new());
        for other in 1..100_000 {
            table.learn(Key::of(0).and(7), US);
            table.learn(Key::of(other * 64), 20 * US);
        }
        assert_eq!(
            table.get(Key::of(0).and(7)),
            Some(Estimate { nanos: US, doubt: 0, streak: STEADY })
        );
    }
}
