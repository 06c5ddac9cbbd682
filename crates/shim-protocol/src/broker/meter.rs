//! Turns the counters that a pod writes into readings that can be relied on to be sane.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::GpuReading;
use crate::Uuid;
use crate::clock::MS;
use crate::usage::Account;

/// A live shim renews its forecast sooner than this.
const FORECAST_LIFE: u64 = 25 * MS;
/// Waiting time that wall time has no room for is forgotten beyond this; it would hide a later lull.
const WAIT_BACKLOG: u64 = 25 * MS;

#[derive(Default)]
struct Counter {
    reported: u64,
    forgotten: u64,
}

impl Counter {
    /// Follows `claimed` upwards, by no more than `room`. Up to `backlog` of the rest waits for later readings.
    fn follow(&mut self, claimed: u64, room: &mut u64, backlog: u64) -> Duration {
        let owed = claimed.saturating_sub(self.forgotten).saturating_sub(self.reported);
        let step = owed.min(*room);
        *room -= step;
        self.reported += step;
        self.forgotten += (owed - step).saturating_sub(backlog);
        Duration::from_nanos(self.reported)
    }
}

pub(super) struct Meter {
    read_at: u64,
    used: Counter,
    throttled: Counter,
    lease_wait: Counter,
}

impl Meter {
    pub(super) fn new(since: u64) -> Self {
        Self {
            read_at: since,
            used: Counter::default(),
            throttled: Counter::default(),
            lease_wait: Counter::default(),
        }
    }

    pub(super) fn read(&mut self, uuid: Uuid, account: &Account, now: u64) -> GpuReading {
        let mut room = now.saturating_sub(self.read_at);
        self.read_at = now;
        // Counters before the forecast: a race then reads low, which the next reading makes good.
        let (used, throttled) = (account.used.load(SeqCst), account.throttled.load(SeqCst));
        let forecast = account.forecast();
        let ahead = now.saturating_sub(forecast.at).min(FORECAST_LIFE);
        let running = ahead.min(forecast.busy_for);
        let held = if forecast.throttled { ahead - running } else { 0 };
        GpuReading {
            uuid: uuid.to_string(),
            used: self.used.follow(used.saturating_add(running), &mut room, u64::MAX),
            throttled: self.throttled.follow(
                throttled.saturating_add(held),
                &mut room,
                WAIT_BACKLOG,
            ),
            lease_wait: self.lease_wait.follow(
                account.lease_wait.load(SeqCst),
                &mut room,
                WAIT_BACKLOG,
            ),
            memory_bytes: account.memory(),
            earlier: Duration::ZERO,
        }
    }
}
