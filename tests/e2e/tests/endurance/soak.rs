//! 10,000 pods come and go, and nothing grows.

use std::fs;
use std::process::Command;

use ration_e2e::*;
use ration_proto::v1::RemovePodsRequest;

const ROUNDS: usize = 1000;
const AT_ONCE: usize = 10;

#[test]
fn memory_descriptors_and_series_stay_flat() {
    if !have_root() || !have_programs(&["curl"]) {
        return;
    }
    let _turn = crate::turn();
    let (collector, metrics) = (Collector::start("--no-auth"), free_address());
    let config = format!("metrics.listen = '{metrics}'\ncollector.urls = ['{}']", collector.url());
    let mut agent = Agent::prepare(&config);
    // In memory, since waiting for the disk would take most of the time.
    let state = agent.dir.path().join("state").display().to_string();
    agent.launch_under(&format!("mkdir {state}; mount -t tmpfs tmpfs {state}"));
    let api = Api::connect(&agent);
    let churn = |rounds: std::ops::Range<usize>| {
        for round in rounds {
            // Half are removed, and half vanish.
            let groups = (0..AT_ONCE).map(|index| {
                let (group, name) = (Group::create(), format!("pod-{round}-{index}"));
                api.add(&name, 1.0, &group).unwrap();
                if index % 2 == 0 {
                    api.call(api.agent().remove_pods(RemovePodsRequest { name, all: false }))
                        .unwrap();
                }
                group
            });
            drop(groups.collect::<Vec<_>>());
        }
    };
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
    churn(0..ROUNDS / 5);
    let (early, early_memory) = measure();
    churn(ROUNDS / 5..ROUNDS);
    let (late, late_memory) = measure();
    assert_eq!(early, late);
    // A leak of one record for each pod would be 8 MiB.
    assert!(early_memory.iter().zip(late_memory).all(|(early, late)| late < early + 3.0));
}
