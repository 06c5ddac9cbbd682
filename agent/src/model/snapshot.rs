//! The node and its pods at one moment, for anyone to read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ration_policy::{Lane, Ledger, Mode, Percent, Purse, TokenRate};

use super::gpu::{Device, Outsider};
use super::meter::Meter;
use super::problem::Problem;
use super::record::Account;
use super::spec::{PodId, Spec};
use super::trial::Trial;

#[derive(Debug, Clone, Default)]
pub(crate) struct Snapshot {
    /// What the node gives out.
    pub(crate) cpu: Percent,
    pub(crate) tokens: TokenRate,
    /// What pods and accounts hold of those.
    pub(crate) booked: TokenRate,
    /// The same for the memory of each GPU, in bytes.
    pub(crate) booked_memory: BTreeMap<String, u64>,
    /// What work outside Ration uses.
    pub(crate) outside_cpu: Percent,
    pub(crate) outsiders: Vec<Outsider>,
    pub(crate) accounts: Vec<Account>,
    /// All that NVML lists.
    pub(crate) gpus: Vec<Device>,
    /// The GPUs whose price is in those tokens.
    pub(crate) sold: BTreeSet<String>,
    /// Those that Ration may sell here, healthy or not.
    pub(crate) offered: Vec<Device>,
    /// What keeps the agent from being ready.
    pub(crate) problems: Vec<String>,
    pub(crate) notes: Vec<String>,
    pub(crate) trials: Arc<[Trial]>,
    /// The UIDs of the pods that an operator has removed from Ration.
    pub(crate) removed: BTreeSet<String>,
    /// By name.
    pub(crate) pods: Vec<PodView>,
}

#[derive(Debug, Clone)]
pub(crate) struct PodView {
    pub(crate) id: PodId,
    pub(crate) spec: Arc<Spec>,
    pub(crate) ledger: Ledger,
    pub(crate) age: Duration,
    pub(crate) held_back: Duration,
    /// Its account's.
    pub(crate) purse: Option<Purse>,
    pub(crate) problems: Vec<Problem>,
    /// None for a pod that is only on record.
    pub(crate) steering: Option<Steering>,
}

#[derive(Debug, Clone)]
pub(crate) struct Steering {
    pub(crate) mode: Mode,
    /// CPU first.
    pub(crate) resources: Vec<(Meter, Lane)>,
    pub(crate) needed_tokens: TokenRate,
    pub(crate) writes: Writes,
    pub(crate) weight: Option<u64>,
    /// What work outside Ration uses of the CPU.
    pub(crate) outside_cpu: Percent,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Writes {
    pub(crate) done: u64,
    pub(crate) failed: u64,
    /// Those that undid someone else's.
    pub(crate) repairs: u64,
}
