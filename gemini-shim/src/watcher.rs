//! The shim's own thread. It bills kernels as they run, gives the lease back, and keeps the link up.
//!
//! It spends the pod's CPU quota, so it only ever sleeps between looks.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use ration_shim_protocol::clock::{self, MS, US};
use ration_shim_protocol::control::Lease;
use ration_shim_protocol::link::Link;

use crate::pod::{self, Pod};
use crate::queue::HAND_OVER;
use crate::{gpu, lock};

const POLL: u64 = 5 * MS;
/// While another pod waits, the GPU stands idle from the end of our work until we notice.
const SHORTEST_POLL: u64 = 50 * US;
const UPKEEP: u64 = 100 * MS;

static THREAD: OnceLock<Thread> = OnceLock::new();
/// Held while the watcher calls the driver, and set once the process is exiting.
static STOPPED: Mutex<bool> = Mutex::new(false);
static PARKED: AtomicBool = AtomicBool::new(false);

/// This process's pod. The first call attaches to it, and starts the watcher.
pub fn pod() -> Option<&'static Pod> {
    pod::get(start)
}

fn start(pod: fn() -> &'static Pod) {
    let (mut all, mut old) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // The thread inherits this mask, so that it never takes a signal meant for the program.
    // SAFETY: each set is filled in before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), old.as_mut_ptr());
    }
    match thread::Builder::new().name("gemini-shim".into()).spawn(move || watch(pod())) {
        Ok(watcher) => drop(THREAD.set(watcher.thread().clone())),
        Err(error) => {
            crate::warn(format_args!("cannot start a thread, so GPU time is billed late: {error}"))
        }
    }
    // SAFETY: `old` was filled in above. The driver registered its own exit handlers earlier, so they run later.
    unsafe {
        libc::pthread_sigmask(libc::SIG_SETMASK, old.as_ptr(), std::ptr::null_mut());
        libc::atexit(stop);
    }
}

/// Tells the watcher of a new claim.
pub fn wake() {
    if PARKED.load(SeqCst) {
        THREAD.get().inspect(|thread| thread.unpark());
    }
}

/// Bills the last work, and keeps the watcher out of a driver that is being torn down.
extern "C" fn stop() {
    let Some(pod) = pod() else { return };
    *lock(&STOPPED) = true;
    let Some(link) = pod.link() else { return };
    for gpu in gpu::all() {
        let mut queue = lock(&gpu.queue);
        if let Some(view) = gpu.view(&link) {
            queue.settle(&view);
            queue.rest(&view);
        }
    }
}

fn watch(pod: &Pod) {
    clock::wake_promptly();
    let mut announced: Option<Arc<Link>> = None;
    let mut next_upkeep = 0;
    loop {
        let upkeep = clock::now() >= next_upkeep;
        if upkeep {
            pod.keep_up(POLL);
            next_upkeep = clock::now() + UPKEEP;
        }
        let link = pod.link();
        if link.as_ref().map(Arc::as_ptr) != announced.as_ref().map(Arc::as_ptr) {
            announced.clone_from(&link);
            link.iter().for_each(|link| gpu::all().for_each(|gpu| gpu.announce(link)));
        }
        let changes = link.as_ref().map_or(0, |link| link.control().changes());
        // Set before the claims are read, so that one made after that finds it set.
        PARKED.store(true, SeqCst);
        let stopped = lock(&STOPPED);
        if *stopped {
            return;
        }
        let nap = gpu::all().filter_map(|gpu| look(gpu, link.as_ref(), upkeep)).min();
        drop(stopped);
        if let Some((link, nap)) = link.zip(nap) {
            PARKED.store(false, SeqCst);
            link.control().wait(changes, nap);
        } else {
            thread::park_timeout(Duration::from_nanos(next_upkeep.saturating_sub(clock::now())));
        }
    }
}

/// Brings one GPU up to date, and says how soon to look again if it has work.
fn look(gpu: &gpu::Gpu, link: Option<&Arc<Link>>, upkeep: bool) -> Option<u64> {
    // An allocation can hold the ledger for long, and publishes it anyway.
    if upkeep && let Ok(mut ledger) = gpu.ledger.try_lock() {
        ledger.refresh();
    }
    let mut queue = lock(&gpu.queue);
    let Some(view) = link.and_then(|link| gpu.view(link)) else {
        queue.abandon(None, None);
        return None;
    };
    if upkeep {
        queue.upkeep(view.now);
    }
    if !queue.claimed() && !queue.is_busy() {
        // A debt is repaid at the limit of its time, not at whatever holds at the next launch.
        crate::bucket::refill(&view);
        return None;
    }
    queue.settle(&view);
    queue.claimed().then(|| match view.lease() {
        Lease::Standing => POLL,
        _ if !queue.is_busy() => 4 * SHORTEST_POLL,
        _ => match queue.remaining(view.now) {
            left @ ..=HAND_OVER => left + SHORTEST_POLL,
            left => (left - HAND_OVER).min(POLL),
        },
    })
}
