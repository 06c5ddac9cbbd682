//! The agent as others see it: gRPC, metrics, reports to the collectors, and recordings. Only here are
//! `ration.v1`'s types named.

mod calls;
mod jobs;
pub(crate) mod metrics;
pub(crate) mod recording;
mod requests;
pub(crate) mod service;
pub(crate) mod socket;
mod standalone;
mod trials;
pub(crate) mod uplink;
mod usage;
mod view;

pub use requests::resolve_terms;
pub use standalone::{Standalone, free_all_offline};
