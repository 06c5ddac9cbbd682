//! What the agent tells a pod of one GPU, beyond its terms: who else is at work there, and what NVML sees it hold.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use crate::MAX_PROCESSES;
use crate::clock::MS;

/// How far ahead of the GPU a pod may queue work, which cannot be called back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Nobody has had to wait for it lately.
    Deep = 0,
    /// It takes turns with others.
    Shared = 1,
    /// It borrows a GPU that a payer may want back at any moment.
    Lent = 2,
}

impl Depth {
    /// The work that one stream may hold.
    pub const fn nanos(self) -> u64 {
        match self {
            Self::Deep => 400 * MS,
            Self::Shared => 10 * MS,
            Self::Lent => MS,
        }
    }
}

/// One GPU's part at the end of the control page.
#[repr(C)]
pub struct News {
    depth: AtomicU64,
    /// The latest stretch in which other pods had work on the GPU, and how many. It ends at `u64::MAX` while it lasts.
    overlap: [AtomicU64; 2],
    others: AtomicU64,
    /// When NVML was asked for `memory`, which is by slot.
    measured_at: AtomicU64,
    memory: [AtomicU64; MAX_PROCESSES],
}

impl News {
    /// How far ahead the pod may queue.
    pub fn depth(&self) -> Depth {
        match self.depth.load(Relaxed) {
            0 => Depth::Deep,
            1 => Depth::Shared,
            _ => Depth::Lent,
        }
    }

    /// The part of a recent interval that went to other pods, if the driver shared the GPU out evenly.
    pub fn foreign(&self, interval: Range<u64>) -> u64 {
        let until = self.overlap[1].load(Relaxed);
        fence(Acquire);
        let (from, others) = (self.overlap[0].load(Relaxed), self.others.load(Relaxed));
        let shared = interval.end.min(until).saturating_sub(interval.start.max(from));
        shared - shared / others.saturating_add(1)
    }

    /// The bytes that NVML saw the process in a slot hold, at some time after `since`.
    pub fn memory(&self, slot: usize, since: u64) -> Option<u64> {
        let is_fresh = self.measured_at.load(Relaxed) > since;
        fence(Acquire);
        Some(self.memory.get(slot).filter(|_| is_fresh)?.load(Relaxed))
    }
}

#[cfg(feature = "broker")]
impl News {
    /// Whether the depth changed.
    pub(crate) fn set_depth(&self, depth: Depth) -> bool {
        self.depth.swap(depth as u64, Relaxed) != depth as u64
    }

    /// Says how many other pods have work on the GPU from now on.
    pub(crate) fn set_others(&self, others: usize, now: u64) {
        use std::sync::atomic::Ordering::SeqCst;
        let lasts = self.overlap[1].load(SeqCst) == u64::MAX;
        if others > 0 {
            self.others.store(others as u64, SeqCst);
        }
        if others > 0 && !lasts {
            self.overlap[0].store(now, SeqCst);
            self.overlap[1].store(u64::MAX, SeqCst);
        } else if others == 0 && lasts {
            self.overlap[1].store(now, SeqCst);
        }
    }

    pub(crate) fn set_memory(&self, at: u64, by_slot: impl Iterator<Item = (usize, u64)>) {
        use std::sync::atomic::Ordering::SeqCst;
        by_slot.for_each(|(slot, bytes)| self.memory[slot].store(bytes, SeqCst));
        self.measured_at.store(at, SeqCst);
    }
}
