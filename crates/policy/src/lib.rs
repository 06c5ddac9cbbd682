//! Token accounts, policies, node sharing and slot choice. No I/O and no clock.
//!
//! Each tick the caller gives every [`Pod`] a [`Sample`] per resource, calls [`Node::tick`], and
//! applies each [`Lane::limit`]. Within that tick the pod's account charges it, its policy asks for
//! limits, and the node cuts those to what it has and lends what is left.

mod account;
mod claims;
mod ewma;
mod lane;
mod lending;
mod membership;
mod need;
mod node;
mod outside;
mod pod;
mod policies;
mod purse;
mod share;
mod slots;
mod solve;
mod split;
pub mod stall;
mod terms;
mod time;
mod trial;
mod units;

pub use account::Ledger;
pub use ewma::Ewma;
pub use lane::{Lane, Reason, Resource, Sample};
pub use membership::{Membership, PurseId};
pub use node::Node;
pub use outside::HostLoad;
pub use pod::{CPU_LANE, Mode, Pod, Rank};
pub use policies::DEEP_DEBT;
pub use purse::Purse;
pub use share::level;
pub use slots::{FreeSlots, Packing, on_sale};
pub use terms::{Bounds, InvalidTerms, NodeTerms, PolicyKind, Prices, Reservation, Terms};
pub use time::parse_time;
pub use trial::Trial;
pub use units::{Percent, Price, TokenRate, Tokens};
