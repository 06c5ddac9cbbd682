//! A host that runs out of disk or descriptors.

use std::os::unix::net::UnixStream;
use std::process::Command;

use nix::sys::signal::Signal;
use ration_e2e::*;
use ration_proto::v1::RemovePodsRequest;

/// The state is on a small file system that only the agent sees.
#[test]
fn a_full_or_read_only_disk_refuses_changes_while_steering_and_guarding_go_on() {
    needs_root!();
    let (mut agent, group) = (Agent::prepare(""), Group::create());
    let state = agent.dir.path().join("state").display().to_string();
    agent.launch_under(&format!("mkdir {state}; mount -t tmpfs -o size=64k tmpfs {state}"));
    agent.add(&group, "job --tokens 30").succeeds();
    let beside = |script: &str| {
        let mut command = Command::new("nsenter");
        command.args(["-m", "-t", &agent.pid().to_string(), "sh", "-c", script]).succeeds();
    };
    for (fault, cause, remedy) in [
        (format!("! cat /dev/zero >{state}/filler"), "No space left", format!("rm {state}/filler")),
        (
            format!("until mount -o remount,ro {state}; do :; done"),
            "Read-only",
            format!("mount -o remount,rw {state}"),
        ),
    ] {
        beside(&fault);
        agent.ration("reserve job 60").is_refused(cause);
        group.set_quota(-1);
        wait_for(8.0, "steering", || group.has_saved(30.0));
        assert_eq!(agent.pod("job")["reservation"], 30.0);
        beside(&remedy);
        agent.ration("reserve job 30").succeeds();
    }
    beside(&format!("! cat /dev/zero >{state}/filler"));
    assert!(agent.log().matches("changes are refused").count() <= 3);
    agent.stop(Signal::SIGKILL);
    wait_for(6.0, "the resting limit", || group.bandwidth()[0] == 30_000);
}

#[test]
fn with_no_descriptors_left_steering_goes_on_quietly() {
    needs_root!();
    let _cores = all_cores();
    let (mut agent, mut group) = (Agent::prepare(""), Group::create());
    agent.launch_under("ulimit -n 64");
    agent.add(&group, "job --tokens 40").succeeds();
    let (other, api) = (Group::create(), Api::connect(&agent));
    api.add("other", 10.0, &other).unwrap();
    let callers: Vec<_> = (0..80).map(|_| UnixStream::connect(agent.socket()).unwrap()).collect();
    wait_for(5.0, "they have run out", || agent.log().contains("Too many open files"));
    let (start, before) = (std::time::Instant::now(), cpu_seconds(agent.pid()));
    wait_for(6.0, "savings", || group.has_saved(40.0));
    group.start("spin 60 1");
    wait_for(15.0, "a cut", || group.limit() < 45.0);
    sleep(3.0);
    let busy = (cpu_seconds(agent.pid()) - before) / start.elapsed().as_secs_f64();
    assert!(busy < 0.5, "it spins, at {busy} of a core");
    api.call(api.agent().remove_pods(RemovePodsRequest { name: String::new(), all: true }))
        .unwrap();
    drop(callers);
    wait_for(8.0, "their own limits", || {
        group.limit().is_infinite() && other.limit().is_infinite()
    });
    assert!(agent.log().lines().count() < 15);
}
