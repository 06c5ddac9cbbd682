//! A stream's leave to launch trusted kernels untimed, and the count of those. Launches use it with no lock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use ration_shim_protocol::clock::US;

use crate::estimates::Key;

/// [`Pass::spent`] keeps a count of launches above this many bits of nanoseconds.
const COUNT_SHIFT: u32 = 40;
const PLACES: usize = 256;
/// The places that a stream may have.
const WAYS: usize = 4;
/// Each launch uses at least this much of a pass up.
const LEAST_COST: u64 = US;

static PASSES: [Pass; PLACES] = [const {
    Pass {
        stream: AtomicU64::new(0),
        allowed: AtomicU64::new(0),
        spent: AtomicU64::new(0),
        has_waited: AtomicBool::new(false),
    }
}; PLACES];
/// The launches that have been timed, or collected from a pass.
static COUNTED: AtomicU64 = AtomicU64::new(0);

#[repr(align(64))]
pub struct Pass {
    /// The stream's key, or zero.
    stream: AtomicU64,
    /// How far `spent` may go.
    allowed: AtomicU64,
    /// What has been launched and not yet collected.
    spent: AtomicU64,
    /// Whether the stream has been made to wait since its last timed launch.
    has_waited: AtomicBool,
}

#[inline]
fn of(stream: Key) -> Option<&'static Pass> {
    places(stream).find(|pass| pass.stream.load(Relaxed) == stream.0)
}

#[inline]
fn places(stream: Key) -> impl Iterator<Item = &'static Pass> {
    (0..WAYS).map(move |way| &PASSES[(stream.place(PLACES) + way) % PLACES])
}

/// The count and the nanoseconds in a word.
fn unpack(word: u64) -> (u64, u64) {
    (word >> COUNT_SHIFT, word & ((1 << COUNT_SHIFT) - 1))
}

pub fn count_launch() {
    COUNTED.fetch_add(1, Relaxed);
}

pub fn launches() -> u64 {
    COUNTED.load(Relaxed)
        + PASSES.iter().map(|pass| unpack(pass.spent.load(Relaxed)).0).sum::<u64>()
}

/// Whether a stream has a pass with room for a launch of this length, which is then counted.
#[inline]
pub fn spend(stream: Key, nanos: u64) -> bool {
    let Some(pass) = of(stream) else { return false };
    let (count, spent) = unpack(pass.spent.load(Relaxed));
    let fits = (spent + nanos).max((count + 1) * LEAST_COST) <= pass.allowed.load(Relaxed);
    if fits {
        pass.spent.fetch_add(1 << COUNT_SHIFT | nanos, Relaxed);
    }
    fits
}

/// Has a stream's next launch timed, since there is no telling when it will start.
pub fn interrupt(stream: Key) {
    if let Some(pass) = of(stream) {
        pass.allowed.store(0, Relaxed);
        pass.has_waited.store(true, Relaxed);
    }
}

/// A pass that one stream holds until this is dropped.
pub struct Held(&'static Pass);

impl Held {
    /// `None` if other streams have all of its places.
    pub fn take(stream: Key) -> Option<Self> {
        places(stream)
            .find(|pass| pass.stream.compare_exchange(0, stream.0, Relaxed, Relaxed).is_ok())
            .map(Self)
    }

    pub fn allow(&self, nanos: u64) {
        self.0.allowed.store(nanos, Relaxed);
    }

    pub fn allow_at_most(&self, nanos: u64) {
        self.0.allowed.fetch_min(nanos, Relaxed);
    }

    pub fn take_has_waited(&self) -> bool {
        self.0.has_waited.swap(false, Relaxed)
    }

    /// The count and estimated length of the launches since the last call, for a caller who will bill them.
    pub fn collect(&self) -> (u64, u64) {
        let (count, nanos) = unpack(self.0.spent.swap(0, Relaxed));
        let less = |allowed: u64| Some(allowed.saturating_sub(nanos.max(count * LEAST_COST)));
        let _ = self.0.allowed.fetch_update(Relaxed, Relaxed, less);
        COUNTED.fetch_add(count, Relaxed);
        (count, nanos)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.allow(0);
        self.0.stream.store(0, Relaxed);
    }
}
