//! The guard: a second process that gives every pod its resting limits if the agent cannot.
//!
//! The agent keeps a file of those limits, and touches it for as long as its steering thread answers.
//! The guard only watches that file. So either can be restarted without the other, and nothing that
//! a stuck agent holds is in the guard's way. Shims need no guard: they rest by themselves.

mod link;
mod plan;
mod process;

pub(crate) use link::{Guard, Placement};
pub use process::{GUARD_COMMAND, guard};
