//! Faults that users of similar tools have met.

use std::fs;

use ration_e2e::*;

#[test]
fn with_burst_equal_to_quota_no_write_fails_and_both_come_back() {
    needs_root!();
    let _cores = all_cores();
    let agent = Agent::start("");
    let mut group = Group::create();
    group.set_bandwidth([50_000, 100_000, 50_000]);
    agent.add(&group, "job --tokens 20").succeeds();
    for _ in 0..2 {
        wait_for(6.0, "a raise", || group.limit() > 40.0);
        group.set_burst(40_000);
        group.start("spin 60 1");
        wait_for(6.0, "a limit below that burst", || group.limit() < 30.0);
        group.stop_all();
    }
    assert_eq!(agent.pod("job")["failed_writes"], 0);
    agent.ration("remove job").succeeds();
    assert_eq!(group.bandwidth(), [50_000, 100_000, 50_000]);
}

#[test]
fn the_same_limit_gives_the_same_cores_at_any_period() {
    needs_root!();
    let _cores = all_cores();
    let agent = Agent::start("");
    let (mut short, mut long) = (Group::create(), Group::create());
    for (name, group, period) in [("short", &mut short, 10_000), ("long", &mut long, 1_000_000)] {
        group.set_bandwidth([-1, period, 0]);
        agent.add(group, &format!("{name} --tokens 25 --policy static")).succeeds();
        group.start("spin 60 1");
    }
    sleep(1.0);
    Group::measure([&short, &long], 4.0)
        .into_iter()
        .for_each(|share| assert_within(share, 22.0..=27.5));
    agent.ration("remove --all").succeeds();
    assert_eq!([short.bandwidth(), long.bandwidth()], [[-1, 10_000, 0], [-1, 1_000_000, 0]]);
}

#[test]
fn a_limit_too_small_for_the_period_is_still_exact_under_a_limited_parent() {
    needs_root!();
    let agent = Agent::start("");
    let parent = Group::create();
    parent.set_quota(40_000);
    let group = parent.child("pod");
    group.set_bandwidth([4000, 10_000, 0]);
    agent.add(&group, "job --tokens 90 --cpu-floor 0.2 --cpu-ceiling 0.2").succeeds();
    assert_eq!(group.bandwidth(), [1000, 500_000, 0]);
    assert_eq!(agent.pod("job")["failed_writes"], 0);
    agent.ration("remove job").succeeds();
    agent.add(&group, "job --tokens 90").succeeds();
    assert_eq!(group.bandwidth(), [4000, 10_000, 0], "the parent's limit is the ceiling");
    assert_eq!(agent.pod("job")["failed_writes"], 0);
}

#[test]
fn an_overwritten_quota_is_repaired_and_counted_but_a_rounded_one_is_left() {
    needs_root!();
    let agent = Agent::start("");
    let (overwritten, rounded) = (Group::create(), Group::create());
    agent.add(&overwritten, "overwritten --tokens 41.7 --policy static").succeeds();
    agent.add(&rounded, "rounded --tokens 41.7 --policy static").succeeds();
    rounded.set_quota(42_000);
    for outside in [-1, 5000] {
        overwritten.set_quota(outside);
        wait_for(5.0, "the repair", || overwritten.bandwidth()[0] == 41_700);
    }
    assert_eq!(agent.pod("overwritten")["repairs"], 2);
    assert_eq!(rounded.bandwidth()[0], 42_000);
    let pod = agent.pod("rounded");
    assert_eq!([&pod["repairs"], &pod["writes"], &pod["failed_writes"]], [0, 1, 0]);
}

#[test]
fn a_removed_or_recreated_cgroup_is_dropped_quietly() {
    needs_root!();
    let agent = Agent::start("");
    let name = format!("ration-test-{}-recreated", std::process::id());
    let (removed, recreated, stays) = (Group::create(), Group::named(&name), Group::create());
    for (name, group) in [("removed", &removed), ("recreated", &recreated), ("stays", &stays)] {
        agent.add(group, &format!("{name} --tokens 10")).succeeds();
    }
    drop((removed, recreated));
    let recreated = Group::named(&name);
    wait_for(3.0, "both are dropped", || agent.pods().len() == 1);
    assert_eq!(recreated.bandwidth(), [-1, 100_000, 0]);
    agent.add(&recreated, "recreated --tokens 10").succeeds();
    assert_within(agent.number("recreated", "/used_tokens"), 0.0..=0.0);
    assert!(!agent.log().contains("WARN") && !agent.log().contains("ERROR"));
}

#[test]
fn pods_that_come_and_go_leave_no_descriptors_or_state_behind() {
    needs_root!();
    let agent = Agent::start("");
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count();
    // The first pod starts the guard.
    agent.ration("run --tokens 50 --no-shim -- true").succeeds();
    let before = descriptors();
    for round in 0..30 {
        let (group, files) = (Group::create(), GpuFiles::create());
        agent.add(&group, &format!("pod-{round} --tokens 1 {}", files.flag())).succeeds();
        if round % 2 == 0 {
            agent.ration(&format!("remove pod-{round}")).succeeds();
        }
    }
    let state = || fs::read_to_string(agent.dir.path().join("state/state.json")).unwrap();
    wait_for(10.0, "everything is let go", || descriptors() <= before && !state().contains("pod-"));
}

#[test]
fn a_paused_pod_gets_its_resting_limits_and_then_no_writes() {
    needs_root!();
    let _cores = all_cores();
    let agent = Agent::start("");
    let mut group = Group::create();
    agent.add(&group, "job --tokens 40").succeeds();
    wait_for(5.0, "savings", || group.has_saved(40.0));
    agent.ration("pause job").succeeds();
    assert_eq!(group.bandwidth()[0], 40_000);
    let writes = agent.pod("job")["writes"].clone();
    group.set_quota(77_000);
    group.start("spin 1 1");
    sleep(3.0);
    assert_eq!((group.bandwidth()[0], &agent.pod("job")["writes"]), (77_000, &writes));
    assert!(agent.ration("explain job").succeeds().contains("paused"));
    agent.ration("resume job").succeeds();
    wait_for(8.0, "steering", || group.bandwidth()[0] != 77_000);
}

#[test]
fn one_pods_garbled_file_rests_that_pod_and_disturbs_no_other() {
    needs_root!();
    let agent = Agent::start("");
    let (sick, well, files) = (Group::create(), Group::create(), GpuFiles::create());
    agent.add(&sick, &format!("sick --tokens 60 {}", files.flag())).succeeds();
    agent.add(&well, "well --tokens 60").succeeds();
    wait_for(5.0, "savings", || sick.has_saved(60.0) && well.has_saved(60.0));

    files.write("total_runtime", "\u{1b}[2J-12 banana");
    wait_for(5.0, "resting limits", || (sick.limit() + 3.0 * files.limit() - 60.0).abs() < 1.0);
    wait_for(5.0, "the reason", || {
        agent
            .ration("explain sick")
            .succeeds()
            .contains("total_runtime does not hold a whole number")
    });
    assert!(well.has_saved(60.0) && agent.pod("well")["problems"] == serde_json::json!([]));
    fs::remove_file(files.path().join("total_runtime")).unwrap();
    sleep(0.5);
    assert_eq!(agent.log().matches("WARN").count(), 1);

    files.write("total_runtime", "0");
    wait_for(5.0, "recovery", || {
        sick.has_saved(60.0) && agent.pod("sick")["problems"] == serde_json::json!([])
    });
}

#[test]
fn a_limit_follows_what_happens_to_the_parent() {
    needs_root!();
    let _cores = all_cores();
    let (agent, parent) = (Agent::start(""), Group::create());
    let mut group = parent.child("pod");
    // On v1 the kernel lets no parent go below its child, so the child starts low.
    agent.add(&group, "job --tokens 10 --bank 0s").succeeds();
    if group.is_v2() {
        fs::write(parent.dir().join("cgroup.subtree_control"), "-cpu").unwrap();
        wait_for(5.0, "the controller and the limit are back", || {
            group.is_v2() && group.bandwidth()[0] == 10_000
        });
    }
    parent.set_quota(20_000);
    agent.ration("reserve job 60").succeeds();
    group.start("spin 60 1");
    wait_for(8.0, "all that the parent gives", || group.bandwidth()[0] == 20_000 || group.is_v2());
    parent.set_quota(-1);
    wait_for(8.0, "more than that", || group.limit() > 40.0);
}
