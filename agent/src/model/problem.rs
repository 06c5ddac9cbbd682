//! What can be wrong with a pod. Programs go by the kind, and people by its words.

use super::error::Error;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum Problem {
    /// A read or a write keeps failing.
    #[error("{0}")]
    Failure(Error),
    #[error(
        "This pod cannot get the CPU that its tokens buy: with no CPU request, busy neighbours go \
         first. It is charged only for what it gets. Set resources.requests.cpu to about what it uses."
    )]
    Starved,
    /// What is stored of it cannot be used.
    #[error("{0}")]
    Unusable(String),
    #[error(
        "it is in debt, for use that Ration could not limit, and has lower limits until that is repaid"
    )]
    Debt,
    #[error("{0}")]
    Bypass(Bypass),
    #[error("a process has a shim that this agent cannot talk to: restart the pod")]
    ForeignShim,
    #[error(
        "its GPU memory is capped at {}, since others have booked the rest or its account is at its \
         maximum: see `ration get gpus`, and book with --gpu-memory and --wait",
        bytesize::ByteSize(*.0)
    )]
    Crowded(u64),
}

/// Use of a GPU that NVML sees and the shim does not.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum Bypass {
    #[error(
        "process {pid} bypasses the shim on {gpu}: its use is billed from NVML, but cannot be limited"
    )]
    Process { gpu: String, pid: u32 },
    #[error("work bypasses the shim on {gpu}: NVML sees far more use, which is billed")]
    Work { gpu: String },
    #[error("memory bypasses the shim on {gpu}: NVML sees more than the cap")]
    Memory { gpu: String },
}

/// An operation that can fail by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    CpuRead,
    CpuWrite,
    GpuOpen,
    GpuRead,
    GpuWrite,
}
