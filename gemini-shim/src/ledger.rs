//! The GPU memory that this process holds on one GPU, counted against its pod's cap.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use ration_shim_protocol::Uuid;
use ration_shim_protocol::clock::{self, MS, SECOND};

use crate::driver::{self, Device, Handle};
use crate::pod::Pod;
use crate::view::View;

const POOL_RESERVED: i32 = 5;
const POOL_USED: i32 = 7;
const GRAPH_RESERVED: i32 = 2;
/// No context is known to take more than this.
const LARGEST_CONTEXT: u64 = 1 << 30;
/// How long to wait for the agent to measure a new context.
const PATIENCE: u64 = SECOND;

/// Something that holds memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Block {
    Pointer(u64),
    Array(Handle),
    /// From `cuMemCreate`.
    Physical(u64),
}

pub struct Entry {
    bytes: u64,
    /// The context that takes it along when destroyed.
    context: Option<Handle>,
    /// Physical memory lives until every handle is released and every mapping is gone.
    references: u64,
}

pub struct Ledger {
    pod: &'static Pod,
    device: Device,
    uuid: Uuid,
    blocks: BTreeMap<Block, Entry>,
    block_bytes: u64,
    /// Physical memory by the address at which it is mapped.
    mappings: BTreeMap<u64, u64>,
    /// Pools and graphs are charged what they have reserved, since a free gives nothing back to the device.
    pools: BTreeMap<Handle, u64>,
    graphs: Option<u64>,
    /// The sum of the above, and when it or the contexts last changed.
    counted: (u64, u64),
    /// For allocations that the driver is working on.
    pending: u64,
    /// What NVML has seen beyond that: contexts, code and the driver's padding.
    unseen: u64,
    /// Whether a context has been made that `unseen` leaves out.
    is_unmeasured: bool,
    /// Whether memory has been freed since it was measured, perhaps with padding.
    may_have_shrunk: bool,
}

/// A pod's cap, and what it holds.
pub struct Budget {
    pub cap: u64,
    pub held: u64,
}

impl Budget {
    /// What the pod is told when a GPU has this much free, and in all.
    pub fn cut(&self, free: u64, total: u64) -> (u64, u64) {
        (free.min(self.cap.saturating_sub(self.held)), total.min(self.cap))
    }
}

impl Ledger {
    pub fn new(pod: &'static Pod, device: Device, uuid: Uuid) -> Self {
        Self {
            pod,
            device,
            uuid,
            blocks: BTreeMap::new(),
            block_bytes: 0,
            mappings: BTreeMap::new(),
            pools: BTreeMap::new(),
            graphs: None,
            pending: 0,
            counted: (0, clock::now()),
            unseen: 0,
            is_unmeasured: false,
            may_have_shrunk: false,
        }
    }

    /// Tells the pod what this process holds, and returns the pod's budget if it has a cap.
    fn publish(&mut self) -> Option<Budget> {
        let link = self.pod.link()?;
        let view = View::of(self.pod, self.uuid, &link)?;
        let parts =
            [self.block_bytes].into_iter().chain(self.pools.values().copied()).chain(self.graphs);
        let counted = parts.fold(0, u64::saturating_add);
        if counted != self.counted.0 {
            self.may_have_shrunk |= counted < self.counted.0;
            self.counted = (counted, view.now);
        } else if let Some(measured) = view.measured(self.counted.1).filter(|_| self.pending == 0) {
            self.unseen = measured.saturating_sub(counted);
            (self.is_unmeasured, self.may_have_shrunk) = (false, false);
        }
        view.process
            .memory
            .store(counted.saturating_add(self.pending).saturating_add(self.unseen), SeqCst);
        Some(Budget { cap: view.terms.memory_cap()?, held: view.account.memory() })
    }

    /// The same, after asking the driver about pools and graphs, which change without a call that we see.
    pub fn refresh(&mut self) -> Option<Budget> {
        if !self.pools.is_empty() || self.graphs.is_some() {
            driver::relaxed(|| {
                for (pool, reserved) in &mut self.pools {
                    *reserved =
                        driver::get(|bytes| driver::pool_attribute(*pool, POOL_RESERVED, bytes))
                            .unwrap_or(0);
                }
                if let Some(reserved) = &mut self.graphs {
                    *reserved = driver::get(|bytes| {
                        driver::graph_memory(self.device, GRAPH_RESERVED, bytes)
                    })
                    .unwrap_or(0);
                }
            });
        }
        self.publish()
    }

    /// The same, for a program that will go by it. A new context is waited for, if it could leave less than `wanted`.
    pub fn budget(&mut self, wanted: u64) -> Option<Budget> {
        let deadline = clock::now() + PATIENCE;
        loop {
            let budget = self.refresh()?;
            let is_near =
                budget.held.saturating_add(wanted).saturating_add(LARGEST_CONTEXT) > budget.cap;
            if !self.is_unmeasured || !is_near {
                return Some(budget);
            }
            let link = self.pod.link()?;
            let view = View::of(self.pod, self.uuid, &link)?;
            self.is_unmeasured = view.is_measured() && view.now < deadline;
            if self.is_unmeasured {
                link.control().wait(link.control().changes(), 5 * MS);
            }
        }
    }

    pub fn add_context(&mut self) {
        (self.counted.1, self.is_unmeasured) = (clock::now(), true);
    }

    pub fn within_cap(&mut self) -> bool {
        self.refresh().is_none_or(|budget| budget.held <= budget.cap)
    }

    /// Sets `bytes` aside if they fit. They are published before the sum is read, so two processes cannot both
    /// take the last of the cap.
    pub fn reserve(&mut self, bytes: u64) -> bool {
        // A figure that may be too high is measured again before it causes a refusal.
        if self.may_have_shrunk
            && let Some(Budget { cap, held }) = self.refresh()
        {
            let excess = held.saturating_add(bytes).saturating_sub(cap);
            self.is_unmeasured |=
                (1..=self.unseen).contains(&excess) && std::mem::take(&mut self.may_have_shrunk);
        }
        if self.is_unmeasured {
            self.budget(bytes);
        }
        let Some(pending) = self.pending.checked_add(bytes) else { return false };
        self.pending = pending;
        let fits = bytes == 0 || self.within_cap() || {
            self.trim_pools();
            self.within_cap()
        };
        if !fits {
            self.unreserve(bytes);
        }
        fits
    }

    pub fn unreserve(&mut self, bytes: u64) {
        self.pending -= bytes;
        self.publish();
    }

    /// The driver would do this before it ran out of memory.
    pub fn trim_pools(&self) {
        for pool in self.pools.keys() {
            driver::relaxed(|| driver::trim_pool(*pool, 0));
        }
    }

    /// The caller publishes.
    pub fn add(&mut self, block: Block, bytes: u64, context: Option<Handle>) {
        let replaced = self.blocks.insert(block, Entry { bytes, context, references: 1 });
        self.block_bytes = self.block_bytes - replaced.map_or(0, |entry| entry.bytes) + bytes;
    }

    pub fn holds(&self, block: Block) -> bool {
        self.blocks.contains_key(&block)
    }

    pub fn retain(&mut self, block: Block) {
        self.blocks.entry(block).and_modify(|entry| entry.references += 1);
    }

    /// Takes a block off the books while it is being freed, though its bytes still count. Returns `None` if it is
    /// not ours, or has other references.
    pub fn begin_free(&mut self, block: Block) -> Option<Entry> {
        let entry = self.blocks.get_mut(&block)?;
        if entry.references > 1 {
            entry.references -= 1;
            return None;
        }
        self.blocks.remove(&block)
    }

    pub fn end_free(&mut self, block: Block, entry: Entry, freed: bool) {
        if freed {
            self.block_bytes -= entry.bytes;
            self.publish();
        } else {
            self.blocks.insert(block, entry);
        }
    }

    pub fn map(&mut self, address: u64, handle: u64) {
        if self.holds(Block::Physical(handle)) {
            self.retain(Block::Physical(handle));
            self.mappings.insert(address, handle);
        }
    }

    pub fn unmap(&mut self, address: u64, bytes: u64) {
        let gone: Vec<_> =
            self.mappings.extract_if(address..address.saturating_add(bytes), |_, _| true).collect();
        for block in gone.into_iter().map(|(_, handle)| Block::Physical(handle)) {
            if let Some(entry) = self.begin_free(block) {
                self.end_free(block, entry, true);
            }
        }
    }

    pub fn forget_context(&mut self, context: Handle) {
        let gone = self.blocks.extract_if(.., |_, entry| entry.context == Some(context));
        self.block_bytes -= gone.map(|(_, entry)| entry.bytes).sum::<u64>();
        // What any other contexts take is measured again.
        self.unseen = 0;
        self.add_context();
        self.refresh();
    }

    pub fn has_pool(&self, pool: Handle) -> bool {
        self.pools.contains_key(&pool)
    }

    /// Starts to follow a pool, and returns what it has reserved and how much of that is unused.
    pub fn watch_pool(&mut self, pool: Handle) -> (u64, u64) {
        let attribute =
            |which| driver::get(|bytes| driver::pool_attribute(pool, which, bytes)).unwrap_or(0);
        let (reserved, used) = driver::relaxed(|| (attribute(POOL_RESERVED), attribute(POOL_USED)));
        self.pools.insert(pool, reserved);
        (reserved, reserved.saturating_sub(used))
    }

    pub fn forget_pool(&mut self, pool: Handle) {
        self.pools.remove(&pool);
        self.publish();
    }

    pub fn watch_graphs(&mut self) {
        self.graphs.get_or_insert(0);
    }
}
