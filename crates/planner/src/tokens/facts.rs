//! What a round is decided from.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::gauge::Gauge;

/// What a plan says of one workload.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// Its weight when tokens are short. More than zero.
    pub weight: f64,
    /// The least and the most for each pod.
    pub pod_tokens: RangeInclusive<f64>,
    /// The latency to stay within, in seconds.
    pub target: Option<f64>,
}

/// How many pods a workload is to have.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Count {
    /// What its spec asks for.
    pub wanted: u32,
    /// What a change that may be on its way would make of that.
    pub adding: u32,
    /// The tokens that a new pod comes with.
    pub arrival: f64,
    /// The fewest and the most, if the count is the plan's to set.
    pub bounds: Option<RangeInclusive<u32>>,
}

impl Count {
    /// The pods that have been asked for, whether or not the spec shows that yet.
    pub(super) fn asked(&self) -> u32 {
        self.wanted.max(self.adding)
    }
}

/// What Prometheus says of a goal.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Latency {
    /// Nothing that can be used.
    #[default]
    Missing,
    /// Too few requests for a quantile.
    FewRequests,
    /// The quantile, in seconds.
    Seconds(f64),
}

/// What an agent last said of a pod.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Report {
    /// Its reservation.
    pub tokens: f64,
    /// Grows whenever that is set.
    pub revision: u64,
    /// Whether a plan can set it now. It cannot past an operator, a stale agent or one that knows no plans.
    pub is_open: bool,
}

/// A line of a plan's ledger: the most that the plan has let a pod have, as of a revision.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bound {
    /// The pod has no more than this from the plan.
    pub tokens: f64,
    /// Once a report shows this revision, no earlier raise can still arrive.
    pub revision: u64,
}

/// A pod that is on a node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pod {
    /// Its UID.
    pub uid: String,
    /// Its node.
    pub node: String,
    /// The tokens in its manifest.
    pub manifest: f64,
    /// Whether it is being deleted.
    pub is_leaving: bool,
    /// What its agent says, if anything.
    pub report: Option<Report>,
    /// What the ledger says, if anything.
    pub bound: Option<Bound>,
}

impl Pod {
    /// Whether a raise may yet arrive, or has arrived unseen.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.bound.is_some_and(|bound| self.report.is_none_or(|it| it.revision < bound.revision))
    }

    /// The most that it may hold.
    pub fn held(&self) -> f64 {
        let seen = self.report.map_or(self.manifest, |report| report.tokens);
        self.bound.filter(|_| self.is_in_doubt()).map_or(seen, |bound| bound.tokens.max(seen))
    }
}

/// Whether a workload is the plan's to size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    /// It is.
    #[default]
    Planned,
    /// It does not exist, or asks for no tokens.
    NotFound,
    /// It is scaled by its demand over its reservation, which resizing would move.
    Conflict,
}

/// One workload as it is now.
#[derive(Debug, Clone)]
pub struct Workload {
    /// What the plan says of it.
    pub entry: Entry,
    /// Whether the plan may size it.
    pub standing: Standing,
    /// How many pods it is to have.
    pub count: Count,
    /// Those that are on nodes.
    pub pods: Vec<Pod>,
    /// What they want.
    pub gauge: Gauge,
    /// Its latency. With no target, this is not looked at.
    pub latency: Latency,
}

impl Workload {
    /// The pods that are asked for, and are on no node yet.
    pub(super) fn coming(&self) -> u32 {
        let staying = self.pods.iter().filter(|pod| !pod.is_leaving).count();
        self.count.asked().saturating_sub(staying.try_into().unwrap_or(u32::MAX))
    }

    /// The most that its pods may hold, with those that are coming.
    fn held(&self) -> f64 {
        self.pods
            .iter()
            .fold(f64::from(self.coming()) * self.count.arrival, |sum, pod| sum + pod.held())
    }
}

/// One plan as it is now.
#[derive(Debug, Clone, Default)]
pub struct Situation {
    /// The most that its pods may hold together.
    pub total: f64,
    /// Its workloads.
    pub workloads: Vec<Workload>,
    /// The tokens that nobody holds on each of their nodes.
    pub free_tokens: BTreeMap<String, f64>,
    /// The ledger's lines for pods that another primary has seen, and this one has not yet.
    pub unseen: BTreeMap<String, Bound>,
}

impl Situation {
    pub(super) fn held_unseen(&self) -> f64 {
        self.unseen.values().fold(0.0, |sum, bound| sum + bound.tokens)
    }

    /// The most that its pods may hold.
    pub fn held(&self) -> f64 {
        self.workloads.iter().fold(self.held_unseen(), |sum, workload| sum + workload.held())
    }
}
