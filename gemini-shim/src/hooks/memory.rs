//! Allocations whose size is known at the call, and the functions that report free memory.

use super::Pointer;
use crate::driver::{self, Device, Handle, OUT_OF_MEMORY, SUCCESS, Status};
use crate::gpu::{self, Gpu};
use crate::ledger::Block;
use crate::{lock, watcher};

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Location {
    kind: i32,
    id: [u8; 4],
}

impl Location {
    /// `None` for host memory.
    pub fn device(self) -> Option<Device> {
        const DEVICE: i32 = 1;
        const PART_OF_DEVICE: i32 = 6;
        match self.kind {
            DEVICE => Some(Device::from_ne_bytes(self.id)),
            PART_OF_DEVICE => Some(self.id[0].into()),
            _ => None,
        }
    }
}

/// The start of both `CUmemAllocationProp` and `CUmemPoolProps`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Properties {
    kind: i32,
    handle_types: i32,
    pub location: Location,
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Flat {
    size: [u64; 2],
    format: u32,
    channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Solid {
    size: [u64; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

/// The driver's padding is not known, and video and compressed formats count as one byte a channel.
fn array_bytes(size: &[u64], format: u32, channels: u32) -> u64 {
    let channel = match format {
        0x03 | 0x0a | 0x20 => 4,
        0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 2,
        _ => 1,
    };
    size.iter()
        .fold(channel * u64::from(channels), |bytes, &side| bytes.saturating_mul(side.max(1)))
}

impl Solid {
    fn bytes(self, levels: u32) -> u64 {
        const BACKED_LATER: u32 = 0x40 | 0x80;
        const LAYERED: u32 = 0x01 | 0x04;
        let [width, height, depth] = self.size;
        let level = |n: u32| {
            let depth = if self.flags & LAYERED == 0 { depth >> n } else { depth };
            array_bytes(&[width >> n, height >> n, depth], self.format, self.channels)
        };
        if self.flags & BACKED_LATER == 0 {
            (0..levels.clamp(1, 32)).map(level).fold(0, u64::saturating_add)
        } else {
            0
        }
    }
}

/// Sets `bytes` aside, calls the driver, and records the block that `made` then finds, with its real size.
fn allocate(
    gpu: Result<Option<&Gpu>, Status>,
    context: Option<Handle>,
    bytes: u64,
    call: impl FnOnce() -> Status,
    made: impl FnOnce() -> Option<(Block, u64)>,
) -> Status {
    let gpu = match gpu {
        Ok(Some(gpu)) => gpu,
        Ok(None) => return call(),
        Err(refusal) => return refusal,
    };
    if !lock(&gpu.ledger).reserve(bytes) {
        return OUT_OF_MEMORY;
    }
    let status = call();
    let mut ledger = lock(&gpu.ledger);
    if let Some((block, bytes)) = (status == SUCCESS).then(made).flatten() {
        ledger.add(block, bytes, context);
    }
    ledger.unreserve(bytes);
    status
}

fn in_context(
    bytes: u64,
    call: impl FnOnce() -> Status,
    made: impl FnOnce() -> Option<(Block, u64)>,
) -> Status {
    let context = driver::current_context();
    allocate(gpu::of_context(context, watcher::pod), context, bytes, call, made)
}

/// The block is written off first. A free waits for the GPU, so the ledger cannot be held over it, and once it
/// returns another thread may be given the same address.
pub fn free(block: Block, call: impl FnOnce() -> Status) -> Status {
    let Some(gpu) = gpu::all().find(|gpu| lock(&gpu.ledger).holds(block)) else { return call() };
    let Some(entry) = lock(&gpu.ledger).begin_free(block) else { return call() };
    let status = call();
    lock(&gpu.ledger).end_free(block, entry, status == SUCCESS);
    status
}

fn cap(device: Device) -> Option<u64> {
    let uuid = driver::uuid(device)?;
    watcher::pod()?.link()?.control().terms(uuid)?.memory_cap()
}

hooks! {
    fn cuMemAlloc_v2(pointer: Pointer<u64>, bytes: u64) as real {
        in_context(bytes, || real(pointer, bytes), || Some((Block::Pointer(pointer.read()?), bytes)))
    }

    fn cuMemAllocManaged(pointer: Pointer<u64>, bytes: u64, flags: u32) as real {
        in_context(bytes, || real(pointer, bytes, flags), || Some((Block::Pointer(pointer.read()?), bytes)))
    }

    fn cuMemAllocPitch_v2(pointer: Pointer<u64>, pitch: Pointer<u64>, width: u64, height: u64, element: u32) as real {
        let likely_pitch = width.checked_next_multiple_of(512).unwrap_or(width);
        let made = || Some((Block::Pointer(pointer.read()?), pitch.read()?.saturating_mul(height)));
        in_context(likely_pitch.saturating_mul(height), || real(pointer, pitch, width, height, element), made)
    }

    fn cuMemFree_v2(pointer: u64) as real {
        free(Block::Pointer(pointer), || real(pointer))
    }

    fn cuArrayCreate_v2(array: Pointer<Handle>, shape: Pointer<Flat>) as real {
        let bytes = shape.read().map_or(0, |shape| array_bytes(&shape.size, shape.format, shape.channels));
        in_context(bytes, || real(array, shape), || Some((Block::Array(array.read()?), bytes)))
    }

    fn cuArray3DCreate_v2(array: Pointer<Handle>, shape: Pointer<Solid>) as real {
        let bytes = shape.read().map_or(0, |shape| shape.bytes(1));
        in_context(bytes, || real(array, shape), || Some((Block::Array(array.read()?), bytes)))
    }

    fn cuMipmappedArrayCreate(array: Pointer<Handle>, shape: Pointer<Solid>, levels: u32) as real {
        let bytes = shape.read().map_or(0, |shape| shape.bytes(levels));
        in_context(bytes, || real(array, shape, levels), || Some((Block::Array(array.read()?), bytes)))
    }

    fn cuArrayDestroy | cuMipmappedArrayDestroy (array: Handle) as real {
        free(Block::Array(array), || real(array))
    }

    fn cuMemCreate(handle: Pointer<u64>, bytes: u64, properties: Pointer<Properties>, flags: u64) as real {
        let gpu = properties.read().and_then(|properties| properties.location.device()).map_or(Ok(None), |device| gpu::open(device, watcher::pod));
        let made = || Some((Block::Physical(handle.read()?), bytes));
        allocate(gpu, None, bytes, || real(handle, bytes, properties, flags), made)
    }

    fn cuMemRelease(handle: u64) as real {
        free(Block::Physical(handle), || real(handle))
    }

    fn cuMemRetainAllocationHandle(handle: Pointer<u64>, address: Handle) as real {
        let status = real(handle, address);
        if status == SUCCESS && let Some(handle) = handle.read() {
            gpu::all().for_each(|gpu| lock(&gpu.ledger).retain(Block::Physical(handle)));
        }
        status
    }

    fn cuMemMap(address: u64, bytes: u64, offset: u64, handle: u64, flags: u64) as real {
        let status = real(address, bytes, offset, handle, flags);
        if status == SUCCESS {
            gpu::all().for_each(|gpu| lock(&gpu.ledger).map(address, handle));
        }
        status
    }

    fn cuMemUnmap(address: u64, bytes: u64) as real {
        // Held over the call, since the driver may then give a freed handle's number to another thread.
        let mut ledgers: Vec<_> = gpu::all().map(|gpu| lock(&gpu.ledger)).collect();
        let status = real(address, bytes);
        if status == SUCCESS {
            ledgers.iter_mut().for_each(|ledger| ledger.unmap(address, bytes));
        }
        status
    }

    fn cuMemGetInfo_v2(free: Pointer<u64>, total: Pointer<u64>) as real {
        let status = real(free, total);
        if status == SUCCESS
            && let Ok(Some(gpu)) = gpu::of_context(driver::current_context(), watcher::pod)
            && let Some(budget) = lock(&gpu.ledger).budget(u64::MAX)
        {
            let own = budget.cut(free.read().unwrap_or(0), total.read().unwrap_or(0));
            free.write(own.0);
            total.write(own.1);
        }
        status
    }

    fn cuDeviceTotalMem_v2(total: Pointer<u64>, device: Device) as real {
        let status = real(total, device);
        if status == SUCCESS && let Some(cap) = cap(device) {
            total.write(total.read().unwrap_or(0).min(cap));
        }
        status
    }
}
