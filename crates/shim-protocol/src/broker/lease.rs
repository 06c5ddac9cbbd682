//! Whose turn it is on one GPU. No clock and no I/O.
//!
//! Events measure other contexts' time slices along with one's own, so pods take turns. Turns only sharpen
//! the measurement: the driver still time-slices, and it is always safe to stop waiting for a holder.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::clock::{MS, SECOND};
use crate::control::{Lease, Share};
use crate::news::Depth;

/// The longest wait for a holder's last kernel.
pub(super) const DRAIN: u64 = 250 * MS;
/// How often a holder's claims are looked at while others wait, in case it has been stopped.
pub(super) const RECHECK: u64 = 5 * MS;
/// Queues stay short for this long after a turn has had to be ended.
const CROWDED_FOR: u64 = 2 * SECOND;

/// What a pod says about itself, which may be a lie, and its share, which is not.
#[derive(Clone, Copy)]
pub(super) struct Bid {
    pub(super) pod: u64,
    pub(super) share: Share,
    pub(super) working: bool,
    pub(super) wanting: bool,
    /// Whether its work in flight will take longer than a turn.
    pub(super) is_far_ahead: bool,
}

impl Bid {
    pub(super) fn is_active(&self) -> bool {
        self.working || self.wanting
    }
}

struct Member {
    /// How long it may yet keep others waiting. This is earned at its share, so that a pod which lies about
    /// its work cannot take more than that from them.
    credit: i64,
    last_turn: u64,
}

#[derive(Clone, Copy)]
struct Turn {
    pod: u64,
    since: u64,
    lease: Lease,
}

#[derive(Default)]
pub(super) struct Turns {
    members: BTreeMap<u64, Member>,
    turn: Option<Turn>,
    stepped_at: u64,
    /// From when until when queues are kept short.
    crowded: Range<u64>,
}

impl Turns {
    pub(super) fn lease(&self, pod: u64) -> Lease {
        self.turn.filter(|turn| turn.pod == pod).map_or(Lease::Closed, |turn| turn.lease)
    }

    pub(super) fn depth(&self) -> Depth {
        if self.crowded.contains(&self.stepped_at) { Depth::Shared } else { Depth::Deep }
    }

    /// Moves on by one step, and returns how soon to step again if no bid changes. The caller publishes the
    /// leases and reads the bids afresh between steps.
    pub(super) fn step(&mut self, now: u64, length: u64, bids: &[Bid]) -> Option<u64> {
        self.accrue(now, length, bids);
        let holder =
            self.turn.and_then(|turn| Some((turn, *bids.iter().find(|bid| bid.pod == turn.pod)?)));
        // A pod that works without the lease takes it only from one that has no use for it.
        let is_rival = |bid: &&Bid| match holder {
            Some((_, own)) => {
                own.pod != bid.pod && (bid.wanting || bid.working && !own.is_active())
            }
            None => bid.is_active(),
        };
        let rival = self.first(bids.iter().filter(is_rival));
        let Some((mut turn, bid)) = holder else {
            self.turn = rival.map(|pod| Turn { pod, since: now, lease: Lease::Standing });
            return rival.map(|_| 0);
        };
        if let Some(member) = self.members.get_mut(&turn.pod) {
            member.last_turn = now;
        }
        let Some(rival) = rival else {
            self.turn = Some(Turn { lease: Lease::Standing, ..turn });
            return self.crowded.end.checked_sub(now).filter(|&left| left > 0);
        };
        let age = now.saturating_sub(turn.since);
        let next = if turn.lease == Lease::Closed {
            let overdue = age >= length + DRAIN || (age >= length && !self.has_credit(turn.pod));
            // What was queued before queues were short is time-sliced, not waited for.
            let is_deep = bid.is_far_ahead && now < self.crowded.start + Depth::Deep.nanos();
            if !bid.working || overdue || is_deep {
                turn = Turn { pod: rival, since: now, lease: Lease::Contended };
                0
            } else {
                RECHECK
            }
        } else {
            let outranks = self.has_credit(turn.pod) && !self.has_credit(rival);
            if bid.is_active() && (age < length || outranks) {
                turn.lease = Lease::Contended;
                length
                    .checked_sub(age)
                    .filter(|&left| left > 0)
                    .map_or(RECHECK, |left| left.min(RECHECK))
            } else {
                if bid.working {
                    let since = if self.crowded.contains(&now) { self.crowded.start } else { now };
                    self.crowded = since..now + CROWDED_FOR;
                }
                // The wait for the drain starts now, however long the lease has stood.
                turn = Turn {
                    since: turn.since.max(now.saturating_sub(length)),
                    lease: Lease::Closed,
                    ..turn
                };
                0
            }
        };
        self.turn = Some(turn);
        Some(next)
    }

    fn accrue(&mut self, now: u64, length: u64, bids: &[Bid]) {
        let elapsed = now.saturating_sub(self.stepped_at);
        self.stepped_at = now;
        self.members.retain(|pod, _| bids.iter().any(|bid| bid.pod == *pod));
        let (least, most) = (-length.cast_signed(), (length + DRAIN).cast_signed());
        for bid in bids {
            let blocking =
                self.turn.is_some_and(|turn| turn.pod == bid.pod && turn.lease != Lease::Standing);
            let member =
                self.members.entry(bid.pod).or_insert(Member { credit: most, last_turn: 0 });
            // The extra eighth pays for hand-overs.
            let earned = member.credit.saturating_add_unsigned(bid.share.of(elapsed + elapsed / 8));
            member.credit = earned
                .saturating_sub_unsigned(if blocking { elapsed } else { 0 })
                .clamp(least, most);
        }
    }

    fn has_credit(&self, pod: u64) -> bool {
        self.members.get(&pod).is_some_and(|member| member.credit > 0)
    }

    /// Those with credit go first, and among equals the one whose turn was longest ago.
    fn first<'a>(&self, bids: impl Iterator<Item = &'a Bid>) -> Option<u64> {
        bids.map(|bid| bid.pod)
            .min_by_key(|pod| (!self.has_credit(*pod), self.members.get(pod).map(|m| m.last_turn)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTH: u64 = 20 * MS;

    fn bid(pod: u64, share: f64, working: bool, wanting: bool) -> Bid {
        Bid { pod, share: Share::from_fraction(share), working, wanting, is_far_ahead: false }
    }

    /// For how many of `millis` each of pods 0 to 2 may launch.
    fn open_millis(millis: u64, bids: impl Fn(&Turns, u64) -> Vec<Bid>) -> [u64; 3] {
        let (mut turns, mut open) = (Turns::default(), [0; 3]);
        for now in (1..=millis).map(|ms| ms * MS) {
            while turns.step(now, LENGTH, &bids(&turns, now)) == Some(0) {}
            let launching = [0, 1, 2].map(|pod| u64::from(turns.lease(pod) != Lease::Closed));
            assert!(launching.iter().sum::<u64>() <= 1);
            open.iter_mut().zip(launching).for_each(|(total, more)| *total += more);
        }
        open
    }

    fn honest(turns: &Turns, pod: u64, share: f64) -> Bid {
        let open = turns.lease(pod) != Lease::Closed;
        bid(pod, share, open, !open)
    }

    #[test]
    fn a_lone_pod_stands_and_needs_no_timer() {
        let mut turns = Turns::default();
        assert_eq!(turns.step(MS, LENGTH, &[bid(0, 0.1, false, true)]), Some(0));
        assert_eq!(turns.step(MS, LENGTH, &[bid(0, 0.1, false, false)]), None);
        assert_eq!(turns.lease(0), Lease::Standing);
    }

    /// The leases of pods 0 and 1 after a step with these bids, and the depth.
    fn after(turns: &mut Turns, ms: u64, bids: [Bid; 2]) -> ([Lease; 2], Depth) {
        while turns.step(ms * MS, LENGTH, &bids) == Some(0) {}
        ([0, 1].map(|pod| turns.lease(pod)), turns.depth())
    }

    #[test]
    fn queues_are_short_only_while_pods_wait_for_each_other_and_a_deep_one_is_not_waited_for() {
        use Lease::{Closed, Standing};
        let (turns, deep) =
            (&mut Turns::default(), Bid { is_far_ahead: true, ..bid(0, 1.0, true, false) });
        let [idle, works, wants] =
            [(false, false), (true, false), (false, true)].map(|(a, b)| bid(1, 1.0, a, b));
        assert_eq!(after(turns, 1000, [deep, idle]), ([Standing, Closed], Depth::Deep));
        assert_eq!(after(turns, 1100, [deep, works]), ([Standing, Closed], Depth::Deep));
        assert_eq!(after(turns, 1200, [deep, wants]), ([Closed, Standing], Depth::Shared));
        assert_eq!(after(turns, 1700, [deep, idle]), ([Standing, Closed], Depth::Shared));
        assert_eq!(after(turns, 1800, [deep, wants]), ([Closed, Closed], Depth::Shared));
        assert_eq!(after(turns, 3900, [deep, idle]), ([Standing, Closed], Depth::Deep));
    }

    #[test]
    fn equals_take_turns() {
        let open =
            open_millis(6000, |turns, _| (0..3).map(|pod| honest(turns, pod, 0.33)).collect());
        assert_eq!(open, [2000; 3]);
    }

    #[test]
    fn a_holder_that_goes_quiet_loses_its_turn_at_once() {
        let open = open_millis(100, |turns, now| {
            vec![bid(0, 0.5, now <= 5 * MS, now == MS), honest(turns, 1, 0.5)]
        });
        assert_eq!(open, [5, 95, 0]);
    }

    #[test]
    fn a_pod_that_never_lets_go_takes_little_more_than_its_share() {
        let open =
            open_millis(30_000, |turns, _| vec![bid(0, 0.1, true, true), honest(turns, 1, 0.9)]);
        assert!(open[1] > 26_000, "{open:?}");
        assert!(open[0] > 2_500, "{open:?}");
    }
}
