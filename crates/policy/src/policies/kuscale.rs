//! KuScale's control law (Hyeon-Jun Jang, SSLab, Konkuk University), kept as the baseline.
//!
//! It is reproduced with its flaws: the queue is never spent, the floor is applied after solving
//! and so can overspend, and a throttled pod's usage is taken as its demand. It also adds
//! quantities of unlike units, so it works on bare numbers.

use super::{Observation, Policy, Standing, answer};
use crate::lane::{Decision, Lane, Reason};
use crate::units::{Percent, Seconds, TokenRate, Tokens};

const FLOOR: f64 = 10.0;

#[derive(Debug, Clone, Copy)]
struct Track {
    usage: f64,
    average: f64,
    weight: f64,
    limit: f64,
}

#[derive(Debug)]
pub(super) struct Kuscale {
    static_v: f64,
    queue: f64,
    tracks: Vec<Track>,
    decisions: Vec<Decision>,
}

impl Kuscale {
    pub(super) fn new(static_v: f64) -> Self {
        Self { static_v, queue: 0.0, tracks: Vec::new(), decisions: Vec::new() }
    }

    fn weigh(&mut self, lanes: &[Lane]) {
        let calm: f64 = self.tracks.iter().map(|t| (t.average + 1.0) / (t.usage + 1.0)).sum();
        let total: f64 = self.tracks.iter().map(|t| t.average + 1.0).sum();
        for (track, lane) in self.tracks.iter_mut().zip(lanes) {
            let dynamic = 15.0 * calm * total / (track.average + 1.0);
            track.weight =
                lane.price().0 * if self.static_v > 0.0 { self.static_v } else { dynamic };
        }
    }

    fn sum(&self, lanes: &[Lane], term: impl Fn(&Track, f64) -> f64) -> f64 {
        self.tracks.iter().zip(lanes).map(|(track, lane)| term(track, lane.price().0)).sum()
    }

    /// The law knows no ceiling; a ceiling that the pod's terms set still holds.
    fn ask(&mut self, lanes: &[Lane]) -> &[Decision] {
        let decide = |(track, lane): (&Track, &Lane)| {
            let limit = Percent(track.limit).max(lane.floor());
            let is_capped = lane.ceiling() < lane.terms.capacity;
            let limit = if is_capped { limit.min(lane.ceiling()) } else { limit };
            Decision { limit, reason: Reason::Policy, demand: Percent(track.usage) }
        };
        answer(&mut self.decisions, self.tracks.iter().zip(lanes).map(decide))
    }
}

impl Policy for Kuscale {
    fn start(&mut self, &Observation { lanes, .. }: &Observation<'_>) -> &[Decision] {
        self.tracks
            .resize(lanes.len(), Track { usage: 0.0, average: 0.0, weight: 0.0, limit: FLOOR });
        self.ask(lanes)
    }

    fn decide(&mut self, &Observation { standing, lanes }: &Observation<'_>) -> &[Decision] {
        let Standing { income, interval, elapsed, .. } = standing;
        let (TokenRate(income), Seconds(interval), Seconds(elapsed)) = (income, interval, elapsed);
        for (track, lane) in self.tracks.iter_mut().zip(lanes) {
            track.usage = lane.gauge.reading.map_or(track.usage, |usage| usage.0);
            track.average = (7.0 * track.average + track.usage) / 8.0;
        }
        let held = self.sum(lanes, |track, price| price * track.limit);
        self.queue = (self.queue + (income - held) * elapsed).clamp(0.0, income);
        self.weigh(lanes);

        // Both of the law's cases have the form usage + step × price / weight.
        let used = self.sum(lanes, |track, price| price * track.usage);
        let stiffness = self.sum(lanes, |track, price| price * price / track.weight);
        let step = (income * interval / 2.0).min((income - used) / stiffness);
        for (track, lane) in self.tracks.iter_mut().zip(lanes) {
            track.limit = (track.usage + step * lane.price().0 / track.weight).max(FLOOR);
        }
        self.ask(lanes)
    }

    fn own_queue(&self) -> Option<Tokens> {
        Some(Tokens(self.queue))
    }
}
