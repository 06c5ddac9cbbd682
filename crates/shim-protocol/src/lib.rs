//! The channel between the agent and the GPU shims in one pod.
//!
//! A pod has a directory with a Unix socket in it. Over that socket the agent hands each process two
//! shared pages: [`control`], which only the agent can write, and [`usage`], which the pod's processes
//! write and the agent distrusts. No page and no lock is shared between pods.
//!
//! The agent's side is `Broker`, behind the feature `broker`. The shim's side is [`link`].

#![allow(unsafe_code, reason = "shared memory and descriptor passing")]

#[cfg(feature = "broker")]
mod broker;
pub mod clock;
pub mod control;
pub mod link;
mod mapping;
pub mod message;
pub mod news;
mod socket;
pub mod timeline;
pub mod usage;
mod uuid;

#[cfg(feature = "broker")]
pub use broker::{Broker, BrokerSettings, GpuReading, Gpus, PodChannel, PodSettings};
pub use uuid::Uuid;

/// Covers the messages, the saved terms and both page layouts. Running pods keep their shim across an
/// upgrade, so a change that such a shim would misread needs a new number. It ignores a new flag, and
/// a field at the end of a page.
pub const VERSION: u32 = 1;

/// The environment variable that names a pod's directory.
pub const DIR_VARIABLE: &str = "RATION_SHIM_DIR";
/// The pod's directory where [`DIR_VARIABLE`] is unset.
pub const DEFAULT_DIR: &str = "/run/ration-shim";
/// The socket's name in a pod's directory.
pub const SOCKET_FILE: &str = "socket";
/// The name of the control page's saved copy, which holds a process that starts while the agent is away.
pub const TERMS_FILE: &str = "terms";

/// NVML tells a thread of this name the truth, so that an agent which was started under the shim sees whole GPUs.
pub const NVML_THREAD: &str = "ration-nvml";

/// The most GPUs that one pod can open.
pub const MAX_GPUS: usize = 16;
/// The most connections that one pod can hold. A CUDA process needs one.
pub const MAX_PROCESSES: usize = 256;
