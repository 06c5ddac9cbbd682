//! The agent as others see it: gRPC, metrics, reports to the collectors, and recordings. Only here are
//! `ration.v1`'s types named.

mod calls;
pub(crate) mod metrics;
pub(crate) mod recording;
mod requests;
pub(crate) mod service;
pub(crate) mod socket;
mod standalone;
pub(crate) mod uplink;
mod view;

pub use requests::resolve_terms;
pub use standalone::Standalone;
