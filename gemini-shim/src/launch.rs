//! The path of a launch: straight through on an estimate, or past the gate and between two events.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use ration_shim_protocol::clock::{self, MS};

use crate::driver::{self, Handle, PER_THREAD_STREAM, SUCCESS, Status};
use crate::estimates::Key;
use crate::gate::{self, Admission};
use crate::gpu::{self, Gpu};
use crate::queue::LaneId;
use crate::span::{Progress, Span};
use crate::{bucket, lock, watcher};

/// A run of untimed launches has a random length below this, so that no pattern in a program escapes timing.
const RUN_LAUNCHES: u64 = 128;
const RUN_TIME: u64 = MS;
/// A process that is killed cannot take its prepayments back, so they are kept small.
const MOST_PREPAID: u64 = 100 * MS;

/// What is launched, and where.
#[derive(Clone, Copy)]
pub struct Launch {
    /// A function, or a graph.
    pub work: Handle,
    /// The grid and block, folded into a word; `None` for what is always timed.
    pub shape: Option<u64>,
    /// Not zero.
    pub stream: Handle,
}

impl Launch {
    #[inline]
    fn key(self) -> Key {
        Key::of(self.work).and(self.shape.unwrap_or(0)).and(self.stream as u64)
    }
}

/// A thread's leave to launch short kernels untimed.
struct Permit {
    gpu: Cell<Option<&'static Gpu>>,
    context: Cell<Handle>,
    launches: Cell<u64>,
    nanos: Cell<u64>,
    random: Cell<u64>,
}

thread_local! {
    static PERMIT: Permit = const {
        Permit { gpu: Cell::new(None), context: Cell::new(0), launches: Cell::new(0), nanos: Cell::new(0), random: Cell::new(0) }
    };
}

impl Permit {
    #[inline]
    fn spend(&self, launch: Launch) -> Option<(&'static Gpu, u64)> {
        let gpu = self.gpu.get().filter(|gpu| gpu.tally.open.load(Relaxed))?;
        let launches = self.launches.get().checked_sub(1).filter(|_| launch.shape.is_some())?;
        let estimate =
            gpu.tally.estimates.get(launch.key()).filter(|estimate| estimate.trusted())?;
        let nanos = self.nanos.get().checked_sub(estimate.nanos)?;
        driver::current_context().filter(|&context| context == self.context.get())?;
        self.launches.set(launches);
        self.nanos.set(nanos);
        Some((gpu, estimate.nanos))
    }

    fn renew(&self, now: u64) {
        self.random.set((self.random.get() ^ now).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        self.launches.set((self.random.get() >> 32) % RUN_LAUNCHES);
        self.nanos.set(RUN_TIME);
    }

    fn gpu_of(&self, context: Handle) -> Result<Option<&'static Gpu>, Status> {
        self.launches.set(0);
        self.context.set(context);
        // A destroyed context's handle can come back on another GPU, so the driver is asked each time.
        let gpu = gpu::of_context(Some(context), watcher::pod);
        self.gpu.set(gpu.ok().flatten());
        gpu
    }
}

/// Meters and limits `call`. A captured launch runs nothing now, and is charged when its graph is launched.
#[inline]
pub fn run(launch: Launch, call: impl Fn() -> Status) -> Status {
    if !driver::is_live(launch.stream) {
        return call();
    }
    let Some((gpu, nanos)) = PERMIT.with(|permit| permit.spend(launch)) else {
        return timed(launch, &call);
    };
    let status = call();
    if status == SUCCESS {
        gpu.tally.add_untimed(nanos);
    }
    status
}

#[inline(never)]
fn timed(launch: Launch, call: &dyn Fn() -> Status) -> Status {
    let Some(context) = driver::get(|context| driver::stream_context(launch.stream, context))
        .or_else(driver::current_context)
    else {
        return call();
    };
    let gpu = match PERMIT.with(|permit| permit.gpu_of(context)) {
        Ok(Some(gpu)) if gpu.pod.link().is_some() => gpu,
        Ok(_) => return call(),
        Err(status) => return status,
    };
    let thread = if launch.stream == PER_THREAD_STREAM {
        PERMIT.with(|permit| std::ptr::from_ref(permit).addr())
    } else {
        0
    };
    let lane = LaneId { context, stream: launch.stream, thread };
    let Some((mut queue, admission)) = gate::admit(gpu, lane) else { return call() };
    // A capture may have begun while this thread was held.
    let events =
        driver::is_live(launch.stream).then(|| queue.timer(context).take_events(context)).flatten();
    queue.launching += usize::from(events.is_some());
    // The driver may block, and must not hold the other threads up.
    drop(queue);
    watcher::wake();
    let Some(events) = events else { return call() };

    let before = clock::now();
    let started = driver::record_event(events[0], launch.stream) == SUCCESS;
    let status = call();
    let recorded =
        started && status == SUCCESS && driver::record_event(events[1], launch.stream) == SUCCESS;
    let submitted = before..clock::now();

    let keys = [launch.key(), Key::of(launch.work)];
    let estimate = gpu.tally.estimates.get(keys[0]).or_else(|| gpu.tally.estimates.get(keys[1]));
    let mut queue = lock(&gpu.queue);
    queue.launching -= 1;
    let link = gpu.pod.link();
    let Some(view) = link.as_ref().and_then(|link| gpu.view(link)).filter(|_| recorded) else {
        queue.timer(context).give_back(events);
        if status == SUCCESS {
            gpu.tally.add_untimed(estimate.map_or(0, |estimate| estimate.nanos));
        }
        return status;
    };
    let run = queue.collect_run(&gpu.tally, before);
    let known = estimate.map(|estimate| estimate.nanos);
    let is_beside_borrower = known.is_some() && view.is_beside_borrower();
    let prepaid = (known.unwrap_or(0) + run.nanos).min(MOST_PREPAID);
    bucket::debit(&view, prepaid);
    let unknown = match admission {
        Admission::Regular => 0,
        Admission::Stall(running_for) => running_for,
    };
    let expected = known.unwrap_or(unknown) + run.nanos;
    queue.push(
        lane,
        Span {
            events,
            keys,
            estimate,
            expected,
            prepaid,
            run,
            submitted,
            progress: Progress::Queued(before),
            is_beside_borrower,
        },
    );
    gpu.tally.count_timed();
    if matches!(admission, Admission::Regular) && !gpu.pod.time_all {
        gpu.tally.open.store(true, Relaxed);
        PERMIT.with(|permit| permit.renew(view.now));
    }
    status
}
