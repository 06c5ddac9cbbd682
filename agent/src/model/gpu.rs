//! GPUs, where a pod's are metered and limited, and what is read and written there.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ration_policy::{Bounds, Percent};

use super::problem::Problem;

/// A GPU as NVML lists it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Device {
    pub(crate) uuid: String,
    pub(crate) index: u32,
    /// The number in its device node's name.
    pub(crate) minor: Option<u32>,
    pub(crate) name: String,
    /// What processes can have of its memory, and what the driver and the firmware keep.
    pub(crate) memory_bytes: u64,
    pub(crate) reserved_bytes: u64,
    /// Whether the card is cut into MIG instances.
    pub(crate) mig: bool,
    pub(crate) healthy: bool,
}

impl Device {
    /// How many of its slots would hold these bytes.
    pub(crate) fn slots_for(&self, bytes: u64, per_gpu: u32) -> u32 {
        let slots = bytes.div_ceil((self.memory_bytes / u64::from(per_gpu)).max(1));
        u32::try_from(slots).unwrap_or(u32::MAX).clamp(1, per_gpu)
    }
}

/// A process on a GPU that is in no pod.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Outsider {
    pub(crate) gpu: String,
    pub(crate) pid: u32,
    /// Empty if they cannot be found out.
    pub(crate) user: String,
    pub(crate) program: String,
    pub(crate) usage: Percent,
    pub(crate) memory_bytes: u64,
}

/// Where a pod's GPU is metered and limited.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum GpuSource {
    /// The shim, inside the pod's processes.
    Shim(ShimSource),
    /// A client's directory in KuScale's layout.
    Files {
        gpu: String,
        dir: PathBuf,
        /// The user who must own the files, unless an operator named them.
        owner: Option<u32>,
    },
    /// A client in a Gemini scheduler's file.
    Gemini {
        gpu: String,
        format: Format,
        file: PathBuf,
        client: String,
        memory_cap_bytes: Option<u64>,
        /// A directory with `total_runtime`. Without one, usage comes from NVML.
        usage_dir: Option<PathBuf>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    /// Gemini 1.x's `resource-config.txt`: a count, then `name request limit memory` per client.
    Gemini1,
    /// Gemini 2's key file: a group per client.
    Gemini2,
}

/// How one pod's shims are served.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ShimSource {
    /// The pod's directory, with the agent's socket in it.
    pub(crate) dir: PathBuf,
    /// More directories that lead to the same socket. A container's is chosen before its pod is known.
    pub(crate) aliases: Vec<PathBuf>,
    /// The only GPUs that the pod may use, if it is held to some.
    pub(crate) grants: Option<Vec<Grant>>,
    /// The cap on each GPU, for a pod that may use any.
    pub(crate) memory_cap_bytes: Option<u64>,
    pub(crate) block_on_sync: bool,
}

/// A pod's part of one GPU.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Grant {
    pub(crate) gpu: String,
    /// The fraction of the GPU's slots or memory that the pod holds.
    pub(crate) share: Option<f64>,
    pub(crate) memory_cap_bytes: Option<u64>,
}

impl GpuSource {
    /// The GPU, if it is fixed in advance.
    pub(crate) fn gpu(&self) -> Option<&str> {
        match self {
            Self::Files { gpu, .. } | Self::Gemini { gpu, .. } => Some(gpu),
            Self::Shim(_) => None,
        }
    }

    /// Whether `dir` belongs to KuScale's kernel module.
    pub(crate) fn is_module(dir: &Path) -> bool {
        dir.starts_with("/sys/kernel/gpu")
    }

    /// The lowest limit that can be enforced. KuScale's module prints thousandths with no zero padding,
    /// so that 5% would reach Gemini as 0.50.
    pub(crate) fn lowest(&self) -> Percent {
        let is_module = matches!(self, Self::Files { dir, .. } if Self::is_module(dir));
        if is_module { Percent(10.0) } else { Bounds::LOWEST }
    }

    /// Whether its usage counter goes on while no agent runs.
    pub(crate) fn counts_by_itself(&self) -> bool {
        matches!(self, Self::Files { .. } | Self::Gemini { usage_dir: Some(_), .. })
    }

    /// Whether both would write the same limit.
    pub(crate) fn collides_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Files { dir, .. }, Self::Files { dir: other, .. }) => dir == other,
            (Self::Gemini { file, client, .. }, Self::Gemini { file: f, client: c, .. }) => {
                (file, client) == (f, c)
            }
            _ => false,
        }
    }
}

impl Format {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gemini1 => "gemini1",
            Self::Gemini2 => "gemini2",
        }
    }
}

impl ShimSource {
    /// A directory for any GPU, with no cap.
    pub(crate) fn at(dir: PathBuf, block_on_sync: bool) -> Self {
        Self { dir, aliases: Vec::new(), grants: None, memory_cap_bytes: None, block_on_sync }
    }

    pub(crate) fn grant(&self, gpu: &str) -> Option<&Grant> {
        self.grants.iter().flatten().find(|grant| grant.gpu == gpu)
    }

    pub(crate) fn memory_cap(&self, gpu: &str) -> Option<u64> {
        self.grant(gpu).map_or(self.memory_cap_bytes, |grant| grant.memory_cap_bytes)
    }
}

/// The GPUs that a pod has now, and what is wrong with their use. It has a limit on each from the first
/// time that it is listed.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct GpuReading {
    pub(crate) gpus: Vec<GpuTotals>,
    pub(crate) problems: Vec<Problem>,
}

/// A pod's running totals on one GPU.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct GpuTotals {
    pub(crate) id: String,
    pub(crate) used: Duration,
    pub(crate) throttled: Option<Duration>,
    pub(crate) memory_bytes: Option<u64>,
    /// What its shims counted before this agent served them, and what they have counted in all.
    pub(crate) earlier: Duration,
    pub(crate) lifetime: Option<Duration>,
    pub(crate) terms: GpuTerms,
}

/// How a backend meters one GPU.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct GpuTerms {
    pub(crate) is_unenforced: bool,
    /// Whether the totals began when the backend was opened, so that the first reading is use too.
    pub(crate) counts_from_zero: bool,
    /// How late the totals may show use.
    pub(crate) lag: Duration,
    pub(crate) memory_cap_bytes: Option<u64>,
}

impl GpuReading {
    /// From a backend that has one GPU, and knows only the time on it.
    pub(crate) fn of_one(id: &str, used: Duration, terms: GpuTerms) -> Self {
        let gpus = vec![GpuTotals { id: id.to_owned(), used, terms, ..GpuTotals::default() }];
        Self { gpus, problems: Vec::new() }
    }
}

/// A time limit on one GPU.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct GpuLimit {
    pub(crate) limit: Percent,
    /// What to fall back to if the agent falls silent, for a backend that can.
    pub(crate) resting: Percent,
    /// What the pod is sure of. It seldom changes.
    pub(crate) guaranteed: Percent,
    /// What is set aside for it at present, which follows its use.
    pub(crate) share: Percent,
    /// Whether it must give way to any pod that pays.
    pub(crate) is_lent: bool,
}

impl GpuLimit {
    /// A limit that is all the pod's own, and stays if the agent falls silent.
    pub(crate) fn fixed(limit: Percent) -> Self {
        Self { limit, resting: limit, guaranteed: limit, share: limit, is_lent: false }
    }
}
