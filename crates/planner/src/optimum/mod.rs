//! The best that any plan could do with a total, given each service's profiles and its whole load.
//!
//! Both searches are exact. Loads, concurrencies and weights count to nine decimals, as whole
//! numbers, so no rounding error adds a pod or breaks a tie.

mod live;
mod revisions;

pub use live::least_unserved;
pub use revisions::{Rollout, most_reward};

/// What 1 is, in the whole numbers that stand for decimals.
const ONE: f64 = 1e9;

/// One way to run a service's pods.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Profile {
    /// A pod's tokens: a whole number from 1 to a million.
    pub tokens: u64,
    /// The requests that a pod takes at once, from a thousandth to a million.
    pub concurrency: f64,
    /// Their latency, which is above 0.
    pub latency_ms: f64,
}

/// A service, and what is asked of it.
#[derive(Debug, Clone, PartialEq)]
pub struct Profiled {
    /// For messages.
    pub name: String,
    /// The most latency that it may have.
    pub goal_ms: f64,
    /// What an unserved request costs, from 0 to a million.
    pub weight: f64,
    /// At least one.
    pub profiles: Vec<Profile>,
    /// Its concurrent requests in each step, from 0 to a billion. All services have as many steps.
    pub load: Vec<f64>,
}

/// How one service runs in one step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    /// Its place among the service's profiles.
    pub profile: usize,
    /// Its pods.
    pub replicas: u64,
}

/// One step of the best plan.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// One for each service.
    pub choices: Vec<Choice>,
    /// What they hold together.
    pub tokens: f64,
    /// The weighted load that is not served, or the reward.
    pub score: f64,
}

/// Why there is no plan.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum NoPlan {
    /// A service is too slow whatever it gets.
    #[error("no profile of {name} meets its goal of {goal_ms} ms: the fastest takes {best_ms} ms")]
    TooSlow {
        /// The service.
        name: String,
        /// Its goal.
        goal_ms: f64,
        /// Its lowest latency.
        best_ms: f64,
    },
    /// The total is less than this.
    #[error("the total is too small: one pod of each service, within its goal, takes {0} tokens")]
    TotalTooSmall(u64),
    /// The search would take minutes, for this reason.
    #[error("that is too much for an exact search: {0}")]
    TooLarge(&'static str),
}

#[allow(clippy::cast_possible_truncation, reason = "the inputs are bounded")]
fn exact(value: f64) -> i128 {
    (value * ONE).round() as i128
}

/// Ten times a load, and ten times what a pod serves of it: 70% of its concurrency.
fn tenfold(load: f64, profile: &Profile) -> (i128, i128) {
    (10 * exact(load), 7 * exact(profile.concurrency))
}

/// The pods that serve all of a load, and at least one.
fn pods_for(load: f64, profile: &Profile) -> u64 {
    let (load, served) = tenfold(load, profile);
    load.unsigned_abs().div_ceil(served.unsigned_abs()).max(1).try_into().unwrap_or(u64::MAX)
}

fn step_count(services: &[Profiled]) -> usize {
    services.first().map_or(0, |service| service.load.len())
}
