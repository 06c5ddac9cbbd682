//! What this process knows about each GPU that it has opened.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock};

use ration_shim_protocol::Uuid;
use ration_shim_protocol::link::Link;

use crate::driver::{self, Device, Handle, NOT_PERMITTED, Status};
use crate::ledger::Ledger;
use crate::pod::{self, Pod};
use crate::queue::Queue;
use crate::view::View;

/// Gives this process's pod, and attaches to it on first use.
type Attach = fn() -> Option<&'static Pod>;

/// By ordinal.
static GPUS: [OnceLock<Gpu>; 64] = [const { OnceLock::new() }; 64];

pub struct Gpu {
    pub pod: &'static Pod,
    pub device: Device,
    pub uuid: Uuid,
    pub primary_context: AtomicUsize,
    pub queue: Mutex<Queue>,
    pub ledger: Mutex<Ledger>,
}

pub fn all() -> impl Iterator<Item = &'static Gpu> {
    GPUS.iter().filter_map(OnceLock::get).filter(|_| !pod::forked())
}

/// Opens a GPU, so that the agent meters and limits it from now on. `None` means that the driver has no such device,
/// and will say so itself.
pub fn open(device: Device, attach: Attach) -> Result<Option<&'static Gpu>, Status> {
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
    let Some(pod) = attach() else { return Ok(None) };
    if pod.link().is_some_and(|link| link.control().terms(uuid).is_none()) {
        return Err(NOT_PERMITTED);
    }
    let gpu = cell.get_or_init(|| Gpu {
        pod,
        device,
        uuid,
        primary_context: AtomicUsize::new(0),
        queue: Mutex::default(),
        ledger: Mutex::new(Ledger::new(pod, device, uuid)),
    });
    if let Some(link) = pod.link() {
        gpu.announce(&link);
    }
    Ok(Some(gpu))
}

/// Opens the GPU of a context.
pub fn of_context(context: Option<Handle>, attach: Attach) -> Result<Option<&'static Gpu>, Status> {
    context
        .and_then(|context| driver::in_context(context, || driver::get(driver::get_device)))
        .map_or(Ok(None), |device| open(device, attach))
}

impl Gpu {
    /// This GPU's part of the pod's pages.
    pub fn view<'a>(&self, link: &'a Arc<Link>) -> Option<View<'a>> {
        View::of(self.pod, self.uuid, link)
    }

    /// Tells the agent that the pod has this GPU.
    pub fn announce(&self, link: &Link) {
        link.usage().open(self.uuid);
        link.nudge();
    }
}
