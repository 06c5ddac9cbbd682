//! What the benchmarks share: reading their inputs, and reporting a modelled pod as an agent would.

use std::path::Path;

use anyhow::{Context, Result};
use ration_planner::{PodReading, Use};
use ration_policy::{Lane, Pod, Reason, Resource};
use ration_sim::Host;

/// The numbers in a CSV file, below its header.
pub fn rows<const N: usize>(path: &Path) -> Result<Vec<[f64; N]>> {
    let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
    let row = |(index, line): (usize, &str)| {
        let cells: Option<Vec<f64>> = line.split(',').map(|cell| cell.parse().ok()).collect();
        let row = cells.and_then(|cells| cells.try_into().ok());
        row.with_context(|| format!("{}: line {} is not {N} numbers", path.display(), index + 1))
    };
    text.lines().enumerate().skip(1).map(row).collect()
}

pub fn report(name: String, pod: &Pod) -> PodReading {
    let used =
        |lane: &Lane| Use { percent: lane.usage().0, throttled: lane.stall().unwrap_or(0.0) };
    let gpus = pod.lanes().iter().filter_map(|lane| match lane.resource() {
        Resource::Gpu(index) => Some((index, used(lane))),
        Resource::Cpu => None,
    });
    let is_shared = |lane: &Lane| lane.reason() == Reason::NodeShare;
    let reading = PodReading {
        name,
        reservation: pod.terms().reservation.get(),
        queue_tokens: pod.ledger().queue.0,
        cpu: used(pod.cpu()),
        gpus: gpus.collect(),
        memory_bytes: None,
        crowded: pod.lanes().iter().any(is_shared),
    };
    if is_shared(pod.cpu()) { reading.with_waiting(pod.prices()) } else { reading }
}

pub fn run_for_a_second(host: &mut Host) {
    let end = host.now() + 0.999;
    while host.now() < end {
        host.tick();
    }
}
