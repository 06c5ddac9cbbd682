//! What has been seen of a workload that is observed for its namespace's label.

use std::collections::BTreeMap;
use std::time::Duration;

use ration_policy::Percent;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Trial {
    pub(crate) namespace: String,
    pub(crate) workload: String,
    /// What `steer` would give one of its pods, and why it would not.
    pub(crate) given: Size,
    pub(crate) left_alone: Option<&'static str>,
    /// The rest takes in the pods that have ended.
    pub(crate) needed: Size,
    pub(crate) watched: Duration,
    /// By their own limits, and by the tokens that they would get.
    pub(crate) throttled: Duration,
    pub(crate) held_back: Duration,
    pub(crate) pods: Vec<TrialPod>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Size {
    pub(crate) tokens: f64,
    pub(crate) slots: u32,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TrialPod {
    pub(crate) name: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) age: Duration,
    pub(crate) needed: Size,
    pub(crate) cpu: Percent,
    pub(crate) gpus: BTreeMap<String, Percent>,
}

/// The running totals of a pod that is only looked at.
#[derive(Debug, Clone, Default)]
pub(crate) struct Glance {
    pub(crate) cpu: Duration,
    /// For the pod's cgroup and each container's, by its name.
    pub(crate) throttled: BTreeMap<String, Duration>,
    /// Each GPU's time, and the bytes in use on it.
    pub(crate) gpus: BTreeMap<String, (Duration, u64)>,
}
