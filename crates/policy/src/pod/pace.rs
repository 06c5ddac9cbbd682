//! Reading a pod, and changing its limits, only when that matters.

use std::time::Duration;

use super::{Mode, Pod};
use crate::account::Ledger;
use crate::lane::{LONGEST_GAP, Lane, RECENT, Resource};
use crate::policies::horizon;
use crate::share::{Bid, Kind};
use crate::terms::PolicyKind;
use crate::units::{Percent, PercentSeconds, Seconds, TokenRate, Tokens};

/// The fraction by which a limit may be off before it is worth a write. Every write of a quota
/// refills the kernel's bucket, and takes a lock that the whole host shares.
const DEAD_BAND: f64 = 0.2;
/// The same where the queue cannot make up for the error: the bank is full, or the node is short.
const NARROW_DEAD_BAND: f64 = 0.02;

/// What has happened since the pod was last read.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Pace {
    /// The CPU that the host has used and no other pod accounts for.
    host_used: PercentSeconds,
    pub(super) skips_this_tick: bool,
    must_be_read: bool,
}

impl Pace {
    /// Returns whether the pod was left out of the tick.
    pub(super) fn end_tick(&mut self) -> bool {
        let is_skipped = std::mem::take(&mut self.skips_this_tick);
        if !is_skipped {
            *self = Self::default();
        }
        is_skipped
    }
}

impl Pod {
    /// The time before the coming tick for which the pod has not been read.
    pub fn unread(&self) -> Duration {
        self.account.unread.time
    }

    /// The account with the income of that time, for a caller who bills its use as an absence.
    pub fn ledger_with_unread_income(&self) -> Ledger {
        self.account.with_unread_income(self.ledger())
    }

    /// Credits that income, and returns the time whose use the caller must now bill.
    pub fn take_unread(&mut self) -> Duration {
        self.account.set_ledger(self.ledger_with_unread_income());
        self.pace = Pace::default();
        std::mem::take(&mut self.account.unread).time
    }

    /// Has the pod read at the coming tick.
    pub fn wake(&mut self) {
        self.pace.must_be_read = true;
    }

    /// The CPU that it has used in the coming tick for certain.
    pub(crate) fn used_this_tick(&self) -> PercentSeconds {
        let cpu = &self.cpu().gauge;
        let sample = cpu.sample.filter(|_| self.unread().is_zero() && cpu.is_known());
        PercentSeconds::of(sample.unwrap_or_default().used)
    }

    /// Leaves the pod out of a tick in which the host was this `busy`, unless it could overspend in
    /// the next, or may have saved enough for a higher limit. Other pods have `explained` that much of
    /// the tick before.
    pub(crate) fn skip(
        &mut self,
        elapsed: Duration,
        busy: Percent,
        explained: PercentSeconds,
    ) -> bool {
        let is_plain = self.pays_for_use()
            && self.mode == Mode::Steered
            && self.terms.interval.is_none()
            // Others spend a purse too, and a borrower's use is not bounded by its tokens.
            && self.member.is_none()
            && !self.is_out
            && self.lanes.iter().all(|lane| lane.terms.enforced && lane.gauge.is_known())
            // Its last reading of a GPU stands as its claim on it.
            && self.gpus().iter().all(|gpu| gpu.gauge.last_usage == Percent::ZERO);
        if !is_plain || self.pace.must_be_read {
            return false;
        }
        let (income, queue) = (self.terms.reservation.rate(), self.account.queue());
        let mut host_used = self.pace.host_used + busy * Seconds::from(elapsed);
        if !self.unread().is_zero() {
            host_used -= explained;
        }
        let time = self.unread() + elapsed;
        // Its limit lets it use one refill on top.
        let allowed = self.cpu().limit() * (Seconds::from(time) + self.tick);
        let most_spent = self.cpu().price() * host_used.min(allowed).max(PercentSeconds::ZERO);
        let unread = self.account.unread_for(time, most_spent);

        let is_fresh = Seconds::from(time) + self.tick / 2.0 < LONGEST_GAP;
        let at_stake = (self.cost(Lane::limit) - income).max(TokenRate::ZERO) * self.tick;
        let is_safe = queue - most_spent > at_stake;
        let is_settled = self.lanes.iter().all(|lane| lane.limit() >= lane.ceiling())
            || unread.kept < DEAD_BAND * (queue + income * horizon(self.tick, &self.lanes));
        let skips = is_fresh && is_safe && is_settled;
        if skips {
            self.pace = Pace { host_used, skips_this_tick: true, ..self.pace };
            self.account.unread = unread;
        }
        skips
    }

    /// Takes the limit that the node gives a lane, unless the one that it holds is as good.
    pub(crate) fn take_limit(&mut self, index: usize, bid: &Bid, is_fair: bool) {
        let whole_percent = self.terms.policy == PolicyKind::Kuscale && bid.kind != Kind::Paused;
        let lane = &mut self.lanes[index];
        lane.grant.would_borrow = self.is_out;
        let asked = bid.loan.map_or(lane.asked(), |loan| loan.ceiling);
        lane.grant.cut = bid.limit < asked - Percent(1e-9);
        let was_lent = std::mem::replace(&mut lane.grant.is_lent, bid.loan.is_some());
        let stays =
            was_lent == bid.loan.is_some() && self.is_as_good(&self.lanes[index], bid, is_fair);
        let grant = &mut self.lanes[index].grant;
        if !stays {
            grant.held_for = Seconds::ZERO;
            // KuScale writes whole percent.
            let is_rounded = whole_percent && bid.limit >= Percent(1.0);
            grant.limit =
                if is_rounded { Percent((bid.limit.0 + 1e-10).trunc()) } else { bid.limit };
        }
        grant.set_aside = if bid.kind == Kind::Open { bid.claim } else { grant.limit };
    }

    fn is_as_good(&self, lane: &Lane, bid: &Bid, is_fair: bool) -> bool {
        if self.raised {
            return (bid.limit..=lane.ceiling()).contains(&lane.limit());
        }
        let queue = self.queue();
        let is_loss = lane.grant.cut || queue >= self.terms.bank_tokens();
        let band = bid.limit * if is_loss { NARROW_DEAD_BAND } else { DEAD_BAND };
        // Where only the quota holds a greedy pod back, a write on every tick would set it free.
        let must_wait = lane.grant.cut && !is_fair && lane.grant.held_for < RECENT;
        let least = match bid.limit < lane.ceiling() {
            true if must_wait => Percent::ZERO,
            true => bid.limit - band,
            false => bid.limit,
        };
        // A quota just below whole cores would show a runtime one core fewer than the pod pays for.
        let bought = self.income() / lane.price();
        let is_due = lane.resource() == Resource::Cpu && !lane.grant.cut && bid.limit >= bought;
        let least = if is_due { least.max(bought) } else { least };
        // Only savings can pay for a limit that is too high.
        let is_covered = queue > Tokens::ZERO || lane.is_lent();
        let affordable = if is_covered { lane.ceiling() } else { lane.asked() };
        let most = (bid.limit + band).min(affordable);
        bid.kind == Kind::Open
            && (least.max(lane.floor().min(bid.limit))..=most).contains(&lane.limit())
    }
}
