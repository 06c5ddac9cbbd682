//! What each release in `tests/golden` offered must still be there. Anything may be added.

mod chart;
mod commands;
mod formats;
mod golden;
mod grpc;
mod metrics;
mod names;
mod node;
mod results;
mod settings;
