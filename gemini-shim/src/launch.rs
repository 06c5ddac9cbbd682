//! The path of a launch: straight through on a pass, or past the gate and between two events.

use std::cell::Cell;

use ration_shim_protocol::clock::{self, MS, US};

use crate::driver::{self, Handle, LEGACY_STREAM, PER_THREAD_STREAM, SUCCESS, Status};
use crate::estimates::{ESTIMATES, Estimate, Key};
use crate::gate::{self, Admission, MOST_SPANS, Request};
use crate::gpu::{self, Gpu};
use crate::span::Span;
use crate::timer::Events;
use crate::{lock, pass, watcher};

/// A pair of events costs a hundredth of this, so a longer kernel is timed even if its estimate is trusted.
const LONGEST_UNTIMED: u64 = 500 * US;
/// What a kernel that has never been timed is taken to add to the queue. On a stream that is stuck it is less, as
/// there is no finding out until the program has queued all that it means to.
const UNKNOWN: u64 = 50 * MS;
const UNKNOWN_WHILE_STUCK: u64 = MS;

/// What is launched, and where.
#[derive(Clone, Copy)]
pub struct Launch {
    /// A function, a graph, or a kind of copy.
    pub work: Handle,
    /// The grid and block or the size, folded into a word.
    pub shape: u64,
    /// Not zero.
    pub stream: Handle,
}

/// A default stream has the same handle in every context, and the per-thread one in every thread.
#[inline]
fn stream_key(stream: Handle) -> Key {
    let in_context = || Key::of(driver::current_context().unwrap_or(0)).and(stream as u64);
    match stream {
        LEGACY_STREAM => in_context(),
        // SAFETY: no preconditions.
        PER_THREAD_STREAM => in_context().and(unsafe { libc::pthread_self() }),
        _ => Key::of(stream),
    }
}

impl Launch {
    #[inline]
    fn key(self, stream: Key) -> Key {
        stream.and(self.work as u64).and(self.shape)
    }
}

thread_local! {
    /// Whether the thread has recorded a timing event of its own, and not yet read one.
    static IS_TIMING: Cell<bool> = const { Cell::new(false) };
    /// The GPU on which it has launched meanwhile.
    static OVERDRAWN: Cell<Option<&'static Gpu>> = const { Cell::new(None) };
}

pub fn begin_timing() {
    IS_TIMING.set(true);
}

/// A program that has just read a timing is not in the middle of one, so this is where it sleeps its debt off.
pub fn end_timing() {
    IS_TIMING.set(false);
    OVERDRAWN.take().into_iter().for_each(gate::repay);
}

/// Passes on the status of a call that has made a stream wait, for another or for a copy engine.
pub fn after_wait(stream: Handle, status: Status) -> Status {
    pass::interrupt(stream_key(stream));
    status
}

/// Meters and limits `call`. A captured launch runs nothing now, and is charged when its graph is launched.
#[inline]
pub fn run(launch: Launch, call: impl Fn() -> Status) -> Status {
    if !driver::is_live(launch.stream) {
        return call();
    }
    let stream = stream_key(launch.stream);
    let estimate = ESTIMATES.get(launch.key(stream));
    match estimate.filter(|it| it.trusted() && it.nanos <= LONGEST_UNTIMED) {
        Some(known) if pass::spend(stream, known.nanos) => call(),
        _ => gated(launch, stream, &call),
    }
}

#[inline(never)]
fn gated(launch: Launch, stream: Key, call: &dyn Fn() -> Status) -> Status {
    let Some(context) = driver::get(|context| driver::stream_context(launch.stream, context))
        .or_else(driver::current_context)
    else {
        return call();
    };
    let gpu = match gpu::of_context(Some(context), watcher::pod) {
        Ok(Some(gpu)) if gpu.pod.link().is_some() => gpu,
        Ok(_) => return call(),
        Err(status) => return status,
    };
    let keys = [launch.key(stream), Key::of(launch.work)];
    let known = ESTIMATES.get(keys[0]).filter(|_| !gpu.pod.time_all);
    let is_trusted = known.is_some_and(Estimate::trusted);
    let may_overdraw = IS_TIMING.get();
    if may_overdraw {
        OVERDRAWN.set(Some(gpu));
    }
    let Some((mut queue, admission)) = gate::admit(
        gpu,
        Request { stream, length: known.map_or(0, |it| it.nanos), is_trusted, may_overdraw },
    ) else {
        return call();
    };
    // A capture may have begun while this thread was held.
    let (is_live, now) = (driver::is_live(launch.stream), clock::now());
    let is_spared = queue.is_visiting
        && known.is_some_and(Estimate::is_regular)
        && !queue.pace.times_a_visit(now);
    let lane = queue.lane(stream, context, now);
    let (has_room, is_busy) = (lane.spans.len() < MOST_SPANS, lane.is_busy());
    let unknown = lane.stuck_for(now).map_or(UNKNOWN, |_| UNKNOWN_WHILE_STUCK);
    let events = (is_live && has_room && !is_spared)
        .then(|| queue.timer(context).take_events(context, is_busy))
        .flatten();
    queue.launching += 1;
    // The driver may block, and must not hold the other threads up.
    drop(queue);
    watcher::wake();

    let before = clock::now();
    let (status, is_timed) =
        events.map_or_else(|| (call(), false), |events| between(events, launch.stream, call));
    let after = clock::now();

    // Another shape's estimate says how long this may take, but nothing more.
    let estimate = ESTIMATES
        .get(keys[0])
        .or_else(|| ESTIMATES.get(keys[1]).map(|it| Estimate::first(it.nanos)));
    let (allowed, unknown) = match admission {
        Admission::Regular(allowed) => (if gpu.pod.time_all { 0 } else { allowed }, unknown),
        Admission::Stall(running_for) => (0, running_for),
    };
    let expected = estimate.map_or(unknown, |estimate| estimate.nanos);
    let mut queue = lock(&gpu.queue);
    queue.launching -= 1;
    events
        .filter(|_| !is_timed)
        .into_iter()
        .for_each(|events| queue.timer(context).give_back(events));
    if status == SUCCESS && is_live {
        let stride = queue.pace.stride(after);
        let lane = queue.lane(stream, context, before);
        lane.collect(before);
        match events.filter(|_| is_timed) {
            Some(events) => lane.push(Span::new(events, keys, estimate, expected, before..after)),
            None => lane.add_untimed(keys[1], estimate, after),
        }
        lane.pass.iter().for_each(|pass| pass.allow(stride.min(allowed.saturating_sub(expected))));
        pass::count_launch();
    }
    status
}

/// Also says whether the launch and all of the events were queued.
fn between(events: Events, stream: Handle, call: &dyn Fn() -> Status) -> (Status, bool) {
    let record = |event| driver::record_event(event, stream) == SUCCESS;
    let started = events.probe.is_none_or(record) && record(events.start);
    let status = call();
    (status, started && status == SUCCESS && record(events.end))
}
