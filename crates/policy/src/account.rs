//! A pod's token account, which alone says what the pod pays.

use std::time::Duration;

use crate::terms::Terms;
use crate::units::{Percent, PercentSeconds, Price, Seconds, TokenRate, Tokens};

/// The most use above the limit that is set against later unused limit.
const MOST_PAID_AHEAD: PercentSeconds = PercentSeconds(100.0);

/// A debt may reach the income of this long however small the bank is, so that an enforcer's overshoot is repaid.
const LEAST_CREDIT: Seconds = Seconds(1.0);

/// The lowest that a queue goes: a debt of one `bank`.
pub(crate) fn deepest(bank: Tokens, income: TokenRate) -> Tokens {
    -bank.max(income * LEAST_CREDIT)
}

/// Balances and running totals.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Ledger {
    /// Saved tokens, or a debt if negative.
    pub queue: Tokens,
    /// All income so far.
    pub earned: Tokens,
    /// All charges so far.
    pub paid: Tokens,
    /// The price of all that the pod really used.
    pub used: Tokens,
    /// The part of that which was borrowed, and not charged.
    pub borrowed: Tokens,
    /// Savings that a smaller bank has no room for. They come back as it grows.
    pub withheld: Tokens,
    /// The charges that would have made its debt more than one bank.
    pub forgiven: Tokens,
}

/// What happened on one resource since it was last charged for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) price: Price,
    pub(crate) limit: Percent,
    /// Whether that limit was enforced, and there to be used.
    pub(crate) is_held: bool,
    /// The use since the last sample, if there is a new one.
    pub(crate) used: Option<PercentSeconds>,
    /// Whether there has been no sample for too long to wait for one.
    pub(crate) is_lost: bool,
    /// Whether the pod was borrowing there.
    pub(crate) is_lent: bool,
}

/// What one resource carries over from charge to charge.
#[derive(Debug, Clone, Copy, Default)]
struct Tab {
    /// The limit that was held while there was no sample: what was paid for, and what was not.
    prepaid: PercentSeconds,
    unbilled: PercentSeconds,
    paid_ahead: PercentSeconds,
}

impl Tab {
    /// The amount to pay for.
    ///
    /// Unless the pod `pays_for_use`, that is the larger of limit and use. Use above the limit is
    /// later set against limit left unused, because enforcers overshoot and then hold back: one long
    /// GPU launch followed by its pause would otherwise be paid for twice.
    fn bill(&mut self, usage: &Usage, span: Seconds, pays_for_use: bool) -> PercentSeconds {
        let held = if usage.is_held { usage.limit * span } else { PercentSeconds::ZERO };
        let Some(used) = usage.used else {
            let can_wait = pays_for_use && !usage.is_lost;
            *(if can_wait { &mut self.unbilled } else { &mut self.prepaid }) += held;
            return if can_wait { PercentSeconds::ZERO } else { held };
        };
        self.unbilled = PercentSeconds::ZERO;
        let mut amount = (used - std::mem::take(&mut self.prepaid)).max(PercentSeconds::ZERO);
        if !pays_for_use {
            amount = amount.max(held - self.paid_ahead);
            self.paid_ahead = (self.paid_ahead + amount - held).min(MOST_PAID_AHEAD);
        }
        amount
    }
}

/// Ticks that the pod has been left out of, and has not been charged for yet.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Unread {
    pub(crate) time: Duration,
    /// The income in that time, and the part of it that the bank had room for. The use may all have
    /// come at the end, so the rest cannot pay for it.
    earned: Tokens,
    pub(crate) kept: Tokens,
    /// The most that the use in that time can cost.
    pub(crate) most_spent: Tokens,
}

/// What one charge came to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Charge {
    pub(crate) used: Tokens,
    pub(crate) paid: Tokens,
    /// The fraction of the use of lent resources that cost nothing.
    pub(crate) free_part: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Account {
    income: TokenRate,
    bank: Tokens,
    pays_for_use: bool,
    /// Whether nothing holds the pod to its limits, so that it must run up no debt.
    pub(crate) is_observed: bool,
    ledger: Ledger,
    pub(crate) unread: Unread,
    /// One for each resource, from its first charge on.
    tabs: Vec<Tab>,
    /// What was charged in place of use that is not known yet.
    forfeited: Tokens,
}

impl Account {
    /// Savings above the new bank are withheld, but for those that may have been spent since the pod
    /// was read. A debt stays, up to that bank.
    pub(crate) fn set_terms(&mut self, terms: &Terms) {
        let growth = terms.bank_tokens() - std::mem::replace(&mut self.bank, terms.bank_tokens());
        (self.income, self.pays_for_use) = (terms.reservation.rate(), terms.pays_for_use());
        let Ledger { queue, withheld, .. } = &mut self.ledger;
        let back = growth.max(Tokens::ZERO).min(*withheld);
        let kept = (*queue + back).min(self.bank + self.unread.most_spent);
        *withheld += (*queue - kept).max(Tokens::ZERO) - back;
        *queue = kept;
        self.forgive();
    }

    fn forgive(&mut self) {
        let kept = self.ledger.queue.max(deepest(self.bank, self.income));
        self.ledger.forgiven += kept - std::mem::replace(&mut self.ledger.queue, kept);
    }

    /// Replaces the income and the queue with a part of another's.
    pub(crate) fn live_on(&mut self, income: TokenRate, queue: Tokens) {
        (self.income, self.ledger.queue) = (income, queue);
    }

    pub(crate) fn income(&self) -> TokenRate {
        self.income
    }

    pub(crate) fn set_ledger(&mut self, ledger: Ledger) {
        self.ledger = Ledger { queue: ledger.queue.min(self.bank), ..ledger };
        self.forgive();
    }

    pub(crate) fn ledger(&self) -> Ledger {
        Ledger { queue: self.ledger.queue.min(self.bank), ..self.ledger }
    }

    /// The savings after the last charge.
    pub(crate) fn queue(&self) -> Tokens {
        self.ledger.queue
    }

    /// The most that use which is not known yet can cost, at these `prices`.
    pub(crate) fn at_risk(&self, prices: impl Iterator<Item = Price>) -> Tokens {
        let unknown: Tokens = prices.zip(&self.tabs).map(|(price, tab)| price * tab.unbilled).sum();
        unknown + self.unread.most_spent
    }

    /// What would be outstanding if the pod went unread for this `time` in all.
    pub(crate) fn unread_for(&self, time: Duration, most_spent: Tokens) -> Unread {
        let earned = self.income * time;
        Unread { time, earned, kept: earned.min(self.bank - self.ledger.queue), most_spent }
    }

    /// Settles a `tick` and the unread time before it, given the usage of each resource over both.
    /// Where the pod was borrowing, it pays what is left of its `means` and no more.
    pub(crate) fn charge(
        &mut self,
        tick: Seconds,
        means: Tokens,
        usages: impl ExactSizeIterator<Item = Usage>,
    ) -> Charge {
        let unread = std::mem::take(&mut self.unread);
        let span = Seconds::from(unread.time) + tick;
        let [mut paid, mut used, mut lent] = [Tokens::ZERO; 3];
        self.tabs.resize(usages.len(), Tab::default());
        for (usage, tab) in usages.zip(&mut self.tabs) {
            let charge = usage.price * tab.bill(&usage, span, self.pays_for_use);
            let held = usage.price * usage.limit * span;
            paid += match (self.is_observed, self.pays_for_use) {
                (true, true) => charge.min(held),
                (true, false) => held,
                (false, _) => charge,
            };
            used += usage.price * usage.used.unwrap_or_default();
            if usage.is_lent {
                lent += charge;
            }
        }
        let free = (paid - means).max(Tokens::ZERO).min(lent);
        paid -= free;
        self.ledger.borrowed += free;
        let earlier = (paid * (1.0 - tick / span)).min(unread.most_spent);
        self.ledger.earned += unread.earned - unread.kept;
        self.settle(unread.kept, earlier);
        self.settle(self.income * tick, paid - earlier);
        self.ledger.used += used;
        self.forgive();
        Charge { used, paid, free_part: if free > Tokens::ZERO { free / lent } else { 0.0 } }
    }

    fn settle(&mut self, earned: Tokens, paid: Tokens) {
        self.ledger.earned += earned;
        self.ledger.paid += paid;
        self.ledger.queue = (self.ledger.queue + earned - paid).min(self.bank);
    }

    // These start from the ledger that the pod shows, whose queue may be its policy's own.

    /// The `ledger` with the income of the unread time.
    pub(crate) fn with_unread_income(&self, ledger: Ledger) -> Ledger {
        let room = (self.bank - ledger.queue).max(Tokens::ZERO);
        Ledger {
            queue: ledger.queue + self.unread.kept.min(room),
            earned: ledger.earned + self.unread.earned,
            ..ledger
        }
    }

    /// The `ledger` after a time in which nothing steered. Nobody knows which limits the pod held, so
    /// it pays for what it `spent`. Its income goes towards that and no further, so an absence never
    /// gains a pod tokens. One that `borrows` runs up no debt.
    pub(crate) fn after_absence(
        &self,
        ledger: Ledger,
        away: Duration,
        spent: Tokens,
        borrows: bool,
    ) -> Ledger {
        let income = self.income * away;
        let paid = if borrows { spent.min(income + ledger.queue.max(Tokens::ZERO)) } else { spent };
        let covered = if self.is_observed { paid } else { paid.min(income) };
        Ledger {
            queue: ledger.queue + covered - paid,
            earned: ledger.earned + income,
            paid: ledger.paid + paid,
            used: ledger.used + spent,
            borrowed: ledger.borrowed + spent - paid,
            ..ledger
        }
    }

    /// The `ledger` after a time whose use is not known, and cost no more than `most`. The pod loses
    /// that much of its savings, rather than get back what it did spend, but runs up no debt.
    pub(crate) fn after_forfeit(&mut self, ledger: Ledger, most: Tokens) -> Ledger {
        let from_queue = most.min(ledger.queue).max(Tokens::ZERO);
        let from_withheld = (most - from_queue).min(ledger.withheld);
        self.forfeited = from_queue + from_withheld;
        Ledger {
            queue: ledger.queue - from_queue,
            withheld: ledger.withheld - from_withheld,
            paid: ledger.paid + self.forfeited,
            ..ledger
        }
    }

    /// Counts what turns out to have been `spent` in that time. The forfeit and the income have paid for it.
    pub(crate) fn count_late(&mut self, spent: Tokens) {
        let counted = spent.min(self.forfeited);
        self.forfeited -= counted;
        self.ledger.paid += spent - counted;
        self.ledger.used += spent;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An account with 100 tokens a second and a bank of 6000.
    fn account() -> Account {
        let mut account = Account::default();
        account.set_terms(&Terms::new("100".parse().unwrap()));
        account
    }

    /// What a GPU's ticks of 100 ms cost. Its counter is lost after 10 without a sample.
    fn charges(pays_for_use: bool, limit: f64, used_ms: &[Option<u64>]) -> f64 {
        let (mut account, mut missed) = (Account { pays_for_use, ..account() }, 0);
        for used in used_ms {
            let used = used.map(|ms| PercentSeconds::of(Duration::from_millis(ms)));
            let (price, limit, is_lost) = (Price(3.0), Percent(limit), missed > 10);
            let usage = Usage { price, limit, is_held: true, used, is_lost, is_lent: false };
            account.charge(Seconds(0.1), Tokens::ZERO, [usage].into_iter());
            missed = used.map_or(missed + 1, |_| 0);
        }
        account.ledger().paid.0
    }

    #[test]
    fn the_larger_of_limit_and_use_is_charged() {
        assert!((charges(false, 50.0, &[Some(10); 10]) - 150.0).abs() < 1e-9);
        assert!((charges(false, 10.0, &[Some(50); 10]) - 150.0).abs() < 1e-9);
    }

    #[test]
    fn a_long_launch_and_its_pause_are_paid_for_once() {
        let mut used = [Some(0); 10];
        used[0] = Some(100);
        assert!((charges(false, 10.0, &used) - 30.0).abs() < 1e-9);
    }

    #[test]
    fn use_during_a_gap_in_the_samples_is_paid_for_once() {
        assert!((charges(false, 20.0, &[None, None, Some(60)]) - 18.0).abs() < 1e-9);
        assert!((charges(false, 20.0, &[None, None, Some(300)]) - 90.0).abs() < 1e-9);
    }

    #[test]
    fn a_pod_that_pays_for_use_pays_for_its_limit_only_once_its_counter_is_lost() {
        assert!((charges(true, 100.0, &[Some(10), None, None, Some(20)]) - 9.0).abs() < 1e-9);
        let for_longer = charges(true, 20.0, &[None; 40]) - charges(true, 20.0, &[None; 30]);
        assert!((for_longer - 60.0).abs() < 1e-9);
    }

    fn ledger(amounts: [f64; 4]) -> Ledger {
        let [queue, earned, paid, used] = amounts.map(Tokens);
        Ledger { queue, earned, paid, used, ..Ledger::default() }
    }

    #[test]
    fn an_absence_costs_the_use_beyond_its_income_and_gains_nothing() {
        let after = |is_observed, spent, borrows| {
            let (before, away) = (ledger([500.0, 1.0, 2.0, 3.0]), Duration::from_secs(10));
            Account { is_observed, ..account() }.after_absence(before, away, Tokens(spent), borrows)
        };
        assert_eq!(after(false, 400.0, false), ledger([500.0, 1001.0, 402.0, 403.0]));
        assert_eq!(after(false, 2000.0, false), ledger([-500.0, 1001.0, 2002.0, 2003.0]));
        assert_eq!(after(true, 2000.0, false), ledger([500.0, 1001.0, 2002.0, 2003.0]));
        let borrowed = Ledger { borrowed: Tokens(500.0), ..ledger([0.0, 1001.0, 1502.0, 2003.0]) };
        assert_eq!(after(false, 2000.0, true), borrowed);
    }

    #[test]
    fn savings_that_a_cut_has_no_room_for_come_back_with_the_bank_and_no_more() {
        let mut account = account();
        account.set_ledger(ledger([313.0, 0.0, 0.0, 0.0]));
        let mut queue_with = |tokens: &str| {
            account.set_terms(&Terms::new(tokens.parse().unwrap()));
            account.queue()
        };
        let queues = ["1", "2", "100", "1000"].map(&mut queue_with);
        assert_eq!(queues, [60.0, 120.0, 313.0, 313.0].map(Tokens));
    }

    #[test]
    fn a_forfeit_takes_savings_and_leaves_no_debt() {
        let after = |queue| account().after_forfeit(ledger([queue, 1.0, 2.0, 3.0]), Tokens(300.0));
        assert_eq!(after(500.0), ledger([200.0, 1.0, 302.0, 3.0]));
        assert_eq!(after(100.0), ledger([0.0, 1.0, 102.0, 3.0]));
        assert_eq!(after(-50.0), ledger([-50.0, 1.0, 2.0, 3.0]));
    }
}
