//! A program's own events: those that it times, where a sleep would spoil its figures, and those that streams wait for.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Pointer;
use crate::driver::{Handle, LEGACY_STREAM, PER_THREAD_STREAM, SUCCESS, Status, stream_or};
use crate::estimates::Key;
use crate::launch::{after_wait, begin_timing, end_timing};
use crate::pod;

const DISABLE_TIMING: u32 = 2;

/// The latest timing event to be made for each place. One that has been displaced is taken for a plain event.
static TIMING: [AtomicUsize; 4096] = [const { AtomicUsize::new(0) }; 4096];

fn place(event: Handle) -> &'static AtomicUsize {
    &TIMING[Key::of(event).place(TIMING.len())]
}

fn recorded(event: Handle, status: Status) -> Status {
    if status == SUCCESS && place(event).load(Relaxed) == event {
        begin_timing();
    }
    status
}

hooks! {
    fn cuEventCreate(event: Pointer<Handle>, flags: u32) as real {
        let status = real(event, flags);
        match event.read().filter(|_| status == SUCCESS) {
            Some(event) if flags & DISABLE_TIMING == 0 => place(event).store(event, Relaxed),
            // Handles are used again.
            Some(event) => _ = place(event).compare_exchange(event, 0, Relaxed, Relaxed),
            None => {}
        }
        status
    }

    fn cuEventRecord | cuEventRecord_ptsz (event: Handle, stream: Handle) as real {
        recorded(event, real(event, stream))
    }

    fn cuEventRecordWithFlags | cuEventRecordWithFlags_ptsz (event: Handle, stream: Handle, flags: u32) as real {
        recorded(event, real(event, stream, flags))
    }

    fn cuStreamWaitEvent[default = LEGACY_STREAM] | cuStreamWaitEvent_ptsz[default = PER_THREAD_STREAM] (
        stream: Handle, event: Handle, flags: u32,
    ) as real {
        after_wait(stream_or(stream, default), real(stream, event, flags))
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2 (millis: Handle, from: Handle, to: Handle) as real {
        let status = real(millis, from, to);
        if status == SUCCESS && !pod::forked() {
            end_timing();
        }
        status
    }
}
