//! What is remembered of a workload between rounds: its margin, and how long it has had room to spare.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::WINDOW;

const MARGINS: RangeInclusive<f64> = 1.1..=4.0;
const FIRST_MARGIN: f64 = 1.5;
/// One miss multiplies the margin by the latency over the target, within these.
const RAISES: RangeInclusive<f64> = 1.1..=2.0;
const CUT: f64 = 0.95;
/// The margin is cut once the latency has been under this part of the target for this long.
const CALM: (f64, Duration) = (0.8, Duration::from_secs(120));
/// A miss shows for a window, and for as long again as a backlog takes to clear and be scraped.
const MISS_SHOWS_FOR: Duration = Duration::from_secs(WINDOW.as_secs() + 30);
/// A pod is removed once it has not been needed for this long.
const SPARE_FOR: Duration = Duration::from_secs(300);

/// What a round has found, as far as the margin goes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Evidence {
    /// The latency over the target, if that is known.
    pub(super) ratio: Option<f64>,
    pub(super) has_lacked_tokens: bool,
    pub(super) is_draining: bool,
}

/// One workload's memory. Only the margin is worth storing: a new primary starts the waits again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Track {
    margin: f64,
    /// Until then, the latency is partly from before a change, or from a time with less than was needed.
    unproven_until: Duration,
    calm_since: Option<Duration>,
    spare_since: Option<Duration>,
    /// Whether it has lacked tokens in every round since its last latency, that one included.
    is_starved: bool,
}

fn within(value: f64, range: &RangeInclusive<f64>) -> f64 {
    value.max(*range.start()).min(*range.end())
}

impl Track {
    /// The margin of a workload with no goal.
    pub(super) const LEAST_MARGIN: f64 = *MARGINS.start();

    /// Starts from a stored margin, if there is one.
    pub fn new(now: Duration, margin: Option<f64>) -> Self {
        let margin = within(margin.unwrap_or(FIRST_MARGIN), &MARGINS);
        Self {
            margin,
            unproven_until: now + MISS_SHOWS_FOR,
            calm_since: None,
            spare_since: None,
            is_starved: false,
        }
    }

    /// Whether its demand may be acted on. Pods that were starved when their latency was lost may be too slow to be
    /// scraped, and would stay so if they only kept what they have.
    pub(super) fn may_follow(&mut self, has_latency: bool, has_lacked_tokens: bool) -> bool {
        self.is_starved = has_lacked_tokens && (has_latency || self.is_starved);
        has_latency || self.is_starved
    }

    /// The margin, after any change that the evidence calls for.
    pub(super) fn margin(&mut self, now: Duration, evidence: Evidence) -> f64 {
        let Evidence { ratio, has_lacked_tokens, is_draining } = evidence;
        let is_calm = ratio.is_some_and(|ratio| ratio < CALM.0) && !is_draining;
        self.calm_since = is_calm.then(|| self.calm_since.unwrap_or(now));
        let factor = match ratio {
            _ if now < self.unproven_until => return self.margin,
            Some(ratio) if ratio > 1.0 && has_lacked_tokens => within(ratio, &RAISES),
            _ if self.calm_since.is_some_and(|since| now >= since + CALM.1) => CUT,
            _ => return self.margin,
        };
        self.margin = within((self.margin * factor * 100.0).round() / 100.0, &MARGINS);
        self.unproven_until = now + if factor > 1.0 { MISS_SHOWS_FOR } else { WINDOW };
        self.margin
    }

    /// The margin is not what has been tried, so the next window says nothing of it.
    pub(super) fn distrust_latency(&mut self, now: Duration) {
        self.unproven_until = now + MISS_SHOWS_FOR;
    }

    /// Whether a pod has now been spare for long enough. The wait then starts again.
    pub(super) fn may_remove(&mut self, now: Duration, is_spare: bool) -> bool {
        self.spare_since = is_spare.then(|| self.spare_since.unwrap_or(now));
        self.spare_since.take_if(|since| now >= *since + SPARE_FOR).is_some()
    }
}
