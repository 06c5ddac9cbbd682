//! Reading a pod, and changing its limits, only when that matters.

use std::time::Duration;

use super::{Mode, Pod};
use crate::lane::{LONGEST_GAP_S, Lane, RECENT_S};
use crate::ledger::Ledger;
use crate::policies::horizon;
use crate::share::{Bid, Kind};
use crate::terms::PolicyKind;

/// The fraction by which a limit may be off before it is worth a write. Every write of a quota
/// refills the kernel's bucket, and takes a lock that the whole host shares.
const DEAD_BAND: f64 = 0.2;
/// The same where the queue cannot make up for the error: the bank is full, or the node is short.
const NARROW_DEAD_BAND: f64 = 0.02;

/// The ticks that a pod has been left out of.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Unread {
    pub(super) time: Duration,
    /// The income in that time, and the part of it that the bank had room for. The use may all have
    /// come at the end, so the rest cannot pay for it.
    pub(super) earned: f64,
    pub(super) kept: f64,
    /// The CPU that the host has used meanwhile and no other pod accounts for, in percent-seconds.
    host_used: f64,
    /// The price of that, or of the pod's limit and one refill if that is less.
    pub(super) most_spent: f64,
    skips_this_tick: bool,
    must_be_read: bool,
}

impl Unread {
    /// What the tick's samples cover beyond the tick itself, or none if it has none.
    pub(super) fn end_tick(&mut self) -> Option<Self> {
        let is_skipped = std::mem::take(&mut self.skips_this_tick);
        (!is_skipped).then(|| std::mem::take(self))
    }
}

impl Pod {
    /// The time before the coming tick for which the pod has not been read.
    pub fn unread(&self) -> Duration {
        self.unread.time
    }

    /// The account with the income of that time, for a caller who bills its use in another way.
    pub fn ledger_with_unread_income(&self) -> Ledger {
        let ledger = self.ledger();
        let room = (self.terms.bank_tokens() - ledger.queue).max(0.0);
        Ledger {
            queue: ledger.queue + self.unread.kept.min(room),
            earned: ledger.earned + self.unread.earned,
            ..ledger
        }
    }

    /// Credits that income, and returns the time whose use the caller must now bill.
    pub fn take_unread(&mut self) -> Duration {
        self.ledger = self.ledger_with_unread_income();
        std::mem::take(&mut self.unread).time
    }

    /// Has the pod read at the coming tick.
    pub fn wake(&mut self) {
        self.unread.must_be_read = true;
    }

    /// The CPU that it has used in the coming tick for certain, in percent-seconds.
    pub(crate) fn used_this_tick(&self) -> f64 {
        let cpu = &self.lanes[0];
        let sample = cpu.sample.filter(|_| self.unread.time.is_zero() && cpu.is_known());
        sample.map_or(0.0, |sample| 100.0 * sample.used.as_secs_f64())
    }

    /// Leaves the pod out of a tick in which the host was this `busy`, unless it could overspend in
    /// the next, or may have saved enough for a higher limit. Other pods have `explained` that much of
    /// the tick before.
    pub(crate) fn skip(&mut self, elapsed: Duration, busy: f64, explained: f64) -> bool {
        let is_plain = self.pays_for_use()
            && self.mode == Mode::Steered
            && self.terms.interval.is_none()
            && self.lanes.iter().all(|lane| lane.enforced && lane.is_known())
            // Its last reading of a GPU stands as its claim on it.
            && self.lanes[1..].iter().all(|gpu| gpu.last_usage == 0.0);
        if !is_plain || self.unread.must_be_read {
            return false;
        }
        let (income, queue, cpu) =
            (self.terms.reservation.get(), self.ledger.queue, &self.lanes[0]);
        let mut unread = Unread { skips_this_tick: true, ..self.unread };
        unread.host_used += busy * elapsed.as_secs_f64();
        unread.host_used -= if unread.time.is_zero() { 0.0 } else { explained };
        unread.time += elapsed;
        let seconds = unread.time.as_secs_f64();
        unread.most_spent =
            cpu.price * unread.host_used.min(cpu.limit * (seconds + self.tick)).max(0.0);
        unread.earned = income * seconds;
        unread.kept = unread.earned.min(self.terms.bank_tokens() - queue);

        let is_fresh = seconds + self.tick / 2.0 < LONGEST_GAP_S;
        let at_stake = (self.cost(|lane| lane.limit) - income).max(0.0) * self.tick;
        let is_safe = queue - unread.most_spent > at_stake;
        let is_settled = self.lanes.iter().all(|lane| lane.limit >= lane.ceiling)
            || unread.kept < DEAD_BAND * (queue + income * horizon(self.tick, &self.lanes));
        let skips = is_fresh && is_safe && is_settled;
        if skips {
            self.unread = unread;
        }
        skips
    }

    /// Takes the limit that the node gives a lane, unless the one that it holds is as good.
    pub(crate) fn take_limit(&mut self, index: usize, bid: &Bid, is_fair: bool) {
        let whole_percent = self.terms.policy == PolicyKind::Kuscale && bid.kind != Kind::Paused;
        self.lanes[index].cut = bid.limit < self.lanes[index].asked - 1e-9;
        let stays = self.is_as_good(&self.lanes[index], bid, is_fair);
        let lane = &mut self.lanes[index];
        if !stays {
            lane.held_for = 0.0;
            // KuScale writes whole percent.
            let is_rounded = whole_percent && bid.limit >= 1.0;
            lane.limit = if is_rounded { (bid.limit + 1e-10).trunc() } else { bid.limit };
        }
        lane.granted = if bid.kind == Kind::Open { bid.claim } else { lane.limit };
    }

    fn is_as_good(&self, lane: &Lane, bid: &Bid, is_fair: bool) -> bool {
        if self.raised {
            return (bid.limit..=lane.ceiling).contains(&lane.limit);
        }
        let queue = self.ledger.queue;
        let is_loss = lane.cut || queue >= self.terms.bank_tokens();
        let band = bid.limit * if is_loss { NARROW_DEAD_BAND } else { DEAD_BAND };
        // Where only the quota holds a greedy pod back, a write on every tick would set it free.
        let must_wait = lane.cut && !is_fair && lane.held_for < RECENT_S;
        let least = match bid.limit < lane.ceiling {
            true if must_wait => 0.0,
            true => bid.limit - band,
            false => bid.limit,
        };
        // Only savings can pay for a limit that is too high.
        let most = (bid.limit + band).min(if queue > 0.0 { lane.ceiling } else { lane.asked });
        bid.kind == Kind::Open
            && (least.max(lane.floor.min(bid.limit))..=most).contains(&lane.limit)
    }
}
