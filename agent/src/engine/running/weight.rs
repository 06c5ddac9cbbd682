//! The CPU weight that keeps a pod's share between ticks, while its neighbours' limits are open.

use ration_policy::Mode;

use super::Running;
use crate::engine::messages::Turn;
use crate::model::{Op, Result, Weights};

impl Running {
    /// Gives the pod the weight of its reservation if it has `neighbours`, or else its own.
    pub(in crate::engine) fn weigh(&mut self, neighbours: bool, turn: &mut Turn) {
        self.is_weighed = neighbours
            && self.pod.pays_for_use()
            && self.pod.mode() == Mode::Steered
            && !self.spec().cpu_left_alone();
        self.swap_weight(turn);
    }

    fn swap_weight(&mut self, turn: &mut Turn) {
        let Some(&mut Weights { own, held }) = self.record.weights() else { return };
        let wanted =
            if self.is_weighed { self.spec().earned_weight(self.pod.prices()) } else { own };
        if wanted != held && self.pod.mode() != Mode::Observed {
            self.ask(Op::SwapWeight([held, wanted]), turn);
        } else {
            self.weight_was_refused = false;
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
        !self.weight_was_refused && (is_known || !self.is_weighed)
    }
}
