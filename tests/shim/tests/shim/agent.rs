//! The agent hangs, dies, comes back, lets a pod go, or was never there.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::thread::sleep;

use fake_cuda::gpu_uuid;
use ration_shim_protocol::message::{HELLO_LEN, Reply};
use ration_shim_protocol::{Broker, BrokerSettings, Gpus, PodSettings, SOCKET_FILE, VERSION};
use ration_shim_tests::{Node, Running, eventually, json, ms, reading};

use crate::near;

fn settled_share(node: &Node, client: &Running) -> f64 {
    sleep(ms(400));
    node.shares([client], 1000)[0]
}

#[test]
fn a_missed_heartbeat_means_the_resting_limit() {
    let node = Node::start();
    let pod = node.pod("a", 0.7);
    pod.set_limit(&gpu_uuid(0), 0.7, 0.2);
    let client = node.saturate("a", "");
    pod.heartbeat(ms(100));
    near("share with no heartbeat", settled_share(&node, &client), 0.2, 0.03);
    pod.heartbeat(ms(60_000));
    near("share with one again", settled_share(&node, &client), 0.7, 0.03);
}

#[test]
fn shims_rest_while_the_agent_is_dead_and_attach_to_the_next() {
    let mut node = Node::start();
    let settings = |node: &Node, limit| PodSettings {
        gpus: Gpus::Any { memory_cap: Some(64 << 20) },
        resting: 0.2,
        ..node.settings("a", limit)
    };
    // The first handle is never dropped in time, as in a crash: only its sockets close.
    let crashed = node.add(settings(&node, 0.7));
    let client = node.saturate("a", "--alloc-mib 10");
    node.broker = None;
    near("share with no agent", settled_share(&node, &client), 0.2, 0.03);

    let newcomer = json(&mut node.load("a", "queue --seconds 1.5 --devices 1"));
    near("share of a process that starts then", newcomer["gpu_share"].as_f64().unwrap(), 0.2, 0.03);
    assert_eq!(newcomer["devices"][0]["memory_total"], 64 << 20);

    node.broker = Some(Broker::start(BrokerSettings::default()).unwrap());
    let before = node.true_time(&client);
    let pod = node.add(settings(&node, 0.5));
    eventually("it restates its memory", || reading(&pod, 0).memory_bytes == 10 << 20);
    assert_eq!(pod.attached_pids(), [client.pid()]);
    near("share under the next agent", settled_share(&node, &client), 0.5, 0.03);
    let (billed, truth) = (reading(&pod, 0).used, node.true_time(&client) - before);
    assert!(billed < truth + ms(10) && billed + ms(100) > truth, "{billed:?} billed of {truth:?}");

    pod.set_limit(&gpu_uuid(0), 0.5, 0.35);
    drop((crashed, pod));
    near("share after an orderly stop", settled_share(&node, &client), 0.35, 0.03);
}

#[test]
fn a_released_pod_has_no_limit_until_it_is_added_again() {
    let node = Node::start();
    let pod = node.pod("a", 0.2);
    let client = node.saturate("a", "--kernel-us 200");
    pod.release();
    assert_eq!(std::fs::read_dir(node.path("a")).unwrap().count(), 0);
    near("share once released", settled_share(&node, &client), 1.0, 0.03);
    let pod = node.pod("a", 0.4);
    eventually("it attaches", || pod.attached_pids() == [client.pid()]);
    // What it queued with no limit runs first, and what it has queued behind that is repaid.
    sleep(ms(800));
    near("share once added", settled_share(&node, &client), 0.4, 0.03);
}

#[test]
fn a_program_runs_with_no_agent_or_a_silent_one() {
    let node = Node::start();
    std::fs::create_dir(node.path("silent")).unwrap();
    let _listener = UnixListener::bind(node.path("silent").join(SOCKET_FILE)).unwrap();
    for pod in ["absent", "silent"] {
        near(
            "share",
            json(&mut node.load(pod, "queue --seconds 0.5"))["gpu_share"].as_f64().unwrap(),
            1.0,
            0.1,
        );
    }
}

#[test]
fn a_shim_that_meets_another_version_says_so_and_keeps_its_resting_limit() {
    let node = Node::start();
    drop(node.pod("a", 0.3));
    let socket = node.path("a").join(SOCKET_FILE);
    std::fs::remove_file(&socket).unwrap();
    let listener = UnixListener::bind(socket).unwrap();
    let agent = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.read_exact(&mut [0; HELLO_LEN]).unwrap();
        stream.write_all(&Reply::WrongVersion { agent: VERSION + 1 }.encode()).unwrap();
    });
    let ran = node.load("a", "queue --seconds 1.5").output().unwrap();
    agent.join().unwrap();
    assert!(
        String::from_utf8_lossy(&ran.stderr).contains(&format!("channel version {}", VERSION + 1)),
        "{ran:?}"
    );
    let result: serde_json::Value = serde_json::from_slice(&ran.stdout).unwrap();
    near("share", result["gpu_share"].as_f64().unwrap(), 0.3, 0.03);
}

#[test]
fn a_directory_may_have_a_long_path() {
    let node = Node::start();
    let name = "long-".repeat(40);
    let pod = node.pod(&name, 0.5);
    json(&mut node.load(&name, "info"));
    assert_eq!(pod.read().len(), 2);
}
