//! Scenarios about memory. The pod has a cap of 64 MiB.

use gpu_probe::{Handle, Outcome, call, cu, export, memory_info, open, stream};

const MIB: u64 = 1 << 20;
const CAP: u64 = 64 * MIB;
const OUT_OF_MEMORY: i32 = 2;
/// Four bytes in one channel.
const FLOAT: u64 = 1 << 32 | 0x20;

/// `CUmemAllocationProp` or `CUmemPoolProps`, for pinned memory on device 0 or on the host.
fn properties(on_device: bool) -> [i32; 22] {
    let mut properties = [0; 22];
    (properties[0], properties[2]) = (1, if on_device { 1 } else { 2 });
    properties
}

/// Each way to get 40 MiB works once, fails the second time, and works again after a free.
pub fn every_allocator() -> Outcome {
    const SIZE: u64 = 40 * MIB;
    open(0)?;
    let (mut total, mut pool, stream) = (0u64, 0 as Handle, stream()?);
    cu!(cuDeviceTotalMem_v2(&raw mut total, 0));
    assert_eq!((total, memory_info()?), (CAP, (CAP, CAP)));
    let on_device = properties(true);
    cu!(cuMemPoolCreate(&raw mut pool, &on_device));
    // This pool keeps what is freed, until somebody else needs it.
    cu!(cuMemPoolSetAttribute(pool, 4, &u64::MAX));
    let (flat, solid) = ([MIB, 10, FLOAT], [MIB, 5, 2, FLOAT, 0]);
    let allocate = |name: &str, out: &mut u64| -> Outcome<i32> {
        let entry = export(name)?;
        Ok(match name {
            "cuMemAlloc_v2" => call!(entry, out, SIZE),
            "cuMemAllocManaged" => call!(entry, out, SIZE, 1),
            "cuMemAllocPitch_v2" => call!(entry, out, &mut 0u64, MIB - 100, 40u64, 4),
            "cuMemAllocAsync" | "cuMemAllocAsync_ptsz" => call!(entry, out, SIZE, stream),
            "cuMemAllocFromPoolAsync" => call!(entry, out, SIZE, pool, stream),
            "cuMemCreate" => call!(entry, out, SIZE, &on_device, 0u64),
            "cuArrayCreate_v2" => call!(entry, out, &flat),
            "cuArray3DCreate_v2" => call!(entry, out, &solid),
            _ => call!(entry, out, &solid, 1),
        })
    };
    for (name, free) in [
        ("cuMemAllocFromPoolAsync", "cuMemFreeAsync"),
        ("cuMemAlloc_v2", "cuMemFree_v2"),
        ("cuMemAllocManaged", "cuMemFreeAsync"),
        ("cuMemAllocPitch_v2", "cuMemFree_v2"),
        ("cuMemAllocAsync", "cuMemFreeAsync"),
        ("cuMemAllocAsync_ptsz", "cuMemFree_v2"),
        ("cuMemCreate", "cuMemRelease"),
        ("cuArrayCreate_v2", "cuArrayDestroy"),
        ("cuArray3DCreate_v2", "cuArrayDestroy"),
        ("cuMipmappedArrayCreate", "cuMipmappedArrayDestroy"),
    ] {
        for _ in 0..2 {
            let mut block = 0;
            assert_eq!(allocate(name, &mut block)?, 0, "{name}");
            assert_eq!(memory_info()?, (CAP - SIZE, CAP), "{name}");
            assert_eq!(allocate(name, &mut 0)?, OUT_OF_MEMORY, "{name}");
            assert_eq!(call!(export(free)?, block, stream), 0, "{free}");
        }
    }
    assert_eq!(call!(export("cuMemAlloc_v2")?, &mut 0u64, u64::MAX), OUT_OF_MEMORY);
    assert_eq!(memory_info()?, (CAP, CAP));
    Ok(())
}

/// Host memory far over the cap, from a thread that has no context.
pub fn host_memory() -> Outcome {
    open(0)?;
    let create = || -> Outcome {
        cu!(cuMemCreate(&mut 0u64, 4 * CAP, &properties(false), 0u64));
        assert_eq!(
            call!(export("cuMemCreate")?, &mut 0u64, 4 * CAP, &properties(true), 0u64),
            OUT_OF_MEMORY
        );
        Ok(())
    };
    std::thread::spawn(create).join().expect("the thread")?;
    assert_eq!(memory_info()?, (CAP, CAP));
    Ok(())
}

pub fn async_cycles() -> Outcome {
    open(0)?;
    let stream = stream()?;
    cu!(cuMemAlloc_v2(&mut 0u64, MIB));
    for cycle in 0..10_000 {
        let mut pointer = 0u64;
        cu!(cuMemAllocAsync(&raw mut pointer, 1 + cycle * 4099, stream));
        cu!(cuMemFreeAsync(pointer, stream));
    }
    // It fits, but the pool's whole chunks would not.
    assert_eq!(call!(export("cuMemAllocAsync")?, &mut 0u64, CAP - MIB - 1, stream), OUT_OF_MEMORY);
    assert_eq!(memory_info()?, (CAP - MIB, CAP));
    Ok(())
}

/// Physical memory is charged until it is both released and unmapped.
pub fn mapped() -> Outcome {
    open(0)?;
    let (mut handle, address) = (0u64, 1u64 << 40);
    cu!(cuMemCreate(&raw mut handle, 8 * MIB, &properties(true), 0u64));
    cu!(cuMemMap(address, 8 * MIB, 0u64, handle, 0u64));
    cu!(cuMemRelease(handle));
    assert_eq!(memory_info()?.0, CAP - 8 * MIB);
    cu!(cuMemUnmap(address, 8 * MIB));
    assert_eq!(memory_info()?.0, CAP);
    Ok(())
}

/// Asks NVML before CUDA has started, while a sibling holds 40 MiB. A child then prints the share that it gets.
pub fn nvml_then_fork(uuid: &str) -> Outcome {
    assert_eq!(gpu_probe::nvml_memory(uuid)?, [(CAP - 40 * MIB, CAP); 2]);
    // SAFETY: this process has one thread, and the status is not asked for.
    if unsafe { libc::fork() != 0 && libc::wait(std::ptr::null_mut()) != 0 } {
        return Ok(());
    }
    open(0)?;
    let (kernel, start) = (gpu_probe::Kernel::load(c"work")?, std::time::Instant::now());
    (0..700).try_for_each(|_| kernel.launch(0, [1_000_000]))?;
    gpu_probe::synchronize()?;
    println!("{}", 0.7 / start.elapsed().as_secs_f64());
    Ok(())
}
