//! Memsets, and copies within GPUs, which take the GPU's time as kernels do. Copy engines do those to and from the host.

use super::Pointer;
use crate::driver::{self, Handle, LEGACY_STREAM, PER_THREAD_STREAM, Status, stream_or};
use crate::launch::{Launch, after_wait, run};

/// `CUmemorytype`.
const HOST: u32 = 1;
const UNIFIED: u32 = 4;

#[derive(Clone, Copy)]
enum Kind {
    Copy = 1,
    Set = 2,
}

/// `CUDA_MEMCPY2D` or `CUDA_MEMCPY3D`, which have this many words before and after each end's addresses.
#[derive(Clone, Copy)]
#[repr(C)]
struct Shape<const BEFORE: usize, const AFTER: usize, const SIDES: usize> {
    ends: [End<BEFORE, AFTER>; 2],
    size: [u64; SIDES],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct End<const BEFORE: usize, const AFTER: usize> {
    origin: [u64; BEFORE],
    kind: u32,
    host: u64,
    device: u64,
    rest: [u64; AFTER],
}

type Flat = Pointer<Shape<2, 2, 2>>;
type Solid = Pointer<Shape<4, 4, 3>>;

/// Sizes within a factor of two stand in for each other until they have been timed.
fn metered(kind: Kind, size: &[u64], stream: Handle, call: impl Fn() -> Status) -> Status {
    let bytes = size.iter().fold(1u64, |bytes, side| bytes.saturating_mul(*side));
    run(
        Launch {
            work: (kind as usize) << 8 | bytes.leading_zeros() as usize,
            shape: bytes,
            stream,
        },
        call,
    )
}

fn is_on_device(address: u64) -> bool {
    const MEMORY_TYPE: i32 = 2;
    driver::get(|kind| driver::pointer_attribute(kind, MEMORY_TYPE, address))
        .is_some_and(|kind| kind != HOST)
}

fn between(ends: [u64; 2], bytes: u64, stream: Handle, call: impl Fn() -> Status) -> Status {
    if ends.into_iter().all(is_on_device) {
        metered(Kind::Copy, &[bytes], stream, call)
    } else {
        after_wait(stream, call())
    }
}

fn shaped<const BEFORE: usize, const AFTER: usize, const SIDES: usize>(
    shape: Pointer<Shape<BEFORE, AFTER, SIDES>>,
    stream: Handle,
    call: impl Fn() -> Status,
) -> Status {
    let is_inside = |end: &End<BEFORE, AFTER>| {
        if end.kind == UNIFIED { is_on_device(end.device) } else { end.kind != HOST }
    };
    match shape.read().filter(|shape| shape.ends.iter().all(is_inside)) {
        Some(shape) => metered(Kind::Copy, &shape.size, stream, call),
        None => after_wait(stream, call()),
    }
}

hooks! {
    fn cuMemcpy[default = LEGACY_STREAM] | cuMemcpy_ptds[default = PER_THREAD_STREAM] (
        to: u64, from: u64, bytes: u64,
    ) as real {
        between([to, from], bytes, default, || real(to, from, bytes))
    }

    fn cuMemcpyAsync[default = LEGACY_STREAM] | cuMemcpyAsync_ptsz[default = PER_THREAD_STREAM] (
        to: u64, from: u64, bytes: u64, stream: Handle,
    ) as real {
        between([to, from], bytes, stream_or(stream, default), || real(to, from, bytes, stream))
    }

    fn cuMemcpyDtoD_v2[default = LEGACY_STREAM] | cuMemcpyDtoD_v2_ptds[default = PER_THREAD_STREAM] (
        to: u64, from: u64, bytes: u64,
    ) as real {
        metered(Kind::Copy, &[bytes], default, || real(to, from, bytes))
    }

    fn cuMemcpyDtoDAsync_v2[default = LEGACY_STREAM] | cuMemcpyDtoDAsync_v2_ptsz[default = PER_THREAD_STREAM] (
        to: u64, from: u64, bytes: u64, stream: Handle,
    ) as real {
        metered(Kind::Copy, &[bytes], stream_or(stream, default), || real(to, from, bytes, stream))
    }

    fn cuMemcpyHtoDAsync_v2[default = LEGACY_STREAM] | cuMemcpyHtoDAsync_v2_ptsz[default = PER_THREAD_STREAM]
        | cuMemcpyDtoHAsync_v2[default = LEGACY_STREAM] | cuMemcpyDtoHAsync_v2_ptsz[default = PER_THREAD_STREAM] (
        to: u64, from: u64, bytes: u64, stream: Handle,
    ) as real {
        after_wait(stream_or(stream, default), real(to, from, bytes, stream))
    }

    fn cuMemcpy2D_v2[default = LEGACY_STREAM] | cuMemcpy2D_v2_ptds[default = PER_THREAD_STREAM]
        | cuMemcpy2DUnaligned_v2[default = LEGACY_STREAM] | cuMemcpy2DUnaligned_v2_ptds[default = PER_THREAD_STREAM] (
        shape: Flat,
    ) as real {
        shaped(shape, default, || real(shape))
    }

    fn cuMemcpy2DAsync_v2[default = LEGACY_STREAM] | cuMemcpy2DAsync_v2_ptsz[default = PER_THREAD_STREAM] (
        shape: Flat, stream: Handle,
    ) as real {
        shaped(shape, stream_or(stream, default), || real(shape, stream))
    }

    fn cuMemcpy3D_v2[default = LEGACY_STREAM] | cuMemcpy3D_v2_ptds[default = PER_THREAD_STREAM] (shape: Solid) as real {
        shaped(shape, default, || real(shape))
    }

    fn cuMemcpy3DAsync_v2[default = LEGACY_STREAM] | cuMemcpy3DAsync_v2_ptsz[default = PER_THREAD_STREAM] (
        shape: Solid, stream: Handle,
    ) as real {
        shaped(shape, stream_or(stream, default), || real(shape, stream))
    }

    // A form is the bytes in an element, and the default stream.
    fn cuMemsetD8_v2[form = (1, LEGACY_STREAM)] | cuMemsetD8_v2_ptds[form = (1, PER_THREAD_STREAM)]
        | cuMemsetD16_v2[form = (2, LEGACY_STREAM)] | cuMemsetD16_v2_ptds[form = (2, PER_THREAD_STREAM)]
        | cuMemsetD32_v2[form = (4, LEGACY_STREAM)] | cuMemsetD32_v2_ptds[form = (4, PER_THREAD_STREAM)] (
        to: u64, value: u32, count: u64,
    ) as real {
        metered(Kind::Set, &[form.0, count], form.1, || real(to, value, count))
    }

    fn cuMemsetD8Async[form = (1, LEGACY_STREAM)] | cuMemsetD8Async_ptsz[form = (1, PER_THREAD_STREAM)]
        | cuMemsetD16Async[form = (2, LEGACY_STREAM)] | cuMemsetD16Async_ptsz[form = (2, PER_THREAD_STREAM)]
        | cuMemsetD32Async[form = (4, LEGACY_STREAM)] | cuMemsetD32Async_ptsz[form = (4, PER_THREAD_STREAM)] (
        to: u64, value: u32, count: u64, stream: Handle,
    ) as real {
        metered(Kind::Set, &[form.0, count], stream_or(stream, form.1), || real(to, value, count, stream))
    }

    fn cuMemsetD2D8_v2[form = (1, LEGACY_STREAM)] | cuMemsetD2D8_v2_ptds[form = (1, PER_THREAD_STREAM)]
        | cuMemsetD2D16_v2[form = (2, LEGACY_STREAM)] | cuMemsetD2D16_v2_ptds[form = (2, PER_THREAD_STREAM)]
        | cuMemsetD2D32_v2[form = (4, LEGACY_STREAM)] | cuMemsetD2D32_v2_ptds[form = (4, PER_THREAD_STREAM)] (
        to: u64, pitch: u64, value: u32, width: u64, height: u64,
    ) as real {
        metered(Kind::Set, &[form.0, width, height], form.1, || real(to, pitch, value, width, height))
    }

    fn cuMemsetD2D8Async[form = (1, LEGACY_STREAM)] | cuMemsetD2D8Async_ptsz[form = (1, PER_THREAD_STREAM)]
        | cuMemsetD2D16Async[form = (2, LEGACY_STREAM)] | cuMemsetD2D16Async_ptsz[form = (2, PER_THREAD_STREAM)]
        | cuMemsetD2D32Async[form = (4, LEGACY_STREAM)] | cuMemsetD2D32Async_ptsz[form = (4, PER_THREAD_STREAM)] (
        to: u64, pitch: u64, value: u32, width: u64, height: u64, stream: Handle,
    ) as real {
        let call = || real(to, pitch, value, width, height, stream);
        metered(Kind::Set, &[form.0, width, height], stream_or(stream, form.1), call)
    }
}
