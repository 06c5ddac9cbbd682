//! What this process knows about each GPU that it has opened.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use ration_shim_protocol::control::{Lease, Share, Terms};
use ration_shim_protocol::link::Link;
use ration_shim_protocol::usage::{Account, Process};
use ration_shim_protocol::{Uuid, clock};

use crate::driver::{self, Device, Handle, NOT_PERMITTED, Status};
use crate::estimates::Estimates;
use crate::ledger::Ledger;
use crate::pod::{self, Pod};
use crate::queue::Queue;

/// By ordinal.
static GPUS: [OnceLock<Gpu>; 64] = [const { OnceLock::new() }; 64];

/// [`Gpu::untimed`] keeps a count of launches above this many bits of nanoseconds.
const COUNT_SHIFT: u32 = 40;

pub struct Gpu {
    pub pod: &'static Pod,
    pub device: Device,
    uuid: Uuid,
    pub estimates: Estimates,
    /// Whether a run of short launches may go on without asking again.
    pub open: AtomicBool,
    /// The launches that have been let through on an estimate and not yet billed.
    untimed: AtomicU64,
    launches: AtomicU64,
    pub primary_context: AtomicUsize,
    pub queue: Mutex<Queue>,
    pub ledger: Mutex<Ledger>,
}

pub fn all() -> impl Iterator<Item = &'static Gpu> {
    GPUS.iter().filter_map(OnceLock::get).filter(|_| !pod::forked())
}

/// Opens a GPU, so that the agent meters and limits it from now on. `None` means that the driver has no such device,
/// and will say so itself.
pub fn open(device: Device) -> Result<Option<&'static Gpu>, Status> {
    let Some(cell) = usize::try_from(device)
        .ok()
        .and_then(|ordinal| GPUS.get(ordinal))
        .filter(|_| !pod::forked())
    else {
        return Ok(None);
    };
    if let Some(gpu) = cell.get() {
        return Ok(Some(gpu));
    }
    let Some(uuid) = driver::uuid(device) else { return Ok(None) };
    let Some(pod) = pod::get() else { return Ok(None) };
    if pod.link().is_some_and(|link| link.control().terms(uuid).is_none()) {
        return Err(NOT_PERMITTED);
    }
    let gpu = cell.get_or_init(|| Gpu {
        pod,
        device,
        uuid,
        estimates: Estimates::new(),
        open: AtomicBool::new(false),
        untimed: AtomicU64::new(0),
        launches: AtomicU64::new(0),
        primary_context: AtomicUsize::new(0),
        queue: Mutex::default(),
        ledger: Mutex::default(),
    });
    if let Some(link) = pod.link() {
        gpu.announce(&link);
    }
    Ok(Some(gpu))
}

/// Opens the GPU of a context.
pub fn of_context(context: Option<Handle>) -> Result<Option<&'static Gpu>, Status> {
    context
        .and_then(|context| driver::in_context(context, || driver::get(driver::get_device)))
        .map_or(Ok(None), open)
}

impl Gpu {
    /// This GPU's part of the pod's pages.
    pub fn view<'a>(&self, link: &'a Arc<Link>) -> Option<View<'a>> {
        let terms = link.control().terms(self.uuid)?;
        let account = link.usage().account(link.usage().open(self.uuid)?)?;
        let now = clock::now();
        let process = account.processes.get(link.slot())?;
        Some(View { link, terms, account, process, now, steered: self.pod.steered(link, now) })
    }

    /// Tells the agent that the pod has this GPU.
    pub fn announce(&self, link: &Link) {
        link.usage().open(self.uuid);
        link.nudge();
    }

    #[inline]
    pub fn add_untimed(&self, nanos: u64) {
        self.untimed.fetch_add(1 << COUNT_SHIFT | nanos, Relaxed);
    }

    /// The count and estimated length of the launches that have not been billed.
    pub fn peek_untimed(&self) -> (u64, u64) {
        unpack(self.untimed.load(Relaxed))
    }

    /// The same, for a caller who will bill them.
    pub fn take_untimed(&self) -> (u64, u64) {
        let (count, nanos) = unpack(self.untimed.swap(0, Relaxed));
        self.launches.fetch_add(count, Relaxed);
        (count, nanos)
    }

    pub fn count_timed(&self) {
        self.launches.fetch_add(1, Relaxed);
    }

    pub fn launches(&self) -> u64 {
        self.launches.load(SeqCst) + self.peek_untimed().0
    }
}

fn unpack(word: u64) -> (u64, u64) {
    (word >> COUNT_SHIFT, word & ((1 << COUNT_SHIFT) - 1))
}

/// One GPU's part of the pod's pages, at one moment.
pub struct View<'a> {
    pub link: &'a Arc<Link>,
    pub terms: &'a Terms,
    pub account: &'a Account,
    pub process: &'a Process,
    pub now: u64,
    steered: bool,
}

impl View<'_> {
    pub fn limit(&self) -> Share {
        if self.steered { self.terms.limit() } else { self.terms.resting() }
    }

    /// With no agent there are no turns. Pods are then overcharged when they overlap, which is the safe side.
    pub fn lease(&self) -> Lease {
        if self.steered { self.terms.lease() } else { Lease::Standing }
    }
}
