//! Bad input gets one line that names the cause, a failing exit code, and changes nothing.

use std::fs;

use ration_e2e::*;

const UNLIMITED: [i64; 3] = [-1, 100_000, 0];

#[test]
fn bad_reservations_and_unknown_pods_change_nothing() {
    needs_root!();
    let agent = Agent::start("node.cores = 2");
    let (group, other) = (Group::create(), Group::create());
    agent.add(&group, "job --tokens 50 --policy static").succeeds();
    for tokens in ["-5", "0", "NaN", "inf", "1e18", "many"] {
        agent.ration(&format!("reserve job {tokens}")).is_refused("a reservation must be a number");
        agent
            .add(&other, &format!("other --tokens {tokens}"))
            .is_refused("a reservation must be a number");
    }
    agent.ration("reserve job 9000").is_refused("9000 tokens do not fit");
    agent.add(&other, "other --tokens 9000").is_refused("--force");
    agent
        .add(&other, "other --tokens 5 --cpu-floor 9 --cpu-ceiling 8")
        .is_refused("below the CPU floor");
    agent.add(&other, "other --tokens 5 --policy fast").is_refused("unknown policy");
    agent.add(&other, "other --tokens 5 --gpu-files /nowhere").is_refused("/nowhere");
    agent.add(&other, "../other --tokens 5").is_refused("a pod's name must be");
    for command in [
        "reserve ghost 5",
        "remove ghost",
        "pause ghost",
        "resume ghost",
        "explain ghost",
        "get pods ghost",
    ] {
        agent.ration(command).is_refused("there is no pod named \"ghost\"");
    }
    agent.ration("remove --all -n team").is_refused("in every namespace");
    ration("remove job --context staging").is_refused("needs the node's own agent");
    assert_eq!(agent.pods().len(), 1);
    assert_eq!([group.bandwidth(), other.bandwidth()], [[50_000, 100_000, 0], UNLIMITED]);
}

#[test]
fn only_a_real_cgroup_below_the_root_can_be_added() {
    needs_root!();
    let agent = Agent::start("");
    let add = |target: &str| agent.ration(&format!("add job --tokens 5 {target}"));
    let parents = Group::parents();
    let root =
        parents[0].ancestors().take_while(|dir| dir.join("cgroup.procs").exists()).last().unwrap();
    add(&format!("--cgroup {}", root.display())).is_refused("is the root cgroup");
    add(&format!("--cgroup {}/no-such-group", root.display())).is_refused("no-such-group");
    add(&format!("--cgroup {}", agent.dir.path().display())).is_refused("is not a cgroup");
    add("--pid 4194305").is_refused("there is no process 4194305");
    add("--unit no-such-unit").is_refused("no-such-unit.service has no CPU cgroup");
    assert!(agent.pods().is_empty());
}

#[test]
fn a_managed_cgroup_and_its_relatives_are_refused_by_every_agent() {
    needs_root!();
    let (agent, second) = (Agent::start(""), Agent::start(""));
    let (parent, apart) = (Group::create(), Group::create());
    let managed = parent.child("managed");
    let nested = managed.child("nested");
    agent.add(&managed, "job --tokens 5").succeeds();
    agent.add(&apart, "job --tokens 5").is_refused("there is already a pod named");
    for agent in [&agent, &second] {
        agent.add(&managed, "again --tokens 5").is_refused("is already managed");
        agent.add(&nested, "again --tokens 5").is_refused("is nested in");
        agent.add(&parent, "again --tokens 5").is_refused("contains");
    }
    assert_eq!([parent.bandwidth(), nested.bandwidth(), apart.bandwidth()], [UNLIMITED; 3]);
}

#[test]
fn a_child_with_its_own_limit_is_refused_on_v1_alone() {
    needs_root!();
    let agent = Agent::start("");
    let group = Group::create();
    let child = group.child("container");
    child.set_quota(50_000);
    if group.is_v2() {
        agent.add(&group, "job --tokens 5 --bank 0s").succeeds();
        assert_eq!(group.bandwidth()[0], 5000);
    } else {
        agent.add(&group, "job --tokens 5").is_refused("has a CPU limit of its own");
    }
}

#[test]
fn a_second_agent_is_refused_and_the_first_goes_on() {
    needs_root!();
    let agent = Agent::start("");
    let dir = agent.dir.path().display();
    ration(&format!("agent --state-dir {dir}/state --socket {dir}/other.sock"))
        .is_refused("another agent is already using");
    ration(&format!("agent --state-dir {dir}/other --socket {dir}/agent.sock"))
        .is_refused("another agent is already listening");
    ration(&format!("agent --state-dir {dir}/other --socket {dir}/log"))
        .is_refused("is not a socket");
    assert!(agent.pods().is_empty());
}

#[test]
fn with_no_agent_every_command_says_so() {
    let agent = Agent::prepare("");
    for command in [
        "get pods",
        "reserve a 5",
        "remove --all",
        "add a --tokens 5 --pid 1",
        "run --tokens 5 -- true",
    ] {
        agent.ration(command).is_refused("no agent is listening on");
    }
    fs::write(agent.dir.path().join("config.toml"), "\nintervall = '1s'").unwrap();
    agent.command().is_refused("line 2: there is no setting intervall");
}
