//! What a process has earned by how it has behaved: fewer timings, and the right to launch out of turn.

use ration_shim_protocol::clock::{MS, US};
use ration_shim_protocol::news::Depth;

use crate::lane::Settled;

/// A pair of events costs a two-hundredth of this.
const LEAST_STRIDE: u64 = MS;
/// A run that ends late may hide a long kernel. Each this much of the delay pays for timing one more launch.
const DELAY_PER_TIMING: u64 = 256 * US;
const MOST_IN_A_ROW: u64 = 256;
const VISITS_PER_TIMING: u64 = 8;
const MOST_CREDIT: i64 = 25 * MS.cast_signed();

#[derive(Default)]
pub struct Pace {
    /// How much work may go untimed between two timings, beyond the least.
    stride: u64,
    /// How many launches are to be timed in a row first.
    in_a_row: u64,
    random: u64,
    /// The GPU time that it may take without the lease. Idling earns twice its length, and any work spends it.
    credit: i64,
}

impl Pace {
    pub fn idled(&mut self, nanos: u64) {
        self.credit = self.credit.saturating_add_unsigned(nanos.saturating_mul(2)).min(MOST_CREDIT);
    }

    pub fn learn(&mut self, settled: &Settled) {
        self.credit = self.credit.saturating_sub_unsigned(settled.billed).max(-MOST_CREDIT);
        self.in_a_row = (self.in_a_row + settled.late / DELAY_PER_TIMING).min(MOST_IN_A_ROW);
        let grow = |stride: u64, _| (stride + (stride + LEAST_STRIDE) / 4).min(Depth::Deep.nanos());
        self.stride =
            if settled.is_surprise { 0 } else { (0..settled.spans).fold(self.stride, grow) };
    }

    /// The credit that is left once `queued` has run.
    pub fn credit_after(&self, queued: u64) -> u64 {
        self.credit.saturating_sub_unsigned(queued).max(0).cast_unsigned()
    }

    /// The work until the next timing. It is random, so that no pattern in a program escapes timing.
    pub fn stride(&mut self, now: u64) -> u64 {
        if let Some(left) = self.in_a_row.checked_sub(1) {
            self.in_a_row = left;
            return 0;
        }
        let mean = LEAST_STRIDE + self.stride;
        mean / 2 + self.below(mean, now)
    }

    /// Whether to time a regular kernel that is launched out of turn. Its events could cost it a time slice.
    pub fn times_a_visit(&mut self, now: u64) -> bool {
        self.below(VISITS_PER_TIMING, now) == 0
    }

    fn below(&mut self, bound: u64, now: u64) -> u64 {
        self.random = (self.random ^ now).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (self.random >> 32) % bound
    }
}
