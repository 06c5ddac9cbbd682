//! How long kernels have taken before: a fixed table that launches read without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ration_shim_protocol::clock::US;

use crate::driver::Handle;

/// A pair of events costs too much beside a kernel shorter than this.
pub const SHORT: u64 = 50 * US;
/// A kernel is trusted to be short after this many short timings in a row.
const TRUSTED_AFTER: u64 = 16;
const WAYS: usize = 4;
const SETS: usize = 4096;

/// What is taken to run for the same time at every launch.
#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    #[inline]
    pub fn of(function: Handle) -> Self {
        Self(0).and(function as u64)
    }

    #[inline]
    pub fn and(self, word: u64) -> Self {
        let mixed = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(mixed ^ mixed >> 29)
    }

    fn tag(self) -> u64 {
        (self.0 >> 40).max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Estimate {
    pub nanos: u64,
    /// Short timings in a row.
    streak: u64,
}

impl Estimate {
    pub fn trusted(self) -> bool {
        self.streak >= TRUSTED_AFTER
    }

    /// Rises at once and falls slowly, since queueing too much is the worse mistake.
    fn after(self, sample: u64) -> Self {
        if sample > SHORT || self.nanos > 2 * SHORT {
            return Self { nanos: sample.max(self.nanos.midpoint(sample)), streak: 0 };
        }
        let weight = self.streak.min(7);
        Self {
            nanos: (self.nanos * weight + sample) / (weight + 1),
            streak: (self.streak + 1).min(TRUSTED_AFTER),
        }
    }
}

/// Each entry is 24 bits of tag, 8 of streak and 32 of nanoseconds.
pub struct Estimates(Box<[[AtomicU64; WAYS]]>);

impl Estimates {
    pub fn new() -> Self {
        Self((0..SETS).map(|_| Default::default()).collect())
    }

    #[inline]
    #[allow(clippy::cast_possible_truncation, reason = "any bits of a hash will do")]
    fn set(&self, key: Key) -> &[AtomicU64; WAYS] {
        &self.0[key.0 as usize % SETS]
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<Estimate> {
        let entry = self
            .set(key)
            .iter()
            .map(|way| way.load(Relaxed))
            .find(|entry| entry >> 40 == key.tag())?;
        Some(Estimate { nanos: entry & u64::from(u32::MAX), streak: entry >> 32 & 0xff })
    }

    /// One thread at a time may learn.
    pub fn learn(&self, key: Key, sample: u64) {
        self.put(key, self.get(key).unwrap_or(Estimate { nanos: 0, streak: 0 }).after(sample));
    }

    /// Takes a sample in, and returns the shortest so far.
    pub fn shortest(&self, key: Key, sample: u64) -> u64 {
        let key = key.and(u64::MAX);
        let nanos = self.get(key).map_or(sample, |known| known.nanos.min(sample));
        self.put(key, Estimate { nanos, streak: 0 });
        nanos
    }

    fn put(&self, key: Key, Estimate { nanos, streak }: Estimate) {
        // The newest goes first, and the others move back as far as the place that it had.
        let mut entry = key.tag() << 40 | streak << 32 | nanos.min(u64::from(u32::MAX));
        for way in self.set(key) {
            entry = way.swap(entry, Relaxed);
            if entry >> 40 == key.tag() {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trust_takes_many_short_timings_and_one_long_one_ends_it() {
        let (table, key) = (Estimates::new(), Key::of(1));
        for _ in 0..TRUSTED_AFTER {
            assert!(!table.get(key).is_some_and(Estimate::trusted));
            table.learn(key, 10 * US);
        }
        assert_eq!(table.get(key), Some(Estimate { nanos: 10 * US, streak: TRUSTED_AFTER }));
        table.learn(key, 900 * US);
        assert_eq!(table.get(key), Some(Estimate { nanos: 900 * US, streak: 0 }));
    }

    #[test]
    fn a_kernel_in_use_outlasts_any_number_of_others() {
        let table = Estimates::new();
        for other in 1..100_000 {
            table.learn(Key::of(0).and(7), US);
            table.learn(Key::of(other * 64), 20 * US);
        }
        assert_eq!(
            table.get(Key::of(0).and(7)),
            Some(Estimate { nanos: US, streak: TRUSTED_AFTER })
        );
    }
}
