//! One timed launch, between two events, and how its GPU time is found and billed.

use std::ops::Range;

use ration_shim_protocol::clock::{self, MS, US};

use crate::bucket;
use crate::driver::{self, Handle, NOT_READY, SUCCESS, Status};
use crate::estimates::{Estimate, Estimates, Key, SHORT};
use crate::view::View;

/// If the host takes longer than this over a launch, something has held its thread up.
const BRISK: u64 = 100 * US;
/// The most of a borrower's time that a span is taken to have met, and that it is taken to have waited
/// for before its first time slice.
const MOST_LENT: u64 = 100 * MS;
const SLICE: u64 = 2 * MS;

/// A context's spare events, and the tie between its timestamps and the host's clock.
#[derive(Default)]
pub struct Timer {
    spare: Vec<Handle>,
    /// A completed event, and the host time at which it is thought to have completed.
    reference: Option<(Handle, u64)>,
}

impl Timer {
    pub fn take_events(&mut self, context: Handle) -> Option<[Handle; 2]> {
        while self.spare.len() < 2 {
            let create = || driver::get(|event| driver::create_event(event, 0));
            self.spare.push(driver::relaxed(|| driver::in_context(context, create))?);
        }
        Some([self.spare.pop()?, self.spare.pop()?])
    }

    pub fn give_back(&mut self, events: [Handle; 2]) {
        self.spare.extend(events);
    }

    /// When an event completed, by the host's clock. That is known to be after `not_before` and before now, and
    /// whenever the reference says otherwise it is the reference that is corrected.
    fn time_of(&mut self, event: Handle, not_before: u64) -> Result<u64, Status> {
        let Some((reference, at)) = &mut self.reference else {
            return status(driver::query_event(event)).map(|()| not_before);
        };
        let guess = at.saturating_add_signed(elapsed(*reference, event)?);
        let time = guess.max(not_before).min(clock::now());
        *at = at.wrapping_add(time.wrapping_sub(guess));
        Ok(time)
    }

    /// Takes back the events of a span that ended at `end`. Elapsed times are single floats, so the reference
    /// has to be recent.
    fn retire(&mut self, [first, last]: [Handle; 2], end: u64) {
        self.spare.push(first);
        if self.reference.is_some_and(|(_, at)| end.saturating_sub(at) < 500 * MS) {
            self.spare.push(last);
        } else if let Some((old, _)) = self.reference.replace((last, end)) {
            self.spare.push(old);
        }
    }
}

fn status(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

#[allow(clippy::cast_possible_truncation, reason = "saturates")]
fn elapsed(from: Handle, to: Handle) -> Result<i64, Status> {
    let mut millis = 0.0;
    status(driver::elapsed_millis(&mut millis, from, to))?;
    Ok((f64::from(millis) * 1e6).round() as i64)
}

/// The untimed launches that went before a span.
#[derive(Default)]
pub struct Run {
    pub count: u64,
    pub nanos: u64,
    /// None of them was launched before this.
    pub since: u64,
}

pub struct Span {
    pub events: [Handle; 2],
    /// The kernel in this shape, and in any.
    pub keys: [Key; 2],
    /// `None` for a kernel that has never been timed in any shape.
    pub estimate: Option<Estimate>,
    /// What it is taken to add to the queue.
    pub expected: u64,
    /// What has been taken from the bucket for it and its run, and not yet billed.
    pub prepaid: u64,
    pub run: Run,
    /// From before the first event was recorded until after the second.
    pub submitted: Range<u64>,
    pub progress: Progress,
    /// Whether its events may take in a borrower's time slices.
    pub is_beside_borrower: bool,
}

#[derive(Clone, Copy)]
pub enum Progress {
    /// Last seen not to have started at this time.
    Queued(u64),
    Running {
        start: u64,
        billed_to: u64,
    },
}

/// A span that has left the GPU.
pub struct Finished {
    pub end: u64,
    pub length: u64,
}

impl Span {
    /// Since when the kernel has been running for certain.
    pub fn running_since(&self) -> Option<u64> {
        match self.progress {
            Progress::Queued(_) => None,
            Progress::Running { start, .. } => Some(start.max(self.submitted.end)),
        }
    }

    /// Bills what has run since the last call. `previous_end` is when the span before it in its stream ended.
    pub fn settle(
        &mut self,
        view: &View<'_>,
        timer: &mut Timer,
        table: &Estimates,
        previous_end: u64,
    ) -> Option<Finished> {
        match self.advance(view, timer, table, previous_end) {
            Ok(finished) => {
                bucket::refund(view, self.prepaid);
                timer.retire(self.events, finished.end);
                Some(finished)
            }
            Err(NOT_READY) => None,
            Err(_) => {
                // The context has faulted. Its events go with it.
                self.abandon(view);
                Some(Finished { end: view.now, length: self.expected })
            }
        }
    }

    fn advance(
        &mut self,
        view: &View<'_>,
        timer: &mut Timer,
        table: &Estimates,
        previous_end: u64,
    ) -> Result<Finished, Status> {
        let busy = &view.account.busy;
        let (start, billed_to) = match self.progress {
            Progress::Running { start, billed_to } => (start, billed_to),
            Progress::Queued(seen) => {
                self.progress = Progress::Queued(seen.max(view.now));
                let start = timer.time_of(self.events[0], seen)?;
                bucket::bill(
                    view,
                    busy.fill(self.run.since..start, self.run.nanos),
                    &mut self.prepaid,
                );
                (start, start.max(self.submitted.end))
            }
        };
        let measured = match elapsed(self.events[0], self.events[1]) {
            Ok(nanos) => nanos.max(0).cast_unsigned(),
            Err(NOT_READY) => {
                let until = view.now - self.lent(view.now.saturating_sub(start));
                bucket::bill(view, busy.mark(billed_to..until), &mut self.prepaid);
                self.progress = Progress::Running { start, billed_to: billed_to.max(until) };
                return Err(NOT_READY);
            }
            Err(fault) => return Err(fault),
        };
        let lent = self.lent(measured);
        let measured = measured - lent;
        let end = start.saturating_add(measured);
        let certain = start.max(self.submitted.end).min(end);
        let (length, lesson) = judge(measured, certain - start, self.estimate);
        // After a sleep the host's calls are slow and uneven. Such a timing only bounds a known short kernel,
        // whose estimate will be billed for many untimed launches.
        let lesson = match self.estimate.filter(|known| known.trusted() && self.run.count == 0) {
            Some(known) if (end - certain..=measured).contains(&known.nanos) => None,
            _ => lesson,
        };
        let mut nanos = busy.mark(end - length..certain) + busy.mark(billed_to..end);
        if length > SHORT && self.estimate.is_some_and(Estimate::trusted) {
            // A kernel that was trusted to be short was not, and its run probably was not either. That would
            // have kept this span waiting in its stream.
            let could_be = start.saturating_sub(self.run.count.saturating_mul(length));
            nanos += busy.mark(could_be.max(previous_end).max(self.submitted.end)..start);
        }
        bucket::bill(view, nanos, &mut self.prepaid);
        if let Some(lesson) = lesson {
            self.keys.into_iter().for_each(|key| table.learn(key, lesson));
        }
        Ok(Finished { end: end + lent, length })
    }

    /// How much of a `measured` time was a borrower's: what is beyond the estimate, as far as the driver's
    /// time-slicing explains that.
    fn lent(&self, measured: u64) -> u64 {
        let Some(usual) = self.estimate.filter(|_| self.is_beside_borrower) else { return 0 };
        measured.saturating_sub(usual.nanos).min(measured / 2 + SLICE).min(MOST_LENT)
    }

    /// Bills by the estimate what can no longer be timed.
    pub fn abandon(&mut self, view: &View<'_>) {
        let from = match self.progress {
            Progress::Queued(seen) => seen,
            Progress::Running { billed_to, .. } => billed_to,
        };
        let nanos = view.account.busy.fill(from..view.now, self.prepaid);
        bucket::bill(view, nanos, &mut self.prepaid);
        bucket::refund(view, self.prepaid);
    }
}

/// The length to bill, and the length to learn, for `measured` nanoseconds between two events.
///
/// On an idle stream the first event completes at once, and the measurement takes in up to `doubt` of the host's
/// time. That can be long: a CPU quota may stop the thread, or the driver may load the kernel.
fn judge(measured: u64, doubt: u64, estimate: Option<Estimate>) -> (u64, Option<u64>) {
    if doubt < BRISK {
        return (measured - doubt / 2, Some(measured - doubt / 2));
    }
    let length = estimate.map_or(0, |estimate| estimate.nanos).clamp(measured - doubt, measured);
    // Under `CUDA_LAUNCH_BLOCKING` every timing is in doubt, so the estimate must still be able to rise.
    let still_short = length <= SHORT && estimate.is_some_and(Estimate::trusted);
    (length, (!still_short).then(|| measured.min(length.saturating_mul(2).saturating_add(BRISK))))
}
