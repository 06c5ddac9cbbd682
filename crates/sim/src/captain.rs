//! Captain, the per-service controller of Autothrottle (Wang et al., NSDI 2024), as a baseline.
//!
//! It knows no budget: it looks for the lowest limit at which a target fraction of periods is
//! throttled.

use std::collections::VecDeque;

const SAMPLES_KEPT: usize = 50;
const SAMPLES_PER_DECISION: u32 = 10;
const LOWEST_LIMIT: f64 = 1.0;

#[derive(Debug, Clone)]
pub(crate) struct Captain {
    pub(crate) limit: f64,
    target: f64,
    capacity: f64,
    margin: f64,
    usages: VecDeque<f64>,
    samples: u32,
    throttled_periods: f64,
    /// The limit before the last decision, if that was a cut.
    before_cut: Option<f64>,
}

impl Captain {
    /// It starts with the whole of the resource.
    pub(crate) fn new(target: f64, capacity: f64) -> Self {
        Self {
            limit: capacity,
            target,
            capacity,
            margin: 3.0,
            usages: VecDeque::new(),
            samples: 0,
            throttled_periods: 0.0,
            before_cut: None,
        }
    }

    fn throttle_ratio(&self) -> f64 {
        self.throttled_periods / f64::from(SAMPLES_PER_DECISION)
    }

    pub(crate) fn sample(&mut self, usage: f64, throttled_periods: f64) {
        if self.usages.len() == SAMPLES_KEPT {
            self.usages.pop_front();
        }
        self.usages.push_back(usage);
        self.throttled_periods += throttled_periods;
        let ratio = self.throttle_ratio();
        if let Some(before) = self.before_cut.take_if(|_| ratio > 3.0 * self.target) {
            self.limit = before + (before - self.limit);
            self.margin += ratio - self.target;
            self.throttled_periods = 0.0;
        }
        self.samples = (self.samples + 1) % SAMPLES_PER_DECISION;
        if self.samples == 0 {
            self.decide();
        }
        self.limit = self.limit.min(self.capacity).max(LOWEST_LIMIT);
    }

    fn decide(&mut self) {
        let ratio = self.throttle_ratio();
        (self.throttled_periods, self.before_cut) = (0.0, None);
        self.margin = (self.margin + ratio - self.target).max(0.0);
        if ratio > 3.0 * self.target {
            self.limit *= 1.0 + ratio - 3.0 * self.target;
            return;
        }
        let count = self.usages.len() as f64;
        let mean = self.usages.iter().sum::<f64>() / count;
        let squares: f64 = self.usages.iter().map(|usage| (usage - mean).powi(2)).sum();
        let peak = self.usages.iter().copied().fold(0.0, f64::max);
        let proposed = peak + self.margin * (squares / (count - 1.0)).sqrt();
        if proposed <= 0.9 * self.limit {
            self.before_cut = Some(self.limit);
            self.limit = proposed.max(self.limit / 2.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(captain: &mut Captain, samples: u32, usage: f64, throttled_periods: f64) -> f64 {
        (0..samples).for_each(|_| captain.sample(usage, throttled_periods));
        (captain.limit * 1e6).round() / 1e6
    }

    #[test]
    fn it_halves_down_to_the_peak_and_grows_by_the_throttle_ratio() {
        let mut captain = Captain::new(0.1, 800.0);
        let cuts = [(); 5].map(|()| after(&mut captain, 10, 120.0, 0.0));
        assert_eq!(cuts.as_slice(), [400.0, 200.0, 120.0, 120.0, 120.0]);
        assert_eq!(Some(after(&mut captain, 10, 120.0, 1.0)), Some(204.0));
    }

    #[test]
    fn a_cut_that_throttles_is_undone_twice_over() {
        let mut captain = Captain::new(0.02, 800.0);
        after(&mut captain, 20, 10.0, 0.0);
        assert_eq!(Some(after(&mut captain, 1, 200.0, 1.0)), Some(600.0));
    }
}
