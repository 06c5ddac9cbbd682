//! Host memory, and the work in a stream that waits for the host.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use super::status::*;
use super::{Out, memory, put};
use crate::machine::Op;
use crate::process::{Handle, Outcome, submit_with_host, with};

/// Only host memory has contents.
fn word(address: u64) -> Outcome<&'static AtomicU32> {
    if address == 0 || with(|driver| Ok(memory::is_on_device(driver, address)))? {
        return Err(NOT_SUPPORTED);
    }
    // SAFETY: the C caller keeps the word alive while its stream may use it.
    Ok(unsafe { AtomicU32::from_ptr(address as *mut u32) })
}

/// Queues an operation that ends when a word reaches a value.
pub fn await_value(stream: Handle, op: Op, address: u64, value: u32) -> Outcome {
    let word = word(address)?;
    submit_with_host(stream, op, move |has_ended| {
        while !has_ended() && word.load(SeqCst) < value {
            std::thread::sleep(Duration::from_micros(20));
        }
    })
}

exports! {
    fn cuMemHostAlloc@2020 | cuMemAllocHost_v2@3020 (pointer: Out<'_, usize>, bytes: usize) {
        // SAFETY: no preconditions.
        put(pointer, Some(unsafe { libc::calloc(bytes, 1) } as usize).filter(|&it| it != 0).ok_or(OUT_OF_MEMORY)?)
    }

    fn cuMemFreeHost@2000(pointer: *mut libc::c_void) {
        // SAFETY: the C caller passes what it was given above.
        unsafe { libc::free(pointer) };
        Ok(())
    }

    fn cuMemHostGetDevicePointer_v2@3020(on_device: Out<'_, u64>, pointer: u64) {
        put(on_device, pointer)
    }

    fn cuStreamWaitValue32@8000 | cuStreamWaitValue32_ptsz@8000 | cuStreamWaitValue32_v2@11070
        | cuStreamWaitValue32_v2_ptsz@11070 (stream: Handle, address: u64, value: u32), default {
        await_value(default(stream), Op::gate(), address, value)
    }

    fn cuStreamWriteValue32@8000 | cuStreamWriteValue32_ptsz@8000 | cuStreamWriteValue32_v2@11070
        | cuStreamWriteValue32_v2_ptsz@11070 (stream: Handle, address: u64, value: u32), default {
        let word = word(address)?;
        submit_with_host(default(stream), Op::gate(), move |_| word.store(value, SeqCst))
    }

    fn cuLaunchHostFunc@10000 | cuLaunchHostFunc_ptsz@10000 (
        stream: Handle, function: Option<extern "C" fn(Handle)>, data: Handle,
    ), default {
        let function = function.ok_or(INVALID_VALUE)?;
        submit_with_host(default(stream), Op::gate(), move |_| function(data))
    }
}
