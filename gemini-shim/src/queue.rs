//! The work that this process has in flight on one GPU, and the claims that it makes for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ration_shim_protocol::clock::{MS, US};
use ration_shim_protocol::control::Lease;
use ration_shim_protocol::usage::{CLAIM_LIFE, Forecast};

use crate::bucket;
use crate::driver::{self, Handle};
use crate::span::{Run, Span, Timer};
use crate::tally::Tally;
use crate::view::View;

/// The host's gap between a synchronisation and its next launch, over which a process keeps its claim.
const LINGER: u64 = 500 * US;
/// A hand-over wakes three threads in turn. Starting it this long before our work ends keeps the GPU busy.
pub const HAND_OVER: u64 = 500 * US;
/// A kernel that has run this long may be waiting for a launch on another stream, as NCCL's do.
pub const STALL: u64 = 25 * MS;

/// A stream. The per-thread stream has the same handle in every thread, so the thread tells them apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneId {
    pub context: Handle,
    pub stream: Handle,
    pub thread: usize,
}

/// A stream's spans, oldest first.
#[derive(Default)]
pub struct Lane {
    pub spans: VecDeque<Span>,
    /// The sum of what the spans are expected to take.
    pub expected: u64,
    previous_end: u64,
}

impl Lane {
    /// How much is expected to be left. A kernel that is overdue is expected to be as overdue again.
    pub fn remaining(&self, now: u64) -> u64 {
        let Some((head, since)) =
            self.spans.front().and_then(|head| Some((head, head.running_since()?)))
        else {
            return self.expected;
        };
        self.expected - head.expected
            + (head.expected - head.run.nanos).abs_diff(now.saturating_sub(since))
    }
}

#[derive(Default)]
pub struct Queue {
    pub lanes: BTreeMap<LaneId, Lane>,
    timers: BTreeMap<Handle, Timer>,
    /// When untimed launches were last collected.
    collected_at: u64,
    /// When a launch was last seen.
    active_at: u64,
    untimed_seen: u64,
    /// When a span was last seen to have finished.
    pub finished_at: u64,
    /// Whether this process has had leave to launch since it last rested.
    claimed: bool,
    /// Threads between their admission and their span.
    pub launching: usize,
    /// Threads that wait for the lease.
    pub wanting: usize,
    /// Threads that wait for the bucket.
    pub throttled: usize,
    /// The pod's round of admissions, and the GPU time that this process has finished in it.
    round: (u64, u64),
}

impl Queue {
    pub fn timer(&mut self, context: Handle) -> &mut Timer {
        self.timers.entry(context).or_default()
    }

    pub fn claimed(&self) -> bool {
        self.claimed
    }

    pub fn claim(&mut self, view: &View<'_>) {
        (self.claimed, self.active_at) = (true, view.now);
        if view.process.working_at.swap(view.now, SeqCst) == 0 && view.lease() == Lease::Contended {
            view.link.nudge();
        }
    }

    pub fn collect_run(&mut self, tally: &Tally, now: u64) -> Run {
        let (count, nanos) = tally.take_untimed();
        self.untimed_seen = 0;
        Run { count, nanos, since: std::mem::replace(&mut self.collected_at, now) }
    }

    pub fn push(&mut self, id: LaneId, span: Span) {
        self.active_at = span.submitted.end;
        let lane = self.lanes.entry(id).or_default();
        lane.expected += span.expected;
        lane.spans.push_back(span);
    }

    /// How long the work in flight is expected to run.
    pub fn remaining(&self, now: u64) -> u64 {
        self.lanes.values().map(|lane| lane.remaining(now)).max().unwrap_or(0)
    }

    /// The GPU time that this process has finished since the limit last admitted one of the pod's launches.
    pub fn finished_this_round(&mut self, view: &View<'_>) -> &mut u64 {
        let round = view.account.round.load(Relaxed);
        if self.round.0 != round {
            self.round = (round, 0);
        }
        &mut self.round.1
    }

    /// Bills all that has run, and renews or drops this process's claim.
    pub fn settle(&mut self, tally: &Tally, view: &View<'_>) {
        bucket::refill(view);
        if !self.lanes.is_empty() {
            let finished = driver::relaxed(|| self.settle_lanes(tally, view));
            *self.finished_this_round(view) += finished;
            self.report_oldest(view);
        }
        let untimed = tally.peek_untimed().0;
        if std::mem::replace(&mut self.untimed_seen, untimed) != untimed {
            self.active_at = view.now;
        }
        let lease = view.lease();
        if lease == Lease::Closed {
            tally.open.store(false, Relaxed);
        }
        let lingers =
            lease != Lease::Closed && self.throttled == 0 && view.now < self.active_at + LINGER;
        let yields = lease == Lease::Closed || (lease == Lease::Contended && self.throttled > 0);
        if self.lanes.is_empty() && self.launching == 0 && !lingers {
            self.rest(tally, view);
        } else if yields && self.launching == 0 && self.remaining(view.now) <= HAND_OVER {
            withdraw_claim(view);
        } else {
            view.process.working_at.store(view.now, SeqCst);
        }
        self.forecast(view);
    }

    fn settle_lanes(&mut self, tally: &Tally, view: &View<'_>) -> u64 {
        let mut total = 0;
        for (id, lane) in &mut self.lanes {
            let timer = self.timers.entry(id.context).or_default();
            driver::in_context(id.context, || {
                while let Some(head) = lane.spans.front_mut()
                    && let Some(finished) =
                        head.settle(view, timer, &tally.estimates, lane.previous_end)
                {
                    // A long time may have been spent waiting for a peer, so it counts in full only if it is usual.
                    let usual = tally.estimates.shortest(head.keys[0], finished.length);
                    total += finished.length.min(usual.max(STALL)) + head.run.nanos;
                    self.finished_at = view.now;
                    lane.previous_end = finished.end;
                    lane.expected -= head.expected;
                    lane.spans.pop_front();
                }
            });
        }
        self.lanes.retain(|_, lane| !lane.spans.is_empty());
        total
    }

    /// Tells the pod's other processes how long a kernel here has been running, as it may be waiting for them.
    fn report_oldest(&self, view: &View<'_>) {
        let account = view.account;
        let oldest =
            self.lanes.values().filter_map(|lane| lane.spans.front()?.running_since()).min();
        let lapsed = view.now.saturating_sub(account.oldest_seen.load(Relaxed)) >= CLAIM_LIFE;
        if let Some(start) = oldest.filter(|&start| view.now > start + MS)
            && (lapsed || start <= account.oldest_start.load(Relaxed))
        {
            account.oldest_start.store(start, Relaxed);
            account.oldest_seen.store(view.now, Relaxed);
        }
    }

    /// With nothing in flight: bills the last untimed launches, and lets the lease go.
    pub fn rest(&mut self, tally: &Tally, view: &View<'_>) {
        tally.open.store(false, Relaxed);
        let run = self.collect_run(tally, view.now);
        bucket::bill(
            view,
            view.account.busy.fill(run.since..view.now + run.nanos, run.nanos),
            &mut 0,
        );
        if std::mem::take(&mut self.claimed) {
            withdraw_claim(view);
        }
    }

    pub fn forecast(&self, view: &View<'_>) {
        // A span that has not started may be waiting for a copy, or for another stream.
        let running = |lane: &&Lane| {
            lane.spans
                .front()
                .is_some_and(|head| head.running_since().is_some() || head.run.count > 0)
        };
        let busy_for = self
            .lanes
            .values()
            .filter(running)
            .map(|lane| lane.remaining(view.now))
            .max()
            .unwrap_or(0);
        view.account.set_forecast(Forecast {
            at: view.now,
            busy_for,
            throttled: self.throttled > 0,
        });
    }

    /// Forgets the spans and events of one context, which has been destroyed, or of all.
    pub fn abandon(&mut self, view: Option<&View<'_>>, context: Option<Handle>) {
        let gone = |id: &LaneId| context.is_none_or(|context| context == id.context);
        for (id, lane) in self.lanes.extract_if(.., |id, _| gone(id)) {
            for mut span in lane.spans {
                view.inspect(|view| span.abandon(view));
                self.timers.entry(id.context).or_default().give_back(span.events);
            }
        }
        match context {
            Some(context) => drop(self.timers.remove(&context)),
            None => self.claimed = false,
        }
    }
}

fn withdraw_claim(view: &View<'_>) {
    if view.process.working_at.swap(0, SeqCst) != 0 && view.lease() != Lease::Standing {
        view.link.nudge();
    }
}
