//! Device memory. It is only counted: nothing is stored in it.

use std::collections::BTreeMap;

use super::status::*;
use super::{Out, put};
use crate::GPU_MEMORY;
use crate::process::{CURRENT, Driver, Handle, Outcome, with};

/// Pools grow and shrink by this much.
const CHUNK: u64 = 2 << 20;
/// A device's default pool has this handle plus its ordinal.
const DEFAULT_POOL: Handle = 0x100;

#[derive(Clone, Copy)]
enum Owner {
    Context(Handle),
    Pool(Handle),
    /// Physical memory, with its number of handles and mappings.
    References(u32),
}

#[derive(Clone, Copy)]
struct Block {
    /// `None` for host memory.
    device: Option<usize>,
    bytes: u64,
    owner: Owner,
}

#[derive(Clone, Copy, Default)]
struct Pool {
    device: Option<usize>,
    reserved: u64,
    used: u64,
    /// How much a free leaves reserved.
    threshold: u64,
}

#[derive(Default)]
pub struct Memory {
    last_address: u64,
    blocks: BTreeMap<u64, Block>,
    pools: BTreeMap<Handle, Pool>,
    mappings: BTreeMap<u64, u64>,
}

/// The start of `CUmemAllocationProp` and of `CUmemPoolProps`.
type Properties = [i32; 4];

fn location(driver: &Driver, properties: Option<&Properties>) -> Outcome<Option<usize>> {
    let &[_, _, kind, id] = properties.ok_or(INVALID_VALUE)?;
    (kind == 1).then(|| driver.device(id)).transpose()
}

/// Changes what this process holds on a device by `more - less`.
fn resize(driver: &mut Driver, device: Option<usize>, less: u64, more: u64) -> Outcome {
    let Some(device) = device.filter(|_| less != more) else { return Ok(()) };
    let (slot, gpu) = (driver.slot(device)?, driver.devices[device]);
    let usable = driver.shared.usable_memory;
    let mut machine = driver.shared.lock();
    if (machine.memory_used(gpu) - less).saturating_add(more) > usable {
        machine.reap_all();
        if (machine.memory_used(gpu) - less).saturating_add(more) > usable {
            return Err(OUT_OF_MEMORY);
        }
    }
    machine.clients[slot].memory = machine.clients[slot].memory - less + more;
    Ok(())
}

fn add(driver: &mut Driver, block: Block) -> u64 {
    let memory = &mut driver.objects.memory;
    let address = (1 << 44) + memory.last_address;
    memory.last_address += block.bytes.clamp(1, GPU_MEMORY).next_multiple_of(512);
    memory.blocks.insert(address, block);
    address
}

/// Takes memory that goes with a context.
pub fn take(driver: &mut Driver, context: Handle, device: usize, bytes: u64) -> Outcome<u64> {
    resize(driver, Some(device), 0, bytes)?;
    Ok(add(driver, Block { device: Some(device), bytes, owner: Owner::Context(context) }))
}

pub fn is_on_device(driver: &Driver, address: u64) -> bool {
    let block = driver.objects.memory.blocks.range(..=address).next_back();
    block.is_some_and(|(start, block)| block.device.is_some() && address - start < block.bytes)
}

fn allocate(out: Out<'_, u64>, bytes: u64) -> Outcome {
    with(|driver| {
        let device = driver.context(CURRENT.get())?.device;
        driver.unsafe_call()?;
        put(out, take(driver, CURRENT.get(), device, bytes)?)
    })
}

fn pool(driver: &mut Driver, handle: Handle) -> Outcome<&mut Pool> {
    if let Some(device) =
        handle.checked_sub(DEFAULT_POOL).filter(|&device| device < driver.devices.len())
    {
        driver
            .objects
            .memory
            .pools
            .entry(handle)
            .or_insert(Pool { device: Some(device), ..Pool::default() });
    }
    driver.objects.memory.pools.get_mut(&handle).ok_or(INVALID_VALUE)
}

/// Gives a pool a new amount in use, and keeps up to `keep` reserved beyond what that needs.
fn fit_pool(driver: &mut Driver, handle: Handle, used: u64, keep: u64) -> Outcome {
    let old = *pool(driver, handle)?;
    let reserved =
        used.checked_next_multiple_of(CHUNK).ok_or(OUT_OF_MEMORY)?.max(old.reserved.min(keep));
    resize(driver, old.device, old.reserved, reserved)?;
    *pool(driver, handle)? = Pool { reserved, used, ..old };
    Ok(())
}

fn from_pool(driver: &mut Driver, out: Out<'_, u64>, bytes: u64, handle: Handle) -> Outcome {
    let Pool { device, used, .. } = *pool(driver, handle)?;
    fit_pool(driver, handle, used.saturating_add(bytes), u64::MAX)?;
    put(out, add(driver, Block { device, bytes, owner: Owner::Pool(handle) }))
}

fn free(driver: &mut Driver, address: u64) -> Outcome {
    let block = driver.objects.memory.blocks.remove(&address).ok_or(INVALID_VALUE)?;
    match block.owner {
        Owner::Pool(handle) => {
            let Pool { used, threshold, .. } = *pool(driver, handle)?;
            fit_pool(driver, handle, used - block.bytes, threshold)
        }
        Owner::References(count @ 2..) => {
            driver
                .objects
                .memory
                .blocks
                .insert(address, Block { owner: Owner::References(count - 1), ..block });
            Ok(())
        }
        _ => resize(driver, block.device, block.bytes, 0),
    }
}

pub fn free_context(driver: &mut Driver, context: Handle) {
    let owned = |block: &Block| matches!(block.owner, Owner::Context(owner) if owner == context);
    let gone: Vec<_> =
        driver.objects.memory.blocks.extract_if(.., |_, block| owned(block)).collect();
    for (_, block) in gone {
        // Shrinking cannot fail.
        let _ = resize(driver, block.device, block.bytes, 0);
    }
}

/// Every format is taken to have four bytes a channel.
fn array(out: Out<'_, u64>, size: &[u64], format_and_channels: u64) -> Outcome {
    allocate(
        out,
        size.iter().fold(4 * (format_and_channels >> 32), |bytes, &side| {
            bytes.saturating_mul(side.max(1))
        }),
    )
}

exports! {
    fn cuMemGetInfo_v2@3020(free: Out<'_, u64>, total: Out<'_, u64>) {
        with(|driver| {
            let (device, usable) = (driver.context(CURRENT.get())?.device, driver.shared.usable_memory);
            let mut machine = driver.shared.lock();
            machine.reap_all();
            put(free, usable.saturating_sub(machine.memory_used(driver.devices[device]))).and(put(total, usable))
        })
    }

    fn cuMemAlloc_v2@3020 | cuMemAllocManaged@6000 (pointer: Out<'_, u64>, bytes: u64) {
        allocate(pointer, bytes)
    }

    fn cuMemAllocPitch_v2@3020(pointer: Out<'_, u64>, pitch: Out<'_, u64>, width: u64, height: u64) {
        let row = width.checked_next_multiple_of(512).ok_or(INVALID_VALUE)?;
        put(pitch, row).and_then(|()| allocate(pointer, row.saturating_mul(height)))
    }

    fn cuArrayCreate_v2@3020(handle: Out<'_, u64>, shape: Option<&[u64; 3]>) {
        shape.ok_or(INVALID_VALUE).and_then(|shape| array(handle, &shape[..2], shape[2]))
    }

    fn cuArray3DCreate_v2@3020 | cuMipmappedArrayCreate@5000 (handle: Out<'_, u64>, shape: Option<&[u64; 4]>) {
        shape.ok_or(INVALID_VALUE).and_then(|shape| array(handle, &shape[..3], shape[3]))
    }

    fn cuMemFree_v2@3020 | cuArrayDestroy@2000 | cuMipmappedArrayDestroy@5000 (address: u64) {
        with(|driver| driver.unsafe_call().and_then(|()| free(driver, address)))
    }

    fn cuMemFreeAsync@11020 | cuMemFreeAsync_ptsz@11020 | cuMemRelease@10020 (address: u64) {
        with(|driver| free(driver, address))
    }

    fn cuMemAllocAsync@11020 | cuMemAllocAsync_ptsz@11020 (pointer: Out<'_, u64>, bytes: u64, stream: Handle), default {
        with(|driver| {
            let stream = driver.stream(default(stream))?;
            let device = driver.context(driver.objects.streams[&stream].context)?.device;
            from_pool(driver, pointer, bytes, DEFAULT_POOL + device)
        })
    }

    fn cuMemAllocFromPoolAsync@11020 | cuMemAllocFromPoolAsync_ptsz@11020 (pointer: Out<'_, u64>, bytes: u64, pool: Handle) {
        with(|driver| from_pool(driver, pointer, bytes, pool))
    }

    fn cuDeviceGetDefaultMemPool@11020 | cuDeviceGetMemPool@11020 (pool: Out<'_, Handle>, device: i32) {
        with(|driver| put(pool, DEFAULT_POOL + driver.device(device)?))
    }

    fn cuMemPoolCreate@11020(pool: Out<'_, Handle>, properties: Option<&Properties>) {
        with(|driver| {
            let (device, handle) = (location(driver, properties)?, driver.objects.handle());
            driver.objects.memory.pools.insert(handle, Pool { device, ..Pool::default() });
            put(pool, handle)
        })
    }

    fn cuMemPoolDestroy@11020(handle: Handle) {
        with(|driver| {
            let pool = driver.objects.memory.pools.remove(&handle).ok_or(INVALID_VALUE)?;
            resize(driver, pool.device, pool.reserved, 0)
        })
    }

    fn cuMemPoolTrimTo@11020(handle: Handle, keep: u64) {
        with(|driver| pool(driver, handle).map(|pool| pool.used).and_then(|used| fit_pool(driver, handle, used, keep)))
    }

    fn cuMemPoolGetAttribute@11020(handle: Handle, attribute: i32, value: Out<'_, u64>) {
        let pool = with(|driver| pool(driver, handle).copied())?;
        match attribute {
            4 => put(value, pool.threshold),
            5 => put(value, pool.reserved),
            7 => put(value, pool.used),
            _ => Err(NOT_SUPPORTED),
        }
    }

    fn cuMemPoolSetAttribute@11020(handle: Handle, attribute: i32, value: Option<&u64>) {
        let threshold = *value.filter(|_| attribute == 4).ok_or(NOT_SUPPORTED)?;
        with(|driver| pool(driver, handle).map(|pool| pool.threshold = threshold))
    }

    fn cuMemCreate@10020(handle: Out<'_, u64>, bytes: u64, properties: Option<&Properties>) {
        with(|driver| {
            let device = location(driver, properties)?;
            resize(driver, device, 0, bytes)?;
            put(handle, add(driver, Block { device, bytes, owner: Owner::References(1) }))
        })
    }

    fn cuMemMap@10020(address: u64, _bytes: u64, _offset: u64, handle: u64) {
        with(|driver| {
            let memory = &mut driver.objects.memory;
            let Some(Block { owner: Owner::References(count), .. }) = memory.blocks.get_mut(&handle) else {
                return Err(INVALID_VALUE);
            };
            *count += 1;
            memory.mappings.insert(address, handle);
            Ok(())
        })
    }

    fn cuMemUnmap@10020(address: u64, bytes: u64) {
        with(|driver| {
            let range = address..address.saturating_add(bytes);
            let gone: Vec<_> = driver.objects.memory.mappings.extract_if(range, |_, _| true).collect();
            gone.into_iter().try_for_each(|(_, handle)| free(driver, handle))
        })
    }
}
