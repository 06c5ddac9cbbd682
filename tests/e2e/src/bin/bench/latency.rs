//! Services that answer a request now and then, and the percentiles of their latency.

use std::io::{BufRead, BufReader, PipeReader};

use ration_e2e::{Agent, Group, Outcome};

const PERIOD_S: f64 = 4.0;
const SERVICES: usize = 20;
const ROUNDS: usize = 25;

/// The median and the 99th percentile of these seconds, in milliseconds.
pub fn percentiles(mut seconds: Vec<f64>) -> [f64; 2] {
    seconds.sort_by(f64::total_cmp);
    [50, 99].map(|rank| 1000.0 * seconds[(rank * seconds.len()).div_ceil(100) - 1])
}

/// Prints each contender's percentiles, and how they compare with the last one's.
pub fn report(contenders: &[&str], latencies: Vec<Vec<f64>>) {
    let count = latencies[0].len();
    let all: Vec<[f64; 2]> = latencies.into_iter().map(percentiles).collect();
    let [base_median, base_p99] = all[all.len() - 1];
    for (name, [median, p99]) in contenders.iter().zip(all) {
        println!(
            "  {name:22} median {median:7.2} ms ({:.2}), p99 {p99:7.2} ms ({:.2}), of {count}",
            median / base_median,
            p99 / base_p99
        );
    }
}

/// Starts the `requests` workload, and returns where its latencies come out.
pub fn serve(group: &mut Group, arguments: &str) -> PipeReader {
    let (reader, writer) = std::io::pipe().unwrap();
    group.start_printing(&format!("requests {arguments}"), writer);
    reader
}

/// Waits for all of a service's latencies.
pub fn collect(service: PipeReader) -> impl Iterator<Item = f64> {
    BufReader::new(service).lines().map(|line| line.unwrap().parse().unwrap())
}

/// All of the services run at once, with their requests in turn, so that every contender meets the
/// same machine.
pub fn sparse() {
    println!("a request of 20 ms every {PERIOD_S} s, with 50 tokens");
    let contenders = ["--policy adaptive", "--policy static", "no limit"];
    let agent = Agent::start("node.cores = 64");
    let count = SERVICES * contenders.len();
    let mut groups: Vec<Group> = (0..count).map(|_| Group::create()).collect();
    let mut services = Vec::new();
    for (index, group) in groups.iter_mut().enumerate() {
        let flags = contenders[index % contenders.len()];
        if flags.starts_with("--") {
            agent.add(group, &format!("service-{index} --tokens 50 {flags}")).succeeds();
        }
        let offset = PERIOD_S * index as f64 / count as f64;
        services.push(serve(group, &format!("{PERIOD_S} {offset} 0.02 {ROUNDS}")));
    }
    let mut latencies = vec![Vec::new(); contenders.len()];
    for (index, service) in services.into_iter().enumerate() {
        latencies[index % contenders.len()].extend(collect(service));
    }
    agent.ration("remove --all").succeeds();
    report(&contenders, latencies);
}
