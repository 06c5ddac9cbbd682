//! Contexts. Making one opens its GPU; destroying one takes our events and its memory with it.

use std::sync::atomic::Ordering::Relaxed;

use super::Pointer;
use crate::driver::{self, Device, Handle, SUCCESS, Status};
use crate::gpu::{self, Gpu};
use crate::{lock, watcher};

const NO_DEVICE: Status = 100;
const SCHEDULING: u32 = 0x7;
const BLOCKING_SYNC: u32 = 0x4;

/// The flags that a context should get in place of `flags`.
fn adjusted(flags: u32) -> u32 {
    // This fails before `cuInit`, when it is too early to attach.
    let link = driver::get(driver::device_count).and_then(|_| watcher::pod()?.link());
    if link.is_some_and(|link| link.control().block_on_sync()) {
        flags & !SCHEDULING | BLOCKING_SYNC
    } else {
        flags
    }
}

fn create(device: Device, call: impl FnOnce() -> Status) -> Status {
    let gpu = match gpu::open(device, watcher::pod) {
        Ok(gpu) => gpu,
        Err(refusal) => return refusal,
    };
    let status = call();
    gpu.filter(|_| status == SUCCESS).inspect(|gpu| lock(&gpu.ledger).add_context());
    status
}

/// Runs a call that destroys `context` if `gone` says so afterwards. Nobody polls its events meanwhile.
fn destroy(
    gpu: &Gpu,
    context: Handle,
    call: impl FnOnce() -> Status,
    gone: impl FnOnce() -> bool,
) -> Status {
    let link = gpu.pod.link();
    let view = || link.as_ref().and_then(|link| gpu.view(link));
    let mut ledger = lock(&gpu.ledger);
    let mut queue = lock(&gpu.queue);
    view().inspect(|view| queue.settle(view));
    let status = call();
    if status == SUCCESS && gone() {
        queue.abandon(view().as_ref(), Some(context));
        ledger.forget_context(context);
    }
    status
}

fn destroy_context(context: Option<Handle>, call: impl FnOnce() -> Status) -> Status {
    match (context, gpu::of_context(context.filter(|&context| context != 0), watcher::pod)) {
        (Some(context), Ok(Some(gpu))) => destroy(gpu, context, call, || true),
        _ => call(),
    }
}

/// The primary context is counted, and only its last release destroys it.
fn drop_primary(device: Device, reset: bool, call: impl FnOnce() -> Status) -> Status {
    let Some(gpu) = gpu::all().find(|gpu| gpu.device == device) else { return call() };
    let gone =
        || reset || driver::get(|active| driver::primary_state(device, &mut 0, active)) == Some(0);
    destroy(gpu, gpu.primary_context.load(Relaxed), call, gone)
}

hooks! {
    fn cuInit(flags: u32) as real {
        let status = real(flags);
        let link = (status == SUCCESS).then(|| watcher::pod()?.link()).flatten();
        if link.is_some_and(|link| link.control().allows_no_gpu()) { NO_DEVICE } else { status }
    }

    fn cuCtxCreate | cuCtxCreate_v2 (context: Handle, flags: u32, device: Device) as real {
        create(device, || real(context, adjusted(flags), device))
    }

    fn cuCtxCreate_v3(context: Handle, affinity: Handle, count: i32, flags: u32, device: Device) as real {
        create(device, || real(context, affinity, count, adjusted(flags), device))
    }

    fn cuCtxCreate_v4(context: Handle, parameters: Handle, flags: u32, device: Device) as real {
        create(device, || real(context, parameters, adjusted(flags), device))
    }

    fn cuGreenCtxCreate(green: Handle, resources: Handle, device: Device, flags: u32) as real {
        create(device, || real(green, resources, device, flags))
    }

    fn cuDevicePrimaryCtxRetain(context: Pointer<Handle>, device: Device) as real {
        let gpu = match gpu::open(device, watcher::pod) {
            Ok(Some(gpu)) => gpu,
            Ok(None) => return real(context, device),
            Err(refusal) => return refusal,
        };
        let mut active = 0;
        if let Some(flags) = driver::get(|flags| driver::primary_state(device, flags, &mut active))
            && adjusted(flags) != flags
        {
            driver::set_primary_flags(device, adjusted(flags));
        }
        let status = real(context, device);
        if status == SUCCESS {
            gpu.primary_context.store(context.read().unwrap_or(0), Relaxed);
            if active == 0 {
                lock(&gpu.ledger).add_context();
            }
        }
        status
    }

    fn cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2 (device: Device, flags: u32) as real {
        real(device, adjusted(flags))
    }

    fn cuCtxSetFlags(flags: u32) as real {
        real(adjusted(flags))
    }

    fn cuDevicePrimaryCtxRelease[reset = false] | cuDevicePrimaryCtxRelease_v2[reset = false]
        | cuDevicePrimaryCtxReset[reset = true] | cuDevicePrimaryCtxReset_v2[reset = true] (device: Device) as real {
        drop_primary(device, reset, || real(device))
    }

    fn cuCtxDestroy | cuCtxDestroy_v2 | cuCtxDetach (context: Handle) as real {
        destroy_context(Some(context), || real(context))
    }

    fn cuGreenCtxDestroy(green: Handle) as real {
        destroy_context(driver::get(|context| driver::context_of_green(context, green)), || real(green))
    }
}
