//! The same stream of jobs on 200 modelled nodes, placed with the extender and without it, and under each
//! packing of slots.

mod machine;
mod scheduler;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use ration_planner::{Cluster, Request};
use ration_policy::Packing;
use ration_sim::{Job, Phase};

use self::machine::{Node, SLOTS_PER_GPU};
use self::scheduler::{Kind, Scheduler};
use crate::model::rows;

const NODES: usize = 200;
/// The jobs in `examples/`, with the tokens that they are run on.
const SCENARIOS: [(&str, f64); 6] = [
    ("etl-then-train", 300.0),
    ("epochs", 300.0),
    ("short-phases", 250.0),
    ("steady-pipeline", 200.0),
    ("notebook", 120.0),
    ("drift", 250.0),
];
/// The jobs that arrive between these seconds are measured. Others keep coming until the next.
const MEASURED: std::ops::Range<f64> = 240.0..480.0;
const LAST_ARRIVAL: f64 = 1200.0;
/// The GPUs of each node, and the GPU work that arrives as a part of what the cluster can do.
const CASES: [(usize, f64); 6] = [(1, 0.5), (1, 0.7), (1, 0.85), (4, 0.5), (4, 0.7), (4, 0.85)];
/// How many jobs take a quarter of a GPU's memory for each that takes all of it, or 0 if none does,
/// and the load.
const MIXES: [(usize, f64); 8] =
    [(0, 0.5), (0, 0.7), (0, 0.85), (9, 0.5), (9, 0.7), (9, 0.85), (3, 0.5), (3, 0.7)];
const SEED: u64 = 7;

#[derive(Clone)]
pub struct Workload {
    name: &'static str,
    tokens: f64,
    slots: u32,
    job: Job,
}

#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    number: usize,
    at: f64,
    workload: &'a Workload,
}

impl Arrival<'_> {
    fn name(&self) -> String {
        format!("{}-{}", self.workload.name, self.number)
    }

    fn request(&self) -> Request {
        let Workload { name, tokens, slots, .. } = *self.workload;
        Request { tokens, memory_bytes: 0, gpu_slots: slots, workload: name.to_owned() }
    }
}

/// Over the measured jobs, in seconds.
#[derive(Default)]
struct Tally {
    finish_times: Vec<f64>,
    /// Those of the jobs that take a whole GPU.
    of_whole: Vec<f64>,
    ran: f64,
    throttled: f64,
    crowded: f64,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn workloads() -> Result<Vec<Workload>> {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let load = |(name, tokens)| {
        let phases = rows(&examples.join(format!("{name}.csv")))?;
        let job = Job::new(phases.into_iter().map(|[time, cpu, gpu]| Phase::new(time, cpu, gpu)));
        Ok(Workload { name, tokens, slots: SLOTS_PER_GPU / 4, job })
    };
    SCENARIOS.into_iter().map(load).collect()
}

/// Jobs at random, without end, that bring this many seconds of GPU work a second.
fn arrivals(workloads: &[Workload], gpu_work: f64) -> impl Iterator<Item = Arrival<'_>> {
    let phases = workloads.iter().flat_map(|workload| workload.job.phases());
    let gpu_seconds: f64 = phases.map(|phase| phase.seconds * phase.demand[1] / 100.0).sum();
    let gap = gpu_seconds / workloads.len() as f64 / gpu_work;
    let (mut random, mut at) = (Rng::with_seed(SEED), 0.0);
    (0..).map(move |number| {
        at -= gap * (1.0 - random.f64()).ln();
        Arrival { number, at, workload: &workloads[random.usize(..workloads.len())] }
    })
}

fn simulate(
    workloads: &[Workload],
    (gpus, load): (usize, f64),
    kind: Kind,
    packing: Packing,
) -> Result<Tally> {
    let stream = || arrivals(workloads, load * (NODES * gpus) as f64);
    let measured = stream().take_while(|job| job.at < MEASURED.end);
    let measured = measured.filter(|job| MEASURED.contains(&job.at)).count();
    let (mut coming, mut pending) = (stream().peekable(), Vec::new());
    let mut nodes: Vec<Node> = (0..NODES).map(|number| Node::new(number, gpus, packing)).collect();
    let (mut cluster, mut scheduler) = (Cluster::default(), Scheduler::new(kind, SEED));
    let (mut tally, mut now) = (Tally::default(), 0.0_f64);
    while tally.finish_times.len() < measured {
        cluster.observe(Duration::from_secs_f64(now), nodes.iter_mut().map(Node::report).collect());
        pending
            .extend(std::iter::from_fn(|| coming.next_if(|job| job.at <= now.min(LAST_ARRIVAL))));
        for job in std::mem::take(&mut pending) {
            let Some(at) = scheduler.choose(&nodes, &cluster, &job.request()) else {
                pending.push(job);
                continue;
            };
            cluster.bind(&job.name(), &nodes[at].name, job.request());
            nodes[at].start(job, now)?;
        }
        for (job, ran) in nodes.iter_mut().flat_map(Node::advance) {
            cluster.release(&job.arrival.name());
            if MEASURED.contains(&job.arrival.at) {
                let took = job.started - job.arrival.at + ran;
                tally.finish_times.push(took);
                tally
                    .of_whole
                    .extend((job.arrival.workload.slots == SLOTS_PER_GPU).then_some(took));
                tally.ran += ran;
                tally.throttled += job.throttled;
                tally.crowded += job.crowded;
            }
        }
        now += 1.0;
    }
    Ok(tally)
}

/// How long a job takes with a node to itself, which no placement can beat.
fn alone(workload: &Workload) -> Result<f64> {
    let mut node = Node::new(0, 1, Packing::default());
    node.start(Arrival { number: 0, at: 0.0, workload }, 0.0)?;
    loop {
        if let Some((_, ran)) = node.advance().pop() {
            return Ok(ran);
        }
    }
}

pub fn run() -> Result<()> {
    let workloads = workloads()?;
    let least = mean(&workloads.iter().map(alone).collect::<Result<Vec<_>>>()?);
    println!("{NODES} modelled nodes; with a node each, the jobs finish in a mean of {least:.1} s");
    for (gpus, load) in CASES {
        println!("  {gpus} GPU(s) a node, {:.0}% busy", 100.0 * load);
        let mut baseline = None;
        let rivals = [
            (Kind::EqualRequests, "spreading by equal requests"),
            (Kind::TokenRequests, "spreading by tokens"),
            (Kind::Extended, "with the extender"),
        ];
        for (kind, name) in rivals {
            let Tally { mut finish_times, ran, throttled, crowded, .. } =
                simulate(&workloads, (gpus, load), kind, Packing::default())?;
            finish_times.sort_by(f64::total_cmp);
            let (mean, p95) = (mean(&finish_times), finish_times[finish_times.len() * 95 / 100]);
            let change = mean / *baseline.get_or_insert(mean) - 1.0;
            println!(
                "    {name:28} mean {mean:5.1} s ({:+5.1}%), p95 {p95:5.1} s; throttled {:.1}%, by neighbours {:.1}%",
                100.0 * change,
                100.0 * throttled / ran,
                100.0 * crowded / ran
            );
        }
    }
    Ok(())
}

pub fn compare_packings() -> Result<()> {
    let small = workloads()?;
    println!(
        "{NODES} modelled nodes of 4 GPUs: the mean finish time of all jobs, and of those that take a whole GPU"
    );
    for (times, load) in MIXES {
        let whole = small
            .iter()
            .filter(|_| times > 0)
            .map(|it| Workload { slots: SLOTS_PER_GPU, ..it.clone() });
        let all = Vec::from_iter(
            small.iter().cycle().take(small.len() * times.max(1)).cloned().chain(whole),
        );
        print!(
            "  {:2}% whole, {:.0}% busy:",
            if times > 0 { 100 / (times + 1) } else { 0 },
            100.0 * load
        );
        for packing in [Packing::Balanced, Packing::Pack, Packing::Spread] {
            let Tally { finish_times, of_whole, .. } =
                simulate(&all, (4, load), Kind::EqualRequests, packing)?;
            let of_whole =
                if times > 0 { format!(" ({:.1})", mean(&of_whole)) } else { String::new() };
            print!("  {packing:?} {:.1} s{of_whole}", mean(&finish_times));
        }
        println!();
    }
    Ok(())
}
