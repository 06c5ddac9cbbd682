//! Which recent instants have been counted, so that each is counted once.
//!
//! Streams overlap, and the events of one process span the time slices of its siblings. Marking every
//! interval in one bitmap per pod gives their union, in any order of arrival and with no lock.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The nanoseconds that one bit stands for.
const TICK: u64 = 4096;
/// Each word has this many bits of time, under the number of its lap around the ring.
const BITS: u64 = 32;
const WORDS: usize = 2048;
/// How far back the ring remembers: 268 ms.
const MEMORY: u64 = TICK * BITS * WORDS as u64;

/// A ring of bits, one per four microseconds.
#[repr(C)]
pub struct Timeline([AtomicU64; WORDS]);

/// Rounds to the nearest, so that short intervals are right on average.
fn ticks(nanos: u64) -> u64 {
    nanos.saturating_add(TICK / 2) / TICK
}

/// The words that an interval touches, each with the interval's bits in it.
fn words(interval: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    let (from, to) = (ticks(interval.start), ticks(interval.end));
    (from / BITS..to.div_ceil(BITS)).map(move |word| {
        let below = |tick: u64| (1 << tick.saturating_sub(word * BITS).min(BITS)) - 1;
        (word, below(to) & !below(from))
    })
}

impl Timeline {
    /// Marks an interval, and returns how much of it was unmarked. What is too old to tell counts as new.
    pub fn mark(&self, interval: Range<u64>) -> u64 {
        words(interval).map(|(word, bits)| self.set(word, bits)).sum::<u64>() * TICK
    }

    /// As [`Self::mark`], leaving out what `other` has marked.
    pub fn mark_except(&self, interval: Range<u64>, other: &Self) -> u64 {
        words(interval).map(|(word, bits)| self.set(word, bits & !other.get(word))).sum::<u64>()
            * TICK
    }

    /// Marks up to `amount` of the earliest free time in `window`, and returns how much that was. It is for
    /// work whose length is known, but not its place.
    pub fn fill(&self, window: Range<u64>, amount: u64) -> u64 {
        let mut left = ticks(amount);
        for (word, bits) in words(window.start.max(window.end.saturating_sub(MEMORY))..window.end) {
            if left == 0 {
                break;
            }
            let mut free = bits & !self.get(word);
            while u64::from(free.count_ones()) > left {
                free ^= 1 << free.ilog2();
            }
            left -= self.set(word, free);
        }
        (ticks(amount) - left) * TICK
    }

    /// The cell of a word, and its lap.
    fn cell(&self, word: u64) -> (&AtomicU64, u64) {
        let index = usize::try_from(word % WORDS as u64).unwrap_or(0);
        (&self.0[index], word / WORDS as u64)
    }

    fn get(&self, word: u64) -> u64 {
        let (cell, lap) = self.cell(word);
        let value = cell.load(Relaxed);
        if value >> BITS == lap { value & ((1 << BITS) - 1) } else { 0 }
    }

    /// Returns how many of the bits were clear.
    fn set(&self, word: u64, bits: u64) -> u64 {
        if bits == 0 {
            return 0;
        }
        let (cell, lap) = self.cell(word);
        let (Ok(old) | Err(old)) = cell.fetch_update(Relaxed, Relaxed, |old| match old >> BITS {
            found if found == lap => Some(old | bits),
            found if found < lap => Some(lap << BITS | bits),
            _ => None,
        });
        let known = if old >> BITS == lap { old } else { 0 };
        u64::from((bits & !known).count_ones())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty() -> Timeline {
        Timeline([const { AtomicU64::new(0) }; WORDS])
    }

    fn at(from: u64, to: u64) -> Range<u64> {
        from * TICK..to * TICK
    }

    #[test]
    fn overlaps_count_once_in_any_order() {
        let line = empty();
        assert_eq!(line.mark(at(100, 200)), 100 * TICK);
        assert_eq!(line.mark(at(7, 150)), 93 * TICK);
        assert_eq!(line.mark(at(7, 200)), 0);
        assert_eq!(line.mark(at(300, 290)), 0);
        assert_eq!(empty().mark_except(at(0, 300), &line), 107 * TICK);
    }

    #[test]
    fn filling_takes_only_free_time() {
        let line = empty();
        line.mark(at(10, 90));
        assert_eq!(line.fill(at(0, 100), 15 * TICK), 15 * TICK);
        assert_eq!(line.fill(at(0, 100), 15 * TICK), 5 * TICK);
    }

    #[test]
    fn laps_are_kept_apart() {
        let line = empty();
        assert_eq!(line.mark(0..3 * MEMORY), 3 * MEMORY);
        assert_eq!(line.mark(at(0, 10)), 10 * TICK);
        assert_eq!(line.mark(2 * MEMORY..3 * MEMORY), 0);
    }
}
