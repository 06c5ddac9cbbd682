//! What is remembered of jobs that have ended.

use nix::sys::signal::Signal;
use ration_e2e::*;

use crate::ACCOUNTS;

#[test]
fn a_sweep_and_a_restart_drop_nothing() {
    needs_root!();
    let _cores = some_cores();
    let mut lab = Lab::start(ACCOUNTS, 0);
    let mut slow = lab.ration(ANN, "run --name slow --tokens 20 -- sh -c");
    let output = slow.arg("workload metered 0.3; exit 4 # secret").output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("; held back "));
    let used: f64 = String::from_utf8(output.stdout).unwrap().trim().parse().unwrap();
    lab.shell(BOB, "for i in $(seq 110); do ration run -q --label sweep=a -- true; done")
        .succeeds();
    lab.agent.stop(Signal::SIGKILL);
    lab.launch();

    let [ann, bob] = &lab.json("usage --by account --since 30d")[..] else {
        panic!("not two accounts")
    };
    assert_eq!(
        (&ann["account"], &ann["jobs"], &bob["jobs"]),
        (&"ann".into(), &1.into(), &110.into())
    );
    assert_within(3600.0 * ann["core_hours"].as_f64().unwrap() / used, 1.0..=1.05);
    assert!(!lab.agent.ration("usage --by job -o csv").succeeds().contains("-0.0"));
    assert_eq!(lab.json("usage --by owner -l sweep=a")[0]["jobs"], 110);
    assert!(lab.json("usage --since 2999-01-01").is_empty());

    let said = lab.ration(ANN, "explain slow").succeeds();
    for part in ["with exit status 4", "in the account ann", "# secret'", "Its limits slowed it"] {
        assert!(said.contains(part), "{said}");
    }
    for asked in ["explain slow", "usage --by job -o csv"] {
        assert!(!lab.ration(BOB, asked).succeeds().contains("secret"));
    }
    let file = std::fs::metadata(lab.agent.dir.path().join("state/usage.db")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file) & 0o777, 0o600);
}

#[test]
fn gpu_use_while_the_agent_is_down_is_counted() {
    needs_root!();
    let _cores = all_cores();
    let mut lab = Lab::start("", 1);
    let mut job = lab.run(ANN, "job", "--tokens 400 -- cuda-load queue --seconds 8");
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        sleep(1.0);
        lab.agent.stop(signal);
        sleep(1.5);
        lab.launch();
    }
    let report: serde_json::Value = serde_json::from_reader(job.0.stdout.take().unwrap()).unwrap();
    job.0.wait().unwrap();
    let counted = 3600.0 * lab.json("usage --by job")[0]["gpu_hours"].as_f64().unwrap();
    assert_within(counted / report["gpu_s"].as_f64().unwrap(), 0.97..=1.03);
}
