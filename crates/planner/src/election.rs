//! Who is primary, going by a Kubernetes Lease.
//!
//! Clocks differ between nodes, so no time written in the Lease is believed. It has run out once this
//! process has itself seen it unchanged for its whole duration.

use std::time::Duration;

/// How long a Lease that is not renewed keeps others waiting.
pub const LEASE_DURATION: Duration = Duration::from_secs(10);
/// The time between looks at the Lease, and between renewals.
pub const RENEW_EVERY: Duration = Duration::from_secs(2);
/// How long after it began a renewal the holder acts on it. The rest is for its writes to land.
const ACTS_FOR: Duration = Duration::from_secs(7);

/// One candidate's view of the Lease.
#[derive(Debug, Default)]
pub struct Election {
    /// The Lease's version, and when that was first seen.
    seen: Option<(String, Duration)>,
    primary_until: Duration,
}

impl Election {
    /// Takes in the Lease as it was just read, and says whether to write this candidate's name in it.
    /// That write must be conditional on `version`.
    pub fn should_claim(&mut self, now: Duration, version: &str, held_by_another: bool) -> bool {
        self.seen.take_if(|(seen, _)| seen != version);
        let (_, since) = self.seen.get_or_insert_with(|| (version.to_owned(), now));
        if held_by_another {
            self.primary_until = Duration::ZERO;
        }
        !held_by_another || now.saturating_sub(*since) >= LEASE_DURATION
    }

    /// Takes note that a claim which was sent at `sent` has been stored.
    pub fn claimed(&mut self, sent: Duration) {
        self.primary_until = sent + ACTS_FOR;
    }

    /// Stops acting, and says whether there was anything to stop.
    pub fn resign(&mut self, now: Duration) -> bool {
        now < std::mem::take(&mut self.primary_until)
    }

    /// Whether this candidate may write to the cluster.
    pub fn is_primary(&self, now: Duration) -> bool {
        now < self.primary_until
    }
}
