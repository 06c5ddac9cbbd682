//! Stream-ordered allocations, which come out of pools, and allocations inside graphs.

use super::Pointer;
use super::memory::{self, Properties};
use crate::driver::{
    self, Handle, LEGACY_STREAM, OUT_OF_MEMORY, PER_THREAD_STREAM, SUCCESS, Status, stream_or,
};
use crate::gpu::{self, Gpu};
use crate::ledger::Block;
use crate::{lock, watcher};

/// The start of `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
struct AllocationNode {
    properties: Properties,
    rest_of_properties: [u64; 9],
    access: Handle,
    access_count: usize,
    bytes: u64,
}

/// The start of `CUgraphNodeParams`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Node {
    kind: i32,
    reserved: [i32; 3],
    allocation: AllocationNode,
}

/// `None` for a pool of host memory, or one that another process owns and pays for.
fn gpu_of_pool(pool: Handle) -> Result<Option<&'static Gpu>, Status> {
    if let Some(gpu) = gpu::all().find(|gpu| lock(&gpu.ledger).has_pool(pool)) {
        return Ok(Some(gpu));
    }
    let mut devices = 0..driver::get(driver::device_count).unwrap_or(0);
    let device = devices
        .find(|&device| driver::get(|found| driver::default_pool(found, device)) == Some(pool));
    device.map_or(Ok(None), |device| gpu::open(device, watcher::pod))
}

fn from_pool(
    pool: Option<Handle>,
    pointer: Pointer<u64>,
    bytes: u64,
    stream: Handle,
    call: impl FnOnce() -> Status,
) -> Status {
    let (pool, gpu) = match (pool, pool.map_or(Ok(None), gpu_of_pool)) {
        (Some(pool), Ok(Some(gpu))) => (pool, gpu),
        (_, Err(refusal)) => return refusal,
        _ => return call(),
    };
    if !driver::is_live(stream) {
        return in_graph(gpu, bytes, call);
    }
    let mut ledger = lock(&gpu.ledger);
    let (reserved, unused) = ledger.watch_pool(pool);
    let growth = bytes.saturating_sub(unused);
    if !ledger.reserve(growth) {
        return OUT_OF_MEMORY;
    }
    let status = call();
    let grew = ledger.watch_pool(pool).0 > reserved;
    ledger.unreserve(growth);
    // A pool grows by whole chunks, and cannot always use what it has spare.
    if status == SUCCESS && grew && !ledger.within_cap() {
        pointer.read().inspect(|&pointer| _ = driver::free_async(pointer, stream));
        ledger.trim_pools();
        ledger.refresh();
        return OUT_OF_MEMORY;
    }
    status
}

/// A graph takes its memory when it is launched, which is too late to refuse. So a node must fit when it is
/// made, and what the driver then reserves for graphs is charged.
fn in_graph(gpu: &Gpu, bytes: u64, call: impl FnOnce() -> Status) -> Status {
    let mut ledger = lock(&gpu.ledger);
    ledger.watch_graphs();
    if !ledger.reserve(bytes) {
        return OUT_OF_MEMORY;
    }
    ledger.unreserve(bytes);
    drop(ledger);
    call()
}

fn add_node(node: Option<AllocationNode>, call: impl FnOnce() -> Status) -> Status {
    match node.and_then(|node| {
        Some((gpu::open(node.properties.location.device()?, watcher::pod), node.bytes))
    }) {
        Some((Ok(Some(gpu)), bytes)) => in_graph(gpu, bytes, call),
        Some((Err(refusal), _)) => refusal,
        _ => call(),
    }
}

fn allocation_in(node: Pointer<Node>) -> Option<AllocationNode> {
    const ALLOCATION: i32 = 10;
    node.read().filter(|node| node.kind == ALLOCATION).map(|node| node.allocation)
}

hooks! {
    fn cuMemAllocAsync[default = LEGACY_STREAM] | cuMemAllocAsync_ptsz[default = PER_THREAD_STREAM] (
        pointer: Pointer<u64>, bytes: u64, stream: Handle,
    ) as real {
        let used = stream_or(stream, default);
        let gpu = gpu::of_context(driver::get(|context| driver::stream_context(used, context)), watcher::pod).ok().flatten();
        let pool = gpu.and_then(|gpu| driver::get(|pool| driver::current_pool(pool, gpu.device)));
        from_pool(pool, pointer, bytes, used, || real(pointer, bytes, stream))
    }

    fn cuMemAllocFromPoolAsync[default = LEGACY_STREAM] | cuMemAllocFromPoolAsync_ptsz[default = PER_THREAD_STREAM] (
        pointer: Pointer<u64>, bytes: u64, pool: Handle, stream: Handle,
    ) as real {
        from_pool(Some(pool), pointer, bytes, stream_or(stream, default), || real(pointer, bytes, pool, stream))
    }

    // It also frees what `cuMemAlloc` gave.
    fn cuMemFreeAsync | cuMemFreeAsync_ptsz (pointer: u64, stream: Handle) as real {
        memory::free(Block::Pointer(pointer), || real(pointer, stream))
    }

    fn cuMemPoolCreate(pool: Pointer<Handle>, properties: Pointer<Properties>) as real {
        let gpu = match properties.read().and_then(|properties| properties.location.device()).map_or(Ok(None), |device| gpu::open(device, watcher::pod)) {
            Ok(gpu) => gpu,
            Err(refusal) => return refusal,
        };
        let status = real(pool, properties);
        if status == SUCCESS && let Some((gpu, pool)) = gpu.zip(pool.read()) {
            lock(&gpu.ledger).watch_pool(pool);
        }
        status
    }

    fn cuMemPoolDestroy(pool: Handle) as real {
        let Some(gpu) = gpu::all().find(|gpu| lock(&gpu.ledger).has_pool(pool)) else { return real(pool) };
        // Held over the call, so that nobody asks about a pool that has gone.
        let mut ledger = lock(&gpu.ledger);
        let status = real(pool);
        if status == SUCCESS {
            ledger.forget_pool(pool);
        }
        status
    }

    fn cuGraphAddMemAllocNode(
        node: Handle, graph: Handle, after: Handle, count: usize, parameters: Pointer<AllocationNode>,
    ) as real {
        add_node(parameters.read(), || real(node, graph, after, count, parameters))
    }

    fn cuGraphAddNode(node: Handle, graph: Handle, after: Handle, count: usize, parameters: Pointer<Node>) as real {
        add_node(allocation_in(parameters), || real(node, graph, after, count, parameters))
    }

    fn cuGraphAddNode_v2 | cuGraphAddNode_v3 (
        node: Handle, graph: Handle, after: Handle, edges: Handle, count: usize, parameters: Pointer<Node>,
    ) as real {
        add_node(allocation_in(parameters), || real(node, graph, after, edges, count, parameters))
    }
}
