//! Holds a launch back until the pod has the time, the lease, and room in the stream.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ration_shim_protocol::clock::{MS, SECOND, US};
use ration_shim_protocol::control::Lease;
use ration_shim_protocol::usage::CLAIM_LIFE;

use crate::gpu::Gpu;
use crate::queue::{LaneId, Queue, STALL};
use crate::view::View;
use crate::{bucket, lock};

/// Queued work cannot be called back, so a stream takes no more while it has this much.
const QUEUE_TIME: u64 = 10 * MS;
/// The same for a borrower, whose work a payer may find in its way.
const LENT_QUEUE_TIME: u64 = MS;
const QUEUE_SPANS: usize = 256;
/// A full stream is left to drain for this long.
const QUEUE_NAP: u64 = 4 * MS;
/// A throttled thread sleeps this long past the end of the debt, to launch in batches and wake less often.
const BATCH: u64 = 10 * MS;
const LONGEST_NAP: u64 = 20 * MS;
const FIRST_NAP: u64 = 50 * US;
/// Seldom, a kernel waits for something that the host will do only after a launch on its own stream.
const STALL_IN_STREAM: u64 = SECOND;

pub enum Admission {
    /// The pod is within its limit.
    Regular,
    /// It is not, but a kernel that has run for this long may be waiting for this launch.
    Stall(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    /// The bucket is empty until this time.
    Bucket(u64),
    Lease,
    Room,
}

/// Sleeps until the launch may go. `None` means that nothing limits the process any more.
pub fn admit(gpu: &Gpu, lane: LaneId) -> Option<(MutexGuard<'_, Queue>, Admission)> {
    let mut held: Option<(Hold, u64)> = None;
    let mut backoff = FIRST_NAP;
    loop {
        let mut queue = lock(&gpu.queue);
        let link = gpu.pod.link();
        let changes = link.as_ref().map_or(0, |link| link.control().changes());
        let view = link.as_ref().and_then(|link| gpu.view(link));
        if let Some((hold, since)) = held {
            if let Some(view) = &view {
                queue.settle(&gpu.tally, view);
                count_wait(view, hold, since);
            }
            leave(&mut queue, hold);
        }
        let view = view?;

        let mut hold = examine(gpu, &mut queue, &view, lane);
        if hold.is_some() && held.is_none() {
            // What is known of the queue may be some milliseconds old.
            queue.settle(&gpu.tally, &view);
            hold = examine(gpu, &mut queue, &view, lane);
        }
        let running_for = if hold.is_some() { running_for(&view, queue.finished_at) } else { 0 };
        let admission = match hold {
            None => Admission::Regular,
            Some(_) if running_for >= STALL && stalled(&mut queue, &view, lane, running_for) => {
                Admission::Stall(running_for)
            }
            Some(hold) => {
                let nap = enter(gpu, &mut queue, &view, hold, lane, backoff);
                drop(queue);
                view.link
                    .control()
                    .wait(changes, if running_for > 0 { nap.min(QUEUE_NAP) } else { nap });
                (held, backoff) = (Some((hold, view.now)), (backoff * 2).min(LONGEST_NAP));
                continue;
            }
        };
        queue.claim(&view);
        publish_want(&queue, &view);
        if matches!(admission, Admission::Regular) {
            view.account.round.fetch_add(1, Relaxed);
        }
        return Some((queue, admission));
    }
}

fn examine(gpu: &Gpu, queue: &mut Queue, view: &View<'_>, lane: LaneId) -> Option<Hold> {
    let level = bucket::refill(view);
    if level <= 0 {
        return Some(Hold::Bucket(
            view.now.saturating_add(view.limit().time_to_earn(level.unsigned_abs())),
        ));
    }
    let room = if view.borrows() { LENT_QUEUE_TIME } else { QUEUE_TIME };
    if let Some(lane) = queue.lanes.get(&lane)
        && (lane.remaining(view.now) >= room
            || lane.spans.len() >= QUEUE_SPANS
            || lane.spans.back().is_some_and(|span| span.estimate.is_none()))
    {
        return Some(Hold::Room);
    }
    if view.lease() == Lease::Closed {
        return Some(Hold::Lease);
    }
    // The agent takes the lease from a pod with no claim, so look again after making one.
    queue.claim(view);
    if view.lease() == Lease::Closed {
        queue.settle(&gpu.tally, view);
        return Some(Hold::Lease);
    }
    None
}

/// How long the pod's oldest kernel, on any GPU, has been running. A kernel that waited for our last one needs a
/// moment to end, so it must have been seen well after that finished.
fn running_for(view: &View<'_>, finished_at: u64) -> u64 {
    let ages = view.link.usage().opened().filter_map(|account| {
        let seen = account.oldest_seen.load(Relaxed);
        let fresh = view.now.saturating_sub(seen) < CLAIM_LIFE && seen > finished_at + QUEUE_NAP;
        fresh.then(|| seen.saturating_sub(account.oldest_start.load(Relaxed)))
    });
    ages.max().unwrap_or(0)
}

/// Whether to let a launch through, in case the running kernel waits for it. The work let through is kept to a
/// quarter of the stall, so that kernels which are merely long cannot keep each other going.
fn stalled(queue: &mut Queue, view: &View<'_>, lane: LaneId, running_for: u64) -> bool {
    let (patience, waiting) = match queue.lanes.get(&lane) {
        Some(lane) => {
            (STALL_IN_STREAM, lane.expected - lane.spans.front().map_or(0, |head| head.expected))
        }
        None => (STALL, 0),
    };
    running_for >= patience + 4 * (waiting + *queue.finished_this_round(view))
}

/// Registers a waiting thread, and returns how long it should sleep.
fn enter(
    gpu: &Gpu,
    queue: &mut Queue,
    view: &View<'_>,
    hold: Hold,
    lane: LaneId,
    backoff: u64,
) -> u64 {
    let nap = match hold {
        Hold::Bucket(until) => {
            queue.throttled += 1;
            gpu.tally.open.store(false, Relaxed);
            if queue.lanes.is_empty() && queue.launching == 0 {
                queue.rest(&gpu.tally, view);
            }
            (until - view.now).saturating_add(BATCH).min(LONGEST_NAP)
        }
        Hold::Lease => {
            queue.wanting += 1;
            view.account.waited_at.store(view.now, Relaxed);
            if view.now.saturating_sub(view.process.wanting_at.swap(view.now, SeqCst))
                >= CLAIM_LIFE / 2
            {
                view.link.nudge();
            }
            CLAIM_LIFE / 3
        }
        Hold::Room => {
            let known = |lane: &crate::queue::Lane| {
                lane.spans.len() < QUEUE_SPANS
                    && lane.spans.back().is_some_and(|s| s.estimate.is_some())
            };
            match queue.lanes.get(&lane).filter(|lane| known(lane)) {
                Some(lane) if view.borrows() => lane
                    .remaining(view.now)
                    .saturating_sub(LENT_QUEUE_TIME / 2)
                    .clamp(FIRST_NAP, QUEUE_NAP),
                Some(_) => QUEUE_NAP,
                None => backoff.min(QUEUE_NAP),
            }
        }
    };
    publish_want(queue, view);
    queue.forecast(view);
    nap
}

fn leave(queue: &mut Queue, hold: Hold) {
    match hold {
        Hold::Bucket(_) => queue.throttled -= 1,
        Hold::Lease => queue.wanting -= 1,
        Hold::Room => {}
    }
}

fn publish_want(queue: &Queue, view: &View<'_>) {
    if queue.wanting == 0 && view.process.wanting_at.load(Relaxed) != 0 {
        view.process.wanting_at.store(0, SeqCst);
    }
}

/// Counts the part of a sleep in which the pod ran nothing. Oversleeping is left out: that is for want of CPU.
fn count_wait(view: &View<'_>, hold: Hold, since: u64) {
    let account = view.account;
    let (counter, until) = match hold {
        Hold::Bucket(until) => (&account.throttled, until.saturating_add(BATCH + MS)),
        Hold::Lease => (&account.lease_wait, since + CLAIM_LIFE),
        Hold::Room => return,
    };
    counter.fetch_add(account.held.mark_except(since..until.min(view.now), &account.busy), Relaxed);
}
