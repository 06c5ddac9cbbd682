//! Adopting, freeing, and what survives the agent.

use std::fs;
use std::process::Command;
use std::time::Instant;

use nix::sys::signal::Signal;
use ration_e2e::*;

#[test]
fn a_workload_is_found_by_its_unit_or_its_process() {
    needs_root!();
    let agent = Agent::start("");
    let unit = format!("ration-test-{}", std::process::id());
    let (service, mut plain) = (Group::named(&format!("{unit}.service")), Group::create());
    let pid = plain.adopt(Command::new("sleep").arg("60"));
    agent.ration(&format!("add by-unit --tokens 11 --policy static --unit {unit}")).succeeds();
    let added = agent
        .ration(&format!("add by-pid --tokens 12 --policy static --pid {pid}"))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&added.stderr).contains("started without the shim"));
    assert_eq!([service.bandwidth()[0], plain.bandwidth()[0]], [11_000, 12_000]);
}

#[test]
fn reservations_pauses_queues_and_original_limits_survive_a_kill() {
    needs_root!();
    let mut agent = Agent::start("");
    let (saver, paused) = (Group::create(), Group::create());
    saver.set_bandwidth([70_000, 50_000, 2000]);
    agent.add(&saver, "saver --tokens 50 --bank 1h").succeeds();
    agent.add(&paused, "paused --tokens 50").succeeds();
    agent.ration("pause paused").succeeds();
    wait_for(10.0, "savings", || agent.number("saver", "/queue_tokens") > 100.0);
    // A paused pod is read at every tick, and this one came later, so it has saved less.
    let least = agent.number("paused", "/queue_tokens");
    agent.ration("reserve saver 2").succeeds();
    let since = Instant::now();
    let most = agent.read_anew("saver")["queue_tokens"].as_f64().unwrap();
    agent.stop(Signal::SIGKILL);

    agent.launch(|_| ());
    assert_eq!(agent.pod("saver")["reservation"], 2.0);
    let queue = agent.number("saver", "/queue_tokens");
    assert_within(queue, least..=most + 2.0 * since.elapsed().as_secs_f64());
    assert_eq!(agent.pod("paused")["state"], "paused");
    agent.ration("remove --all").succeeds();
    assert_eq!([saver.bandwidth(), paused.bandwidth()], [[70_000, 50_000, 2000], [-1, 100_000, 0]]);
    agent.stop(Signal::SIGKILL);
    agent.launch(|_| ());
    assert!(agent.pods().is_empty());
}

#[test]
fn a_pod_that_is_seldom_read_loses_no_savings_to_a_stop_a_kill_or_a_freeze() {
    needs_root!();
    // On a busy host every pod is read at every tick.
    let _cores = all_cores();
    let mut agent = Agent::start("");
    let (seldom, witness) = (Group::create(), Group::create());
    // The witness comes later, here and at each start, so it has saved less. With an interval of its
    // own it is read at every tick.
    agent.add(&seldom, "seldom --tokens 50 --cpu-ceiling 2 --bank 1h").succeeds();
    agent
        .add(&witness, "witness --tokens 50 --cpu-ceiling 2 --bank 1h --interval 100ms")
        .succeeds();
    let queue = |agent: &Agent, name| agent.number(name, "/queue_tokens");
    for signal in [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGSTOP] {
        let enough = queue(&agent, "witness") + 25.0;
        wait_for(10.0, "savings", || queue(&agent, "witness") > enough);
        // Any change stores every queue.
        agent.ration("reserve witness 50").succeeds();
        if signal == Signal::SIGSTOP {
            agent.signal(signal);
            sleep(1.0);
            agent.signal(Signal::SIGCONT);
        } else {
            agent.stop(signal);
            agent.launch(|_| ());
        }
        let least = queue(&agent, "witness");
        let saved = agent.read_anew("seldom")["queue_tokens"].as_f64().unwrap();
        assert!(saved >= least, "after {signal} it has {saved}, and the witness {least}");
    }
}

#[test]
fn savings_spent_while_the_agent_is_dead_are_not_there_when_it_is_back() {
    needs_root!();
    let _cores = all_cores();
    let mut agent = Agent::start("");
    let mut group = Group::create();
    agent.add(&group, "job --tokens 5 --full-queue").succeeds();
    let guard = format!("/proc/{}/cmdline", agent.guard().unwrap());
    agent.stop(Signal::SIGKILL);
    wait_for(5.0, "the guard is done", || fs::read(&guard).unwrap_or_default().is_empty());
    group.set_quota(-1);
    group.start("spin 60 1");
    wait_for(20.0, "2 s of CPU", || group.used() > 2.0);
    group.stop_all();
    agent.launch(|_| ());
    assert_within(agent.number("job", "/queue_tokens"), 60.0..=170.0);
}

#[test]
fn a_stopped_agent_leaves_pods_on_their_resting_limits() {
    needs_root!();
    let mut agent = Agent::start("");
    let (group, files) = (Group::create(), GpuFiles::create());
    agent.add(&group, &format!("job --tokens 120 {}", files.flag())).succeeds();
    wait_for(5.0, "open limits", || group.has_saved(120.0) && files.limit() > 99.0);
    assert!(agent.stop(Signal::SIGTERM));
    assert_eq!((group.limit().round(), files.limit().round()), (60.0, 20.0));
    assert!(!agent.socket().exists());
}

#[test]
fn a_cgroup_made_anew_while_the_agent_was_away_is_not_taken_for_the_old_one() {
    needs_root!();
    let mut agent = Agent::start("");
    let name = format!("ration-test-{}-anew", std::process::id());
    let group = Group::named(&name);
    agent.add(&group, "job --tokens 10").succeeds();
    agent.stop(Signal::SIGKILL);
    drop(group);
    let group = Group::named(&name);
    agent.launch(|_| ());
    assert!(agent.pods().is_empty() && group.limit().is_infinite());
}

#[test]
fn a_unit_is_taken_up_again_after_it_restarts_and_after_a_reboot() {
    needs_root!();
    let (mut agent, unit) =
        (Agent::start(""), format!("ration-test-{}-again.service", std::process::id()));
    let start = || {
        let mut group = Group::named(&unit);
        group.set_quota(70_000);
        group.adopt(Command::new("sleep").arg("60"));
        group
    };
    let first = start();
    agent.ration(&format!("add web --tokens 11 --policy static --unit {unit}")).succeeds();
    drop(first);
    wait_for(3.0, "it waits", || agent.pod("web")["state"] == "waiting");
    agent.ration("reserve web 12").succeeds();
    let second = start();
    wait_for(3.0, "its limit", || second.bandwidth()[0] == 12_000);

    agent.stop(Signal::SIGTERM);
    drop(second);
    let state = agent.dir.path().join("state/state.json");
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    fs::write(&state, fs::read_to_string(&state).unwrap().replace(boot.trim(), "earlier")).unwrap();
    let third = start();
    agent.launch(|_| ());
    assert_eq!(third.bandwidth()[0], 12_000);
    agent.ration("remove web").succeeds();
    assert_eq!(third.bandwidth()[0], 70_000);
}

#[test]
fn a_change_that_cannot_be_stored_is_refused_and_steering_goes_on() {
    needs_root!();
    let agent = Agent::start("");
    let (group, other) = (Group::create(), Group::create());
    agent.add(&group, "job --tokens 30").succeeds();
    let obstacle = agent.dir.path().join("state/state.json.next");
    wait_for(3.0, "the obstacle is placed", || fs::create_dir(&obstacle).is_ok());
    agent.ration("reserve job 60").is_refused("cannot store the change");
    agent.ration("remove job").is_refused("cannot store the change");
    agent.add(&other, "other --tokens 30").is_refused("cannot store the change");
    assert_eq!(agent.pod("job")["reservation"], 30.0);
    assert!(other.limit().is_infinite());
    group.set_quota(-1);
    wait_for(5.0, "steering", || group.has_saved(30.0));
    agent.ration("remove --all").succeeds();
    assert!(group.limit().is_infinite(), "the off switch needs no disk");
    fs::remove_dir(obstacle).unwrap();
    agent.add(&other, "other --tokens 30").succeeds();
}

#[test]
fn a_change_whose_file_cannot_be_made_durable_is_not_there_after_a_restart() {
    if !have_root() || !have_programs(&["strace"]) {
        return;
    }
    let (mut agent, group) = (Agent::start(""), Group::create());
    let (pid, trace) = (agent.pid().to_string(), agent.dir.path().join("trace"));
    // Only the directory's fsync fails, which comes after the rename.
    let mut strace = Command::new("strace");
    strace.args(["-f", "-e", "trace=fsync", "-e", "inject=fsync:error=EIO", "-p", &pid, "-P"]);
    strace.arg(agent.dir.path().join("state")).stderr(fs::File::create(&trace).unwrap());
    let _strace = Running::start(&mut strace);
    wait_for(10.0, "strace", || fs::read_to_string(&trace).unwrap().contains("attached"));
    agent.add(&group, "job --tokens 30").is_refused("Input/output error");
    agent.stop(Signal::SIGKILL);
    agent.launch(|_| ());
    assert!(agent.pods().is_empty() && group.limit().is_infinite());
}

#[test]
fn a_pod_that_cannot_be_taken_up_waits_and_holds_up_no_other() {
    needs_root!();
    let (mut agent, rival) = (Agent::start(""), Agent::start(""));
    let (contested, other) = (Group::create(), Group::create());
    contested.set_quota(70_000);
    agent.add(&contested, "contested --tokens 10").succeeds();
    agent.add(&other, "other --tokens 10").succeeds();
    agent.stop(Signal::SIGTERM);
    rival.add(&contested, "theirs --tokens 20").succeeds();

    agent.launch(|_| ());
    agent.ration("reserve other 11").succeeds();
    assert_eq!(agent.pod("contested")["state"], "waiting");
    agent.ration("__ready").is_refused("cannot take up pod \"contested\"");
    rival.ration("remove theirs").succeeds();
    wait_for(6.0, "it is taken up", || agent.pod("contested")["state"] == "steered");

    agent.stop(Signal::SIGTERM);
    rival.add(&contested, "theirs --tokens 20").succeeds();
    agent.launch(|_| ());
    agent.ration("remove contested").is_refused("cannot be freed at present");
    rival.ration("remove theirs").succeeds();
    wait_for(8.0, "its own limit", || contested.bandwidth()[0] == 70_000);
}
