//! Token queues, policies and node sharing. No I/O and no clock.
//!
//! Each tick the caller gives every [`Pod`] a [`Sample`] per resource, calls [`Node::tick`], and
//! applies each [`Lane::limit`]. Usage and limits are in percent of one core or one GPU. A
//! reservation is in tokens per second, and a queue in tokens.

mod claims;
mod ewma;
mod lane;
mod ledger;
mod node;
mod pod;
mod policies;
mod share;
mod solve;
mod split;
mod terms;
mod time;

pub use ewma::Ewma;
pub use lane::{Lane, Reason, Resource, Sample};
pub use ledger::Ledger;
pub use node::{HostLoad, Node};
pub use pod::{Mode, Pod};
pub use share::level;
pub use terms::{Bounds, InvalidTerms, PolicyKind, Prices, Reservation, Terms};
pub use time::parse_time;
