//! What the engine can be asked and told.

use std::collections::BTreeSet;

use ration_policy::{Reservation, Terms};

use super::gpu::Device;
use super::record::NodeFacts;
use super::snapshot::PodView;
use super::spec::{KubernetesPod, PodId, Spec};

/// A change that is checked, then stored, and only then put into effect and answered.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Command {
    Add(Box<NewPod>),
    Change(String, Box<Change>),
    Remove(Removal),
    /// Steers the stored pods that can be opened now.
    TakeUp,
    /// Finishes interrupted removals, and stores the queues.
    Checkpoint,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NewPod {
    pub(crate) spec: Spec,
    pub(crate) full_queue: bool,
    /// Whether it may book past the node's tokens.
    pub(crate) force: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Change {
    /// With no reservation, goes back to the one that the pod came with.
    Reserve {
        reservation: Option<Reservation>,
        force: bool,
    },
    Pause(bool),
    /// Follows a pod's manifest, but for the reservation.
    Revise(Terms, KubernetesPod),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Removal {
    /// Like any change, this is refused unless it can be stored.
    Named(String),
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

/// A fact that takes effect at once, and needs no answer.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Notice {
    /// Someone follows this pod, so it is read at the next tick.
    Watched(String),
    /// Whether neighbours keep the pod from its CPU limit.
    Starved(PodId, bool),
    /// The UIDs of the node's Kubernetes pods that have not ended.
    Alive(BTreeSet<String>),
    /// What the Node object says, if it is known, and whether NVIDIA's plugin listens.
    Node(Option<NodeFacts>, bool),
    Gpus(Vec<Device>),
    /// Sets or clears one of the things that keep the agent from being ready, by its subject.
    Problem(&'static str, Option<String>),
}
