//! What CUDA programs do that a shim could break: captures, collectives, contexts, forks and allocations.

use std::process::Stdio;
use std::thread::sleep;

use fake_cuda::{GPU_MEMORY, RESERVED_MEMORY, gpu_uuid};
use ration_shim_protocol::{Gpus, PodChannel, PodSettings};
use ration_shim_tests::{Node, Running, eventually, json, ms, output, reading};

use crate::{CLIENT, near};

const MIB: u64 = 1 << 20;

fn capped(node: &Node) -> PodChannel {
    node.add(PodSettings {
        gpus: Gpus::Any { memory_cap: Some(64 * MIB) },
        ..node.settings("a", 0.5)
    })
}

fn billed_truly(node: &Node, pod: &PodChannel, tolerance: f64) {
    near(
        "metered over true",
        reading(pod, 0).used.div_duration_f64(node.record.gpu_time(0)),
        1.0,
        tolerance,
    );
}

#[test]
fn every_route_to_a_launch_is_metered() {
    let node = Node::start();
    let _pod = node.pod("a", 0.5);
    // Six routes, two old forms, and one launch on two devices.
    assert_eq!(output(&mut node.command("a", CLIENT, "routes")), "10");
}

#[test]
fn a_capture_succeeds_while_throttled_with_another_thread_launching() {
    let node = Node::start();
    let pod = node.pod("a", 0.3);
    output(&mut node.command("a", CLIENT, "capture"));
    assert!(reading(&pod, 0).throttled > ms(200));
    billed_truly(&node, &pod, 0.03);
}

#[test]
fn kernels_that_wait_on_each_other_do_not_deadlock() {
    // In one pod on one GPU, in one pod on two, and in two pods that take turns on one.
    for (ranks, limit) in
        [(&[("a", 0); 3][..], 0.3), (&[("a", 0), ("a", 1)], 0.3), (&[("a", 0), ("b", 0)], 0.6)]
    {
        let node = Node::start();
        let _pods = [node.pod("a", limit), node.pod("b", limit), node.pod("rival", 0.2)];
        let (_rival, start) = (node.saturate("rival", ""), std::time::Instant::now());
        let rank = |(pod, gpu): &(&str, u8)| {
            Running::start(&mut node.command(
                pod,
                CLIENT,
                &format!("barrier {gpu} {}", ranks.len()),
            ))
        };
        let mut running: Vec<_> = ranks.iter().map(rank).collect();
        running.iter_mut().for_each(|rank| assert_eq!(rank.finish(), ""));
        println!("{ranks:?} finished in {:?}", start.elapsed());
    }
}

#[test]
fn a_kernel_that_waits_on_its_own_thread_does_not_deadlock() {
    let node = Node::start();
    let pod = node.pod("a", 0.5);
    output(&mut node.command("a", CLIENT, "host-waits"));
    billed_truly(&node, &pod, 0.03);
}

#[test]
fn a_short_kernel_that_turns_long_is_still_billed() {
    let node = Node::start();
    let pod = node.pod("a", 0.5);
    output(&mut node.command("a", CLIENT, "lengthen"));
    billed_truly(&node, &pod, 0.05);
}

#[test]
fn destroying_a_context_frees_its_memory_and_loses_no_time() {
    let node = Node::start();
    let pod = capped(&node);
    output(&mut node.command("a", CLIENT, "contexts"));
    billed_truly(&node, &pod, 0.05);
}

#[test]
fn contexts_can_be_made_to_sleep_instead_of_spinning() {
    let node = Node::start();
    let _pods = [
        node.pod("a", 1.0),
        node.add(PodSettings { block_on_sync: true, ..node.settings("b", 1.0) }),
    ];
    let [spinning, blocking] =
        ["a", "b"].map(|pod| json(&mut node.command(pod, CLIENT, "spin")).as_f64().unwrap());
    assert!(blocking < 0.005 && spinning > 0.03, "{blocking} and {spinning} CPU seconds");
}

#[test]
fn a_forked_child_does_not_keep_its_parent_attached() {
    let node = Node::start();
    let pod = node.pod("a", 0.5);
    let (input, _held_open) = std::io::pipe().unwrap();
    let mut parent = Running::start(node.command("a", CLIENT, "fork").stdin(Stdio::from(input)));
    assert_eq!(parent.finish(), "true");
    eventually("it is written off", || {
        pod.attached_pids().is_empty() && reading(&pod, 0).memory_bytes == 0
    });
}

#[test]
fn an_allocation_over_the_cap_fails_until_a_free() {
    let node = Node::start();
    let _pod = capped(&node);
    assert_eq!(output(&mut node.command("a", CLIENT, "every-allocator")), "");
    assert_eq!(output(&mut node.command("a", CLIENT, "mapped")), "");
}

#[test]
fn host_memory_is_not_charged() {
    let node = Node::start();
    let _pod = capped(&node);
    assert_eq!(output(&mut node.command("a", CLIENT, "host-memory")), "");
}

#[test]
fn async_allocations_return_to_their_baseline() {
    let node = Node::start();
    let _pod = capped(&node);
    assert_eq!(output(&mut node.command("a", CLIENT, "async-cycles")), "");
}

#[test]
fn a_pods_processes_share_one_cap_and_a_dead_one_frees_its_part() {
    let node = Node::start();
    let pod = capped(&node);
    let mut holder =
        Running::start(&mut node.load("a", "info --devices 0 --alloc-mib 40 --seconds 60"));
    holder.line();
    assert_eq!(reading(&pod, 0).memory_bytes, 40 * MIB);
    let result = json(&mut node.load("a", "info --alloc-mib 40"));
    assert_eq!(
        (&result["devices"][0]["alloc_status"], &result["devices"][1]["alloc_status"]),
        (&2.into(), &0.into())
    );
    drop(holder);
    eventually("its memory is free", || reading(&pod, 0).memory_bytes == 0);
    assert_eq!(json(&mut node.load("a", "info --alloc-mib 40"))["devices"][0]["alloc_status"], 0);
}

#[test]
fn a_pod_with_a_list_of_gpus_gets_those_and_their_caps() {
    let node = Node::start();
    std::fs::write(node.path("gpus/gpus"), "3").unwrap();
    let gpus = Gpus::Only(vec![(gpu_uuid(1), Some(MIB)), (gpu_uuid(2), None)]);
    let pod = node.add(PodSettings { gpus, ..node.settings("a", 0.5) });
    let result = json(&mut node.load("a", "info --devices 1,2"));
    assert_eq!(
        [0, 1].map(|n| result["devices"][n]["memory_total"].as_u64()),
        [Some(MIB), Some(GPU_MEMORY - RESERVED_MEMORY)]
    );
    let refused = node.load("a", "info --devices 0").output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("CUDA error 800"), "{refused:?}");
    assert_eq!(
        pod.read().into_iter().map(|reading| reading.uuid).collect::<Vec<_>>(),
        [gpu_uuid(1), gpu_uuid(2)]
    );
}

#[test]
fn others_go_on_when_a_process_is_killed_or_stopped() {
    let node = Node::start();
    let _pods = [node.pod("a", 0.5), node.pod("b", 0.4)];
    let survivor = node.saturate("b", "");
    let (mut stopped, mut gaps) = (Vec::new(), Vec::new());
    for round in 0..12 {
        // In the other pod, and in the survivor's own.
        let victim = node.saturate(if round % 4 < 2 { "a" } else { "b" }, "");
        sleep(ms(60 + round * 7));
        if round % 2 == 0 {
            node.stop(&victim);
            stopped.push(victim);
        } else {
            drop(victim);
        }
        let (start, before) = (std::time::Instant::now(), node.true_time(&survivor));
        eventually("the survivor runs", || node.true_time(&survivor) > before);
        gaps.push(start.elapsed());
    }
    gaps.sort();
    println!("gaps: {gaps:?}");
    // A lease, after the work that the victim had queued. The slowest may be the host's doing.
    assert!(gaps[9] < ms(40), "{gaps:?}");
    sleep(ms(400));
    near("the survivor's share", node.shares([&survivor], 1500)[0], 0.4, 0.02);
}

#[test]
fn two_hundred_processes_attach_together() {
    let node = Node::start();
    let pod = node.pod("a", 0.5);
    // So many contexts would not fit.
    std::fs::remove_file(node.path("gpus/context")).unwrap();
    let start = std::time::Instant::now();
    let clients: Vec<_> = (0..200)
        .map(|_| Running::start(&mut node.load("a", "info --devices 0 --alloc-mib 1 --seconds 60")))
        .collect();
    eventually("all attach", || {
        pod.attached_pids().len() == 200 && reading(&pod, 0).memory_bytes == 200 * MIB
    });
    println!("200 processes attached in {:?}", start.elapsed());
    drop(clients);
    eventually("all are written off", || {
        pod.attached_pids().is_empty() && reading(&pod, 0).memory_bytes == 0
    });
}

#[test]
fn launches_behind_a_wait_that_their_own_thread_lifts_are_not_held_for_ever() {
    for (limit, job) in [
        (1.0, "wait-value 20"),
        (0.3, "wait-value 20"),
        (0.3, "host-function 20"),
        (1.0, "host-function 600"),
    ] {
        let node = Node::start();
        let pod = node.pod("a", limit);
        // With kernels that are new, and then with known ones.
        println!("{job} at {limit}: {}", node.probe("a", &[job, job]));
        billed_truly(&node, &pod, 0.03);
    }
}

#[test]
fn autotuners_pick_the_fastest_kernel_under_a_limit_and_keep_to_it() {
    for job in ["tune 60", "tune-spinning 60"] {
        let node = Node::start();
        let pod = node.pod("a", 0.3);
        let found = node.probe("a", &[job]);
        println!("{job}: {found}");
        // A host that stops the thread between two calls spoils a timing, with or without the shim.
        assert!(found["wrong"].as_u64() <= Some(2) && found["ran_out"] == 0, "{job}: {found}");
        assert!(found["share"].as_f64() < Some(0.32) && reading(&pod, 0).throttled > ms(500));
    }
}

#[test]
fn nvml_shows_the_cap_and_the_pods_use_and_a_child_forked_after_that_is_limited() {
    let node = Node::start();
    let _pod = capped(&node);
    let mut holder =
        Running::start(&mut node.load("a", "info --devices 0 --alloc-mib 40 --seconds 60"));
    holder.line();
    let share = json(&mut node.command("a", CLIENT, &format!("nvml-then-fork {}", gpu_uuid(0))));
    near("the child's share", share.as_f64().unwrap(), 0.5, 0.05);

    let found = node.probe("a", &["fill"]);
    let told = serde_json::json!({"free": 24 * MIB, "total": 64 * MIB});
    assert_eq!(found["nvml"], serde_json::json!([told, told]));
    assert_eq!([&found["free"], &found["total"]], [24 * MIB, 64 * MIB]);
}

#[test]
fn streams_that_wait_for_each_other_are_billed_one_after_the_other() {
    let node = Node::start();
    let pod = node.pod("a", 1.0);
    output(&mut node.command("a", CLIENT, "hand-off"));
    billed_truly(&node, &pod, 0.03);
}
