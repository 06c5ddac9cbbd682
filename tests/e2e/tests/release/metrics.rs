//! Metrics' names, types and labels, from real scrapes. The labels of the series that need
//! Kubernetes are checked beside their code.

use std::process::Command;

use ration_e2e::*;

use crate::golden::{Lines, assert_comes_to_hold};
use crate::node::with_collector;

/// Their values are fixed words, which queries select by.
const ENUMERATED: [&str; 2] = ["resource", "verb"];

fn scrape(address: &str) -> Lines {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--fail", "--noproxy", "*", &format!("{address}/metrics")]);
    let mut lines = Lines::new();
    for line in curl.succeeds().lines().filter(|line| !line.starts_with("# HELP")) {
        if let Some((name, kind)) = line.strip_prefix("# TYPE ").and_then(|it| it.split_once(' ')) {
            lines.insert(format!("{name}: {kind}"));
            continue;
        }
        let mut parts = line.split(['{', ',', '}', ' ']);
        let name = parts.next().unwrap();
        lines.insert(format!("{name}: has samples"));
        for (label, value) in parts.filter_map(|part| part.split_once('=')) {
            lines.insert(format!("{name}: label {label}"));
            if ENUMERATED.contains(&label) {
                lines.insert(format!("{name}: label {label}={value}"));
            }
        }
    }
    lines
}

#[test]
fn metrics_of_the_collector() {
    if have_programs(&["curl"]) {
        with_collector(|collector| {
            assert_comes_to_hold("metrics-collector.txt", || scrape(&collector.address));
        });
    }
}

#[test]
fn metrics_of_the_agent() {
    if !have_root() || !have_programs(&["curl"]) {
        return;
    }
    let (driver, address) = (Driver::install(), free_address());
    let mut agent = Agent::prepare(&format!("metrics.listen = '{address}'"));
    agent.launch(|command| _ = driver.serve(command));
    let _job = Running::start(
        &mut driver.load(agent.ration("run -q --name job --tokens 90 --"), "queue --seconds 60"),
    );
    wait_for(20.0, "the listener", || std::net::TcpStream::connect(&address).is_ok());
    assert_comes_to_hold("metrics-agent.txt", || scrape(&address));
}
