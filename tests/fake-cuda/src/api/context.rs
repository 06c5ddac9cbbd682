//! Devices and contexts.

use std::collections::BTreeMap;

use super::status::*;
use super::{Out, put};
use crate::machine::LANES;
use crate::process::{self, CURRENT, Context, Driver, Handle, Outcome, PUSHED, Point, with};
use crate::{GPU_NAME, gpu_uuid_bytes, instant, write_text};

pub const BLOCKING_SYNC: u32 = 4;

fn make(driver: &mut Driver, handle: Handle, device: usize, flags: u32) -> Outcome {
    let slot = driver.slot(device)?;
    super::memory::take(driver, handle, device, driver.shared.context_memory)?;
    let legacy = driver.objects.add_stream(handle, true);
    driver
        .objects
        .contexts
        .insert(handle, Context { device, slot, flags, legacy, per_thread: BTreeMap::new() });
    Ok(())
}

fn push(context: Handle) {
    PUSHED.with_borrow_mut(|stack| stack.push(CURRENT.replace(context)));
}

fn pop() -> Handle {
    CURRENT.replace(PUSHED.with_borrow_mut(|stack| stack.pop()).unwrap_or(0))
}

fn create(context: Out<'_, Handle>, flags: u32, ordinal: i32) -> Outcome {
    with(|driver| {
        let (handle, device) = (driver.objects.handle(), driver.device(ordinal)?);
        make(driver, handle, device, flags)?;
        push(handle);
        put(context, handle)
    })
}

fn destroy(driver: &mut Driver, context: Handle) {
    let objects = &mut driver.objects;
    objects.contexts.remove(&context);
    objects.streams.retain(|_, stream| stream.context != context);
    objects.free_events.extend(
        objects.events.extract_if(.., |_, event| event.context == context).map(|(_, e)| e.index),
    );
    super::memory::free_context(driver, context);
}

pub fn synchronize(context: Handle) -> Outcome {
    let (slot, sleep, issued) = with(|driver| {
        let &mut Context { slot, flags, .. } = driver.context(context)?;
        process::invalidate(driver.objects.captures.values_mut(), CAPTURE_UNSUPPORTED)?;
        Ok((slot, flags & BLOCKING_SYNC != 0, driver.shared.lock().clients[slot].issued))
    })?;
    let mut used = (0..LANES).filter(|&lane| issued[lane] > 0);
    used.try_for_each(|lane| process::wait_for(Point { slot, lane, upto: issued[lane] }, sleep))
}

fn or_current(context: Handle) -> Handle {
    if context == 0 { CURRENT.get() } else { context }
}

exports! {
    fn cuDeviceGetCount@2000(count: Out<'_, i32>) {
        with(|driver| put(count, driver.devices.len() as i32))
    }

    fn cuDeviceGet@2000(device: Out<'_, i32>, ordinal: i32) {
        with(|driver| put(device, driver.device(ordinal)? as i32))
    }

    fn cuDeviceGetName@2000(name: *mut u8, size: i32, _device: i32) {
        // SAFETY: the C caller has said that the buffer has this much room.
        unsafe { write_text(GPU_NAME, name, usize::try_from(size).unwrap_or(0)) };
        Ok(())
    }

    fn cuDeviceGetUuid@9020 | cuDeviceGetUuid_v2@11040 (uuid: Out<'_, [u8; 16]>, device: i32) {
        with(|driver| put(uuid, gpu_uuid_bytes(driver.devices[driver.device(device)?])))
    }

    fn cuDeviceTotalMem_v2@3020(bytes: Out<'_, u64>, device: i32) {
        with(|driver| driver.device(device).and(put(bytes, driver.shared.usable_memory)))
    }

    fn cuDeviceGetAttribute@2000(value: Out<'_, i32>, attribute: i32, _device: i32) {
        put(value, match attribute {
            // Threads in a block, and the sides of blocks and grids.
            1..=7 => 1024,
            // Shared memory, warp size, multiprocessors, and the major compute capability.
            8 => 49152,
            10 => 32,
            16 => 108,
            75 => 8,
            _ => 0,
        })
    }

    fn cuDevicePrimaryCtxRetain@7000(context: Out<'_, Handle>, ordinal: i32) {
        with(|driver| {
            let device = driver.device(ordinal)?;
            let mut primary = driver.objects.primaries[device];
            if primary.context == 0 {
                primary.context = driver.objects.handle();
            }
            if driver.context(primary.context).is_err() {
                make(driver, primary.context, device, primary.flags)?;
            }
            primary.references += 1;
            driver.objects.primaries[device] = primary;
            put(context, primary.context)
        })
    }

    fn cuDevicePrimaryCtxRelease@7000 | cuDevicePrimaryCtxRelease_v2@11000 (ordinal: i32) {
        with(|driver| {
            let primary = &mut driver.objects.primaries[driver.device(ordinal)?];
            primary.references = primary.references.checked_sub(1).ok_or(INVALID_CONTEXT)?;
            if let process::Primary { references: 0, context, .. } = *primary {
                destroy(driver, context);
            }
            Ok(())
        })
    }

    fn cuDevicePrimaryCtxReset@7000 | cuDevicePrimaryCtxReset_v2@11000 (ordinal: i32) {
        with(|driver| driver.device(ordinal).map(|device| destroy(driver, driver.objects.primaries[device].context)))
    }

    fn cuDevicePrimaryCtxSetFlags@7000 | cuDevicePrimaryCtxSetFlags_v2@11000 (ordinal: i32, flags: u32) {
        with(|driver| {
            let primary = &mut driver.objects.primaries[driver.device(ordinal)?];
            primary.flags = flags;
            driver.objects.contexts.entry(primary.context).and_modify(|context| context.flags = flags);
            Ok(())
        })
    }

    fn cuDevicePrimaryCtxGetState@7000(ordinal: i32, flags: Out<'_, u32>, active: Out<'_, i32>) {
        with(|driver| {
            let primary = driver.objects.primaries[driver.device(ordinal)?];
            put(flags, primary.flags).and(put(active, driver.context(primary.context).is_ok().into()))
        })
    }

    fn cuCtxCreate@2000 | cuCtxCreate_v2@3020 (context: Out<'_, Handle>, flags: u32, device: i32) {
        create(context, flags, device)
    }

    fn cuCtxCreate_v3@11040(context: Out<'_, Handle>, _affinity: Handle, _count: i32, flags: u32, device: i32) {
        create(context, flags, device)
    }

    fn cuCtxCreate_v4@12050(context: Out<'_, Handle>, _parameters: Handle, flags: u32, device: i32) {
        create(context, flags, device)
    }

    fn cuCtxDestroy@2000 | cuCtxDestroy_v2@4000 (context: Handle) {
        synchronize(context)?;
        if CURRENT.get() == context {
            pop();
        }
        with(|driver| driver.context(context).map(drop).map(|()| destroy(driver, context)))
    }

    fn cuCtxGetCurrent@4000(context: Out<'_, Handle>) {
        put(context, CURRENT.get())
    }

    fn cuCtxSetCurrent@4000(context: Handle) {
        CURRENT.set(context);
        Ok(())
    }

    fn cuCtxPushCurrent_v2@4000(context: Handle) {
        with(|driver| driver.context(context).map(|_| push(context)))
    }

    fn cuCtxPopCurrent_v2@4000(context: Out<'_, Handle>) {
        let popped = Some(pop()).filter(|&popped| popped != 0).ok_or(INVALID_CONTEXT)?;
        put(context, popped).or(Ok(()))
    }

    fn cuCtxGetDevice@2000(device: Out<'_, i32>) {
        if instant::is_on() {
            return put(device, 0);
        }
        with(|driver| put(device, driver.context(CURRENT.get())?.device as i32))
    }

    fn cuCtxGetDevice_v2@13000(device: Out<'_, i32>, context: Handle) {
        with(|driver| put(device, driver.context(or_current(context))?.device as i32))
    }

    fn cuCtxGetStreamPriorityRange@5050(least: Out<'_, i32>, greatest: Out<'_, i32>) {
        [least, greatest].into_iter().flatten().for_each(|priority| *priority = 0);
        Ok(())
    }

    fn cuCtxGetFlags@7000(flags: Out<'_, u32>) {
        with(|driver| put(flags, driver.context(CURRENT.get())?.flags))
    }

    fn cuCtxSetFlags@12010(flags: u32) {
        with(|driver| driver.context(CURRENT.get()).map(|context| context.flags = flags))
    }

    fn cuCtxSynchronize@2000() {
        synchronize(CURRENT.get())
    }

    fn cuCtxSynchronize_v2@13000(context: Handle) {
        synchronize(or_current(context))
    }
}
