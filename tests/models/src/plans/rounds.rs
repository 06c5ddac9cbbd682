//! How long many plans take to decide, and how much they write.

use std::time::{Duration, Instant};

use anyhow::Result;
use ration_planner::tokens::{
    Count, Entry, Gauge, Latency, Pod, Pulse, ROUND_EVERY, Report, Situation, Standing, Track,
    WINDOW, Workload, decide,
};

const PLANS: usize = 1000;
const WORKLOADS: usize = 10;
const PODS: u32 = 5;
/// One workload in this many has its load doubled.
const ONE_IN: usize = 100;

/// Each pod holds the 150 tokens that a demand of 100 calls for.
fn workload(number: usize, demand: f64) -> Workload {
    let pod = |at: u32| Pod {
        uid: format!("{number:030}-{at:05}"),
        node: format!("node-{}", (number * 7 + at as usize * 131) % 5000),
        manifest: 50.0,
        report: Some(Report { tokens: 150.0, revision: 1, is_open: true }),
        ..Pod::default()
    };
    let (pods, mut gauge): (Vec<_>, _) = ((0..PODS).map(pod).collect(), Gauge::default());
    let pulse = Pulse { demand, reservation: 150.0, queue_tokens: 9000.0, is_throttled: false };
    for second in 0..WINDOW.as_secs() {
        let pulses = pods.iter().map(|pod| (pod.uid.as_str(), true, Some(pulse)));
        gauge.observe(Duration::from_secs(second), pulses);
    }
    Workload {
        entry: Entry { weight: 1.0, pod_tokens: 50.0..=400.0, target: Some(0.3) },
        standing: Standing::Planned,
        count: Count { wanted: PODS, adding: 0, arrival: 50.0, bounds: Some(1..=20) },
        pods,
        gauge,
        latency: Latency::Seconds(0.25),
    }
}

fn situation(plan: usize) -> Situation {
    let numbers = plan * WORKLOADS..(plan + 1) * WORKLOADS;
    let demand = |number: usize| if number.is_multiple_of(ONE_IN) { 200.0 } else { 100.0 };
    let workloads: Vec<_> = numbers.map(|number| workload(number, demand(number))).collect();
    let nodes = workloads.iter().flat_map(|it| &it.pods).map(|pod| (pod.node.clone(), 1000.0));
    Situation { total: 10_000.0, free_tokens: nodes.collect(), workloads, ..Situation::default() }
}

pub fn time_rounds() -> Result<()> {
    let plans: Vec<_> = (0..PLANS).map(situation).collect();
    let (mut times, mut writes) = (Vec::new(), 0);
    for _ in 0..11 {
        let start = Instant::now();
        writes = 0;
        for plan in &plans {
            let round = decide(WINDOW, plan, &mut [Track::new(WINDOW, None); WORKLOADS]);
            let grant = round.grant(&vec![true; round.lowers.len()]);
            writes +=
                round.lowers.len() + grant.raises.len() + grant.counts.iter().flatten().count();
        }
        times.push(start.elapsed());
    }
    times.sort();
    let (median, changed) = (times[times.len() / 2], PLANS * WORKLOADS / ONE_IN * PODS as usize);
    println!(
        "{PLANS} plans of {WORKLOADS} workloads of {PODS} pods decide in {median:.1?}, {:.2}% of the time between rounds; \
         {writes} writes for the {changed} pods whose load has changed",
        100.0 * median.as_secs_f64() / ROUND_EVERY.as_secs_f64()
    );
    Ok(())
}
