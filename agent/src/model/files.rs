//! What the engine asks of a pod's cgroup and GPU backend, and what they answer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ration_policy::Percent;
use serde::{Deserialize, Serialize};

use super::bandwidth::Bandwidth;
use super::cgroup::{Cgroup, Created};
use super::error::Result;
use super::gpu::{GpuLimit, GpuReading, GpuSource};
use super::problem::Part;
use super::spec::Spec;

/// Opens a pod's files, and changes nothing in them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Opening {
    pub(crate) spec: Arc<Spec>,
    /// That of the cgroup that the pod last had.
    pub(crate) identity: Option<u64>,
    pub(crate) is_new: bool,
    /// Holds a shim that starts while the agent is away.
    pub(crate) resting_gpu: Percent,
}

impl Opening {
    /// Whether the cgroup that is `found` at the pod's path is the pod's. A unit's next one is, once it has a
    /// process: systemd sets a unit's own limit before it puts one in.
    pub(crate) fn accepts(&self, found: u64, is_empty: impl FnOnce() -> bool) -> bool {
        self.is_new || self.identity == Some(found) || (self.spec.is_unit() && !is_empty())
    }
}

/// What opening them has shown.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Found {
    pub(crate) identity: u64,
    /// The limit that it has, or if that is one of Ration's, the one that it had before.
    pub(crate) limit: Bandwidth,
    pub(crate) weight: Option<u64>,
    /// Whether the kernel has an idle class.
    pub(crate) can_idle: bool,
    pub(crate) cpu: CpuTotals,
    /// The highest limit that the cgroup's ancestors allow.
    pub(crate) highest: Percent,
    /// On v1, a cgroup below with a limit of its own, under which the kernel will not let this go.
    pub(crate) limited_descendant: Option<PathBuf>,
    /// The host's cores that are running, and all that it has.
    pub(crate) host_cpu: [Percent; 2],
    /// Whether the GPU backend has opened, and for a new pod its first reading.
    pub(crate) gpu: Result<GpuReading>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct CpuTotals {
    pub(crate) used: Duration,
    pub(crate) throttled: Option<Duration>,
}

/// What is left of a command that `ration run` started.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remains {
    Runner,
    /// Processes in its cgroup, though `ration run` has gone.
    Processes,
    Nothing,
}

/// A read or a write on open files. None of them waits.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Op {
    ReadCpu,
    /// This is also the heartbeat of the pod's shims.
    ReadGpus,
    ReadBack(ReadBack),
    /// Leaves a note of the pod's own limit on its cgroup, in case all stored state is lost.
    NoteOwn(Bandwidth),
    SetCpu(Bandwidth),
    /// Gives the pod its own limit back.
    RestoreCpu(Bandwidth),
    /// Writes the second weight, unless something has changed the first.
    SwapWeight([u64; 2]),
    SetGpu(String, GpuLimit),
    /// Lets the pod use this much of a GPU from when it opens one until the next tick.
    SetOpeningGpu(Percent),
    /// Caps its memory on these GPUs at so many bytes, where its own cap is not lower. On any other, that holds again.
    SetRooms(BTreeMap<String, u64>),
}

/// How much to read of a pod's limits, to see what others have done to them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReadBack {
    pub(crate) quota: bool,
    /// The period, the burst and the weight.
    pub(crate) rest: bool,
    pub(crate) ancestors: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Outcome {
    Cpu(Result<CpuTotals>),
    Gpus(Result<GpuReading>),
    Limits(Limits),
    /// With whether anything had to be written.
    Wrote(Part, Result<bool>),
    /// The weight that was asked for, and the one that the cgroup has now.
    Weight(u64, Result<u64>),
}

/// As much as was asked for and could be read.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Limits {
    pub(crate) cpu: Option<Bandwidth>,
    pub(crate) weight: Option<u64>,
    pub(crate) highest: Option<Percent>,
    pub(crate) gpu_was_changed: bool,
}

/// The limits that the guard gives one pod when the agent falls silent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fallback {
    pub(crate) name: String,
    pub(crate) cgroup: Cgroup,
    pub(crate) identity: u64,
    pub(crate) cpu: Option<Bandwidth>,
    /// The CPU weight that it was given, and its own. Resting limits fit the node, so they need no weight.
    pub(crate) weights: Option<[u64; 2]>,
    /// With the limit in percent.
    pub(crate) gpu: Option<(GpuSource, f64)>,
    pub(crate) created: Option<Created>,
}
