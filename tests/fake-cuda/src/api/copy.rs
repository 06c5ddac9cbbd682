//! Copies and memsets. They take time, and move nothing.

use std::time::Duration;

use super::status::*;
use super::{Out, memory, put};
use crate::machine::Op;
use crate::process::{self, Handle, Outcome, with};

/// Bytes in a nanosecond, within a GPU and over its bus.
const ON_DEVICE: u64 = 100;
const OVER_BUS: u64 = 10;
const HOST: u32 = 1;
const UNIFIED: u32 = 4;

/// One end of a `CUDA_MEMCPY2D`.
#[repr(C)]
struct End {
    origin: [u64; 2],
    kind: u32,
    host: u64,
    device: u64,
    array_and_pitch: [u64; 2],
}

#[repr(C)]
struct Rectangle {
    ends: [End; 2],
    size: [u64; 2],
}

fn on_device(stream: Handle, bytes: u64) -> Outcome {
    process::submit(stream, &[Op::kernel(bytes / ON_DEVICE)])
}

/// A copy engine does this, so it holds up only its stream.
fn over_bus(stream: Handle, bytes: u64) -> Outcome {
    let time = Duration::from_nanos(bytes / OVER_BUS);
    process::submit_with_host(stream, Op::gate(), move |_| std::thread::sleep(time))
}

fn is_on_device(address: u64) -> bool {
    with(|driver| Ok(memory::is_on_device(driver, address))).unwrap_or(false)
}

fn copy(stream: Handle, ends_on_device: [bool; 2], bytes: u64) -> Outcome {
    if ends_on_device == [true; 2] { on_device(stream, bytes) } else { over_bus(stream, bytes) }
}

exports! {
    fn cuPointerGetAttribute@4000(kind: Out<'_, u32>, attribute: i32, address: u64) {
        const MEMORY_TYPE: i32 = 2;
        if attribute == MEMORY_TYPE && is_on_device(address) { put(kind, 2) } else { Err(INVALID_VALUE) }
    }

    fn cuMemcpyDtoD_v2@3020 | cuMemcpyDtoD_v2_ptds@7000 (_to: u64, _from: u64, bytes: u64), default {
        on_device(default(0), bytes)
    }

    fn cuMemcpyDtoDAsync_v2@3020 | cuMemcpyDtoDAsync_v2_ptsz@7000 (_to: u64, _from: u64, bytes: u64, stream: Handle), default {
        on_device(default(stream), bytes)
    }

    fn cuMemcpyHtoDAsync_v2@3020 | cuMemcpyHtoDAsync_v2_ptsz@7000 | cuMemcpyDtoHAsync_v2@3020
        | cuMemcpyDtoHAsync_v2_ptsz@7000 (_to: u64, _from: u64, bytes: u64, stream: Handle), default {
        over_bus(default(stream), bytes)
    }

    fn cuMemcpyAsync@4000 | cuMemcpyAsync_ptsz@7000 (to: u64, from: u64, bytes: u64, stream: Handle), default {
        copy(default(stream), [to, from].map(is_on_device), bytes)
    }

    fn cuMemcpy2DAsync_v2@3020 | cuMemcpy2DAsync_v2_ptsz@7000 (shape: Option<&Rectangle>, stream: Handle), default {
        let Rectangle { ends, size } = shape.ok_or(INVALID_VALUE)?;
        let place = |end: &End| if end.kind == UNIFIED { is_on_device(end.device) } else { end.kind != HOST };
        copy(default(stream), ends.each_ref().map(place), size[0].saturating_mul(size[1]))
    }

    fn cuMemsetD8_v2@3020 | cuMemsetD8_v2_ptds@7000 (_to: u64, _value: u8, bytes: u64), default {
        on_device(default(0), bytes)
    }

    fn cuMemsetD8Async@3020 | cuMemsetD8Async_ptsz@7000 (_to: u64, _value: u8, bytes: u64, stream: Handle), default {
        on_device(default(stream), bytes)
    }

    fn cuMemsetD2D32Async@3020 | cuMemsetD2D32Async_ptsz@7000 (
        _to: u64, _pitch: u64, _value: u32, width: u64, height: u64, stream: Handle,
    ), default {
        on_device(default(stream), width.saturating_mul(height).saturating_mul(4))
    }
}
