//! Holds a launch back until the pod has the time, the lease, and room in the stream.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ration_shim_protocol::clock::{MS, SECOND, US};
use ration_shim_protocol::control::Lease;
use ration_shim_protocol::news::Depth;
use ration_shim_protocol::usage::CLAIM_LIFE;

use crate::estimates::Key;
use crate::gpu::Gpu;
use crate::lane::{Lane, STALL};
use crate::queue::Queue;
use crate::view::View;
use crate::{bucket, lock};

/// Events take places in the driver's own queue, so a stream has no more timed launches in flight than this.
pub const MOST_SPANS: usize = 128;
/// The debt that a thread may run up while it times its own kernels, where a sleep would spoil its figures.
const OVERDRAFT: u64 = 60 * MS;
/// A full stream is left to drain for this long, unless its estimates are trusted.
const QUEUE_NAP: u64 = 4 * MS;
/// A throttled thread sleeps this long past the end of the debt, to launch in batches and wake less often.
const BATCH: u64 = 10 * MS;
const LONGEST_NAP: u64 = 20 * MS;
const FIRST_NAP: u64 = 50 * US;
/// Seldom, a kernel waits for something that the host will do only after a launch on its own stream.
const STALL_IN_STREAM: u64 = SECOND;

/// What a thread wants to launch.
#[derive(Clone, Copy)]
pub struct Request {
    pub stream: Key,
    /// Its estimate, or zero.
    pub length: u64,
    /// Whether the kernel could go untimed.
    pub is_trusted: bool,
    pub may_overdraw: bool,
}

pub enum Admission {
    /// The pod is within its limit, and would be for this much work on the stream.
    Regular(u64),
    /// It is not, but a kernel that has run for this long may be waiting for this launch.
    Stall(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    /// The bucket is empty until this time.
    Bucket(u64),
    Lease,
    /// The stream is full, and worth another look after this long. `None` if there is no telling.
    Room(Option<u64>),
}

/// Sleeps until the launch may go. `None` means that nothing limits the process any more.
pub fn admit(gpu: &Gpu, mut request: Request) -> Option<(MutexGuard<'_, Queue>, Admission)> {
    wait(gpu, request.stream, |queue, view, was_held| {
        // An overdraft that has run out is repaid whole, which spoils only one timing in many.
        request.may_overdraw &= !matches!(was_held, Some(Hold::Bucket(_)));
        examine(queue, view, request, was_held)
    })
    .map(|(mut queue, admission)| {
        if let Some(view) = gpu.pod.link().as_ref().and_then(|link| gpu.view(link)) {
            queue.claim(&view);
            if matches!(admission, Admission::Regular(_)) {
                view.account.round.fetch_add(1, Relaxed);
            }
            publish_want(&queue, &view);
        }
        (queue, admission)
    })
}

/// Sleeps until an overdraft has been repaid.
pub fn repay(gpu: &Gpu) {
    wait(gpu, Key(0), |queue, view, _| affordable(queue, view, 0));
}

fn wait(
    gpu: &Gpu,
    stream: Key,
    mut examine: impl FnMut(&mut Queue, &View<'_>, Option<Hold>) -> Result<u64, Hold>,
) -> Option<(MutexGuard<'_, Queue>, Admission)> {
    let mut held: Option<(Hold, u64)> = None;
    let mut backoff = FIRST_NAP;
    loop {
        let mut queue = lock(&gpu.queue);
        let link = gpu.pod.link();
        let changes = link.as_ref().map_or(0, |link| link.control().changes());
        let view = link.as_ref().and_then(|link| gpu.view(link));
        if let Some((hold, since)) = held {
            if let Some(view) = &view {
                queue.settle(view);
                count_wait(view, hold, since);
            }
            leave(&mut queue, hold);
        }
        let view = view?;
        if held.is_none() {
            queue.arrive(view.now);
        }

        let was_held = held.map(|(hold, _)| hold);
        let mut verdict = examine(&mut queue, &view, was_held);
        if held.is_none()
            && verdict.is_err() | (queue.remaining(view.now) > view.depth().nanos() / 2)
        {
            // What is known of the queue may be some milliseconds old.
            queue.settle(&view);
            verdict = examine(&mut queue, &view, was_held);
        }
        let hold = match verdict {
            Ok(nanos) => return Some((queue, Admission::Regular(nanos))),
            Err(hold) => hold,
        };
        let running_for = running_for(&view, queue.finished_at);
        if running_for >= STALL && stalled(&mut queue, &view, stream, running_for) {
            return Some((queue, Admission::Stall(running_for)));
        }
        let nap = enter(&mut queue, &view, hold, backoff);
        drop(queue);
        view.link.control().wait(changes, if running_for > 0 { nap.min(QUEUE_NAP) } else { nap });
        (held, backoff) = (Some((hold, view.now)), (backoff * 2).min(QUEUE_NAP));
    }
}

/// How much more work the bucket allows. Work is billed as it runs, so what counts is the level once the queue has
/// drained, with all that the pod earns until then. The last of it may go a little into debt, not to be timed
/// launch by launch.
fn affordable(queue: &Queue, view: &View<'_>, overdraft: u64) -> Result<u64, Hold> {
    let (limit, queued) = (view.limit(), queue.remaining(view.now));
    let level = bucket::refill(view).saturating_add_unsigned(overdraft);
    match level.saturating_sub_unsigned(queue.unearned(view.now, limit)) {
        left @ 1.. => Ok(limit.time_to_spend(left.cast_unsigned()).max(MS)),
        _ if level > 0 && queue.has_unknown() => Err(Hold::Room(None)),
        owed => Err(Hold::Bucket(
            (view.now + queued).saturating_add(limit.time_to_earn(owed.unsigned_abs())),
        )),
    }
}

/// How much more work a stream has room for. One that has been full waits until a third of it is free.
fn room(
    lane: Option<&Lane>,
    now: u64,
    depth: u64,
    request: Request,
    was_full: bool,
) -> Result<u64, Hold> {
    let Some(lane) = lane.filter(|lane| lane.stuck_for(now).is_none()) else { return Ok(depth) };
    let remaining = lane.remaining(now);
    if lane.spans.len() >= MOST_SPANS && !request.is_trusted {
        return Err(Hold::Room(None));
    }
    if remaining < if was_full { depth * 2 / 3 } else { depth } {
        return Ok(depth - remaining);
    }
    let longest = if request.is_trusted { LONGEST_NAP } else { QUEUE_NAP };
    let is_known = lane.spans.back().is_none_or(|span| span.estimate.is_some());
    Err(Hold::Room(is_known.then(|| (remaining - depth / 2).clamp(FIRST_NAP, longest))))
}

fn examine(
    queue: &mut Queue,
    view: &View<'_>,
    request: Request,
    was_held: Option<Hold>,
) -> Result<u64, Hold> {
    let (depth, overdraft) = (view.depth(), if request.may_overdraw { OVERDRAFT } else { 0 });
    let affordable = affordable(queue, view, overdraft)?;
    let was_full = matches!(was_held, Some(Hold::Room(Some(_))));
    let allowed = affordable.min(room(
        queue.busy_lane(request.stream),
        view.now,
        depth.nanos(),
        request,
        was_full,
    )?);
    if view.lease() != Lease::Closed {
        // The agent takes the lease from a pod with no claim, so look again after making one.
        queue.claim(view);
        if view.lease() != Lease::Closed {
            queue.is_visiting = false;
            return Ok(allowed);
        }
        queue.settle(view);
    }
    // A short request is time-sliced with the holder's work, since waiting for a turn would take longer.
    match queue.pace.credit_after(queue.remaining(view.now)) {
        credit if credit > request.length && depth != Depth::Lent => {
            queue.is_visiting = true;
            Ok(allowed.min(credit))
        }
        _ => Err(Hold::Lease),
    }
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
fn stalled(queue: &mut Queue, view: &View<'_>, stream: Key, running_for: u64) -> bool {
    let (patience, waiting) =
        queue.busy_lane(stream).map_or((STALL, 0), |lane| (STALL_IN_STREAM, lane.waiting()));
    running_for >= patience + 4 * (waiting + *queue.finished_this_round(view))
}

/// Registers a waiting thread, and returns how long it should sleep.
fn enter(queue: &mut Queue, view: &View<'_>, hold: Hold, backoff: u64) -> u64 {
    let nap = match hold {
        Hold::Bucket(until) => {
            queue.throttled += 1;
            queue.allow_at_most(0);
            if !queue.is_busy() && queue.launching == 0 {
                queue.rest(view);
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
        Hold::Room(nap) => nap.unwrap_or(backoff),
    };
    publish_want(queue, view);
    queue.forecast(view);
    nap
}

fn leave(queue: &mut Queue, hold: Hold) {
    match hold {
        Hold::Bucket(_) => queue.throttled -= 1,
        Hold::Lease => queue.wanting -= 1,
        Hold::Room(_) => {}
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
        Hold::Room(_) => return,
    };
    counter.fetch_add(account.held.mark_except(since..until.min(view.now), &account.busy), Relaxed);
}
