use std::time::Duration;

use ration_planner::tokens::{
    Count, Entry, Gauge, Latency, Outcome, Pod, Pulse, Report, Round, Situation, Standing, Track,
    Workload, decide,
};

pub const LEAST: f64 = 50.0;
pub const TARGET: f64 = 0.3;

/// One plan whose every change is stored at once.
pub struct Bed {
    pub plan: Situation,
    /// Each workload's, spread evenly over its pods unless `skew` says how.
    pub demands: Vec<f64>,
    pub skew: Vec<f64>,
    /// Whether the pods have tokens saved.
    pub has_savings: bool,
    /// The tokens of the one node that all pods are on.
    pub node: f64,
    pub second: u64,
    pub writes: usize,
    pub outcomes: Vec<Outcome>,
    pub enough: f64,
    pub tracks: Vec<Track>,
}

pub fn pod(uid: String, manifest: f64) -> Pod {
    let report = Some(Report { tokens: manifest, revision: 0, is_open: true });
    Pod { uid, node: "node".into(), manifest, report, ..Pod::default() }
}

/// With a goal that it meets narrowly, and pods of 50 to 400 tokens.
pub fn workload(name: &str, pods: u32) -> Workload {
    Workload {
        entry: Entry { weight: 1.0, pod_tokens: LEAST..=400.0, target: Some(TARGET) },
        standing: Standing::Planned,
        count: Count { wanted: pods, adding: 0, arrival: LEAST, bounds: None },
        pods: (0..pods).map(|at| pod(format!("{name}{at}"), LEAST)).collect(),
        gauge: Gauge::default(),
        latency: Latency::Seconds(0.9 * TARGET),
    }
}

impl Bed {
    /// Each workload's pods and demand.
    pub fn new(total: f64, workloads: &[(u32, f64)]) -> Self {
        let named = ["a", "b", "c"].into_iter().zip(workloads);
        let all = named.map(|(name, (pods, _))| workload(name, *pods)).collect();
        Self {
            plan: Situation { total, workloads: all, ..Situation::default() },
            demands: workloads.iter().map(|(_, demand)| *demand).collect(),
            skew: Vec::new(),
            has_savings: true,
            node: 1e5,
            second: 0,
            writes: 0,
            outcomes: Vec::new(),
            enough: 0.0,
            tracks: vec![Track::new(Duration::ZERO, None); workloads.len()],
        }
    }

    pub fn at(&mut self, workload: usize) -> &mut Workload {
        &mut self.plan.workloads[workload]
    }

    fn observe(&mut self) {
        for (Workload { gauge, pods, .. }, all) in self.plan.workloads.iter_mut().zip(&self.demands)
        {
            let pulses = pods.iter().enumerate().map(|(at, pod)| {
                let demand = all * self.skew.get(at).copied().unwrap_or(1.0 / pods.len() as f64);
                let pulse = pod.report.map(|Report { tokens, .. }| Pulse {
                    demand,
                    reservation: tokens,
                    queue_tokens: if self.has_savings { 1e6 } else { 0.0 },
                    is_throttled: !self.has_savings,
                });
                (pod.uid.as_str(), !pod.is_leaving, pulse)
            });
            gauge.observe(Duration::from_secs(self.second), pulses);
        }
    }

    fn apply(&mut self, round: Round) {
        let grant = round.grant(&vec![true; round.lowers.len()]);
        for (workload, count) in self.plan.workloads.iter_mut().zip(&grant.counts) {
            for pod in &mut workload.pods {
                let mut steps = round.lowers.iter().chain(&grant.raises);
                if let Some(step) = steps.find(|step| step.uid == pod.uid) {
                    pod.report = Some(Report {
                        tokens: step.tokens,
                        revision: step.revision,
                        is_open: true,
                    });
                    self.writes += 1;
                }
                pod.bound = grant.ledger.get(&pod.uid).copied();
            }
            if let Some(count) = *count {
                let mut born =
                    (0..).map(|at| format!("{}-{}-{at}", workload.pods[0].uid, self.second));
                let born: Vec<_> = born.by_ref().take(count as usize).collect();
                workload.pods.extend(born.into_iter().map(|uid| pod(uid, workload.count.arrival)));
                workload.pods.truncate(count as usize);
                workload.count.wanted = count;
            }
        }
        (self.outcomes, self.enough) = (round.outcomes, round.enough);
    }

    /// Runs for this long, with a round every 15 s, and returns each pod's tokens.
    pub fn run(&mut self, seconds: u64) -> String {
        for _ in 0..seconds {
            self.second += 1;
            self.observe();
            if self.second.is_multiple_of(15) {
                let pods = self.plan.workloads.iter().flat_map(|it| &it.pods);
                let free = self.node - pods.map(|pod| pod.held().max(pod.manifest)).sum::<f64>();
                self.plan.free_tokens.insert("node".into(), free);
                let round = decide(Duration::from_secs(self.second), &self.plan, &mut self.tracks);
                self.apply(round);
            }
        }
        let tokens = |it: &Workload| {
            Vec::from_iter(it.pods.iter().map(|pod| pod.held().to_string())).join(" ")
        };
        Vec::from_iter(self.plan.workloads.iter().map(tokens)).join(" | ")
    }

    pub fn reasons(&self) -> String {
        Vec::from_iter(self.outcomes.iter().map(|it| format!("{:?}", it.reason))).join(" ")
    }

    pub fn margin(&self) -> String {
        self.outcomes[0].margin.to_string()
    }

    /// From now on, every workload misses its goal by this factor for lack of tokens.
    pub fn miss(&mut self, factor: f64) {
        self.has_savings = false;
        self.plan
            .workloads
            .iter_mut()
            .for_each(|it| it.latency = Latency::Seconds(factor * TARGET));
    }
}
