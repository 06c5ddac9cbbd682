//! Replicas: when a workload should have more pods, or fewer.

mod rules;
mod scaler;
mod signals;

pub use rules::{Band, InvalidRules, Rules};
pub use scaler::{Plan, Replicas, Scaler};
pub use signals::Signals;
