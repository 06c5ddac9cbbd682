//! The node agent: finds pods, samples, decides, applies, stores and serves.
//!
//! Imports go one way: `daemon`, `api`, `sources`, `runtime`, then `host` and `engine`, which know
//! nothing of each other, then `config` and `model`.

#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "see clippy.toml")]

mod api;
mod config;
mod daemon;
#[deny(clippy::disallowed_methods, clippy::disallowed_types)]
mod engine;
mod host;
#[deny(clippy::disallowed_methods, clippy::disallowed_types)]
mod model;
mod runtime;
mod sources;

pub use api::recording::Recording;
pub use api::{Standalone, free_all_offline, resolve_terms};
pub use config::{Config, DEFAULT_SOCKET, EXAMPLE_CONFIG, parse_size};
pub use daemon::serve;
pub use host::cgroup::{describe_cgroups, probe_cgroup};
pub use host::gpu::{NvmlMeter, describe_gpus, install_file, install_library, preload_in};
pub use host::guard::{GUARD_COMMAND, guard};
pub use host::held::HeldDir;
pub use host::scratch::loadable_temp_dir;
pub use model::{Error, ErrorKind};
