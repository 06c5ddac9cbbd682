//! What the agent and the collector serve alike: queries, metrics, TLS and access control.
//!
//! Each implements [`Fleet`], and gets the same API and the same metrics from it.

mod dial;
mod fleet;
mod gate;
mod listen;
mod metrics;
mod query;
mod review;
mod selector;
mod service;
mod systemd;
mod tls;

pub use dial::{Bearer, Connection, Url, dial, dial_tcp};
pub use fleet::{Action, Fleet, Identity, NodeView};
pub use gate::{Gate, certified_name};
pub use listen::Listener;
pub use metrics::{Metric, label, metrics_route, write_all};
pub use review::AUDIENCE;
pub use selector::Selector;
pub use service::{LARGEST_REQUEST_BYTES, api_routes};
pub use systemd::keep_systemd_informed;
pub use tls::{ClientTls, ServerTls};

/// The collector's usual port.
pub const DEFAULT_PORT: u16 = 7470;

/// A listener or a connection that cannot be set up. The message names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);
