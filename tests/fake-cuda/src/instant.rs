//! GPUs that are always done, under the switch `instant`. Their clock moves on by the length of each kernel.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::machine::EVENTS;

pub static IS_ON: AtomicBool = AtomicBool::new(false);
static CLOCK: AtomicU64 = AtomicU64::new(0);
static RECORDED: [AtomicU64; EVENTS] = [const { AtomicU64::new(0) }; EVENTS];

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// For one launching thread, so that a launch costs next to nothing.
pub fn run(nanos: u64) {
    CLOCK.store(CLOCK.load(Relaxed).wrapping_add(nanos), Relaxed);
}

fn cell(event: usize) -> &'static AtomicU64 {
    &RECORDED[(event >> 8) % EVENTS]
}

pub fn record(event: usize) {
    cell(event).store(CLOCK.load(Relaxed), Relaxed);
}

pub fn time_of(event: usize) -> u64 {
    cell(event).load(Relaxed)
}
