//! The engine on a modelled host and a clock that the test owns.

mod accounts;
mod commands;
mod crashes;
mod group;
mod plans;
mod readiness;
mod steering;
pub(crate) mod world;
