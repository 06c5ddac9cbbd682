//! One timed launch, between two events, and how its GPU time is found.

use std::ops::Range;

use ration_shim_protocol::clock::{MS, US};

use crate::driver::{NOT_READY, Status};
use crate::estimates::{ESTIMATES, Estimate, Key, SHORT};
use crate::run::Run;
use crate::timer::{Events, Timer, elapsed};
use crate::view::View;

/// If the host takes longer than this over a launch, something has held its thread up.
const BRISK: u64 = 100 * US;
/// How long the driver runs one process before it turns to the next.
const SLICE: u64 = 2 * MS;

pub struct Span {
    events: Events,
    /// The kernel in this shape, and in any.
    pub keys: [Key; 2],
    /// `None` for a kernel that has never been timed in any shape.
    pub estimate: Option<Estimate>,
    /// What it is taken to add to the queue.
    pub expected: u64,
    /// The untimed launches before it.
    pub run: Run,
    /// From before the first event was recorded until after the last.
    pub submitted: Range<u64>,
    /// When it was last seen not to have started.
    queued_at: u64,
    progress: Option<Progress>,
}

/// How far a span that has started has been followed.
#[derive(Clone, Copy)]
struct Progress {
    start: u64,
    seen_to: u64,
    /// The time so far that no other work of the pod's had been billed for, and how much of it has been billed.
    marked: u64,
    billed: u64,
    /// The time so far that went to other pods, by an even split.
    foreign: u64,
}

/// A span that has left the GPU.
pub struct Finished {
    pub end: u64,
    pub length: u64,
}

impl Span {
    pub fn new(
        events: Events,
        keys: [Key; 2],
        estimate: Option<Estimate>,
        expected: u64,
        submitted: Range<u64>,
    ) -> Self {
        let (queued_at, run) = (submitted.start, Run::default());
        Self { events, keys, estimate, expected, run, submitted, queued_at, progress: None }
    }

    pub fn events(&self) -> Events {
        self.events
    }

    /// Since when the kernel has been running for certain.
    pub fn running_since(&self) -> Option<u64> {
        self.progress.map(|progress| progress.start.max(self.submitted.end))
    }

    /// For how long it has had the GPU.
    pub fn has_run(&self, now: u64) -> Option<u64> {
        Some(now.saturating_sub(self.running_since()?).saturating_sub(self.progress?.foreign))
    }

    /// When a span that had not been seen to start did so.
    pub fn start(&mut self, timer: &mut Timer, now: u64) -> Result<u64, Status> {
        let seen = self.queued_at;
        self.queued_at = seen.max(now);
        let start = timer.time_of(self.events.start, seen)?;
        if start > self.submitted.end {
            timer.learn_cost(self.events);
        }
        let seen_to = (start + timer.cost).max(self.submitted.end);
        self.progress = Some(Progress { start, seen_to, marked: 0, billed: 0, foreign: 0 });
        Ok(start)
    }

    /// Follows a span that has started. Returns what to bill, and whether it has finished. `gets_sharp_timings`
    /// says that launches on its stream have lately been timed while they were queued behind others.
    pub fn follow(
        &mut self,
        view: &View<'_>,
        timer: &mut Timer,
        gets_sharp_timings: bool,
    ) -> Result<(u64, Option<Finished>), Status> {
        let Some(progress) = &mut self.progress else { return Ok((0, None)) };
        let start = progress.start;
        let measured = match elapsed(self.events.start, self.events.end) {
            Ok(nanos) => nanos.max(0).cast_unsigned(),
            Err(NOT_READY) => {
                progress.move_on(view, view.now);
                // Only what will not have to be given back.
                let so_far = view.now.saturating_sub(start);
                let lost = if progress.foreign > 0 { progress.foreign + SLICE } else { 0 };
                return Ok((progress.due(so_far.saturating_sub(lost), so_far), None));
            }
            Err(fault) => return Err(fault),
        };
        let end = start.saturating_add(measured);
        let doubt = self.submitted.end.clamp(start, end) - start;
        let (whole, lesson) = judge(measured, doubt, timer.cost, self.estimate);
        progress.marked += view.account.busy.mark(end - whole..start + doubt);
        progress.move_on(view, end);
        // Other pods that seemed to be at work have taken nothing from a kernel that was no slower for them.
        let is_as_usual =
            self.estimate.is_some_and(|known| known.is_steady() && known.nanos + SLICE / 4 > whole);
        let by_slices = without_slices(whole, if is_as_usual { 0 } else { progress.foreign });
        // A pod that runs out of work takes less than a slice. A steady kernel's usual length then says more.
        let explains = |known: &Estimate| {
            known.is_steady() && known.nanos < whole && known.nanos + SLICE >= by_slices
        };
        let usual = self
            .estimate
            .filter(|known| progress.foreign > 0 && !known.is_near(by_slices))
            .filter(explains);
        let length = usual.map_or(by_slices, |known| known.nanos);
        // A short kernel may never get a better timing than a blurred one.
        let is_bound = |known: Estimate| {
            let has_no_better = known.nanos <= SHORT && self.run.count > 0 && !gets_sharp_timings;
            !has_no_better && only_bounds(known, measured, doubt)
        };
        if usual.is_some() {
            ESTIMATES.question(self.keys[0]);
        } else if !self.estimate.is_some_and(is_bound) {
            let lesson = if length < whole { Some(length) } else { lesson };
            lesson.into_iter().for_each(|nanos| {
                self.keys.into_iter().for_each(|key| ESTIMATES.learn(key, nanos))
            });
        }
        timer.retire(self.events, end);
        Ok((progress.due(length, whole), Some(Finished { end, length })))
    }

    /// What to bill by the estimate when it can no longer be timed.
    pub fn abandon(&self, view: &View<'_>) -> u64 {
        let (from, billed) =
            self.progress.map_or((self.queued_at, 0), |it| (it.seen_to, it.billed));
        let left = self.run.left + self.estimate.map_or(0, |it| it.nanos.saturating_sub(billed));
        view.account.busy.fill(from..view.now, left)
    }
}

impl Progress {
    fn move_on(&mut self, view: &View<'_>, until: u64) {
        self.marked += view.account.busy.mark(self.seen_to..until);
        self.foreign += view.foreign(self.seen_to..until);
        self.seen_to = self.seen_to.max(until);
    }

    /// What has yet to be billed, if `own` of the `whole` time was the kernel's.
    fn due(&mut self, own: u64, whole: u64) -> u64 {
        let total = u128::from(self.marked) * u128::from(own) / u128::from(whole.max(1));
        let due = u64::try_from(total).unwrap_or(0).saturating_sub(self.billed);
        self.billed += due;
        due
    }
}

/// The length to bill, and the length to learn, for `measured` nanoseconds between two events.
///
/// On a busy stream that includes the `cost` of one event. On an idle one the first event completes at once, and
/// it takes in up to `doubt` of the host's time. That can be long: a CPU quota may stop the thread, or the driver
/// may load the kernel.
fn judge(measured: u64, doubt: u64, cost: u64, estimate: Option<Estimate>) -> (u64, Option<u64>) {
    if doubt < BRISK {
        let length = measured.saturating_sub(cost.max(doubt / 2));
        return (length, Some(length));
    }
    let length = estimate.map_or(0, |estimate| estimate.nanos).clamp(measured - doubt, measured);
    // Under `CUDA_LAUNCH_BLOCKING` every timing is in doubt, so the estimate must still be able to rise.
    let still_short = length <= SHORT && estimate.is_some_and(Estimate::trusted);
    (length, (!still_short).then(|| measured.min(length.saturating_mul(2).saturating_add(BRISK))))
}

/// On an idle stream the host's calls blur a timing by up to `doubt`, most of all after a sleep. It then says nothing
/// against a trusted estimate within that range, which will be billed for many untimed launches.
fn only_bounds(known: Estimate, measured: u64, doubt: u64) -> bool {
    known.trusted() && doubt > 0 && (measured - doubt..=measured).contains(&known.nanos)
}

/// How much of a time was a kernel's own, if an even split would have given other pods `foreign` of it. They get
/// whole slices.
fn without_slices(whole: u64, foreign: u64) -> u64 {
    whole.saturating_sub((foreign + SLICE / 2) / SLICE * SLICE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sharp_timing_corrects_an_estimate_that_was_learned_with_an_events_cost() {
        let key = Key::of(1);
        (0..20).for_each(|_| ESTIMATES.learn(key, 12_500));
        let bounds = |measured, doubt| only_bounds(ESTIMATES.get(key).unwrap(), measured, doubt);
        assert_eq!(
            [bounds(12_500, 0), bounds(18_000, 17_000), bounds(40_000, 17_000)],
            [false, true, false]
        );
    }

    #[test]
    fn a_kernel_beside_one_busy_pod_is_billed_without_that_pods_slices() {
        for (own, slices) in
            [(300, 0), (300, 1), (1800, 0), (2500, 1), (5000, 2), (5000, 3), (50_000, 25)]
        {
            let whole = own * US + slices * SLICE;
            assert_eq!(without_slices(whole, whole / 2), own * US);
        }
        assert_eq!(without_slices(9 * MS, 0), 9 * MS);
    }
}
