//! The CPU weight that keeps a pod's share between ticks, while its neighbours' limits are open.

use ration_policy::{Mode, Rank};

use super::Running;
use crate::engine::messages::Turn;
use crate::model::{IDLE_WEIGHT, Op, Result, Weights};

/// A borrower that weighs less than this many times the lightest is ranked alike.
const ALIKE: f64 = 1.5;

/// What the node's other work does to a pod's weight.
#[derive(Debug, Clone, Copy)]
pub(in crate::engine) struct Scale {
    /// With no other pod to be ranked against, it weighs no less than it did.
    pub(in crate::engine) is_alone: bool,
    /// The factor that holds reservations against outside work.
    pub(in crate::engine) leverage: u64,
}

impl Running {
    /// Gives the pod the weight of its reservation on this `scale`, or with none, its own.
    pub(in crate::engine) fn weigh(&mut self, scale: Option<Scale>, turn: &mut Turn) {
        self.scale = scale.filter(|_| {
            self.pod.pays_for_use()
                && self.pod.mode() == Mode::Steered
                && !self.spec().cpu_left_alone()
        });
        self.swap_weight(turn);
    }

    /// A borrower's weight, and that of an account's pod, can change at any tick.
    pub(super) fn follow_rank(&mut self, turn: &mut Turn) {
        if self.pod.has_moving_rank() && !self.weight_was_refused {
            self.swap_weight(turn);
        }
    }

    fn wanted_weight(&self, own: u64) -> u64 {
        let (spec, prices) = (self.spec(), self.pod.prices());
        let Some(Scale { is_alone, leverage }) = self.scale else { return own };
        // Under kubelet the neighbours' weights are their requests, and a resize must be able to write one.
        let is_kubelets = spec.uid().is_some();
        match self.pod.rank() {
            Rank::Paying(income) => {
                let weight =
                    spec.weight_of(income, prices) * if is_kubelets { 1 } else { leverage };
                if is_alone { weight.max(own) } else { weight }
            }
            Rank::Borrowing(times) if times < ALIKE && self.can_idle && !is_kubelets => IDLE_WEIGHT,
            Rank::Borrowing(times) => {
                spec.cgroup.borrowers_weight(times, spec.earned_weight(prices))
            }
        }
    }

    fn swap_weight(&mut self, turn: &mut Turn) {
        let Some(&mut Weights { own, held }) = self.record.weights() else { return };
        let wanted = self.wanted_weight(own);
        // Whoever made a cgroup idle meant it to stay so.
        if wanted != held && own != IDLE_WEIGHT && self.pod.mode() != Mode::Observed {
            self.ask(Op::SwapWeight([held, wanted]), turn);
        } else {
            self.weight_was_refused = wanted != held && own == IDLE_WEIGHT;
        }
    }

    pub(in crate::engine) fn take_weight(
        &mut self,
        asked: u64,
        held: Result<u64>,
        turn: &mut Turn,
    ) {
        self.weight_was_refused = held.is_err();
        match held {
            Ok(held) if held == asked => {
                self.record.weights().into_iter().for_each(|it| it.held = held)
            }
            Ok(found) => {
                self.record.note_weight(found);
                self.swap_weight(turn);
            }
            Err(_) => {}
        }
    }

    /// Whether it has the weight that it should. If not, as for an idle cgroup, limits alone keep the shares.
    pub(in crate::engine) fn is_ranked(&self) -> bool {
        let is_known = self.record.hold.is_some_and(|hold| hold.weights.is_some());
        !self.weight_was_refused && (is_known || self.scale.is_none())
    }
}
