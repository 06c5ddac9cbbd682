//! All that must outlive the agent. `host/state` says how it is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ration_policy::{Ledger, Percent, Purse, Reservation};

use super::bandwidth::Bandwidth;
use super::spec::{Planned, Spec};
use super::time::Monotonic;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct State {
    pub(crate) pods: Vec<Record>,
    /// Pods whose removal has been accepted, so that a restart finishes it.
    pub(crate) leaving: Vec<Record>,
    pub(crate) marks: Marks,
    pub(crate) accounts: Vec<Account>,
}

/// An account's budget, which outlives its pods and a reboot.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Account {
    pub(crate) name: String,
    pub(crate) purse: Purse,
}

/// A pod's totals for the ledger.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Entry {
    pub(crate) record: Record,
    pub(crate) has_ended: bool,
}

/// What is known of Kubernetes pods and their node apart from any cgroup, and so outlives a reboot.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Marks {
    /// The UIDs of pods that an operator has removed, and that must not be adopted again.
    pub(crate) removed: BTreeSet<String>,
    /// Operators' reservations and plans', by pod UID.
    pub(crate) reserved: BTreeMap<String, Reservation>,
    pub(crate) planned: BTreeMap<String, Planned>,
    pub(crate) node: Option<NodeFacts>,
    /// How many slots each GPU was cut into when pods were given theirs.
    pub(crate) gpu_slots: Option<u32>,
}

/// What the Node object says. It is stored, for starting while the API server is away.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct NodeFacts {
    pub(crate) allocatable_cores: Option<f64>,
    /// Whether NVIDIA's plugin advertises the node's GPUs.
    pub(crate) gpus_sold_elsewhere: bool,
}

/// A pod: what was asked for, what must be undone, and its account.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Record {
    pub(crate) spec: Arc<Spec>,
    /// None while it has no cgroup.
    pub(crate) hold: Option<Hold>,
    pub(crate) account: Statement,
}

/// Which cgroup Ration has taken, and what it owes that cgroup.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Hold {
    /// The inode of `cpu.stat`, which a new cgroup of the same name would not have.
    pub(crate) identity: u64,
    /// The limit that it had. Until this is stored, Ration writes none.
    pub(crate) original: Option<Bandwidth>,
    /// Whether it may still have a limit of Ration's, though its CPU is now to be left alone.
    pub(crate) limit_lingers: bool,
    /// Until these are stored, Ration writes no weight.
    pub(crate) weights: Option<Weights>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Weights {
    /// The CPU weight to give back.
    pub(crate) own: u64,
    /// The one that was last read or written.
    pub(crate) held: u64,
}

/// A pod's tokens and counters at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Statement {
    pub(crate) at: Monotonic,
    /// How long before that the counters were read. The queue has that time's income, but not its use.
    pub(crate) unread: Duration,
    /// Whether steering stopped at that moment, so that the pod could spend no savings after it.
    pub(crate) is_final: bool,
    pub(crate) age: Duration,
    pub(crate) held_back: Duration,
    pub(crate) ledger: Ledger,
    /// CPU first.
    pub(crate) usage: Vec<Usage>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Usage {
    /// "cpu", or a GPU's id.
    pub(crate) id: String,
    /// The usage counter as last read, so that use while no agent runs can be billed.
    pub(crate) counter: Option<Duration>,
    pub(crate) used: Duration,
    pub(crate) borrowed: Duration,
    pub(crate) long_run: Option<Percent>,
}

impl Record {
    /// Forgets all that was known of a cgroup that no longer exists. The queue stays.
    pub(crate) fn lapse(&mut self) {
        self.hold = None;
        self.account.usage.iter_mut().for_each(|usage| usage.counter = None);
    }

    /// The limit to give back, if the pod may have one of Ration's. A manifest's can change with a resize.
    pub(crate) fn owed_limit(&self) -> Option<Bandwidth> {
        let hold = self.hold.filter(|hold| hold.limit_lingers || !self.spec.cpu_left_alone())?;
        let original = hold.original?;
        Some(
            self.spec.kubernetes().map_or(original, |pod| original.with_cores(pod.cpu_limit_cores)),
        )
    }

    pub(crate) fn weights(&mut self) -> Option<&mut Weights> {
        self.hold.as_mut()?.weights.as_mut()
    }

    /// A weight that something else has written, as kubelet does on a resize, is the pod's own from now on.
    pub(crate) fn note_weight(&mut self, found: u64) {
        if let Some(weights) = self.weights().filter(|weights| weights.held != found) {
            *weights = Weights { own: found, held: found };
        }
    }

    /// An earlier agent may have given the pod a weight after it last stored one. It has `earned` this one.
    pub(crate) fn resume_weight(&mut self, found: Option<u64>, earned: u64) {
        let is_ours = found.is_some_and(|found| self.spec.may_have_been_given(found, earned));
        match (self.weights(), found) {
            (Some(weights), Some(found)) if is_ours => weights.held = found,
            (_, Some(found)) => self.note_weight(found),
            (_, None) => {}
        }
    }

    /// The weight that Ration has given the pod and the pod's own, if they differ.
    pub(crate) fn owed_weight(&self) -> Option<[u64; 2]> {
        let Weights { own, held } = self.hold?.weights?;
        (own != held).then_some([held, own])
    }
}

impl Statement {
    /// Bills a resource's use from this `total` on, unless an earlier one is known.
    pub(crate) fn count_from(&mut self, id: &str, total: Duration) {
        match self.usage.iter_mut().find(|usage| usage.id == id) {
            Some(usage) => _ = usage.counter.get_or_insert(total),
            None => {
                self.usage.push(Usage { id: id.into(), counter: Some(total), ..Usage::default() })
            }
        }
    }
}

impl State {
    /// Cgroups, counters and the monotonic clock mean nothing after a reboot.
    pub(crate) fn reboot(&mut self, now: Monotonic) {
        self.pods.retain(|pod| pod.spec.flaw.is_none() || pod.spec.is_unit() || pod.spec.is_lost());
        for record in self.pods.iter_mut().chain(&mut self.leaving) {
            record.lapse();
            record.account.at = now;
            if let Some(flaw) = &mut Arc::make_mut(&mut record.spec).flaw {
                flaw.text = None;
            }
        }
    }

    /// The slots of each GPU, if pods hold some. Cutting it anew would then sell some of it twice.
    pub(crate) fn slots_in_use(&self) -> Option<u32> {
        let pods = self.pods.iter().filter(|record| record.hold.is_some());
        let mut grants = pods.filter_map(|record| record.spec.shim()?.grants.as_ref()).flatten();
        self.marks.gpu_slots.filter(|slots| *slots > 0 && grants.any(|grant| grant.share.is_some()))
    }
}
