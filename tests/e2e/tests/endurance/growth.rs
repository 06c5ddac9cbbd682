//! Pods and commands come and go, and nothing grows.

use std::fs;
use std::process::Command;

use ration_e2e::*;
use ration_proto::v1::RemovePodsRequest;

const ROUNDS: usize = 1000;
const AT_ONCE: usize = 10;

#[test]
fn memory_descriptors_and_series_stay_flat() {
    stays_flat(ROUNDS, |_, api, round| {
        // Half are removed, and half vanish.
        let groups = (0..AT_ONCE).map(|index| {
            let (group, name) = (Group::create(), format!("pod-{round}-{index}"));
            api.add(&name, 1.0, &group).unwrap();
            if index % 2 == 0 {
                api.call(api.agent().remove_pods(RemovePodsRequest { name, all: false })).unwrap();
            }
            group
        });
        drop(groups.collect::<Vec<_>>());
    });
}

#[test]
fn soak_of_short_jobs() {
    stays_flat(crate::count(500, 100_000) / AT_ONCE, |agent, _, _| {
        let start = |_| agent.ration("run -q --tokens 10 --full-queue -- true").spawn().unwrap();
        let jobs = Vec::from_iter((0..AT_ONCE).map(start));
        jobs.into_iter().for_each(|mut job| assert!(job.wait().unwrap().success()));
    });
}

/// Compares the agent and its collector after a fifth of the `rounds` and after all.
fn stays_flat(rounds: usize, round: impl Fn(&Agent, &Api, usize)) {
    if !have_root() || !have_programs(&["curl"]) {
        return;
    }
    let _turn = crate::turn();
    let (collector, metrics) = (Collector::start("--no-auth"), free_address());
    let config = format!("metrics.listen = '{metrics}'\ncollector.urls = ['{}']", collector.url());
    let mut agent = Agent::prepare(&config);
    // In memory, since waiting for the disk would take most of the time.
    let state = agent.dir.path().join("state");
    crate::use_small_disk(&state, "1g");
    agent.launch(|_| ());
    let api = Api::connect(&agent);
    let churn = |rounds: std::ops::Range<usize>| rounds.for_each(|it| round(&agent, &api, it));
    let measure = || {
        wait_for(10.0, "all are gone", || {
            api.list().is_empty() && collector.get("pods").is_empty()
        });
        // The answer comes after the files of every pod that has gone are closed.
        let all = RemovePodsRequest { name: String::new(), all: true };
        api.call(api.agent().remove_pods(all)).unwrap();
        sleep(0.5);
        let descriptors = fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count();
        let series = [&metrics, &collector.address].map(|address| {
            let scraped = Command::new("curl")
                .args(["-sf", "--noproxy", "*", &format!("{address}/metrics")])
                .succeeds();
            scraped.lines().filter(|line| line.starts_with("ration_")).count()
        });
        let memory = [agent.pid(), collector.process.0.id()].map(|pid| mebibytes(pid, "RssAnon"));
        println!("{descriptors} descriptors, {series:?} series, {memory:.1?} MiB");
        ((descriptors, series), memory)
    };
    churn(0..rounds / 5);
    let (early, early_memory) = measure();
    churn(rounds / 5..rounds);
    let (late, late_memory) = measure();
    Command::new("umount").arg("--lazy").arg(state).succeeds();
    assert_eq!(early, late);
    // A leak of one record for each pod would be 8 MiB.
    assert!(early_memory.iter().zip(late_memory).all(|(early, late)| late < early + 3.0));
}
