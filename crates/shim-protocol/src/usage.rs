//! The page that a pod's processes write: their shared bucket, counters and claims.
//!
//! The agent takes nothing in it on trust, and never indexes by a value from it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicU64};

use crate::clock::{MS, US};
use crate::mapping::Page;
use crate::timeline::Timeline;
use crate::uuid::UuidCell;
use crate::{MAX_GPUS, MAX_PROCESSES, Uuid};

/// A claim lapses unless renewed this often, since a stopped process gives no other sign.
pub const CLAIM_LIFE: u64 = 20 * MS;

/// The usage page.
#[repr(C)]
pub struct Usage {
    pub(crate) uuids: [UuidCell; MAX_GPUS],
    pub(crate) accounts: [Account; MAX_GPUS],
    /// For each account, the GPU time on the pages of earlier agents.
    pub(crate) earlier: [AtomicU64; MAX_GPUS],
}

// SAFETY: atomics of eight bytes only.
unsafe impl Page for Usage {}

impl Usage {
    /// Finds or opens the pod's account for a GPU, and returns its row; `None` if all rows are taken.
    pub fn open(&self, uuid: Uuid) -> Option<usize> {
        self.uuids.iter().position(|cell| cell.claim(uuid))
    }

    /// Brings the totals on an earlier agent's page over to this one, so that the time in which no agent
    /// ran can be counted. Every process of the pod may do so.
    pub fn carry_on_from(&self, old: &Self) {
        for (from, uuid) in old.uuids.iter().map_while(UuidCell::get).enumerate() {
            let used = old.accounts[from].used.load(SeqCst);
            let total = used.saturating_add(old.earlier[from].load(SeqCst));
            self.open(uuid).map(|row| self.earlier[row].fetch_max(total, SeqCst));
        }
    }

    /// The accounts that have been opened.
    pub fn opened(&self) -> impl Iterator<Item = &Account> {
        self.uuids.iter().map_while(UuidCell::get).zip(&self.accounts).map(|(_, account)| account)
    }

    /// The pod's account for a GPU, if it has opened one.
    pub fn find(&self, uuid: Uuid) -> Option<&Account> {
        self.account(self.uuids.iter().position(|cell| cell.get() == Some(uuid))?)
    }

    /// The account in a row.
    pub fn account(&self, row: usize) -> Option<&Account> {
        self.accounts.get(row)
    }
}

/// One pod's use of one GPU. Times are nanoseconds.
#[repr(C)]
pub struct Account {
    /// GPU time so far.
    pub used: AtomicU64,
    /// Time so far in which the limit held a launch back and the pod ran nothing.
    pub throttled: AtomicU64,
    /// The same for another pod's lease.
    pub lease_wait: AtomicU64,
    forecast: AtomicU64,
    /// The bucket: GPU time in hand, or owed if negative.
    pub level: AtomicI64,
    /// When the bucket was last refilled.
    pub refilled_at: AtomicU64,
    /// When a thread last waited for the lease.
    pub waited_at: AtomicU64,
    /// Counts the launches that the limit has admitted.
    pub round: AtomicU64,
    /// When the pod's oldest running kernel started.
    pub oldest_start: AtomicU64,
    /// When that kernel was last seen to be running.
    pub oldest_seen: AtomicU64,
    /// The instants counted in `used`.
    pub busy: Timeline,
    /// The instants counted in `throttled` or `lease_wait`.
    pub held: Timeline,
    /// By the slot that the agent gave each process.
    pub processes: [Process; MAX_PROCESSES],
}

/// One process's part in an account.
#[repr(C)]
pub struct Process {
    /// Bytes of GPU memory.
    pub memory: AtomicU64,
    /// When it last claimed to have work in flight, or zero.
    pub working_at: AtomicU64,
    /// When it last claimed to be waiting for the lease, or zero.
    pub wanting_at: AtomicU64,
}

/// What the counters will do after their last update. It lets a reading be exact to much less than the
/// shim's polling interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forecast {
    /// When the counters were brought up to date.
    pub at: u64,
    /// How long the work in flight will run.
    pub busy_for: u64,
    /// Whether the limit holds the pod after that.
    pub throttled: bool,
}

impl Account {
    /// The bytes that all of the pod's processes hold.
    pub fn memory(&self) -> u64 {
        self.processes
            .iter()
            .fold(0, |sum, process| sum.saturating_add(process.memory.load(SeqCst)))
    }

    /// Stores a forecast in one word, to the microsecond.
    pub fn set_forecast(&self, forecast: Forecast) {
        let busy_for = (forecast.busy_for / US).min(0x7fff);
        self.forecast.store(
            (forecast.at / US) << 16 | busy_for << 1 | u64::from(forecast.throttled),
            Relaxed,
        );
    }

    /// The last forecast.
    pub fn forecast(&self) -> Forecast {
        let word = self.forecast.load(Relaxed);
        Forecast {
            at: (word >> 16) * US,
            busy_for: (word >> 1 & 0x7fff) * US,
            throttled: word & 1 != 0,
        }
    }
}
