//! The agent is killed at seeded random points, while short jobs come and go beside a long one.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::Signal;
use ration_e2e::*;

const KILLS: usize = 200;

#[test]
fn the_ledger_has_every_job_once_with_what_the_kernel_counted() {
    needs_root!();
    let _turn = crate::turn();
    let mut agent = Agent::start("node.overcommit = 4");
    let (mut long, socket, is_over) = (Group::create(), agent.socket(), AtomicBool::new(false));
    agent.add(&long, "long --tokens 20").succeeds();
    long.start("spin 600 1");
    let sweep = |lane: usize| {
        let names = (0..)
            .map(|number| format!("job-{lane}-{number}"))
            .take_while(|_| !is_over.load(Relaxed));
        let run = |name: String| {
            let mut run = ration(&format!("run -q --tokens 100 --name {name} --"));
            let printed =
                run.args(workload("metered 0.1")).env("RATION_SERVER", &socket).succeeds();
            (name, printed.trim().parse::<f64>().unwrap())
        };
        Vec::from_iter(names.map(run))
    };
    let mut counted: BTreeMap<String, f64> = std::thread::scope(|scope| {
        let sweeps = [0, 1].map(|lane| scope.spawn(move || sweep(lane)));
        let killing = scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(11);
            for _ in 0..KILLS {
                std::thread::sleep(Duration::from_micros(random.u64(..150_000)));
                agent.stop(Signal::SIGKILL);
                agent.launch(|_| ());
            }
        });
        let killed = killing.join();
        is_over.store(true, Relaxed);
        killed.unwrap();
        sweeps.into_iter().flat_map(|sweep| sweep.join().unwrap()).collect()
    });
    long.stop_all();
    counted.insert("long".to_owned(), long.used());
    agent.ration("remove long").succeeds();
    assert!(agent.pods().is_empty());

    let read = |by| -> Vec<serde_json::Value> {
        serde_json::from_str(&agent.ration(&format!("usage --by {by} -o json")).succeeds()).unwrap()
    };
    let (jobs, total) = (read("job"), read("owner").remove(0));
    let mut names = Vec::from_iter(jobs.iter().map(|job| job["job"].as_str().unwrap()));
    names.sort_unstable();
    assert_eq!(names, Vec::from_iter(counted.keys()));
    assert!(jobs.iter().all(|job| job["exit_status"] == 0 || job["job"] == "long"));
    let ratio = 3600.0 * total["core_hours"].as_f64().unwrap() / counted.values().sum::<f64>();
    println!("{} jobs over {KILLS} kills, with {ratio:.4} of the kernel's count", jobs.len());
    assert!(total["jobs"] == jobs.len() && jobs.len() > 20);
    assert_within(ratio, 0.98..=1.02);
}
