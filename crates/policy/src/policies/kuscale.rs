//! KuScale's control law (Hyeon-Jun Jang, SSLab, Konkuk University), kept as the baseline.
//!
//! It is reproduced with its flaws: the queue is never spent, the floor is applied after solving
//! and so can overspend, and a throttled pod's usage is taken as its demand.

use super::{Context, Policy};
use crate::lane::{Lane, Reason};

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
}

impl Kuscale {
    pub(super) fn new(static_v: f64) -> Self {
        Self { static_v, queue: 0.0, tracks: Vec::new() }
    }

    fn weigh(&mut self, lanes: &[Lane]) {
        let calm: f64 = self.tracks.iter().map(|t| (t.average + 1.0) / (t.usage + 1.0)).sum();
        let total: f64 = self.tracks.iter().map(|t| t.average + 1.0).sum();
        for (track, lane) in self.tracks.iter_mut().zip(lanes) {
            let dynamic = 15.0 * calm * total / (track.average + 1.0);
            track.weight = lane.price * if self.static_v > 0.0 { self.static_v } else { dynamic };
        }
    }

    fn sum(&self, lanes: &[Lane], term: impl Fn(&Track, f64) -> f64) -> f64 {
        self.tracks.iter().zip(lanes).map(|(track, lane)| term(track, lane.price)).sum()
    }

    /// The law knows no ceiling; a ceiling that the pod's terms set still holds.
    fn ask(&self, lanes: &mut [Lane]) {
        for (track, lane) in self.tracks.iter().zip(lanes) {
            let most = if lane.ceiling < lane.capacity { lane.ceiling } else { f64::INFINITY };
            lane.ask(track.limit.max(lane.floor).min(most), Reason::Policy);
            lane.demand = track.usage;
        }
    }
}

impl Policy for Kuscale {
    fn start(&mut self, _context: &Context, lanes: &mut [Lane]) {
        self.tracks
            .resize(lanes.len(), Track { usage: 0.0, average: 0.0, weight: 0.0, limit: FLOOR });
        self.ask(lanes);
    }

    fn decide(&mut self, context: &Context, lanes: &mut [Lane]) {
        let Context { income, interval, elapsed, .. } = *context;
        for (track, lane) in self.tracks.iter_mut().zip(lanes.iter()) {
            track.usage = lane.reading.unwrap_or(track.usage);
            track.average = (7.0 * track.average + track.usage) / 8.0;
        }
        let held = self.sum(lanes, |track, price| price * track.limit);
        self.queue = (self.queue + (income - held) * elapsed).clamp(0.0, income);
        self.weigh(lanes);

        // Both of the law's cases have the form usage + step × price / weight.
        let used = self.sum(lanes, |track, price| price * track.usage);
        let stiffness = self.sum(lanes, |track, price| price * price / track.weight);
        let step = (income * interval / 2.0).min((income - used) / stiffness);
        for (track, lane) in self.tracks.iter_mut().zip(lanes.iter()) {
            track.limit = (track.usage + step * lane.price / track.weight).max(FLOOR);
        }
        self.ask(lanes);
    }

    fn own_queue(&self) -> Option<f64> {
        Some(self.queue)
    }
}
