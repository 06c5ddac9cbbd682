//! Work that Ration does not manage.

use std::process::{Command, Stdio};

use ration_e2e::*;

#[test]
fn a_reservation_holds_against_outside_spinners_which_are_shown() {
    needs_root!();
    let _cores = all_cores();
    let lab = Lab::start("", 0);
    let cores = std::thread::available_parallelism().unwrap().get();
    let (mut outside, tokens) = ([(); 6].map(|()| Group::create()), 75.0 * cores as f64);
    let _job =
        lab.run(ANN, "job", &format!("--tokens {tokens} --bank 1s -- workload spread {cores}"));
    let group = lab.group("job");
    outside.iter_mut().for_each(|it| _ = it.start(&format!("spread {cores}")));
    wait_for(60.0, "a weight that holds", || group.weight() >= 16.0 * tokens);
    assert_within(Group::measure([&*group], 3.0)[0], 0.85 * tokens..=1.2 * tokens);
    let said = lab.ration(ANN, "explain job").succeeds();
    assert!(
        said.contains("CPU: work outside Ration uses") && said.contains("holds against what is in"),
        "{said}"
    );
    assert!(lab.json("get nodes")[0]["outside_cpu_percent"].as_f64() > Some(10.0));
}

#[test]
fn a_pod_pays_for_the_gpu_time_that_it_got_and_the_outsider_is_shown() {
    needs_root!();
    let _cores = all_cores();
    let lab = Lab::start("", 1);
    let mut load = lab.of_user(CARL, Command::new(lab.program("cuda-load")));
    let outsider = Running::start(load.args(["queue", "--seconds", "60"]).stdout(Stdio::null()));
    let mut job = lab.run(ANN, "job", "--tokens 400 -- cuda-load queue --seconds 7");
    wait_for(6.0, "the outsider", || {
        lab.agent.ration("explain job").succeeds().contains("GPU 0: work outside Ration")
    });
    let title = format!("{CARL}'s cuda-load ({})", outsider.0.id());
    wait_for(6.0, "its name", || lab.agent.ration("get gpus").succeeds().contains(&title));
    let report: serde_json::Value = serde_json::from_reader(job.0.stdout.take().unwrap()).unwrap();
    job.0.wait().unwrap();
    let billed = 3600.0 * lab.json("usage --by job")[0]["gpu_hours"].as_f64().unwrap();
    assert_within(report["gpu_share"].as_f64().unwrap(), 0.4..=0.55);
    assert_within(billed / report["gpu_s"].as_f64().unwrap(), 0.85..=1.15);
}
