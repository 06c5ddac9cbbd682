//! The shim keeps out of the way of a lone pod, and of a short request.

use std::thread::sleep;

use ration_shim_tests::{Node, Running, eventually, json, ms, reading};

use crate::{CLIENT, near};

/// The least part of a step that has run when its launches return, and the driver's calls for each launch.
fn run_ahead(node: &Node, step: &str) -> [f64; 2] {
    serde_json::from_value(json(&mut node.command("a", CLIENT, &format!("run-ahead {step}"))))
        .unwrap()
}

#[test]
fn a_lone_pods_host_runs_a_whole_step_ahead_of_the_gpu() {
    for (limit, step) in [(1.0, "100 1000"), (1.0, "300 1000"), (0.9, "100 1000"), (1.0, "900 200")]
    {
        let node = Node::start();
        let _pods = [node.pod("a", limit), node.pod("idle", 0.5)];
        let mut idle = Running::start(&mut node.load("idle", "info --devices 0 --seconds 60"));
        idle.line();
        let [had_run, _] = run_ahead(&node, step);
        assert!(had_run < 0.25, "{had_run} of {step} at {limit}");
    }
}

#[test]
fn few_launches_of_a_steady_kernel_are_timed() {
    for step in ["900 60", "900 200"] {
        let node = Node::start();
        let pod = node.pod("a", 1.0);
        // The launch itself and a question about captures. A timed one takes seven.
        let [_, calls] = run_ahead(&node, step);
        assert!(calls < 3.0, "{calls} calls for each of {step}");
        near(
            "metered over true",
            reading(&pod, 0).used.div_duration_f64(node.record.gpu_time(0)),
            1.0,
            0.02,
        );
    }
}

#[test]
fn a_short_request_does_not_wait_for_a_busy_pod_and_each_is_billed_its_own_time() {
    for (busy_us, request) in
        [(1000, "1 5000"), (50_000, "1 5000"), (100, "50 100"), (1000, "1 300")]
    {
        let node = Node::start();
        let pods = [node.pod("busy", 1.0), node.pod("service", 1.0)];
        let busy = node.saturate("busy", &format!("--kernel-us {busy_us}"));
        sleep(ms(300));
        let before = (reading(&pods[0], 0).used, node.true_time(&busy));
        let found = node.probe("service", &[&format!("requests {request} 25 60")]);
        let (billed, truth) =
            (reading(&pods[0], 0).used - before.0, node.true_time(&busy) - before.1);
        let service = reading(&pods[1], 0);
        println!("{request} beside {busy_us}: {found}, {service:?}");
        // The first request has kernels of unknown length.
        assert!(service.lease_wait < ms(15), "{service:?}");
        near("the busy pod's bill", billed.div_duration_f64(truth), 1.0, 0.03);
        near(
            "the service's bill",
            service.used.as_secs_f64() / found["gpu"].as_f64().unwrap(),
            1.0,
            0.1,
        );
    }
}

#[test]
fn a_long_launch_after_a_pause_waits_for_its_turn() {
    let node = Node::start();
    let pods = [node.pod("busy", 1.0), node.pod("long", 1.0)];
    let _busy = node.saturate("busy", "");
    node.probe("long", &["requests 1 60000 30 15"]);
    assert!(reading(&pods[1], 0).lease_wait > ms(30));
}

#[test]
fn a_cut_reaches_a_deep_queue_late_and_is_repaid() {
    let node = Node::start();
    let pod = node.pod("a", 1.0);
    let client = node.saturate("a", "");
    eventually("it has run for a while", || node.true_time(&client) > ms(500));
    pod.set_limit(&fake_cuda::gpu_uuid(0), 0.3, 0.3);
    near("the share from the cut on", node.shares([&client], 3000)[0], 0.3, 0.02);
}
