//! What has been measured of one resource of one pod.

use std::time::Duration;

use crate::ewma::Ewma;
use crate::stall;
use crate::units::{Percent, PercentSeconds, Seconds};

/// The time constant of long-run use.
const LONG_RUN: Seconds = Seconds(300.0);
/// The time constant of recent use and throttling.
pub(crate) const RECENT: Seconds = Seconds(0.5);
/// The time without a sample after which a pod is put on its resting limits, and pays for them.
pub(crate) const LONGEST_GAP: Seconds = Seconds(1.0);

/// The growth of a resource's counters since its last sample.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sample {
    /// Time on the resource, summed over cores.
    pub used: Duration,
    /// Time held back by the limit, summed over cores, if the resource reports it.
    pub throttled: Option<Duration>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Gauge {
    /// The sample for the coming tick.
    pub(crate) sample: Option<Sample>,
    /// Whether neighbours keep the pod from reaching its limit.
    pub(crate) starved: bool,
    /// The time without a sample.
    gap: Seconds,
    /// The time since the last decision, and the use in it.
    window: (Seconds, PercentSeconds),
    /// The mean use between the last two decisions.
    pub(crate) reading: Option<Percent>,
    /// The use in the last sample, and the time held back.
    pub(crate) last_usage: Percent,
    pub(super) last_throttled: Option<Percent>,
    /// The time on the resource in the last tick, and the fraction of it for which the pod was held back.
    pub(crate) last_tick: (Duration, f64),
    pub(crate) borrowed: Duration,
    pub(crate) long_run: Ewma<Percent>,
    pub(super) recent_usage: Ewma<Percent>,
    pub(super) recent_stall: Option<Ewma>,
    /// The recent time held back, summed over cores.
    pub(crate) recent_throttled: Ewma<Percent>,
}

impl Gauge {
    /// Takes in the sample for the `elapsed` time, and returns the use that it shows.
    pub(super) fn measure(&mut self, elapsed: Seconds) -> Option<PercentSeconds> {
        self.gap += elapsed;
        self.last_tick = (self.sample.unwrap_or_default().used, 0.0);
        let sample = self.sample.take()?;
        let (span, used) = (std::mem::take(&mut self.gap), PercentSeconds::of(sample.used));
        self.window = (self.window.0 + span, self.window.1 + used);
        self.last_usage = used / span;
        self.last_throttled = sample.throttled.map(|time| PercentSeconds::of(time) / span);
        if let Some(throttled) = self.last_throttled {
            let stall = stall::fraction(self.last_usage.0, throttled.0, Percent::WHOLE.0);
            self.last_tick.1 = stall;
            self.recent_throttled.add(throttled, span.0, RECENT.0);
            self.recent_stall.get_or_insert_default().add(stall, span.0, RECENT.0);
        }
        self.recent_usage.add(self.last_usage, span.0, RECENT.0);
        self.long_run.add(self.last_usage, span.0, LONG_RUN.0);
        Some(used)
    }

    /// Turns the samples since the last decision into the reading for the next.
    pub(super) fn close_window(&mut self) {
        let (span, used) = std::mem::take(&mut self.window);
        self.reading = (span > Seconds::ZERO).then(|| used / span);
    }

    /// Whether the counter gave a sample when it was last asked.
    pub(crate) fn is_known(&self) -> bool {
        self.gap == Seconds::ZERO
    }

    /// Whether the counter has been unreadable for too long to steer by.
    pub(crate) fn is_lost(&self) -> bool {
        self.gap > LONGEST_GAP
    }
}
