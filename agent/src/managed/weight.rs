//! The CPU weight that keeps a pod's share between ticks, while its neighbours' limits are open.

use ration_policy::Mode;

use super::Managed;

/// What Ration has done to a pod's weight.
#[derive(Debug, Default)]
pub(super) struct Weight {
    /// What the cgroup holds, as far as is known.
    held: Option<u64>,
    /// What the kernel has refused, as it does for an idle cgroup. That is not tried again.
    refused: Option<u64>,
}

impl Managed {
    /// The weight of a CPU request that costs as much as the reservation.
    fn earned_weight(&self) -> u64 {
        let percent = self.record.income().get() / self.pod.prices().cpu();
        self.record.cgroup.weight_of(percent / 100.0)
    }

    fn can_be_weighed(&self) -> bool {
        self.pod.pays_for_use() && self.pod.mode() == Mode::Steered && !self.record.cpu_left_alone()
    }

    /// The pod's own weight, if it has another or may be given one at any moment.
    pub(super) fn weight_to_give_back(&self) -> Option<u64> {
        let own = self.record.original_weight?;
        (self.can_be_weighed() || self.weight.held != Some(own)).then_some(own)
    }

    /// Takes a weight that an earlier agent left as Ration's, and any other as the pod's own.
    pub(super) fn resume_weight(&mut self) {
        self.weight.held = Some(self.earned_weight());
        self.check_weight();
    }

    /// A weight that something else has written, as kubelet does on a resize, is the pod's own from now on.
    pub(super) fn check_weight(&mut self) {
        if let (Some(own), Ok(found)) =
            (&mut self.record.original_weight, self.record.cgroup.weight())
            && self.weight.held.replace(found) != Some(found)
        {
            (*own, self.weight.refused) = (found, None);
        }
    }

    /// Gives the pod the weight of its reservation if it has `neighbours`, or else its own. Returns
    /// whether it has the one that it should.
    pub(crate) fn weigh(&mut self, neighbours: bool) -> bool {
        let is_weighed = neighbours && self.can_be_weighed();
        let Some(own) = self.record.original_weight.filter(|_| self.pod.mode() != Mode::Observed)
        else {
            return !is_weighed;
        };
        let wanted = if is_weighed { self.earned_weight() } else { own };
        if ![self.weight.held, self.weight.refused].contains(&Some(wanted)) {
            self.check_weight();
            let wanted = self.record.original_weight.filter(|_| !is_weighed).unwrap_or(wanted);
            let written = self.record.cgroup.set_weight(wanted).is_ok();
            *(if written { &mut self.weight.held } else { &mut self.weight.refused }) =
                Some(wanted);
        }
        !is_weighed || self.weight.held == Some(wanted)
    }
}
