//! Filtering, ranking, and counting pods that reports do not show yet.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ration_planner::*;
use ration_policy::Packing;

const GIB: u64 = 1 << 30;

/// An idle node with 8 cores, and a GPU with each of these numbers of free slots.
fn node(name: &str, free_slots: &[u32]) -> NodeReading {
    let gpu = |free: &u32| GpuReading { slots: 8, free_slots: *free, usage_percent: 0.0 };
    NodeReading {
        name: name.into(),
        tokens: 1100.0,
        cpu_percent: 800.0,
        memory_bytes: 16 * GIB,
        memory_available_bytes: 8 * GIB,
        gpus: free_slots.iter().map(gpu).collect(),
        ..Default::default()
    }
}

/// Adds a pod with 400 tokens and two slots on the first GPU.
fn running(mut node: NodeReading, name: &str, cpu: f64, gpu: f64) -> NodeReading {
    let used = |percent| Use { percent, throttled: 0.0 };
    node.pods.push(PodReading {
        name: name.into(),
        reservation: 400.0,
        cpu: used(cpu),
        gpus: vec![(0, used(gpu))],
        memory_bytes: Some(GIB),
        ..Default::default()
    });
    node.reserved_tokens += 400.0;
    node.cpu_usage_percent += cpu;
    node.gpus[0].usage_percent += gpu;
    node.gpus[0].free_slots -= 2;
    node
}

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A cluster that has had these reports for a minute.
fn cluster(nodes: &[NodeReading]) -> Cluster {
    let mut cluster = Cluster::default();
    (1..=60).for_each(|second| cluster.observe(at(second), nodes.to_vec()));
    cluster
}

fn request(tokens: f64, gpu_slots: u32) -> Request {
    Request { tokens, gpu_slots, ..Default::default() }
}

fn best(cluster: &Cluster, request: &Request) -> Result<String, Rejection> {
    let first = cluster.rank(request)[0];
    first.outcome.map(|_| first.node.to_owned())
}

#[test]
fn a_node_that_lacks_one_thing_is_out_whatever_else_it_offers() {
    let idle = || node("idle", &[8]);
    let busy = running(running(node("busy", &[8]), "a", 100.0, 100.0), "b", 400.0, 0.0);
    let spare_bytes = 2 * GIB - 16 * GIB / 50;
    for (lacking, why) in [
        (NodeReading { state: NodeState::Stale, ..idle() }, Rejection::Stale),
        (NodeReading { state: NodeState::Unready, ..idle() }, Rejection::Unready),
        (NodeReading { state: NodeState::Observing, ..idle() }, Rejection::Observing),
        (NodeReading { reserved_tokens: 801.0, ..idle() }, Rejection::Tokens { free: 299.0 }),
        (
            NodeReading { memory_available_bytes: 2 * GIB, ..idle() },
            Rejection::Memory { spare_bytes },
        ),
        (node("idle", &[]), Rejection::NoGpu),
        (node("idle", &[3, 3, 2]), Rejection::Slots { found: 3 }),
    ] {
        let cluster = cluster(&[lacking, busy.clone()]);
        let ranking = cluster.rank(&Request { memory_bytes: 2 * GIB, ..request(300.0, 4) });
        assert!(ranking[0].node == "busy" && ranking[0].outcome.is_ok(), "{ranking:?}");
        assert_eq!(ranking[1].outcome, Err(why));
    }
}

#[test]
fn a_node_with_no_memory_is_out_even_for_a_pod_that_asks_for_none() {
    let full = NodeReading { memory_available_bytes: 100 << 20, ..node("full", &[]) };
    assert_eq!(
        best(&cluster(&[full]), &request(1.0, 0)),
        Err(Rejection::Memory { spare_bytes: 0 })
    );
}

#[test]
fn the_gpu_that_counts_is_the_one_that_the_node_would_give() {
    let headroom = |packing| {
        let busy = running(NodeReading { packing, ..node("n", &[8, 8]) }, "a", 10.0, 90.0);
        cluster(&[busy]).rank(&request(100.0, 2))[0].outcome.unwrap().gpu_headroom_percent.unwrap()
    };
    assert!(headroom(Packing::Pack) < 15.0 && headroom(Packing::Spread) > 99.0);
}

#[test]
fn many_slots_need_whole_gpus_and_a_gpu_without_slots_takes_any() {
    let fits =
        |free: &[u32], slots| best(&cluster(&[node("n", free)]), &request(1.0, slots)).is_ok();
    assert!(fits(&[8, 1, 4], 12) && fits(&[8, 8], 16) && !fits(&[6, 6], 12));
    assert!(!fits(&[4, 4, 4], 12) && !fits(&[8, 7, 1], 16) && !fits(&[8], u32::MAX));
    let plain = NodeReading { gpus: vec![GpuReading::default()], ..node("plain", &[]) };
    assert!(best(&cluster(&[plain]), &request(1.0, 2)).is_ok());
}

#[test]
fn real_use_counts_and_reservations_do_not() {
    let booked_but_idle = running(running(node("b", &[8]), "x", 0.0, 0.0), "y", 0.0, 0.0);
    let outside_ration = NodeReading { cpu_usage_percent: 600.0, ..node("a", &[8]) };
    assert_eq!(
        best(&cluster(&[outside_ration, booked_but_idle]), &request(100.0, 0)).unwrap(),
        "b"
    );
}

#[test]
fn a_workload_goes_where_its_neighbours_want_the_other_resource() {
    let cluster = cluster(&[
        running(node("cpu-busy", &[8]), "etl", 380.0, 5.0),
        running(node("gpu-busy", &[8]), "train", 30.0, 80.0),
    ]);
    let like = |pod: &str| Request { workload: pod.into(), ..request(300.0, 2) };
    assert_eq!(best(&cluster, &like("train")).unwrap(), "cpu-busy");
    assert_eq!(best(&cluster, &like("etl")).unwrap(), "gpu-busy");
    assert_eq!(["etl", "new"].map(|pod| cluster.known_workload(pod)), [Some("etl"), None]);
}

#[test]
fn nothing_is_learnt_from_a_pod_whose_image_is_being_pulled() {
    let mut cluster = Cluster::default();
    let job = || Request { workload: "job".into(), ..request(400.0, 2) };
    let report = || vec![running(node("a", &[8]), "pod", 0.0, 0.0)];
    cluster.prepare("pod", "a", job());
    (1..=60).for_each(|second| cluster.observe(at(second), report()));
    assert_eq!(cluster.known_workload("pod"), None);
    assert!(cluster.rank(&job())[0].outcome.unwrap().gpu_headroom_percent < Some(50.0));
    cluster.bind("pod", "a", job());
    (61..=70).for_each(|second| cluster.observe(at(second), report()));
    assert_eq!(cluster.known_workload("pod"), Some("job"));
}

#[test]
fn an_idle_gpu_is_no_help_if_the_device_plugin_would_take_the_busy_one() {
    let cluster = cluster(&[
        running(node("a", &[8, 8]), "heavy", 10.0, 90.0),
        running(node("b", &[8]), "light", 10.0, 30.0),
    ]);
    assert_eq!(best(&cluster, &request(300.0, 2)).unwrap(), "b");
    assert_eq!(best(&cluster, &request(300.0, 8)).unwrap(), "a");
}

#[test]
fn of_two_nodes_with_a_fresh_gpu_the_one_with_the_idler_others_wins() {
    let cluster = cluster(&[
        running(node("a", &[2, 8]), "heavy", 10.0, 90.0),
        running(node("b", &[2, 8]), "light", 10.0, 30.0),
    ]);
    assert_eq!(best(&cluster, &request(300.0, 2)).unwrap(), "b");
}

#[test]
fn throttling_counts_against_a_node_only_if_the_node_is_the_cause() {
    let held_back = |name: &str, crowded| {
        let mut node = running(node(name, &[8]), name, 100.0, 0.0);
        (node.pods[0].cpu.throttled, node.pods[0].crowded) = (0.5, crowded);
        node
    };
    let cluster = cluster(&[held_back("a", true), held_back("b", false)]);
    assert_eq!(best(&cluster, &request(100.0, 0)).unwrap(), "b");
}

#[test]
fn a_burst_of_pods_is_spread_before_any_shows_in_a_report() {
    let mut cluster = cluster(&[node("a", &[8]), node("b", &[8])]);
    let mut chosen = Vec::new();
    while let Ok(node) = best(&cluster, &request(100.0, 4)) {
        cluster.expect(at(60), &format!("pod-{}", chosen.len()), &node, request(100.0, 4));
        chosen.push(node);
    }
    assert_eq!(chosen, ["a", "b", "a", "b"]);
}

#[test]
fn pods_that_no_report_shows_take_their_slots_in_the_order_that_they_came() {
    for [first, second] in [["a", "z"], ["z", "a"]] {
        let mut cluster = cluster(&[node("n", &[3, 4])]);
        cluster.expect(at(60), first, "n", request(1.0, 3));
        cluster.bind(second, "n", request(1.0, 1));
        assert_eq!(best(&cluster, &request(1.0, 8)), Err(Rejection::Slots { found: 2 }));
        cluster.bind(first, "n", request(1.0, 3));
        assert_eq!(best(&cluster, &request(1.0, 8)), Err(Rejection::Slots { found: 2 }));
    }
}

#[test]
fn a_bound_pod_takes_its_slots_even_if_they_are_not_free_together() {
    for (slots, found) in [(3, 1), (4, 0), (u32::MAX, 0)] {
        let mut cluster = cluster(&[node("n", &[2, 2])]);
        cluster.bind("pod", "n", request(1.0, slots));
        assert_eq!(best(&cluster, &request(1.0, 2)), Err(Rejection::Slots { found }));
    }
}

#[test]
fn a_pod_is_counted_once_from_the_schedulers_choice_to_its_end() {
    let free = |cluster: &Cluster| match cluster.rank_among(&request(1e6, 0), ["a"])[0].outcome {
        Err(Rejection::Tokens { free }) => free.to_string(),
        other => panic!("{other:?}"),
    };
    let empty = || vec![node("a", &[2]), node("b", &[2])];
    let mut cluster = cluster(&empty());
    cluster.expect(at(60), "never-bound", "a", request(400.0, 2));
    assert_eq!(free(&cluster), "700");
    cluster.observe(at(66), empty());
    assert_eq!(free(&cluster), "1100");

    cluster.expect(at(66), "elsewhere", "a", request(400.0, 2));
    assert!(cluster.is_guessing(&["a".into()]) && !cluster.is_guessing(&["b".into()]));
    cluster.bind("elsewhere", "b", request(400.0, 2));
    assert!(!cluster.is_guessing(&["a".into(), "b".into()]));
    assert_eq!(free(&cluster), "1100");

    cluster.bind("pod", "a", request(400.0, 2));
    cluster.observe(at(600), empty());
    assert_eq!(free(&cluster), "700", "its image may take minutes to pull");
    cluster.observe(at(601), vec![running(node("a", &[2]), "pod", 0.0, 0.0)]);
    assert_eq!(free(&cluster), "700");
    assert_eq!(best(&cluster, &request(1.0, 2)), Err(Rejection::Slots { found: 0 }));

    cluster.release("pod");
    assert_eq!(free(&cluster), "1100", "the last report still shows it");
    assert_eq!(best(&cluster, &request(1100.0, 2)).unwrap(), "a");
    cluster.observe(at(602), empty());
    assert_eq!(free(&cluster), "1100");
}

/// A node whose GPUs have these free slots, and whose report shows each of these pods: its slots,
/// and the GPUs that it has opened. They are named by their places, and `ended` have been released.
fn after_ending(free_slots: &[u32], pods: &[(u32, &[usize])], ended: &[usize]) -> Cluster {
    let (mut reading, mut cluster) = (node("n", free_slots), Cluster::default());
    for (place, (slots, opened)) in pods.iter().enumerate() {
        let gpus = opened.iter().map(|gpu| (*gpu, Use::default())).collect();
        reading.pods.push(PodReading { name: place.to_string(), gpus, ..Default::default() });
        cluster.bind(&place.to_string(), "n", request(1.0, *slots));
    }
    cluster.observe(at(1), vec![reading]);
    ended.iter().for_each(|place| cluster.release(&place.to_string()));
    cluster
}

/// The most slots that a pod could get.
fn most_slots(cluster: &Cluster) -> u32 {
    (0..=32).rfind(|slots| best(cluster, &request(1.0, *slots)).is_ok()).unwrap()
}

#[test]
fn an_ended_pods_slots_come_back_whether_or_not_it_opened_its_gpus() {
    assert_eq!(most_slots(&after_ending(&[0], &[(8, &[])], &[0])), 8);
    assert_eq!(most_slots(&after_ending(&[0, 0], &[(16, &[1])], &[0])), 16);
    assert_eq!(most_slots(&after_ending(&[6, 0], &[(2, &[]), (8, &[])], &[1])), 14);
    assert_eq!(most_slots(&after_ending(&[6, 0], &[(2, &[]), (8, &[])], &[0, 1])), 16);
}

#[test]
fn an_ended_pod_gives_back_no_slot_of_a_neighbours() {
    assert_eq!(most_slots(&after_ending(&[0, 4], &[(8, &[0]), (4, &[])], &[1])), 8);
    assert_eq!(most_slots(&after_ending(&[0, 4], &[(4, &[]), (8, &[0])], &[0, 1])), 16);
    // Its own were on a GPU that has since failed.
    assert_eq!(most_slots(&after_ending(&[0], &[(8, &[0]), (4, &[])], &[1])), 0);
}

#[test]
fn slots_that_may_have_been_on_either_gpu_come_back_on_the_fuller() {
    let pods: [(u32, &[usize]); 3] = [(2, &[]), (2, &[]), (6, &[1])];
    assert_eq!(most_slots(&after_ending(&[6, 0], &pods, &[0])), 6);
}

#[test]
fn an_ended_pod_gives_back_the_tokens_that_its_node_had_booked() {
    for (income, booked) in [(100.0, 400.0), (600.0, 600.0)] {
        let mut reading = node("n", &[]);
        reading.pods.push(PodReading {
            name: "pod".into(),
            reservation: income,
            ..Default::default()
        });
        reading.reserved_tokens = 500.0 + booked;
        let mut cluster = cluster(&[reading]);
        cluster.bind("pod", "n", request(400.0, 0));
        cluster.release("pod");
        assert_eq!(best(&cluster, &request(1e6, 0)), Err(Rejection::Tokens { free: 600.0 }));
    }
}

#[test]
fn a_pod_that_takes_an_ended_ones_name_does_not_change_what_that_gives_back() {
    let mut cluster =
        cluster(&[running(running(node("n", &[8]), "db-0", 0.0, 0.0), "x", 0.0, 0.0)]);
    cluster.bind("db-0", "n", request(400.0, 2));
    cluster.release("db-0");
    // The scheduler asks twice about each pod.
    cluster.expect(at(60), "db-0", "n", request(700.0, 6));
    cluster.release("db-0");
    assert_eq!(best(&cluster, &request(1e6, 0)), Err(Rejection::Tokens { free: 700.0 }));
    assert_eq!(most_slots(&cluster), 6);
}

#[test]
fn a_stale_nodes_pods_give_no_signals() {
    let reading = running(node("a", &[8]), "pod", 100.0, 100.0);
    let mut cluster = cluster(std::slice::from_ref(&reading));
    cluster.bind("pod", "a", request(400.0, 2));
    let expected = Signals { demand: 1.0, exhausted: 0.0, memory: Some(0.25) };
    assert_eq!(cluster.signals("pod", Some(4 * GIB)), Some(expected));
    assert!(cluster.hears_any_node());
    cluster.observe(at(61), vec![NodeReading { state: NodeState::Stale, ..reading }]);
    assert!(cluster.signals("pod", None).is_none() && !cluster.hears_any_node());
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_node_is_oversold_and_the_best_alone_has_the_top_priority(
        gpus in prop::collection::vec(prop::collection::vec(0..=8u32, 0..4), 1..6),
        pods in prop::collection::vec((1.0..700.0, 0..20u32, 0..4 * GIB), 1..30),
    ) {
        let nodes: Vec<_> = gpus.iter().enumerate().map(|(at, free)| node(&at.to_string(), free)).collect();
        let mut cluster = cluster(&nodes);
        let mut sold = vec![(0.0, 0, 0); nodes.len()];
        for (number, (tokens, slots, memory_bytes)) in pods.into_iter().enumerate() {
            let request = Request { memory_bytes, ..request(tokens, slots) };
            let steps: Vec<u8> = priorities(&cluster.rank(&request)).map(|(_, step)| step).collect();
            let Ok(name) = best(&cluster, &request) else { continue };
            prop_assert!(steps[0] == 10 && steps[1..].iter().all(|step| *step < 10));
            cluster.bind(&number.to_string(), &name, request);
            let at: usize = name.parse().unwrap();
            sold[at] = (sold[at].0 + tokens, sold[at].1 + slots, sold[at].2 + memory_bytes);
            prop_assert!(sold[at].0 <= 1100.001 && sold[at].1 <= gpus[at].iter().sum() && sold[at].2 < 8 * GIB);
        }
    }
}
