//! The policies. Each is told facts and answers, and can change nothing but its own state.

mod adaptive;
mod fixed;
mod kuscale;

pub use self::adaptive::DEEP_DEBT;
pub(crate) use self::adaptive::horizon;
use crate::lane::{Decision, Lane, Resource};
use crate::terms::{PolicyKind, Terms};
use crate::units::{Percent, Seconds, TokenRate, Tokens};

/// How the pod stands as a whole.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Standing {
    /// The time since the last decision.
    pub(crate) elapsed: Seconds,
    /// The planned time until the next.
    pub(crate) interval: Seconds,
    pub(crate) income: TokenRate,
    /// The savings that the pod is sure to have.
    pub(crate) queue: Tokens,
    /// Whether the debt is more than an enforcer's usual overshoot.
    pub(crate) repaying: bool,
}

/// All that a policy is told.
#[derive(Debug)]
pub(crate) struct Observation<'a> {
    pub(crate) standing: Standing,
    pub(crate) lanes: &'a [Lane],
}

/// An answer is one decision for each lane, in their order.
pub(crate) trait Policy: std::fmt::Debug + Send {
    /// Answers when the terms or the lanes have changed, with nothing new measured.
    fn start(&mut self, seen: &Observation<'_>) -> &[Decision];

    /// Answers at the end of an interval.
    fn decide(&mut self, seen: &Observation<'_>) -> &[Decision];

    /// The queue, for a policy that keeps it by a rule of its own.
    fn own_queue(&self) -> Option<Tokens> {
        None
    }
}

/// Whether a GPU that nothing limits is paid for before the CPU.
fn has_unlimited_gpu(lanes: &[Lane]) -> bool {
    lanes.iter().skip(1).any(|lane| !lane.terms.enforced)
}

/// A lane's `limit`, or for the CPU what `for_cpu` buys if that is more.
fn at_least(for_cpu: TokenRate, lane: &Lane, limit: Percent) -> Percent {
    match lane.resource() {
        Resource::Cpu => limit.max((for_cpu / lane.price()).min(lane.ceiling())),
        Resource::Gpu(_) => limit,
    }
}

/// Puts an answer in the memory of the last, so that a tick allocates nothing.
fn answer(last: &mut Vec<Decision>, decisions: impl Iterator<Item = Decision>) -> &[Decision] {
    last.clear();
    last.extend(decisions);
    last
}

/// Whether both terms build the same policy. If so, one that is running keeps what it has learnt.
pub(crate) fn is_same(old: &Terms, new: &Terms) -> bool {
    let settings = |terms: &Terms| (terms.policy, terms.static_v, terms.static_cpu_share);
    settings(old) == settings(new)
}

pub(crate) fn build(terms: &Terms) -> Box<dyn Policy> {
    match terms.policy {
        PolicyKind::Adaptive => Box::new(adaptive::Adaptive::default()),
        PolicyKind::Kuscale => Box::new(kuscale::Kuscale::new(terms.static_v)),
        PolicyKind::Static => Box::new(fixed::Fixed::new(terms.static_cpu_share / 100.0)),
    }
}
