//! The CPU weight that keeps a pod's share between ticks, while its neighbours' limits are open.

use ration_policy::Mode;

use super::Managed;

impl Managed {
    /// The weight of a CPU request that costs as much as the reservation.
    fn earned_weight(&self) -> u64 {
        let percent = self.record.income().get() / self.pod.prices().cpu().0;
        self.record.cgroup.weight_of(percent / 100.0, self.record.kubernetes.is_some())
    }

    /// The weight that Ration has given the pod and the pod's own, if they differ.
    pub(crate) fn weights_to_swap(&self) -> Option<[u64; 2]> {
        Some([self.weight, self.record.original_weight?]).filter(|[given, own]| given != own)
    }

    /// Takes a weight that an earlier agent left as Ration's, and any other as the pod's own.
    pub(super) fn resume_weight(&mut self) {
        self.weight = self.earned_weight();
        self.check_weight();
    }

    /// A weight that something else has written, as kubelet does on a resize, is the pod's own from now on.
    pub(super) fn check_weight(&mut self) {
        if let Some(own) = &mut self.record.original_weight
            && let Ok(found) = self.record.cgroup.weight()
            && std::mem::replace(&mut self.weight, found) != found
        {
            *own = found;
        }
    }

    /// Gives the pod the weight of its reservation if it has `neighbours`, or else its own. Returns
    /// whether that went well. If not, as for an idle cgroup, limits alone keep the shares.
    pub(crate) fn weigh(&mut self, neighbours: bool) -> bool {
        let is_weighed = neighbours
            && self.pod.pays_for_use()
            && self.pod.mode() == Mode::Steered
            && !self.record.cpu_left_alone();
        let wanted = |pod: &Self| {
            let own = pod.record.original_weight.filter(|_| pod.pod.mode() != Mode::Observed)?;
            Some(if is_weighed { pod.earned_weight() } else { own })
        };
        if wanted(self).is_some_and(|wanted| wanted != self.weight) {
            self.check_weight();
        }
        let Some(wanted) = wanted(self) else { return !is_weighed };
        if wanted != self.weight && self.record.cgroup.set_weight(wanted).is_ok() {
            self.weight = wanted;
        }
        wanted == self.weight
    }
}
