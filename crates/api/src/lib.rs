//! What the agent and the collector serve alike: queries, metrics, TLS and access control.
//!
//! Each implements [`Fleet`], and gets the same API and the same metrics from it.

pub mod changes;
mod dial;
mod error;
mod fleet;
mod gate;
mod listen;
mod metrics;
mod packed;
mod query;
mod review;
mod selector;
mod service;
mod systemd;
mod tls;

pub use dial::{Bearer, Connection, DEFAULT_PORT, Url, dial, dial_tcp};
pub use error::Error;
pub use fleet::{Action, Fleet, Identity, NodeView};
pub use gate::{Gate, certified_name};
pub use listen::Listener;
pub use metrics::{Metric, label, metrics_route, write_all};
pub use packed::PackedPod;
pub use review::AUDIENCE;
pub use selector::Selector;
pub use service::{LARGEST_REQUEST_BYTES, api_routes};
pub use systemd::keep_systemd_informed;
pub use tls::{ClientTls, ServerTls, crypto_provider};
