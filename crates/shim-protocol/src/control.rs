//! The page that only the agent writes: a pod's limits, memory caps and leases.
//!
//! Shims map it read-only, where only relaxed atomic loads are sound; fences give the ordering.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use crate::mapping::Page;
use crate::news::News;
use crate::{MAX_GPUS, Uuid, VERSION, clock};

/// A part of one GPU's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(u64);

impl Share {
    /// All of the GPU. Shares count millionths of this.
    pub const WHOLE: Self = Self(1_000_000);
    /// A limit of zero would hang the pod.
    const LEAST: Self = Self(1_000);

    /// The nearest share between 0.1% and all of the GPU.
    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "saturates; NaN gives zero"
    )]
    pub fn from_fraction(fraction: f64) -> Self {
        Self::clamped((fraction * 1e6).round() as u64)
    }

    fn clamped(millionths: u64) -> Self {
        Self(millionths).clamp(Self::LEAST, Self::WHOLE)
    }

    /// The GPU time that this share earns in `wall` nanoseconds.
    pub fn of(self, wall: u64) -> u64 {
        wall.saturating_mul(self.0) / Self::WHOLE.0
    }

    /// How long the GPU can run flat out on `gpu` nanoseconds in hand, and on what this share earns meanwhile.
    pub fn time_to_spend(self, gpu: u64) -> u64 {
        gpu.saturating_mul(Self::WHOLE.0).checked_div(Self::WHOLE.0 - self.0).unwrap_or(u64::MAX)
    }

    /// How long this share takes to earn `gpu` nanoseconds.
    pub fn time_to_earn(self, gpu: u64) -> u64 {
        gpu.saturating_mul(Self::WHOLE.0) / self.0
    }
}

/// Whether it is a pod's turn on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    /// Launch nothing but a short request, and tell the agent when the work in flight is done.
    Closed = 0,
    /// Launch, but others wait, work or borrow: tell the agent on starting, and when idle.
    Contended = 1,
    /// Launch; nobody waits.
    Standing = 2,
}

/// The control page.
#[repr(C)]
pub struct Control {
    /// A futex that counts changes.
    changes: AtomicU32,
    version: AtomicU32,
    pub(crate) flags: AtomicU64,
    /// When the last heartbeat runs out.
    pub(crate) alive_until: AtomicU64,
    /// For a GPU that has no row yet.
    pub(crate) default: Terms,
    pub(crate) rows: [Row; MAX_GPUS],
    /// For each row.
    news: [News; MAX_GPUS],
}

// SAFETY: atomics only, with no padding.
unsafe impl Page for Control {}

pub(crate) const RELEASED: u64 = 1;
pub(crate) const BLOCK_ON_SYNC: u64 = 2;
pub(crate) const ANY_GPU: u64 = 4;
pub(crate) const MEASURES: u64 = 32;

#[repr(C)]
pub(crate) struct Row {
    /// Set last, once the rest is in place.
    pub(crate) ready: AtomicU64,
    pub(crate) uuid: [AtomicU64; 2],
    pub(crate) terms: Terms,
}

/// What a pod may do on one GPU.
#[repr(C)]
pub struct Terms {
    limit: AtomicU64,
    resting: AtomicU64,
    memory_cap: AtomicU64,
    lease: AtomicU64,
}

/// A load that no other access is reordered around.
fn load(cell: &AtomicU64) -> u64 {
    fence(SeqCst);
    let value = cell.load(Relaxed);
    fence(Acquire);
    value
}

impl Terms {
    /// The limit while the agent steers.
    pub fn limit(&self) -> Share {
        Share::clamped(self.limit.load(Relaxed))
    }

    /// The limit while it does not.
    pub fn resting(&self) -> Share {
        Share::clamped(self.resting.load(Relaxed))
    }

    /// The most bytes that the pod may hold.
    pub fn memory_cap(&self) -> Option<u64> {
        Some(self.memory_cap.load(Relaxed)).filter(|&cap| cap != u64::MAX)
    }

    /// The pod's turn. A shim publishes its claim and then reads this; the agent closes the lease and then
    /// reads the claims; so one of them always sees the other.
    pub fn lease(&self) -> Lease {
        match load(&self.lease) {
            1 => Lease::Contended,
            2 => Lease::Standing,
            _ => Lease::Closed,
        }
    }
}

impl Control {
    /// The terms for a GPU, or `None` if the pod may not use it.
    pub fn terms(&self, uuid: Uuid) -> Option<&Terms> {
        self.row(uuid).or((self.flags.load(Relaxed) & ANY_GPU != 0).then_some(&self.default))
    }

    /// Whether the pod may use no GPU at all.
    pub fn allows_no_gpu(&self) -> bool {
        self.flags.load(Relaxed) & ANY_GPU == 0 && self.rows[0].ready.load(Relaxed) == 0
    }

    fn position(&self, uuid: Uuid) -> Option<usize> {
        self.rows.iter().take_while(|row| row.ready.load(Relaxed) != 0).position(|row| {
            fence(Acquire);
            row.uuid.each_ref().map(|half| half.load(Relaxed)) == uuid.halves()
        })
    }

    pub(crate) fn row(&self, uuid: Uuid) -> Option<&Terms> {
        self.position(uuid).map(|index| &self.rows[index].terms)
    }

    /// The news of a GPU, once the agent has seen the pod open it.
    pub fn news(&self, uuid: Uuid) -> Option<&News> {
        self.position(uuid).map(|index| &self.news[index])
    }

    /// Whether the agent's heartbeat still holds.
    pub fn alive(&self, now: u64) -> bool {
        now < self.alive_until.load(Relaxed)
    }

    /// Whether the pod has been removed from Ration.
    pub fn released(&self) -> bool {
        self.flags.load(Relaxed) & RELEASED != 0
    }

    /// Whether contexts should sleep, not spin, while they wait for the GPU.
    pub fn block_on_sync(&self) -> bool {
        self.flags.load(Relaxed) & BLOCK_ON_SYNC != 0
    }

    /// Whether the agent has NVML, and so will say how much memory each process holds.
    pub fn measures(&self) -> bool {
        self.flags.load(Relaxed) & MEASURES != 0
    }

    /// A count to read before the terms, and to pass to [`Self::wait`].
    pub fn changes(&self) -> u32 {
        let changes = self.changes.load(Relaxed);
        fence(Acquire);
        changes
    }

    /// Sleeps for `nanos`, or until the terms change.
    pub fn wait(&self, changes: u32, nanos: u64) {
        let timeout = clock::timespec(nanos);
        // SAFETY: both pointers are valid for the call, which writes through neither.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                self.changes.as_ptr(),
                libc::FUTEX_WAIT,
                changes,
                &raw const timeout,
            )
        };
    }

    /// What a saved copy holds. Without the heartbeat, it means the resting limits.
    fn saved_cells(&self) -> impl Iterator<Item = &AtomicU64> {
        fn cells(terms: &Terms) -> [&AtomicU64; 2] {
            [&terms.resting, &terms.memory_cap]
        }
        let rows = self
            .rows
            .iter()
            .flat_map(|row| [&row.ready].into_iter().chain(&row.uuid).chain(cells(&row.terms)));
        [&self.flags].into_iter().chain(cells(&self.default)).chain(rows)
    }

    /// Fills a private page from a saved copy, if that is whole and of this version.
    pub(crate) fn restore(&self, bytes: &[u8]) -> bool {
        let Some(body) = bytes.strip_prefix(&VERSION.to_le_bytes()) else { return false };
        if body.len() != self.saved_cells().count() * 8 {
            return false;
        }
        for (cell, word) in self.saved_cells().zip(body.as_chunks().0) {
            cell.store(u64::from_le_bytes(*word), Relaxed);
        }
        true
    }
}

#[cfg(feature = "broker")]
impl Control {
    pub(crate) fn init(&self, flags: u64) {
        self.version.store(VERSION, SeqCst);
        self.flags.store(flags, SeqCst);
    }

    pub(crate) fn set_flag(&self, flag: u64, is_set: bool) {
        match is_set {
            true => self.flags.fetch_or(flag, SeqCst),
            false => self.flags.fetch_and(!flag, SeqCst),
        };
    }

    /// Gives a GPU a row with the default limits, unless the table is full. One thread at a time may call it.
    pub(crate) fn add_row(&self, uuid: Uuid, memory_cap: Option<u64>) -> Option<&Terms> {
        let row = self.rows.iter().find(|row| row.ready.load(SeqCst) == 0)?;
        row.terms.set_limits(self.default.limit(), self.default.resting());
        row.terms.set_memory_cap(memory_cap);
        for (cell, half) in row.uuid.iter().zip(uuid.halves()) {
            cell.store(half, SeqCst);
        }
        row.ready.store(1, SeqCst);
        Some(&row.terms)
    }

    /// Wakes every thread in [`Self::wait`].
    pub(crate) fn announce(&self) {
        self.changes.fetch_add(1, SeqCst);
        // SAFETY: the address is valid for the call.
        unsafe {
            libc::syscall(libc::SYS_futex, self.changes.as_ptr(), libc::FUTEX_WAKE, i32::MAX)
        };
    }

    pub(crate) fn save(&self) -> Vec<u8> {
        let lasting = |cell: &AtomicU64| match std::ptr::eq(cell, &self.flags) {
            true => cell.load(SeqCst) & !MEASURES,
            false => cell.load(SeqCst),
        };
        let body = self.saved_cells().flat_map(|cell| lasting(cell).to_le_bytes());
        VERSION.to_le_bytes().into_iter().chain(body).collect()
    }
}

#[cfg(feature = "broker")]
impl Terms {
    /// Whether the limit changed.
    pub(crate) fn set_limits(&self, limit: Share, resting: Share) -> bool {
        self.resting.store(resting.0, SeqCst);
        self.limit.swap(limit.0, SeqCst) != limit.0
    }

    pub(crate) fn set_memory_cap(&self, cap: Option<u64>) {
        self.memory_cap.store(cap.unwrap_or(u64::MAX), SeqCst);
    }

    /// Whether the lease changed.
    pub(crate) fn set_lease(&self, lease: Lease) -> bool {
        self.lease.swap(lease as u64, SeqCst) != lease as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_gives_a_usable_share() {
        for fraction in [0.0, -1.0, f64::NAN, f64::NEG_INFINITY, 1e-300] {
            assert_eq!(Share::from_fraction(fraction), Share::LEAST);
        }
        assert_eq!(Share::from_fraction(f64::INFINITY), Share::WHOLE);
        assert_eq!(Share::from_fraction(0.3).of(1000), 300);
        assert_eq!(Share::from_fraction(0.3).time_to_earn(300), 1000);
    }

    #[test]
    fn a_new_layout_needs_a_new_version() {
        assert_eq!(
            (
                VERSION,
                std::mem::offset_of!(Control, news),
                std::mem::offset_of!(crate::usage::Usage, earlier)
            ),
            (1, 952, 624_256)
        );
    }
}
