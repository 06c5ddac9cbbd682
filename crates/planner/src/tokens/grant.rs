//! Which raises the total has room for, whatever has become of earlier changes.

use std::collections::BTreeMap;

use super::facts::{Bound, Count, Pod, Situation};

/// A new reservation for one pod. Its agent takes it only while the pod is at `from_revision`.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// The pod's UID.
    pub uid: String,
    /// The revision that the pod was seen at.
    pub from_revision: u64,
    /// The one that it then has.
    pub revision: u64,
    /// Its reservation.
    pub tokens: f64,
}

/// The second half of a round.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Grant {
    /// By pod UID. It has to be stored before anything else here is done.
    pub ledger: BTreeMap<String, Bound>,
    /// The raises that fit.
    pub raises: Vec<Step>,
    /// Each workload's new count, if it has one.
    pub counts: Vec<Option<u32>>,
    /// The most that the pods may hold once all this is done.
    pub held: f64,
}

/// What is held, and what a round would add to it.
#[derive(Debug)]
pub(super) struct Books {
    total: f64,
    held: f64,
    ledger: BTreeMap<String, Bound>,
    /// The most that each pod which is to change may hold, by UID.
    changing: BTreeMap<String, f64>,
    /// Each with what the pod was seen to have.
    raises: Vec<(Step, f64)>,
    /// Each new count, and if it is higher, the tokens that are not counted yet.
    counts: Vec<Option<(u32, Option<f64>)>>,
}

impl Books {
    pub(super) fn open(situation: &Situation) -> Self {
        let pods = situation.workloads.iter().flat_map(|workload| &workload.pods);
        let lines = pods.filter_map(|pod| Some((pod.uid.clone(), pod.bound?)));
        Self {
            total: situation.total,
            held: situation.held(),
            ledger: lines.chain(situation.unseen.clone()).collect(),
            changing: BTreeMap::new(),
            raises: Vec::new(),
            counts: Vec::new(),
        }
    }

    /// Returns the step if it raises nothing. A pod in doubt gets one even if it has these tokens, since that
    /// voids the raise which may be on its way.
    pub(super) fn set(&mut self, pod: &Pod, tokens: f64) -> Option<Step> {
        let report =
            pod.report.filter(|it| (it.tokens - tokens).abs() > 1e-6 || pod.is_in_doubt())?;
        let latest = pod.bound.map_or(0, |bound| bound.revision).max(report.revision);
        let (from_revision, revision) = (report.revision, latest.saturating_add(1));
        let step = Step { uid: pod.uid.clone(), from_revision, revision, tokens };
        self.changing.insert(pod.uid.clone(), pod.held());
        if tokens <= report.tokens {
            return Some(step);
        }
        self.raises.push((step, report.tokens));
        None
    }

    /// Call it for each workload in turn.
    pub(super) fn count(&mut self, count: &Count, replicas: u32) {
        let added = f64::from(replicas.saturating_sub(count.asked()));
        let added = (replicas > count.wanted).then_some(added * count.arrival);
        self.counts.push((replicas != count.wanted).then_some((replicas, added)));
    }

    pub(super) fn grant<'a>(&self, stored: impl Iterator<Item = &'a Step>) -> Grant {
        let mut grant = Grant { ledger: self.ledger.clone(), held: self.held, ..Grant::default() };
        for &Step { ref uid, revision, tokens, .. } in stored {
            grant.held -= self.changing[uid] - tokens;
            grant.ledger.insert(uid.clone(), Bound { tokens, revision });
        }
        for (step, seen) in &self.raises {
            let held = self.changing[&step.uid];
            let tokens = step.tokens.min((held + self.total - grant.held + 1e-6).floor());
            if tokens > *seen {
                let bound = Bound { tokens: tokens.max(held), revision: step.revision };
                grant.held += bound.tokens - held;
                grant.ledger.insert(step.uid.clone(), bound);
                grant.raises.push(Step { tokens, ..step.clone() });
            }
        }
        for count in &self.counts {
            let fits = count
                .filter(|(_, added)| added.is_none_or(|added| grant.held + added <= self.total));
            grant.held += fits.and_then(|(_, added)| added).unwrap_or(0.0);
            grant.counts.push(fits.map(|(replicas, _)| replicas));
        }
        grant
    }
}
