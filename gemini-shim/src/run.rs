//! The untimed launches between two timed ones in a stream. They are billed from estimates, as they should be running.

use std::ops::Range;

use ration_shim_protocol::clock::{MS, US};
use ration_shim_protocol::news::Depth;

use crate::estimates::{ESTIMATES, Key};
use crate::view::View;

/// A run that ends this much later than expected is still on time.
const SLACK: u64 = 100 * US;
/// The most that is billed in a later stretch than the one in which it was expected to run.
const MOST_UNPLACED: u64 = 1500 * US;
/// Fewer launches than this say too little of others.
const TELLING: u64 = 8;

#[derive(Default)]
pub struct Run {
    pub count: u64,
    pub nanos: u64,
    /// None of them was launched before this.
    pub since: u64,
    /// What has not run yet, and the time before which that was not launched.
    pub left: u64,
    left_since: u64,
    /// What should have run while the pod was billed for other work. Streams overlap, but processes do not.
    unplaced: u64,
    /// Launches that had no estimate, and the last one's kernel. That will have been timed by when they run.
    pub unknown: Option<(u64, Key)>,
    /// Whether it has launches whose estimates were not trusted. It is then billed for being late, if the next
    /// launch was queued behind it.
    pub is_guess: bool,
    /// Whether the stream had to wait after it, so that the next launch's start says nothing of its end.
    pub is_interrupted: bool,
}

impl Run {
    /// Adds launches that were made after `since`.
    pub fn add(&mut self, (count, nanos): (u64, u64), since: u64) {
        if self.count == 0 {
            self.since = since;
        }
        if self.left == 0 {
            self.left_since = since;
        }
        (self.count, self.nanos, self.left) =
            (self.count + count, self.nanos + nanos, self.left + nanos);
    }

    /// Takes each launch to be this long, if on average they were expected to be like those of a run that has
    /// proved to be so. No later timing may come in time to show it.
    pub fn lengthen_if_like(&mut self, other: &Self, length: u64) {
        let [own, others] = [&*self, other].map(|run| run.nanos / run.count.max(1));
        if other.count >= TELLING && own.abs_diff(others) <= others / 8 {
            let more = self.count.saturating_mul(length.saturating_sub(own));
            self.add((0, more.min(Depth::Deep.nanos())), self.left_since);
        }
    }

    /// Bills what should have run by `until`, on a stream that was busy up to `cursor`, and moves that on.
    pub fn advance(&mut self, view: &View<'_>, cursor: &mut u64, until: u64) -> u64 {
        if let Some((count, key)) = self.unknown.take() {
            self.add(
                (0, count * ESTIMATES.get(key).map_or(0, |estimate| estimate.nanos)),
                self.left_since,
            );
        }
        let from = self.left_since.max(*cursor);
        let wall = until.saturating_sub(from);
        let own = wall - view.foreign(from..until);
        let step = self.left.min(own);
        if step == 0 {
            return 0;
        }
        let busy = &view.account.busy;
        let placed = if from == *cursor {
            busy.mark(from..from + step)
        } else {
            busy.fill(from..until, step)
        };
        (self.left, *cursor) =
            (self.left - step, if step == own { until } else { from + step * (wall / own) });
        self.unplaced += step.saturating_sub(placed);
        placed
    }

    /// The same, once the next launch is known to have `waited` from when it was queued until it started. Also gives
    /// how late the run was, as when its kernels were longer or its stream had to wait. That is not billed, unless
    /// it is within what the estimates may be out by: a sixteenth, or a half if the kernel `is_uneven`.
    pub fn finish(
        &mut self,
        view: &View<'_>,
        cursor: &mut u64,
        waited: Range<u64>,
        is_uneven: bool,
    ) -> (u64, u64) {
        let (Range { start: queued_at, end }, error) =
            (waited, self.nanos / if is_uneven { 2 } else { 16 });
        let (busy, placed) = (&view.account.busy, self.advance(view, cursor, end));
        if self.count == 0 || self.is_interrupted {
            self.left = 0;
            return (placed, 0);
        }
        // If the next launch did not have to wait, any free time before it may have been idle.
        let unplaced = if end > queued_at + SLACK { self.unplaced } else { 0 };
        let rest = busy.fill(self.since..end, std::mem::take(&mut self.left) + unplaced);
        self.unplaced = unplaced.saturating_sub(rest);
        let (lag, takes_the_blame) =
            (queued_at.max(*cursor)..end, self.is_guess && *cursor > queued_at + MS);
        match end.saturating_sub(lag.start) {
            late if late > SLACK + error && !takes_the_blame => (placed + rest, late),
            _ => (placed + rest + busy.mark(lag), 0),
        }
    }

    /// Takes over what an earlier run could not place, since a sibling's estimates had taken that time too soon.
    pub fn inherit(&mut self, earlier: &Self) {
        self.unplaced = (self.unplaced + earlier.unplaced).min(MOST_UNPLACED).max(self.unplaced);
    }

    /// Bills what could not be placed as if it had waited for a sibling process, when no timing will tell.
    pub fn end_late(&mut self, view: &View<'_>, since: u64) -> u64 {
        let nanos = std::mem::take(&mut self.unplaced).min(MOST_UNPLACED);
        if nanos == 0 { 0 } else { view.account.busy.fill(since..view.now + nanos, nanos) }
    }
}
