//! One stream's work in flight.

use std::collections::VecDeque;

use ration_shim_protocol::clock::MS;

use crate::driver::{Handle, NOT_READY, Status};
use crate::estimates::{ESTIMATES, Estimate, Key};
use crate::pass::Held;
use crate::run::Run;
use crate::span::{Finished, Span};
use crate::timer::Timer;
use crate::view::View;

/// A kernel that has run this long may be waiting for a launch on another stream, as NCCL's do.
pub const STALL: u64 = 25 * MS;
/// A stream whose next kernel has not started for this long may be waiting for the thread that launches on it.
const STUCK: u64 = 100 * MS;
/// A run that ended late within this time is a sign that sibling processes are at work.
const LATELY: u64 = 100 * MS;
/// A stream that stays busy has several launches timed within this.
const SHARP_FOR: u64 = 500 * MS;

/// What a look at some lanes found.
#[derive(Default)]
pub struct Settled {
    pub billed: u64,
    /// The GPU time of the launches that finished.
    pub finished: u64,
    pub spans: u32,
    /// Whether a timing was not as the estimates said.
    pub is_surprise: bool,
    /// By how much runs ended late.
    pub late: u64,
}

pub struct Lane {
    pub context: Handle,
    /// The timed launches, oldest first.
    pub spans: VecDeque<Span>,
    /// The untimed launches since the last of them.
    tail: Run,
    pub pass: Option<Held>,
    collected_at: u64,
    /// When a launch was last seen.
    pub active_at: u64,
    /// What the spans and the runs before them are expected to take.
    queued: u64,
    /// How far its work has been followed.
    pub cursor: u64,
    last_span_end: u64,
    /// When a run last ended late.
    late_at: u64,
    /// Until when more timings are expected that the host's calls have not blurred.
    sharp_until: u64,
    /// The last kernel to have been far from a trusted estimate.
    outlier: Option<Key>,
}

impl Lane {
    pub fn new(stream: Key, context: Handle, now: u64) -> Self {
        let (spans, tail, pass) = (VecDeque::new(), Run::default(), Held::take(stream));
        Self {
            context,
            spans,
            tail,
            pass,
            collected_at: now,
            active_at: now,
            queued: 0,
            cursor: 0,
            last_span_end: 0,
            late_at: 0,
            sharp_until: 0,
            outlier: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.spans.is_empty() || self.tail.left > 0
    }

    /// Whether it should have work on the GPU now. A span that has not started may be waiting for a copy, or for
    /// another stream.
    pub fn is_running(&self) -> bool {
        self.spans
            .front()
            .map_or(self.tail.left > 0, |head| head.running_since().is_some() || head.run.left > 0)
    }

    /// For how long its next kernel has not started, with nothing of its own in the way.
    pub fn waiting_for(&self, now: u64) -> Option<u64> {
        let head = self.spans.front().filter(|_| !self.is_running())?;
        Some(now.saturating_sub(head.submitted.end.max(self.cursor)))
    }

    /// The same, if that is long.
    pub fn stuck_for(&self, now: u64) -> Option<u64> {
        self.waiting_for(now).filter(|&wait| wait >= STUCK)
    }

    /// How much is expected to be left. A kernel that is overdue is expected to be as overdue again.
    pub fn remaining(&self, now: u64) -> u64 {
        let running = self.spans.front().and_then(|head| Some((head.expected, head.has_run(now)?)));
        let (expected, has_run) = running.unwrap_or_default();
        self.tail.left + self.queued - expected + expected.abs_diff(has_run)
    }

    /// What waits behind the first span.
    pub fn waiting(&self) -> u64 {
        self.tail.left + self.queued
            - self.spans.front().map_or(0, |head| head.expected + head.run.left)
    }

    pub fn allow_at_most(&self, nanos: u64) {
        self.pass.iter().for_each(|pass| pass.allow_at_most(nanos));
    }

    /// Takes in what has been launched on the pass.
    pub fn collect(&mut self, now: u64) {
        let launched = self.pass.as_ref().map_or((0, 0), Held::collect);
        self.add(launched, now);
    }

    /// Takes in one launch that could not be timed.
    pub fn add_untimed(&mut self, kernel: Key, estimate: Option<Estimate>, now: u64) {
        self.add((1, estimate.map_or(0, |estimate| estimate.nanos)), now);
        self.tail.is_guess |= !estimate.is_some_and(Estimate::trusted);
        if estimate.is_none() {
            self.tail.unknown = Some((self.tail.unknown.map_or(0, |(count, _)| count) + 1, kernel));
        }
    }

    fn add(&mut self, launched: (u64, u64), now: u64) {
        let since = std::mem::replace(&mut self.collected_at, now);
        if launched.0 > 0 {
            self.tail.add(launched, since);
            self.active_at = now;
        }
    }

    pub fn push(&mut self, mut span: Span) {
        span.run = std::mem::take(&mut self.tail);
        span.run.is_interrupted = self.pass.as_ref().is_some_and(Held::take_has_waited);
        self.queued += span.expected + span.run.left;
        (self.active_at, self.collected_at) = (span.submitted.end, span.submitted.end);
        self.spans.push_back(span);
    }

    /// Finds what has run since the last call.
    pub fn settle(&mut self, view: &View<'_>, timer: &mut Timer, settled: &mut Settled) {
        while let Some(mut head) = self.spans.pop_front() {
            self.queued -= head.expected + head.run.left;
            let Finished { end, length } = match self.follow(&mut head, view, timer, settled) {
                Ok(Some(finished)) => finished,
                Ok(None) => {
                    self.queued += head.expected + head.run.left;
                    return self.spans.push_front(head);
                }
                Err(_) => {
                    // The context has faulted. Its events go with it.
                    settled.billed += head.abandon(view);
                    Finished { end: view.now, length: head.expected }
                }
            };
            // A long time may have been spent waiting for a peer, so it counts in full only if it is usual.
            settled.finished +=
                length.min(ESTIMATES.shortest(head.keys[0], length).max(STALL)) + head.run.nanos;
            settled.spans += 1;
            (self.cursor, self.last_span_end) = (end, end);
        }
        settled.billed += self.tail.advance(view, &mut self.cursor, view.now);
        if view.now < self.late_at + LATELY && self.tail.left == 0 {
            settled.billed += self.tail.end_late(view, self.last_span_end);
        }
    }

    fn follow(
        &mut self,
        head: &mut Span,
        view: &View<'_>,
        timer: &mut Timer,
        settled: &mut Settled,
    ) -> Result<Option<Finished>, Status> {
        if head.running_since().is_none() {
            let start = match head.start(timer, view.now) {
                Err(NOT_READY) => {
                    settled.billed += head.run.advance(view, &mut self.cursor, view.now);
                    return Ok(None);
                }
                start => start?,
            };
            if start > head.submitted.end {
                self.sharp_until = view.now + SHARP_FOR;
            }
            let is_uneven = head.estimate.is_some_and(|it| it.trusted() && !it.is_steady());
            let (billed, late) =
                head.run.finish(view, &mut self.cursor, head.submitted.end..start, is_uneven);
            if late > 0 {
                self.late_at = view.now;
            }
            if view.now < self.late_at + LATELY {
                self.spans
                    .front_mut()
                    .map_or(&mut self.tail, |next| &mut next.run)
                    .inherit(&head.run);
            }
            settled.is_surprise |= late > 0;
            settled.late += late;
            settled.billed += billed;
        }
        let (billed, finished) = head.follow(view, timer, view.now < self.sharp_until)?;
        settled.billed += billed;
        let Some(&Finished { length, .. }) = finished.as_ref() else { return Ok(None) };
        if let Some(known) = head.estimate.filter(|known| known.trusted()) {
            settled.is_surprise |= !known.is_near(length);
            self.outlier = known.is_far(length).then_some(head.keys[0]);
        }
        let start = head.running_since().unwrap_or(0);
        if self.outlier == Some(head.keys[0])
            && start > head.submitted.end
            && !head.run.is_interrupted
        {
            // The run before it has kept it waiting, and probably had longer kernels too. Its estimates have been
            // billed, perhaps longer ago than the timeline remembers.
            let could_take = head.run.count.saturating_mul(length);
            let from = start.saturating_sub(could_take).max(head.run.since).max(self.last_span_end);
            settled.billed += view
                .account
                .busy
                .mark(from..start)
                .min(start.saturating_sub(from + head.run.nanos));
            if start.saturating_sub(from) > could_take / 2 {
                self.tail.lengthen_if_like(&head.run, length);
            }
        }
        Ok(finished)
    }

    /// What to bill for work that can no longer be followed.
    pub fn abandon(&self, view: &View<'_>) -> u64 {
        let tail = view.account.busy.fill(self.cursor..view.now, self.tail.left);
        tail + self.spans.iter().map(|span| span.abandon(view)).sum::<u64>()
    }
}
