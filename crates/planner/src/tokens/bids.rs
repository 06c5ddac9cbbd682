//! What each workload asks for, within its bounds and what its nodes have.

use std::collections::BTreeMap;
use std::time::Duration;

use super::facts::{Latency, Pod, Situation, Standing, Workload};
use super::share::{Asks, Tier, share};
use super::track::{Evidence, Track};

/// A pod is spare if the others would stay under this part of what they can take.
const SPARE_BELOW: f64 = 0.8;
/// New pods' weight within their workload, so that those which already serve come first.
const LAST: f64 = 1e-9;

/// One workload's asks.
#[derive(Debug)]
pub(super) struct Bid<'a> {
    pub(super) workload: &'a Workload,
    pub(super) margin: f64,
    /// What its ready pods need. None if that is not known.
    pub(super) need: Option<f64>,
    /// In the order of its pods.
    pub(super) pods: Vec<Asks>,
    /// Whether some pod needs more than its most, and whether some pod needs more than its node has.
    pub(super) is_at_max: bool,
    pub(super) is_node_full: bool,
    /// How many pods it would add.
    pub(super) additions: u32,
    /// The most that the pods which it has, or which are coming, could take.
    capacity: f64,
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "saturates")]
fn whole(pods: f64) -> u32 {
    pods as u32
}

impl<'a> Bid<'a> {
    pub(super) fn new(now: Duration, workload: &'a Workload, track: &mut Track) -> Self {
        let Workload { entry, gauge, latency, .. } = workload;
        let is_known = workload.standing == Standing::Planned
            && (entry.target.is_none()
                || track.may_follow(*latency != Latency::Missing, gauge.has_lacked_tokens()));
        let demand = gauge.demand().filter(|_| is_known);
        let margin = entry.target.map_or(Track::LEAST_MARGIN, |target| {
            let ratio = match (latency, demand) {
                (Latency::Seconds(seconds), Some(_)) => Some(seconds / target),
                _ => None,
            };
            let (has_lacked_tokens, is_draining) = (gauge.has_lacked_tokens(), gauge.is_draining());
            track.margin(now, Evidence { ratio, has_lacked_tokens, is_draining })
        });
        let (need, most) = (demand.map(|demand| margin * demand), *entry.pod_tokens.end());
        let capacity = f64::from(workload.coming()) * most;
        let (pods, is_at_max, is_node_full, additions) = Default::default();
        let mut bid =
            Self { workload, margin, need, pods, is_at_max, is_node_full, additions, capacity };
        let parts = gauge.parts();
        for pod in &workload.pods {
            let want = need.map(|need| match parts.get(pod.uid.as_str()) {
                Some(part) => need * part,
                None => (margin * gauge.own_demand(&pod.uid)).max(pod.manifest).min(most),
            });
            let asks = bid.asks(pod, want);
            bid.is_at_max |= want.is_some_and(|want| want > asks.all() + 1e-6);
            if !pod.is_leaving {
                bid.capacity += if bid.may_set(pod) { most } else { pod.held() };
            }
            bid.pods.push(asks);
        }
        bid
    }

    pub(super) fn may_set(&self, pod: &Pod) -> bool {
        self.workload.standing == Standing::Planned && pod.report.is_some_and(|it| it.is_open)
    }

    fn tier(&self) -> Tier {
        if self.workload.entry.target.is_some() { Tier::Goal } else { Tier::NoGoal }
    }

    fn asks(&self, pod: &Pod, want: Option<f64>) -> Asks {
        let Workload { entry, gauge, .. } = self.workload;
        let (least, most) = entry.pod_tokens.clone().into_inner();
        if !self.may_set(pod) {
            return Asks::default().with(Tier::Fixed, pod.held());
        }
        let asks = Asks::default()
            .with(Tier::Fixed, least.min(pod.manifest.max(1.0)))
            .with(Tier::Guarantee, least);
        let has = pod.report.map_or(least, |report| report.tokens).min(most);
        let Some(want) = want else { return asks.with(Tier::Kept, has) };
        let want = (want - 1e-6).ceil().min(most);
        asks.with(self.tier(), if gauge.is_young() { want.max(has) } else { want })
    }

    /// What a pod that is not there yet takes of the total.
    fn arrival(&self) -> f64 {
        self.workload.count.arrival.max(*self.workload.entry.pod_tokens.start())
    }

    /// A workload that someone has scaled to zero stays there.
    fn bounds(&self) -> Option<(u32, u32)> {
        let Workload { count, standing, .. } = self.workload;
        let is_ours = count.wanted > 0 && *standing == Standing::Planned;
        count.bounds.clone().filter(|_| is_ours).map(|bounds| bounds.into_inner())
    }

    /// Adds at most as many as are ready: estimates under a hard limit are rough.
    fn plan_additions(&mut self) {
        let Some((fewest, most)) = self.bounds() else { return };
        let Workload { entry, pods, gauge, .. } = self.workload;
        let lack = self.need.filter(|_| !gauge.is_young()).unwrap_or(0.0) - self.capacity;
        let needed = self
            .workload
            .count
            .asked()
            .saturating_add(whole((lack / entry.pod_tokens.end()).ceil()));
        let ready = pods.iter().filter(|pod| gauge.is_ready(&pod.uid)).count();
        let count = needed.min(whole(2.0 * ready as f64)).min(most).max(fewest);
        self.additions = count.saturating_sub(self.workload.count.asked());
    }

    /// The count to ask for again, if the workload does not show it yet and still needs it.
    pub(super) fn retry(&self) -> Option<u32> {
        let (Workload { count, entry, .. }, (fewest, most)) = (self.workload, self.bounds()?);
        let unseen = f64::from(self.workload.count.asked() - count.wanted) * entry.pod_tokens.end();
        let is_needed =
            count.wanted < fewest || self.need.is_some_and(|need| need > self.capacity - unseen);
        Some(count.adding.min(most)).filter(|again| *again > count.wanted && is_needed)
    }

    /// The most that its pods could take without the one that can take most. Those on one node share its room.
    fn capacity_with_one_less(&self, free_tokens: &BTreeMap<String, f64>) -> f64 {
        let most = *self.workload.entry.pod_tokens.end();
        let staying = self.workload.pods.iter().filter(|pod| !pod.is_leaving);
        let mut neighbours = BTreeMap::<&str, f64>::new();
        staying.clone().for_each(|pod| *neighbours.entry(&pod.node).or_default() += 1.0);
        let each = staying.map(|pod| {
            let free =
                free_tokens.get(&pod.node).map_or(0.0, |free| free / neighbours[pod.node.as_str()]);
            if self.may_set(pod) {
                most.min(pod.held().max(pod.manifest) + free)
            } else {
                pod.held()
            }
        });
        // A pod that has no node is the first to go.
        let first = if self.workload.coming() > 0 { 0.0 } else { each.clone().fold(0.0, f64::max) };
        each.sum::<f64>() - first
    }

    /// The count to go down to, if it has more pods than it may or than it has needed for long.
    pub(super) fn removal(
        &self,
        now: Duration,
        situation: &Situation,
        track: &mut Track,
    ) -> Option<u32> {
        let count = &self.workload.count;
        let (fewest, most) = self.bounds().unwrap_or((u32::MAX, u32::MAX));
        let is_spare = count.wanted > fewest
            && self.need.is_some_and(|need| {
                need < SPARE_BELOW * self.capacity_with_one_less(&situation.free_tokens)
            });
        let one_less = track.may_remove(now, is_spare).then(|| count.wanted - 1);
        if count.wanted > most { Some(most) } else { one_less }
    }

    /// Each pod's asks with a weight, then those of the pods that are coming, then the additions'.
    pub(super) fn parts(&self) -> Vec<(Asks, f64)> {
        let (coming, additions) = (f64::from(self.workload.coming()), self.additions);
        let missing = self
            .bounds()
            .map_or(0, |(fewest, _)| fewest.saturating_sub(self.workload.count.asked()));
        let coming = Asks::default()
            .with(Tier::Fixed, coming * self.workload.count.arrival)
            .with(Tier::Guarantee, coming * self.arrival());
        let added = Asks::default()
            .with(Tier::Guarantee, f64::from(missing.min(additions)) * self.arrival())
            .with(self.tier(), f64::from(additions) * self.arrival());
        let pods = self.pods.iter().map(|asks| (*asks, asks.all().max(1.0)));
        pods.chain([(coming, 1.0), (added, LAST)]).collect()
    }

    pub(super) fn asks_in_all(&self) -> Asks {
        Asks::sum(self.parts().into_iter().map(|(asks, _)| asks))
    }

    /// Adds only the pods that `tokens` pay for in full.
    pub(super) fn afford(&mut self, tokens: f64) {
        let for_additions = share(&self.parts(), tokens).pop().unwrap_or(0.0);
        self.additions = self.additions.min(whole(for_additions / self.arrival() + 1e-6));
    }
}

/// Cuts asks to what each node has, and then adds the pods that this and the bounds call for. A node has
/// already sold each pod the tokens in its manifest.
pub(super) fn fit_nodes(bids: &mut [Bid], situation: &Situation) {
    let mut nodes = BTreeMap::<&str, Vec<(usize, usize, &Pod)>>::new();
    for (at, (bid, workload)) in bids.iter().zip(&situation.workloads).enumerate() {
        for (place, pod) in workload.pods.iter().enumerate().filter(|(_, pod)| bid.may_set(pod)) {
            nodes.entry(&pod.node).or_default().push((at, place, pod));
        }
    }
    for (node, pods) in nodes {
        let mut room = situation.free_tokens.get(node).map_or(0.0, |free| free.max(0.0));
        let mut extras = Vec::new();
        for &(at, place, pod) in &pods {
            room += pod.report.map_or(0.0, |report| (report.tokens - pod.manifest).max(0.0));
            let extra = bids[at].pods[place].map(|ask| (ask - pod.manifest).max(0.0));
            extras.push((extra, bids[at].workload.entry.weight));
        }
        for ((at, place, pod), extra) in pods.into_iter().zip(share(&extras, room)) {
            let (bid, ceiling) = (&mut bids[at], (pod.manifest + extra + 1e-6).floor());
            if bid.pods[place].all() > ceiling + 1e-6 {
                bid.pods[place] = bid.pods[place].map(|ask| ask.min(ceiling));
                bid.is_node_full = true;
                if !pod.is_leaving {
                    bid.capacity -= bid.workload.entry.pod_tokens.end() - ceiling;
                }
            }
        }
    }
    bids.iter_mut().for_each(Bid::plan_additions);
}
