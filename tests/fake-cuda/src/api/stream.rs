//! Streams, events and captures.

use std::sync::atomic::Ordering::Relaxed;

use super::context::BLOCKING_SYNC;
use super::status::*;
use super::{Out, put};
use crate::machine::{EVENTS, Op};
use crate::process::{
    self, CAPTURE_MODE, CURRENT, Capture, Driver, EVENT_COST, Event, Handle, Outcome, Point,
    invalidate, with,
};
use crate::{instant, shared};

const EVENT_BLOCKING_SYNC: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;

/// Where a stream ends, and whether its context sleeps while it waits.
fn inspect_stream(driver: &mut Driver, stream: Handle) -> Outcome<(Point, bool)> {
    let stream = driver.usable_stream(stream)?;
    invalidate(driver.objects.captures.get_mut(&stream).into_iter(), CAPTURE_UNSUPPORTED)?;
    driver.unsafe_call()?;
    let sleep = driver.context(driver.objects.streams[&stream].context)?.flags & BLOCKING_SYNC != 0;
    Ok((driver.end_of(stream), sleep))
}

fn inspect_event(driver: &mut Driver, event: Handle) -> Outcome<&Event> {
    if let Some(stream) = driver.objects.events.get(&event).ok_or(INVALID_HANDLE)?.captured_in {
        invalidate(driver.objects.captures.get_mut(&stream).into_iter(), CAPTURED_EVENT)?;
        return Err(CAPTURED_EVENT);
    }
    driver.unsafe_call()?;
    Ok(&driver.objects.events[&event])
}

/// When an event completed; `None` if it was never recorded.
fn event_time(driver: &mut Driver, event: Handle) -> Outcome<Option<u64>> {
    let &Event { index, recorded, .. } = inspect_event(driver, event)?;
    recorded
        .map(|(serial, point)| {
            driver.shared.lock().event_time(point.slot, index, serial).ok_or(NOT_READY)
        })
        .transpose()
}

/// Returns a place to wait for if the stream is full.
fn record(
    driver: &mut Driver,
    handle: Handle,
    stream: Handle,
    cost: u16,
) -> Outcome<Option<Point>> {
    let stream = driver.usable_stream(stream)?;
    let context = driver.objects.streams[&stream].context;
    let index = driver
        .objects
        .events
        .get(&handle)
        .filter(|event| event.context == context)
        .ok_or(INVALID_HANDLE)?
        .index;
    let captured_in = driver.objects.captures.contains_key(&stream).then_some(stream);
    let mut recorded = None;
    if captured_in.is_none() {
        // Any number that rises will do.
        let serial = shared::now();
        match driver.push(stream, Op::record(index, serial, cost)) {
            Ok(point) => recorded = Some((serial, point)),
            Err(room) => return Ok(Some(room)),
        }
    }
    driver
        .objects
        .events
        .entry(handle)
        .and_modify(|event| (event.recorded, event.captured_in) = (recorded, captured_in));
    Ok(None)
}

fn pay_and_record(event: Handle, stream: Handle) -> Outcome {
    let start = shared::now();
    let flags = with(|driver| Ok(driver.objects.events.get(&event).ok_or(INVALID_HANDLE)?.flags))?;
    let cost = if flags & EVENT_DISABLE_TIMING == 0 { EVENT_COST.load(Relaxed) } else { 0 };
    process::spin_until(start + u64::from(cost));
    if instant::is_on() {
        instant::run(cost.into());
        instant::record(event);
        return Ok(());
    }
    while let Some(room) = with(|driver| record(driver, event, stream, cost))? {
        process::wait_for(room, true)?;
    }
    Ok(())
}

exports! {
    fn cuStreamCreate@2000(stream: Out<'_, Handle>, flags: u32) {
        with(|driver| {
            driver.context(CURRENT.get())?;
            put(stream, driver.objects.add_stream(CURRENT.get(), flags & 1 == 0))
        })
    }

    fn cuStreamDestroy_v2@4000(stream: Handle) {
        with(|driver| driver.objects.streams.remove(&stream).map(drop).ok_or(INVALID_HANDLE))
    }

    fn cuStreamGetCtx@9020 | cuStreamGetCtx_ptsz@9020 (stream: Handle, context: Out<'_, Handle>), default {
        if instant::is_on() {
            return put(context, CURRENT.get());
        }
        with(|driver| driver.stream(default(stream)).and_then(|stream| put(context, driver.objects.streams[&stream].context)))
    }

    fn cuStreamQuery@2000 | cuStreamQuery_ptsz@7000 (stream: Handle), default {
        with(|driver| {
            let (Point { slot, lane, upto }, _) = inspect_stream(driver, default(stream))?;
            if driver.shared.lock().clients[slot].done[lane] < upto { Err(NOT_READY) } else { Ok(()) }
        })
    }

    fn cuStreamSynchronize@2000 | cuStreamSynchronize_ptsz@7000 (stream: Handle), default {
        let (end, sleep) = with(|driver| inspect_stream(driver, default(stream)))?;
        process::wait_for(end, sleep)
    }

    fn cuStreamWaitEvent@3020 | cuStreamWaitEvent_ptsz@7000 (stream: Handle, event: Handle, _flags: u32), default {
        let (index, recorded, end) = with(|driver| {
            let &Event { index, recorded, .. } = driver.objects.events.get(&event).ok_or(INVALID_HANDLE)?;
            Ok((index, recorded, driver.stream(default(stream)).map(|stream| driver.end_of(stream))?))
        })?;
        match recorded {
            Some((serial, point)) if point.slot == end.slot => process::submit(default(stream), &[Op::wait(index, serial)]),
            Some((_, on_another_gpu)) => process::wait_for(on_another_gpu, true),
            None => Ok(()),
        }
    }

    fn cuEventCreate@2000(event: Out<'_, Handle>, flags: u32) {
        with(|driver| {
            driver.context(CURRENT.get())?;
            let objects = &mut driver.objects;
            let index = objects.free_events.pop().or(Some(objects.events.len()).filter(|&n| n < EVENTS)).ok_or(OUT_OF_MEMORY)?;
            let handle = objects.handle();
            objects.events.insert(handle, Event { context: CURRENT.get(), index, flags, recorded: None, captured_in: None });
            put(event, handle)
        })
    }

    fn cuEventDestroy_v2@4000(event: Handle) {
        with(|driver| {
            let event = driver.objects.events.remove(&event).ok_or(INVALID_HANDLE)?;
            driver.objects.free_events.push(event.index);
            Ok(())
        })
    }

    fn cuEventRecord@2000 | cuEventRecord_ptsz@7000 (event: Handle, stream: Handle), default {
        pay_and_record(event, default(stream))
    }

    fn cuEventRecordWithFlags@11010 | cuEventRecordWithFlags_ptsz@11010 (event: Handle, stream: Handle, _flags: u32), default {
        pay_and_record(event, default(stream))
    }

    fn cuEventQuery@2000(event: Handle) {
        with(|driver| event_time(driver, event).map(drop))
    }

    fn cuEventSynchronize@2000(event: Handle) {
        let (recorded, flags) = with(|driver| inspect_event(driver, event).map(|event| (event.recorded, event.flags)))?;
        recorded.map_or(Ok(()), |(_, point)| process::wait_for(point, flags & EVENT_BLOCKING_SYNC != 0))
    }

    fn cuEventElapsedTime@2000 | cuEventElapsedTime_v2@12080 (millis: Out<'_, f32>, from: Handle, to: Handle) {
        with(|driver| {
            let mut time = |event| {
                if instant::is_on() {
                    return Ok(instant::time_of(event));
                }
                let timed = inspect_event(driver, event)?.flags & EVENT_DISABLE_TIMING == 0;
                event_time(driver, event)?.filter(|_| timed).ok_or(INVALID_HANDLE)
            };
            put(millis, (time(to)?.wrapping_sub(time(from)?).cast_signed() as f64 / 1e6) as f32)
        })
    }

    fn cuThreadExchangeStreamCaptureMode@10010(mode: Out<'_, i32>) {
        let mode = mode.ok_or(INVALID_VALUE)?;
        *mode = CAPTURE_MODE.replace(*mode);
        Ok(())
    }

    fn cuStreamIsCapturing@10000 | cuStreamIsCapturing_ptsz@10000 (stream: Handle, status: Out<'_, i32>), default {
        if instant::is_on() {
            return put(status, 0);
        }
        with(|driver| {
            let stream = driver.stream(default(stream))?;
            if driver.captures_behind(stream).next().is_some() {
                return Err(CAPTURE_IMPLICIT);
            }
            put(status, driver.objects.captures.get(&stream).map_or(0, |capture| 1 + i32::from(capture.invalidated)))
        })
    }

    fn cuStreamBeginCapture_v2@10010 | cuStreamBeginCapture_v2_ptsz@10010 (stream: Handle, mode: i32), default {
        with(|driver| {
            let handle = driver.stream(default(stream))?;
            if default(stream) <= 1 {
                return Err(CAPTURE_UNSUPPORTED);
            }
            if driver.objects.captures.contains_key(&handle) {
                return Err(ILLEGAL_STATE);
            }
            driver.objects.captures.insert(handle, Capture { thread: process::thread_id(), mode, ops: Vec::new(), invalidated: false });
            Ok(())
        })
    }

    fn cuStreamEndCapture@10000 | cuStreamEndCapture_ptsz@10000 (stream: Handle, graph: Out<'_, Handle>), default {
        with(|driver| {
            let stream = driver.stream(default(stream))?;
            let capture = driver.objects.captures.remove(&stream).ok_or(ILLEGAL_STATE)?;
            if capture.invalidated {
                return Err(CAPTURE_INVALIDATED);
            }
            let handle = driver.objects.handle();
            driver.objects.graphs.insert(handle, capture.ops);
            put(graph, handle)
        })
    }
}
