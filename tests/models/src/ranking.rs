//! The time that it takes to rank a large cluster, and to keep up with its reports.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use ration_planner::{Cluster, GpuReading, NodeReading, PodReading, Request, Use};

const NODES: usize = 1000;
const PODS: usize = 30;
const GPUS: usize = 8;

fn node(number: usize, random: &mut Rng) -> NodeReading {
    let mut used = |most: f64| Use { percent: most * random.f64(), throttled: 0.2 * random.f64() };
    let pods = (0..PODS).map(|pod| PodReading {
        name: format!("team-{}/trainer-7d9f8b6c5d-{number:04}-{pod:02}", number % 100),
        reservation: 200.0,
        cpu: used(200.0),
        gpus: vec![(pod % GPUS, used(30.0))],
        ..Default::default()
    });
    let pods = pods.collect();
    let gpu = |_| GpuReading { slots: 8, free_slots: random.u32(2..=4), usage_percent: 60.0 };
    NodeReading {
        name: format!("gpu-node-{number:04}"),
        tokens: 8800.0,
        reserved_tokens: 6000.0,
        cpu_percent: 6400.0,
        memory_bytes: 512 << 30,
        memory_available_bytes: 256 << 30,
        gpus: (0..GPUS).map(gpu).collect(),
        pods,
        ..Default::default()
    }
}

fn print(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let (median, p99) = (times[times.len() / 2], times[times.len() * 99 / 100]);
    println!("  {what:34} median {median:.2?}, p99 {p99:.2?}");
}

#[allow(clippy::disallowed_methods, reason = "it times decisions, and makes none")]
pub fn run() -> Result<()> {
    println!("{NODES} nodes, each with {GPUS} GPUs and {PODS} pods");
    let (mut cluster, mut random) = (Cluster::default(), Rng::with_seed(1));
    let request = Request { tokens: 300.0, gpu_slots: 2, ..Default::default() };
    let (mut observing, mut ranking) = (Vec::new(), Vec::new());
    for second in 1..=200 {
        let readings = (0..NODES).map(|number| node(number, &mut random)).collect();
        let start = Instant::now();
        cluster.observe(Duration::from_secs(second), readings);
        observing.push(start.elapsed());
        for _ in 0..5 {
            let start = Instant::now();
            let ranked = black_box(cluster.rank(black_box(&request)));
            ranking.push(start.elapsed());
            let fitting = ranked.iter().filter(|verdict| verdict.outcome.is_ok()).count();
            ensure!(fitting == NODES, "only {fitting} nodes were scored");
        }
    }
    print("ranking all for one pod", ranking);
    print("taking in a second's reports", observing);
    Ok(())
}
