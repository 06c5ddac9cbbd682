//! The work that this process has in flight on one GPU, and the claims that it makes for it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ration_shim_protocol::clock::{MS, SECOND, US};
use ration_shim_protocol::control::{Lease, Share};
use ration_shim_protocol::usage::{CLAIM_LIFE, Forecast};

use crate::bucket;
use crate::driver::{self, Handle};
use crate::estimates::Key;
use crate::lane::{Lane, Settled};
use crate::pace::Pace;
use crate::timer::Timer;
use crate::view::View;

/// The host's gap between a synchronisation and its next launch, over which a process keeps its claim.
const LINGER: u64 = 500 * US;
/// A hand-over wakes three threads in turn. Starting it this long before our work ends keeps the GPU busy.
pub const HAND_OVER: u64 = 500 * US;
/// A kernel that has not started for this long is not just waiting for its process's time slice.
const LONGER_THAN_SLICES: u64 = 5 * MS;
/// A stream is forgotten once it has been idle for this long.
const FORGET_AFTER: u64 = SECOND;

#[derive(Default)]
pub struct Queue {
    /// By the stream's key.
    lanes: BTreeMap<u64, Lane>,
    timers: BTreeMap<Handle, Timer>,
    pub pace: Pace,
    /// When a launch was last seen, and when the last work ended.
    active_at: u64,
    busy_until: u64,
    /// When a span was last seen to have finished.
    pub finished_at: u64,
    /// Whether this process has had leave to launch since it last rested.
    claimed: bool,
    /// Whether its last launch was out of turn. It then has no lease to hand over.
    pub is_visiting: bool,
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

    /// A stream's lane, if it has work in flight.
    pub fn busy_lane(&self, stream: Key) -> Option<&Lane> {
        self.lanes.get(&stream.0).filter(|lane| lane.is_busy())
    }

    pub fn lane(&mut self, stream: Key, context: Handle, now: u64) -> &mut Lane {
        let lane = self.lanes.entry(stream.0).or_insert_with(|| Lane::new(stream, context, now));
        // A destroyed stream's handle can come back in another context.
        if !lane.is_busy() {
            lane.context = context;
        }
        lane
    }

    pub fn is_busy(&self) -> bool {
        self.lanes.values().any(Lane::is_busy)
    }

    /// Whether a kernel of unknown length is the last on some stream.
    pub fn has_unknown(&self) -> bool {
        self.lanes.values().filter_map(|lane| lane.spans.back()).any(|span| span.estimate.is_none())
    }

    pub fn claimed(&self) -> bool {
        self.claimed
    }

    pub fn claim(&mut self, view: &View<'_>) {
        (self.claimed, self.active_at) = (true, view.now);
        renew_claim(view);
    }

    /// Takes note of a thread that comes to launch, and of all untimed launches so far.
    pub fn arrive(&mut self, now: u64) {
        self.collect(now);
        if !self.is_busy() && self.launching + self.wanting + self.throttled == 0 {
            self.pace.idled(now.saturating_sub(self.active_at.max(self.busy_until)));
            self.active_at = now;
        }
    }

    fn collect(&mut self, now: u64) {
        for lane in self.lanes.values_mut() {
            lane.collect(now);
            self.active_at = self.active_at.max(lane.active_at);
        }
    }

    /// Limits what may be launched from here on without asking.
    pub fn allow_at_most(&self, nanos: u64) {
        self.lanes.values().for_each(|lane| lane.allow_at_most(nanos));
    }

    /// Has the next launch on each stream timed, and forgets the streams that are not in use.
    pub fn upkeep(&mut self, now: u64) {
        self.allow_at_most(0);
        self.collect(now);
        self.lanes.retain(|_, lane| {
            lane.is_busy() || now < lane.active_at.max(lane.cursor) + FORGET_AFTER
        });
    }

    /// How long the work in flight is expected to run.
    pub fn remaining(&self, now: u64) -> u64 {
        let moving = self.lanes.values().filter(|lane| lane.stuck_for(now).is_none());
        moving.map(|lane| lane.remaining(now)).max().unwrap_or(0)
    }

    /// By how much that work will lower the bucket: its length, less what the limit earns until it ends. A stream
    /// that is stuck also keeps what it has earned while it waited, so that it can always take more in the end.
    pub fn unearned(&self, now: u64, limit: Share) -> u64 {
        let of = |lane: &Lane| {
            let remaining = lane.remaining(now);
            remaining.saturating_sub(limit.of(remaining + lane.stuck_for(now).unwrap_or(0)))
        };
        self.lanes.values().map(of).max().unwrap_or(0)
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
    pub fn settle(&mut self, view: &View<'_>) {
        self.collect(view.now);
        if self.is_busy() {
            driver::relaxed(|| self.settle_lanes(view));
            self.report_oldest(view);
        }
        let (level, lease) = (bucket::refill(view), view.lease());
        self.allow_at_most(if level <= 0 || lease == Lease::Closed {
            0
        } else {
            view.depth().nanos()
        });
        let lingers =
            lease != Lease::Closed && self.throttled == 0 && view.now < self.active_at + LINGER;
        let yields = lease == Lease::Closed || (lease == Lease::Contended && self.throttled > 0);
        let hands_over = yields && !self.is_visiting && self.remaining(view.now) <= HAND_OVER;
        if !self.is_busy() && self.launching == 0 && !lingers {
            self.rest(view);
        } else if self.launching == 0
            && (hands_over || lease != Lease::Standing && self.only_waits(view.now))
        {
            withdraw_claim(view);
        } else {
            renew_claim(view);
        }
        self.forecast(view);
    }

    /// Whether all that it has queued waits for something else. Other pods must not be told that it has the GPU.
    fn only_waits(&self, now: u64) -> bool {
        let mut busy = self.lanes.values().filter(|lane| lane.is_busy());
        self.is_busy() && busy.all(|lane| lane.waiting_for(now) > Some(LONGER_THAN_SLICES))
    }

    fn settle_lanes(&mut self, view: &View<'_>) {
        let mut settled = Settled::default();
        for lane in self.lanes.values_mut().filter(|lane| lane.is_busy()) {
            let timer = self.timers.entry(lane.context).or_default();
            driver::in_context(lane.context, || lane.settle(view, timer, &mut settled));
            self.busy_until = self.busy_until.max(lane.cursor);
        }
        bucket::bill(view, settled.billed);
        self.pace.learn(&settled);
        *self.finished_this_round(view) += settled.finished;
        if settled.spans > 0 {
            self.finished_at = view.now;
        }
        if settled.is_surprise {
            let stride = self.pace.stride(view.now);
            self.allow_at_most(stride);
        }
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

    /// With nothing in flight: lets the lease go, unless a launch has just slipped in.
    pub fn rest(&mut self, view: &View<'_>) {
        self.allow_at_most(0);
        self.collect(view.now);
        if !self.is_busy() && std::mem::take(&mut self.claimed) {
            withdraw_claim(view);
        }
    }

    pub fn forecast(&self, view: &View<'_>) {
        let running = self.lanes.values().filter(|lane| lane.is_running());
        let busy_for = running.map(|lane| lane.remaining(view.now)).max().unwrap_or(0);
        view.account.set_forecast(Forecast {
            at: view.now,
            busy_for,
            throttled: self.throttled > 0,
        });
    }

    /// Forgets the work and events of one context, which has been destroyed, or of all.
    pub fn abandon(&mut self, view: Option<&View<'_>>, context: Option<Handle>) {
        for (_, lane) in
            self.lanes.extract_if(.., |_, lane| context.is_none_or(|it| it == lane.context))
        {
            view.inspect(|view| bucket::bill(view, lane.abandon(view)));
            let timer = self.timers.entry(lane.context).or_default();
            lane.spans.iter().for_each(|span| timer.give_back(span.events()));
        }
        match context {
            Some(context) => drop(self.timers.remove(&context)),
            None => self.claimed = false,
        }
    }
}

fn renew_claim(view: &View<'_>) {
    if view.process.working_at.swap(view.now, SeqCst) == 0 && view.lease() != Lease::Standing {
        view.link.nudge();
    }
}

fn withdraw_claim(view: &View<'_>) {
    if view.process.working_at.swap(0, SeqCst) != 0 && view.lease() != Lease::Standing {
        view.link.nudge();
    }
}
