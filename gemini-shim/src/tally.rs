//! What the launches on one GPU share with no lock: their estimates, and the count of those not timed.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::estimates::Estimates;

/// [`Tally::untimed`] keeps a count of launches above this many bits of nanoseconds.
const COUNT_SHIFT: u32 = 40;

pub struct Tally {
    pub estimates: Estimates,
    /// Whether a run of short launches may go on without asking again.
    pub open: AtomicBool,
    /// The launches that have been let through on an estimate and not yet billed.
    untimed: AtomicU64,
    launches: AtomicU64,
}

impl Tally {
    pub fn new() -> Self {
        Self {
            estimates: Estimates::new(),
            open: AtomicBool::new(false),
            untimed: AtomicU64::new(0),
            launches: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn add_untimed(&self, nanos: u64) {
        self.untimed.fetch_add(1 << COUNT_SHIFT | nanos, Relaxed);
    }

    /// The count and estimated length of the launches that have not been billed.
    pub fn peek_untimed(&self) -> (u64, u64) {
        unpack(self.untimed.load(Relaxed))
    }

    /// The same, for a caller who will bill them.
    pub fn take_untimed(&self) -> (u64, u64) {
        let (count, nanos) = unpack(self.untimed.swap(0, Relaxed));
        self.launches.fetch_add(count, Relaxed);
        (count, nanos)
    }

    pub fn count_timed(&self) {
        self.launches.fetch_add(1, Relaxed);
    }

    pub fn launches(&self) -> u64 {
        self.launches.load(SeqCst) + self.peek_untimed().0
    }
}

fn unpack(word: u64) -> (u64, u64) {
    (word >> COUNT_SHIFT, word & ((1 << COUNT_SHIFT) - 1))
}
