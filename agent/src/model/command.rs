//! What the engine can be asked and told.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ration_policy::{Reservation, Terms};

use super::gpu::{Device, Outsider};
use super::job::Asker;
use super::record::NodeFacts;
use super::snapshot::PodView;
use super::spec::{KubernetesPod, Planned, PodId, Spec};
use super::trial::Trial;

/// A change that is checked, then stored, and only then put into effect and answered.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Command {
    Add(Box<NewPod>),
    /// Checks that the pod would fit, and keeps its place in line if not. It has no cgroup yet.
    Wait(Box<NewPod>),
    Change(String, Box<Change>, Asker),
    Remove(Removal),
    /// Steers the stored pods that can be opened now.
    TakeUp,
    /// Finishes interrupted removals, and stores the queues.
    Checkpoint,
    /// Brings the ledger up to date with the pods that are here.
    Tally,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NewPod {
    pub(crate) spec: Spec,
    pub(crate) full_queue: bool,
    /// Whether it may book past the node's tokens.
    pub(crate) force: bool,
    pub(crate) wishes: Wishes,
    /// For how long its cgroup has been there, if all that it has used is to be billed.
    pub(crate) age: Option<Duration>,
}

/// What a command asks of the node beyond its terms.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Wishes {
    /// How many GPUs to pick for it.
    pub(crate) gpus: usize,
    /// Those to pick from, if not all. With none to pick, its memory is booked on the one of these.
    pub(crate) among: Option<Vec<String>>,
    /// When its process started, by the kernel's count, which outlasts an agent.
    pub(crate) since: u64,
    /// The process that asks, and whether it will ask again until the pod fits.
    pub(crate) runner: Option<u32>,
    pub(crate) waits: bool,
}

impl From<Spec> for NewPod {
    fn from(spec: Spec) -> Self {
        Self { spec, full_queue: false, force: false, wishes: Wishes::default(), age: None }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Change {
    /// With no reservation, goes back to the one that the pod came with.
    Reserve {
        reservation: Option<Reservation>,
        force: bool,
    },
    /// Is refused unless the pod has this UID, and is at the revision that the plan saw.
    Plan {
        uid: String,
        from_revision: u64,
        to: Planned,
    },
    Pause(bool),
    /// Follows a pod's manifest, but for the reservation.
    Revise(Terms, KubernetesPod),
    /// Its command has ended with this status, and left processes behind.
    Exit(i32),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Removal {
    /// Like any change, this is refused unless it can be stored.
    Named(String, Asker),
    /// Its command has ended with this status, and left no process.
    Finished(PodId, i32),
    /// The off switch, which must work on a full disk too.
    All,
    /// They have ended, or Ration is being uninstalled.
    Ended(BTreeSet<PodId>),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Answer {
    /// The pods that were added or changed, or the last state of those that were removed.
    pub(crate) pods: Vec<PodView>,
    pub(crate) warnings: Vec<String>,
    /// Pods that are to be removed, but still have a limit of Ration's.
    pub(crate) not_yet_freed: Vec<String>,
}

/// The subject of the problem that the ledger cannot be written.
pub(crate) const LEDGER_PROBLEM: &str = "the usage ledger";

/// A fact that takes effect at once, and needs no answer.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Notice {
    /// Someone follows this pod, so it is read at the next tick.
    Watched(String),
    /// Whether neighbours keep the pod from its CPU limit.
    Starved(PodId, bool),
    /// The UIDs of the node's Kubernetes pods that have not ended.
    Alive(BTreeSet<String>),
    /// What the Node object says, if it is known, and whether NVIDIA's plugin or DRA driver is here.
    Node(Option<NodeFacts>, bool),
    /// The state file is gone, or its disk looks as if it would take no change.
    StateInDoubt,
    Gpus(Vec<Device>),
    Outsiders(Vec<Outsider>),
    Trials(Arc<[Trial]>),
    /// What the operator should know, though the agent is ready.
    Notes(Vec<String>),
    /// Sets or clears one of the things that keep the agent from being ready, by its subject.
    Problem(&'static str, Option<String>),
}
