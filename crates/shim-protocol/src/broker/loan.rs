//! Lending one GPU while the pods that pay for it are quiet. No clock and no I/O.
//!
//! Payers take turns among themselves as if there were no borrowers, so none ever waits for one. Its
//! first claim closes the borrowers' lease, and the driver time-slices what they had queued.

use super::lease::{Bid, DRAIN, RECHECK, Turns};
use crate::clock::{MS, US};
use crate::control::Lease;
use crate::news::Depth;

/// A shorter gap in a payer's work is more likely inside a request than between two.
const LEAST_QUIET: u64 = 1500 * US;
/// The quiet that a slow return calls for halves this often. Only another loan can show that it was a fluke.
const HALF_LIFE: u64 = 1000 * MS;

/// The pods that have opened a GPU.
#[derive(Default)]
pub(super) struct Bids {
    pub(super) payers: Vec<Bid>,
    pub(super) borrowers: Vec<Bid>,
    /// Those that take no turns, each with whether it borrows.
    pub(super) unruled: Vec<(Bid, bool)>,
}

impl Bids {
    fn all(&self) -> impl Iterator<Item = &Bid> {
        self.payers.iter().chain(&self.borrowers).chain(self.unruled.iter().map(|(bid, _)| bid))
    }
}

/// What one pod is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Orders {
    pub(super) lease: Lease,
    pub(super) depth: Depth,
    /// How many other pods have work on the GPU.
    pub(super) others: usize,
}

#[derive(Default)]
pub(super) struct Gpu {
    payers: Turns,
    borrowers: Turns,
    is_lent: bool,
    /// When a payer was last known to be busy, and whether it still was at the last step.
    busy: (u64, bool),
    /// When the last loan was called in, until its work has left the GPU.
    recalled_at: Option<u64>,
    /// How long that took the last time, and when. A borrower of long kernels needs as long a quiet.
    drain: (u64, u64),
    /// Since when there have been payers. Until then, borrowers kept long queues.
    payers_since: Option<u64>,
}

impl Gpu {
    /// As [`Turns::step`].
    pub(super) fn step(&mut self, now: u64, length: u64, bids: &Bids) -> Option<u64> {
        let Bids { payers, borrowers, unruled } = bids;
        let mut paying = payers.iter().chain(unruled.iter().filter(|it| !it.1).map(|it| &it.0));
        let (has_payers, is_busy) = (paying.clone().count() > 0, paying.any(Bid::is_active));
        self.busy = (if is_busy || self.busy.1 { now } else { self.busy.0 }, is_busy);
        self.payers_since = has_payers.then(|| self.payers_since.unwrap_or(now));
        let (working, active) =
            (borrowers.iter().any(|it| it.working), borrowers.iter().any(Bid::is_active));

        if let Some(since) = self.recalled_at.take_if(|_| !working) {
            self.drain = (now.saturating_sub(since).min(DRAIN), now);
        }
        let halvings = (now.saturating_sub(self.drain.1) / HALF_LIFE).min(63);
        let quiet_from = self.busy.0 + (self.drain.0 >> halvings).max(LEAST_QUIET);
        let was_lent = std::mem::replace(&mut self.is_lent, !is_busy && now >= quiet_from);
        // A long queue drains in turns with every other pod's work.
        let longest = Depth::Deep.nanos() * bids.all().count() as u64;
        let was_careful = self.payers_since.is_some_and(|since| now >= since + longest);
        if was_lent && !self.is_lent && working && was_careful {
            self.recalled_at = Some(now);
        }

        let for_payers = self.payers.step(now, length, payers);
        let for_borrowers = match self.is_lent {
            true => self.borrowers.step(now, length, borrowers),
            false => (active && !is_busy).then(|| quiet_from - now),
        };
        // A pod may be stopped, or have a shim that does not say when it starts.
        let overlaps = bids.all().filter(|bid| bid.working).count() > 1;
        let watch = (active && has_payers || overlaps).then_some(RECHECK);
        [for_payers, for_borrowers, watch].into_iter().flatten().min()
    }

    /// For one of the pods in the last step's bids.
    pub(super) fn orders(&self, pod: u64, bids: &Bids) -> Orders {
        let is_among = |bids: &[Bid]| bids.iter().any(|bid| bid.pod == pod);
        // A payer that has just been given the lease does not say when it starts.
        let works =
            |bid: &&Bid| bid.working || bid.wanting && self.payers.lease(bid.pod) != Lease::Closed;
        let others = bids.all().filter(works).filter(|bid| bid.pod != pod).count();
        let (lease, depth) = if is_among(&bids.borrowers) {
            let lease = if self.is_lent { self.borrowers.lease(pod) } else { Lease::Closed };
            (lease, self.payers_since.map_or(self.borrowers.depth(), |_| Depth::Lent))
        } else if !is_among(&bids.payers) {
            (if bids.all().count() > 1 { Lease::Contended } else { Lease::Standing }, Depth::Deep)
        } else if self.payers.lease(pod) == Lease::Standing
            && bids.borrowers.iter().any(Bid::is_active)
        {
            (Lease::Contended, self.payers.depth())
        } else {
            (self.payers.lease(pod), self.payers.depth())
        };
        let is_watched = lease == Lease::Standing && others > 0;
        Orders { lease: if is_watched { Lease::Contended } else { lease }, depth, others }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::MS;
    use crate::control::Share;

    fn bid(pod: u64, working: bool, wanting: bool) -> Bid {
        Bid { pod, share: Share::WHOLE, working, wanting, is_far_ahead: false }
    }

    /// The orders of a payer and a borrower after a step with these claims.
    fn orders(gpu: &mut Gpu, ms: u64, payer: [bool; 2], borrower: [bool; 2]) -> [Orders; 2] {
        let payers = vec![bid(0, payer[0], payer[1])];
        let bids =
            Bids { payers, borrowers: vec![bid(1, borrower[0], borrower[1])], unruled: Vec::new() };
        while gpu.step(ms * MS, 20 * MS, &bids) == Some(0) {}
        [0, 1].map(|pod| gpu.orders(pod, &bids))
    }

    fn step(gpu: &mut Gpu, ms: u64, payer: [bool; 2], borrower: [bool; 2]) -> [Lease; 2] {
        orders(gpu, ms, payer, borrower).map(|orders| orders.lease)
    }

    const IDLE: [bool; 2] = [false, false];
    const WORKS: [bool; 2] = [true, false];
    const WANTS: [bool; 2] = [false, true];

    #[test]
    fn a_payer_never_waits_and_a_borrower_waits_for_quiet() {
        let gpu = &mut Gpu::default();
        assert_eq!(step(gpu, 100, IDLE, WANTS), [Lease::Closed, Lease::Standing]);
        assert_eq!(step(gpu, 101, WANTS, WORKS), [Lease::Contended, Lease::Closed]);
        let [payer, borrower] = orders(gpu, 101, WANTS, WORKS);
        assert_eq!((payer.others, borrower.depth), (1, Depth::Lent));
        assert_eq!(step(gpu, 102, WORKS, WANTS), [Lease::Contended, Lease::Closed]);
        assert_eq!(orders(gpu, 102, WORKS, WANTS)[0].others, 0);
        assert_eq!(step(gpu, 110, IDLE, WANTS)[1], Lease::Closed);
        assert_eq!(step(gpu, 111, IDLE, WANTS)[1], Lease::Closed);
        assert_eq!(step(gpu, 112, IDLE, WANTS), [Lease::Contended, Lease::Standing]);
    }

    /// A loan that is called in at `ms`, and takes 40 ms to leave the GPU.
    fn slow_return(ms: u64) -> Gpu {
        let mut gpu = Gpu::default();
        step(&mut gpu, 100, IDLE, WANTS);
        step(&mut gpu, ms, WANTS, WORKS);
        step(&mut gpu, ms + 9, IDLE, WORKS);
        assert_eq!(step(&mut gpu, ms + 10, WORKS, WORKS)[1], Lease::Closed);
        step(&mut gpu, ms + 40, WORKS, WANTS);
        gpu
    }

    /// For how many ms a payer that stops at `ms` must be quiet.
    fn quiet(mut gpu: Gpu, ms: u64) -> usize {
        (ms..).take_while(|ms| step(&mut gpu, *ms, IDLE, WANTS)[1] == Lease::Closed).count()
    }

    #[test]
    fn a_slow_return_calls_for_a_long_quiet_but_not_for_ever() {
        assert_eq!([950, 1950, 9000].map(|ms| quiet(slow_return(900), ms)), [40, 20, 2]);
    }

    #[test]
    fn what_was_queued_before_any_payer_came_does_not_count() {
        assert_eq!([101, 800].map(|ms| quiet(slow_return(ms), ms + 50)), [2, 2]);
    }

    #[test]
    fn a_lone_borrower_runs_as_any_lone_pod() {
        let (mut gpu, borrowers) = (Gpu::default(), vec![bid(1, false, true)]);
        let bids = Bids { borrowers, ..Bids::default() };
        assert_eq!(gpu.step(100 * MS, 20 * MS, &bids), Some(0));
        assert_eq!(gpu.step(100 * MS, 20 * MS, &bids), None);
        let free = Orders { lease: Lease::Standing, depth: Depth::Deep, others: 0 };
        assert_eq!(gpu.orders(1, &bids), free);
    }
}
