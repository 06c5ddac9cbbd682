//! Moments, which the engine is told and never reads.

use std::ops::Sub;
use std::time::Duration;

/// A moment on the monotonic clock. Unlike an `Instant` it can be stored, and means the same until
/// the next boot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Monotonic(pub(crate) Duration);

impl Sub for Monotonic {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

pub(crate) fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
