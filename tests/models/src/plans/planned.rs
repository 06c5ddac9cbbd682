//! A TokenPlan with one workload and a total that never binds, deciding as the collector does.

use std::time::Duration;

use anyhow::Result;
use ration_planner::tokens::{
    Count, Entry, Gauge, Latency, Pod, Pulse, ROUND_EVERY, Report, Situation, Standing, Track,
    URGENT_ROUND_EVERY, Workload, decide,
};
use ration_policy::{Reservation, Terms};
use ration_sim::Steering;

use super::fleet::{FEWEST_REQUESTS, Fleet, MOST_PODS, Replica, Sizer};
use super::traffic::{Traffic, quantile};
use crate::model::report;

const POD_TOKENS: [f64; 2] = [25.0, 800.0];
/// How old Prometheus's newest samples are, in seconds.
const SCRAPE_LAG: usize = 10;
const NODE_TOKENS: f64 = 1600.0;

pub struct Planned {
    target: f64,
    gauge: Gauge,
    track: Track,
    decided: Duration,
}

fn tokens(pod: &Replica) -> f64 {
    pod.tenant().pod().map_or(0.0, |pod| pod.terms().reservation.get())
}

impl Planned {
    pub fn new(traffic: &Traffic) -> Self {
        let (gauge, track) = (Gauge::default(), Track::new(Duration::ZERO, None));
        Self { target: traffic.target, gauge, track, decided: Duration::ZERO }
    }

    fn situation(&self, fleet: &Fleet) -> Result<Situation> {
        let [least, most] = POD_TOKENS;
        let pod = |pod: &Replica| Pod {
            uid: pod.uid.clone(),
            node: pod.uid.clone(),
            manifest: least,
            is_leaving: pod.is_leaving,
            report: Some(Report { tokens: tokens(pod), revision: 0, is_open: true }),
            bound: None,
        };
        let window: Vec<f64> =
            fleet.answers.iter().rev().skip(SCRAPE_LAG).take(60).flatten().copied().collect();
        let (wanted, bounds) = (fleet.count().try_into()?, Some(1..=MOST_PODS.try_into()?));
        let workload = Workload {
            entry: Entry { weight: 1.0, pod_tokens: least..=most, target: Some(self.target) },
            standing: Standing::Planned,
            count: Count { wanted, adding: 0, arrival: least, bounds },
            pods: fleet.pods.iter().map(pod).collect(),
            gauge: self.gauge.clone(),
            latency: match window.len() {
                ..FEWEST_REQUESTS => Latency::FewRequests,
                _ => Latency::Seconds(quantile(window)),
            },
        };
        let free = fleet.pods.iter().map(|pod| (pod.uid.clone(), NODE_TOKENS - tokens(pod)));
        Ok(Situation {
            total: 1e6,
            workloads: vec![workload],
            free_tokens: free.collect(),
            ..Situation::default()
        })
    }
}

impl Sizer for Planned {
    fn step(&mut self, fleet: &mut Fleet) -> Result<()> {
        let now = Duration::from_secs(fleet.second as u64);
        if fleet.pods.is_empty() {
            return fleet.scale(1, Steering::Ration, POD_TOKENS[0]);
        }
        let pulses = fleet.pods.iter().map(|pod| {
            let pulse =
                pod.tenant().pod().map(|it| Pulse::of(&report(String::new(), it), it.prices()));
            (pod.uid.as_str(), pod.is_ready(fleet.second), pulse)
        });
        self.gauge.observe(now, pulses);
        if now
            < self.decided + if self.gauge.is_urgent() { URGENT_ROUND_EVERY } else { ROUND_EVERY }
        {
            return Ok(());
        }
        self.decided = now;
        let round = decide(now, &self.situation(fleet)?, std::slice::from_mut(&mut self.track));
        let grant = round.grant(&vec![true; round.lowers.len()]);
        for step in round.lowers.iter().chain(&grant.raises) {
            let (terms, mut result) = (Terms::new(Reservation::try_from(step.tokens)?), Ok(()));
            if let Some(pod) = fleet.pods.iter_mut().find(|pod| pod.uid == step.uid) {
                pod.host.change(pod.id, |it| {
                    result = it.pod_mut().map_or(Ok(()), |it| it.set_terms(terms))
                });
            }
            result?;
        }
        let count = grant.counts[0].map_or(fleet.count(), |count| count as usize);
        fleet.scale(count, Steering::Ration, POD_TOKENS[0])
    }
}
