//! One income and one queue over all of a person's jobs.

use nix::sys::signal::Signal;
use ration_e2e::*;

use crate::ACCOUNTS;

fn queue(lab: &Lab, account: &str) -> f64 {
    let accounts = lab.json("get accounts");
    accounts.iter().find(|it| it["name"] == account).unwrap()["queue_tokens"].as_f64().unwrap()
}

#[test]
fn five_jobs_get_what_one_does() {
    needs_root!();
    let _cores = all_cores();
    let lab = Lab::start(&format!("defaults.bank = '1s'\n{ACCOUNTS}"), 0);
    let names = ["a", "b0", "b1", "b2", "b3", "b4"];
    let start =
        |name: &str| lab.run(if name == "a" { ANN } else { BOB }, name, "-- workload spin 60 2");
    let _jobs = names.map(start);
    sleep(2.0);
    let groups = names.map(|name| lab.group(name));
    let got = Group::measure(groups.each_ref().map(|it| &**it), 6.0);
    assert_within(got[0], 54.0..=66.0);
    assert_within(got[1..].iter().sum(), 54.0..=66.0);
}

#[test]
fn nobody_is_locked_out_and_nobody_leaves_their_account() {
    needs_root!();
    let lab = Lab::start(&format!("node.cores = 1.5\n{ACCOUNTS}"), 0);
    let _hog = lab.run(BOB, "hog", "--tokens 150 -- sleep 60");
    assert_within(lab.agent.number("hog", "/reservation"), 60.0..=60.0);
    lab.ration(ANN, "run -- true").succeeds();
    lab.ration(BOB, "run -- ration run -- true").succeeds();
    lab.ration(CARL, "run -- true").is_refused("say how many tokens");
    lab.ration(CARL, "run --tokens 40 -- true").is_refused("the account ann holds 60");
    lab.ration(BOB, "run --account ann -- true").is_refused("only root may use the account ann");
    lab.ration(BOB, "run --account nn -- true").is_refused("there is no account");
    lab.ration(BOB, "remove hog").is_refused("no limit and no bill");
    lab.ration(BOB, "reserve hog 61").is_refused("has only 60 tokens");
    lab.ration(BOB, "run --borrow -- true").is_refused("allow.borrow");
}

#[test]
fn a_user_who_has_left_fails_the_check_but_keeps_no_agent_from_starting() {
    needs_root!();
    let lab = Lab::start("[accounts.lab]\ntokens = 60\nusers = [ANN, 'no-such-user']", 0);
    lab.ration(ANN, "run -- true").succeeds();
    let cause = "accounts.lab: there is no user named \"no-such-user\"";
    ration("config check").arg(lab.agent.dir.path().join("config.toml")).is_refused(cause);
    wait_for(10.0, "a warning", || lab.agent.log().contains(cause));
}

#[test]
fn a_debt_outlives_its_job_and_the_agent() {
    needs_root!();
    let _cores = some_cores();
    let mut lab = Lab::start("[accounts.lab]\ntokens = 10\ngroup = 'LAB'\nper_user = true", 1);
    let load = "run --no-shim -- cuda-load queue --seconds 3 --kernel-us 20000";
    let report: serde_json::Value =
        serde_json::from_str(&lab.ration(ANN, load).succeeds()).unwrap();
    let cost = 300.0 * report["gpu_s"].as_f64().unwrap();
    let account = format!("lab/{ANN}");
    let forgiven = lab.json("get accounts")[0]["forgiven_tokens"].as_f64().unwrap();
    assert_within(queue(&lab, &account), -600.0..=-500.0);
    assert_within((forgiven - queue(&lab, &account)) / cost, 0.6..=1.1);
    lab.agent.stop(Signal::SIGKILL);
    lab.launch();
    let (_anns, _bobs) =
        (lab.run(ANN, "next", "-- sleep 60"), lab.run(BOB, "other", "-- sleep 60"));
    assert_eq!(
        ["get pods", "usage --by account"].map(|it| lab.json(&format!("{it} --account lab")).len()),
        [2, 2]
    );
    assert!(lab.agent.ration("explain next").succeeds().contains("Its account owes"));
    assert_eq!(lab.agent.pod("next")["cpu"]["reason"], "debt");
    wait_for(10.0, "the other saves", || queue(&lab, &format!("lab/{BOB}")) > 5.0);
}

#[test]
fn the_administrator_sets_defaults_and_maximums_and_can_change_them_live() {
    needs_root!();
    let account = "[accounts.ann]\nusers = ['ANN']\ngpu_memory = '2GiB'\nmax_gpu_memory = '3GiB'\nmax_gpus = 1\ntokens = 60";
    let lab = Lab::start(&format!("allow.no_shim = false\n{account}"), 2);
    let info = lab.ration(ANN, "run -- cuda-load info").succeeds();
    assert!(info.contains(&format!("\"memory_total\":{}", 2u64 << 30)), "{info}");
    for (flags, cause) in [
        ("--no-shim", "allow.no_shim"),
        ("--gpu-memory 4GiB", "more than the 3.0 GiB"),
        ("--gpus 2", "max_gpus"),
    ] {
        lab.ration(ANN, &format!("run {flags} -- true")).is_refused(cause);
    }
    let _jobs = ["a", "b"].map(|name| lab.run(ANN, name, "--gpus 1 -- sleep 60"));
    lab.ration(ANN, "run --gpus 1 -- true").is_refused("the jobs of ann may book 3.0 GiB");

    let file = lab.agent.dir.path().join("config.toml");
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace("= 60", "= 90")).unwrap();
    lab.agent.signal(Signal::SIGHUP);
    wait_for(10.0, "the new income", || lab.agent.pod("a")["reservation"] == 90.0);
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace(".ann]", ".anne]"))
        .unwrap();
    lab.agent.signal(Signal::SIGHUP);
    wait_for(10.0, "a warning", || lab.agent.log().contains("no longer in the settings"));
}
