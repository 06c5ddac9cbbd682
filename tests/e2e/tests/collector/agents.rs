//! Real agents, and what happens when either side goes away.

use nix::sys::signal::Signal;
use ration_e2e::*;

use crate::node;

#[test]
fn either_replica_answers_for_every_node_and_a_reserve_reaches_the_kernel() {
    needs_root!();
    let replicas = [Collector::start("--no-auth"), Collector::start("--no-auth")];
    let agents = ["n1", "n2"].map(|name| node(name, &replicas.each_ref()));
    let groups = [Group::create(), Group::create()];
    agents.iter().zip(&groups).for_each(|(agent, group)| {
        _ = agent.add(group, "job --tokens 20 --policy static").succeeds()
    });
    for (replica, tokens) in replicas.iter().zip([33, 44]) {
        wait_for(10.0, "both pods", || replica.get("pods").len() == 2);
        replica.ration("reserve job 5").is_refused("is on both n1 and n2");
        replica.ration("reserve job 9000 --node n2").is_refused("do not fit");
        replica.ration(&format!("reserve job {tokens} --node n2")).succeeds();
        assert_eq!(groups.each_ref().map(|group| group.bandwidth()[0]), [20_000, 1000 * tokens]);
        assert_eq!(replica.get("pods --node n2")[0]["reservation"].as_f64(), Some(tokens as f64));
        let line =
            format!("who=\"anonymous\" change=\"Reservation({tokens}.0)\" result=\"stored\"");
        wait_for(5.0, &line, || replica.log().contains(&line));
    }
    replicas[0].ration("pause job --node n1").succeeds();
    assert_eq!(agents[0].pod("job")["state"], "paused");
    replicas[0].ration("remove job").is_refused("needs the node's own agent");
    let node = &replicas[0].get("nodes")[0];
    assert!(
        node["memory_available_bytes"].as_u64() > Some(0) && node["reserved_tokens"] == 20.0,
        "{node}"
    );
}

#[test]
fn a_new_collector_has_the_whole_picture_and_steering_never_noticed() {
    needs_root!();
    let collector = Collector::start("--no-auth");
    let (agent, group, ended) = (node("n1", &[&collector]), Group::create(), Group::create());
    agent.add(&group, "job --tokens 20").succeeds();
    agent.add(&ended, "ended --tokens 70").succeeds();
    wait_for(10.0, "the pods", || collector.get("pods").len() == 2);
    collector.ration("reserve job 55").succeeds();
    collector.ration("pause job").succeeds();
    let address = collector.address.clone();
    collector.process.signal(Signal::SIGKILL);
    drop(collector);

    agent.ration("resume job").succeeds();
    wait_for(5.0, "steering", || group.has_saved(55.0));
    wait_for(5.0, "its income", || agent.number("ended", "/earned_tokens") > 36.0);
    drop(ended);
    // Long enough for the agent's wait between attempts to reach its longest.
    sleep(8.0);
    let collector = Collector::start_at(address, "--no-auth");
    wait_for(10.0, "the whole picture", || {
        collector.get("pods").first().is_some_and(|pod| pod["reservation"] == 55.0)
    });
    let usage = collector.ration("usage --by pod -o csv").succeeds();
    let reserved = |pod: &str| {
        usage.lines().find_map(|line| {
            line.strip_prefix(&format!(",{pod},"))?.split(',').next()?.parse::<f64>().ok()
        })
    };
    assert!(usage.starts_with("namespace,pod,reserved,paid,used,from,to,"), "{usage}");
    assert!(reserved("job") > Some(8.0 * 55.0) && reserved("ended") > Some(35.0), "{usage}");
}

#[test]
fn a_silent_node_is_stale_then_dropped_and_a_reserve_for_it_fails() {
    needs_root!();
    let collector = Collector::start("--no-auth --drop-after 10s");
    let (agent, group) = (node("n1", &[&collector]), Group::create());
    agent.add(&group, "job --tokens 20").succeeds();
    wait_for(10.0, "the pod", || collector.get("pods").len() == 1);
    agent.signal(Signal::SIGSTOP);
    wait_for(5.0, "staleness", || collector.get("nodes")[0]["stale"] == true);
    assert!(collector.ration("get pods").succeeds().contains("stale"));
    collector
        .ration("reserve job 30")
        .is_refused("the agent on n1 is unreachable, so nothing was changed");
    wait_for(12.0, "it is dropped", || collector.get("nodes").is_empty());
    agent.signal(Signal::SIGCONT);
    wait_for(10.0, "it is back", || {
        collector.get("pods").first().is_some_and(|pod| pod["reservation"] == 20.0)
    });
}
