//! The policies. Each is a pure function of the time and the samples that it has been given.

mod adaptive;
mod fixed;
mod kuscale;

pub(crate) use self::adaptive::horizon;
use crate::lane::Lane;
use crate::terms::{PolicyKind, Terms};

/// What a policy knows about the pod as a whole. Times are in seconds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Context {
    /// The time since the last decision.
    pub(crate) elapsed: f64,
    /// The planned time until the next.
    pub(crate) interval: f64,
    pub(crate) income: f64,
    /// The savings that the pod is sure to have.
    pub(crate) queue: f64,
    /// Whether the debt is more than an enforcer's usual overshoot.
    pub(crate) repaying: bool,
}

pub(crate) trait Policy: std::fmt::Debug + Send {
    /// Asks for limits when the terms or the lanes have changed.
    fn start(&mut self, context: &Context, lanes: &mut [Lane]);

    /// Sets each lane's demand, and asks for its next limit.
    fn decide(&mut self, context: &Context, lanes: &mut [Lane]);

    /// The queue, for a policy that keeps it by a rule of its own.
    fn own_queue(&self) -> Option<f64> {
        None
    }
}

pub(crate) fn build(terms: &Terms) -> Box<dyn Policy> {
    match terms.policy {
        PolicyKind::Adaptive => Box::new(adaptive::Adaptive),
        PolicyKind::Kuscale => Box::new(kuscale::Kuscale::new(terms.static_v)),
        PolicyKind::Static => Box::new(fixed::Fixed { cpu_share: terms.static_cpu_share / 100.0 }),
    }
}
