//! Token plans: each workload's tokens and pods, for latency goals under one total.
//!
//! A [`Gauge`] follows each workload's demand. From that, [`decide`] makes a [`Round`], which is applied in
//! this order:
//!
//! 1. Send its `lowers`, and await the answers.
//! 2. Ask it for the [`Grant`] that those leave room for.
//! 3. Store the grant's ledger and additions, unless anyone else has stored any since the round began.
//! 4. Only then send the grant's raises, and change the counts.
//!
//! So whoever decides next knows of every raise that may be on its way, and counts it.

mod bids;
mod facts;
mod gauge;
mod grant;
mod round;
mod share;
mod track;

pub use facts::{Bound, Count, Entry, Latency, Pod, Report, Situation, Standing, Workload};
pub use gauge::{Gauge, Pulse};
pub use grant::{Grant, Step};
pub use round::{Limit, Outcome, Reason, Round, decide};
pub use track::Track;

use std::time::Duration;

/// The time between rounds, while no workload is running out of tokens.
pub const ROUND_EVERY: Duration = Duration::from_secs(15);
/// The same while one is.
pub const URGENT_ROUND_EVERY: Duration = Duration::from_secs(2);
/// What a latency is measured over.
pub const WINDOW: Duration = Duration::from_secs(60);
