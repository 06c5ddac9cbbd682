//! The budget and node promises, by the kernel's own counters.

use nix::sys::signal::Signal;
use ration_e2e::*;

#[test]
fn a_greedy_jittery_process_gets_its_25_tokens_and_no_more() {
    needs_root!();
    let _cores = all_cores();
    let share = ration("run --standalone --tokens 25 --").args(workload("jitter 25")).succeeds();
    assert_within(share.trim().parse().unwrap(), 21.0..=25.75);
}

#[test]
fn two_pods_that_want_more_than_the_node_share_it_by_their_reservations() {
    needs_root!();
    let _cores = all_cores();
    let agent = Agent::start("node.cores = 1");
    let (mut large, mut small) = (Group::create(), Group::create());
    agent.add(&large, "large --tokens 300 --force").succeeds();
    agent.add(&small, "small --tokens 100 --force").succeeds();
    // One thread on a busy host may want less than its 75%, and the rest rightly goes to the other pod.
    large.start("spin 60 2");
    small.start("spin 60 1");
    sleep(1.5);
    let [large_use, small_use] = Group::measure([&large, &small], 5.0);
    assert_within(large_use, 68.0..=79.0);
    assert_within(small_use, 22.0..=28.0);
    assert!(agent.ration("explain small").succeeds().contains("this is its share"));

    large.stop_all();
    wait_for(5.0, "the other pod gets what is left", || small.limit() > 90.0);
}

/// Kubelet's classes of pods are apart in the same way.
#[test]
fn savings_and_threads_take_nothing_from_a_neighbour_under_another_parent() {
    needs_root!();
    let _cores = all_cores();
    let agent = Agent::start("");
    let cores = agent.ration("get nodes -o json").succeeds();
    let cpu = serde_json::from_str::<serde_json::Value>(&cores).unwrap()[0]["cpu_percent"]
        .as_f64()
        .unwrap();
    let parents = [Group::create(), Group::create()];
    parents[0].set_weight(1.0);
    let [mut large, mut small] = parents.each_ref().map(|parent| parent.child("pod"));
    agent.add(&large, &format!("large --tokens {}", 0.75 * cpu)).succeeds();
    agent.add(&small, &format!("small --tokens {} --full-queue", 0.25 * cpu)).succeeds();
    small.start(&format!("spread {}", cpu / 25.0));
    wait_for(10.0, "the smaller takes the machine", || {
        Group::measure([&small], 0.3)[0] > 0.6 * cpu
    });
    large.start(&format!("spread {}", cpu / 100.0));
    wait_for(20.0, "its share", || small.limit() < 0.27 * cpu);
    // The kernel takes the agent's time from the pod that it ranks lowest. Under emulation that is a
    // tenth of a core, or more on a slow host.
    let used = || [large.used() + cpu_seconds(agent.pid()), small.used()];
    let before = used();
    sleep(4.0);
    let after = used();
    let [large_use, small_use] = [0, 1].map(|at| after[at] - before[at]);
    assert_within(large_use / (large_use + small_use), 0.72..=0.78);
}

#[test]
fn weights_follow_reservations_and_are_given_back() {
    needs_root!();
    let mut agent = Agent::start("");
    let (mut first, second, fixed) = (Group::create(), Group::create(), Group::create());
    first.set_weight(70.0);
    agent.add(&first, "first --tokens 30").succeeds();
    assert_within(first.weight(), 70.0..=70.0);
    agent.add(&second, "second --tokens 10").succeeds();
    agent.add(&fixed, "fixed --tokens 10 --policy static").succeeds();
    agent.ration("reserve second 20").succeeds();
    first.start("trickle 0.05 0.001");
    let weigh =
        |expected: [f64; 3]| [&first, &second, &fixed].map(Group::weight).iter().eq(&expected);
    assert!(weigh([30.0, 20.0, 100.0]));

    // As kubelet does on a resize.
    first.set_weight(90.0);
    wait_for(6.0, "the weight is put back", || weigh([30.0, 20.0, 100.0]));
    agent.ration("pause second").succeeds();
    assert!(weigh([30.0, 100.0, 100.0]));
    agent.ration("resume second").succeeds();
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        agent.stop(signal);
        wait_for(6.0, "their own weights", || weigh([90.0, 100.0, 100.0]));
        agent.launch(|_| ());
        assert!(weigh([30.0, 20.0, 100.0]));
    }
    second.set_weight(55.0);
    agent.ration("remove --all").succeeds();
    assert!(weigh([90.0, 55.0, 100.0]));
}

#[test]
fn an_idle_service_pays_nothing_and_spends_its_savings_unthrottled() {
    needs_root!();
    let _cores = all_cores();
    let agent = Agent::start("node.cores = 2");
    let mut group = Group::create();
    agent.add(&group, "service --tokens 30").succeeds();
    wait_for(15.0, "savings", || agent.number("service", "/queue_tokens") > 150.0);
    let pod = agent.pod("service");
    assert_eq!([&pod["paid_tokens"], &pod["cpu"]["limit_percent"]], [0.0, 200.0]);
    assert_eq!(pod["cpu"]["reason"], "open");
    assert_within(group.limit(), 200.0..=250.0);
    group.start("spin 60 1");
    wait_for(10.0, "a burst", || group.used() > 0.5);
    assert_eq!(group.throttled_periods(), 0);
    wait_for(15.0, "the income, once the savings are spent", || {
        (15.0..36.0).contains(&group.limit())
    });
}

#[test]
fn a_pod_with_savings_takes_every_core_and_is_never_throttled() {
    needs_root!();
    let _cores = all_cores();
    let (agent, mut group) = (Agent::start(""), Group::create());
    let cores = std::thread::available_parallelism().unwrap().get();
    agent.add(&group, &format!("job --tokens {} --full-queue", 20 * cores)).succeeds();
    group.start(&format!("pulses 0.57 0.4 {cores}"));
    wait_for(30.0, "several steps", || group.used() > 2.5 * cores as f64);
    assert_eq!(group.throttled_periods(), 0);
}

#[test]
fn raising_a_reservation_leaves_a_burst_its_limit() {
    needs_root!();
    let _cores = all_cores();
    let (agent, mut group) = (Agent::start("node.cores = 2"), Group::create());
    agent.add(&group, "job --tokens 50 --full-queue").succeeds();
    group.start("spin 60 1");
    wait_for(10.0, "a burst", || group.used() > 0.3);
    agent.ration("reserve job 60").succeeds();
    assert_within(group.limit(), 200.0..=250.0);
    assert_eq!(agent.pod("job")["writes"], 1);
}

#[test]
fn a_new_reservation_takes_effect_and_can_be_reset() {
    needs_root!();
    let agent = Agent::start("");
    let group = Group::create();
    agent.add(&group, "job --tokens 20 --policy static").succeeds();
    assert_eq!(group.bandwidth(), [20_000, 100_000, 0]);
    agent.ration("reserve job 55.5").succeeds();
    assert_eq!(group.bandwidth(), [55_500, 100_000, 0]);
    agent.ration("reserve job --reset").succeeds();
    assert_eq!(group.bandwidth(), [20_000, 100_000, 0]);
}

#[test]
fn floors_and_ceilings_bound_the_quota() {
    needs_root!();
    let _cores = all_cores();
    let agent = Agent::start("");
    let mut group = Group::create();
    agent.add(&group, "job --tokens 100 --cpu-floor 12 --cpu-ceiling 30").succeeds();
    assert_eq!(group.bandwidth()[0], 30_000);
    group.start("spin 60 1");
    assert_within(Group::measure([&group], 3.0)[0], 26.0..=33.0);

    // A debt is run up behind the agent's back, and leaves the pod half of its income, or its floor.
    agent.ration("remove job").succeeds();
    agent.add(&group, "job --tokens 3 --cpu-floor 1.5").succeeds();
    agent.signal(Signal::SIGSTOP);
    let enough = group.used() + 0.5;
    wait_for(10.0, "a debt", || {
        group.set_quota(-1);
        group.used() > enough
    });
    agent.signal(Signal::SIGCONT);
    wait_for(10.0, "the floor", || group.bandwidth()[0] == 1500);
}

#[test]
fn an_observing_agent_shows_limits_and_writes_none() {
    needs_root!();
    let _cores = all_cores();
    let mut agent = Agent::prepare("");
    agent.launch(|command| _ = command.arg("--observe"));
    let (mut group, files) = (Group::create(), GpuFiles::create());
    agent.add(&group, &format!("job --tokens 20 {}", files.flag())).succeeds();
    group.start("spin 60 1");
    wait_for(10.0, "demand is seen", || agent.number("job", "/cpu/demand_percent") > 50.0);
    assert_eq!(agent.pod("job")["state"], "observed");
    assert!(agent.number("job", "/cpu/limit_percent") < 50.0);
    agent.ration("remove job").succeeds();
    assert_eq!(group.bandwidth(), [-1, 100_000, 0]);
    assert_within(files.limit(), 10.0..=10.0);
}
