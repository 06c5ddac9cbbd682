//! The other ways to size a service, with the defaults that their documentation gives.

use std::collections::VecDeque;

use anyhow::Result;
use ration_sim::Steering;

use super::fleet::{Fleet, Sizer};

/// The mean of the last `seconds`.
fn mean(values: &[f64], seconds: usize) -> f64 {
    let last = &values[values.len().saturating_sub(seconds)..];
    last.iter().sum::<f64>() / last.len().max(1) as f64
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "saturates")]
fn pods(amount: f64) -> usize {
    amount.ceil() as usize
}

/// One pod with these tokens, which nothing outside it changes.
pub struct Fixed(pub Steering, pub f64);

impl Sizer for Fixed {
    fn step(&mut self, fleet: &mut Fleet) -> Result<()> {
        fleet.scale(1, self.0, self.1)
    }
}

/// Kubernetes' HorizontalPodAutoscaler on CPU use, over pods whose request is their limit.
pub struct Hpa {
    size: f64,
    target: f64,
    /// The counts that it has asked for in the last five minutes.
    asked: VecDeque<usize>,
}

impl Hpa {
    pub fn new(size: f64, target: f64) -> Self {
        Self { size, target, asked: VecDeque::new() }
    }
}

impl Sizer for Hpa {
    fn step(&mut self, fleet: &mut Fleet) -> Result<()> {
        if !fleet.second.is_multiple_of(15) {
            return Ok(());
        }
        let (count, needed) =
            (fleet.count(), 100.0 * mean(&fleet.cores, 15) / self.size / self.target);
        let is_near = (needed / count as f64 - 1.0).abs() <= 0.1;
        self.asked.push_front(if is_near { count } else { pods(needed) });
        self.asked.truncate(20);
        let stable = self.asked.iter().copied().max().unwrap_or(count).min(count);
        let count = stable.max(self.asked[0].min((2 * count).max(count + 4)));
        fleet.scale(count, Steering::Fixed([self.size, 0.0]), self.size)
    }
}

/// Knative's autoscaler on requests in flight. It keeps one pod, since a cold start would miss the goal.
pub struct Kpa {
    size: f64,
    for_each_pod: f64,
    panics_until: usize,
}

impl Kpa {
    pub fn new(size: f64, for_each_core: f64) -> Self {
        Self { size, for_each_pod: for_each_core * size / 100.0, panics_until: 0 }
    }
}

impl Sizer for Kpa {
    fn step(&mut self, fleet: &mut Fleet) -> Result<()> {
        if !fleet.second.is_multiple_of(2) {
            return Ok(());
        }
        let [stable, sudden] =
            [60, 6].map(|over| pods(mean(&fleet.in_flight, over) / self.for_each_pod));
        let ready = fleet.pods.iter().filter(|pod| pod.is_ready(fleet.second)).count();
        if sudden >= 2 * ready.max(1) {
            self.panics_until = fleet.second + 60;
        }
        let least =
            if fleet.second < self.panics_until { sudden.max(fleet.count()) } else { ready / 2 };
        fleet.scale(stable.max(least), Steering::Fixed([self.size, 0.0]), self.size)
    }
}
