//! Pods under runc that are handed no driver, and get it only as they would on a real node.

use std::fs;

use fake_cuda::gpu_uuid;
use ration_e2e::*;
use serde_json::{Value, json};

use crate::cluster::*;

/// Stands in for a GPU's device node.
fn node(name: &str) -> Value {
    json!({"path": format!("/dev/{name}"), "hostPath": "/dev/null"})
}

/// Leaves the node with this one specification of NVIDIA's, through which the test driver comes.
fn specify(cluster: &Cluster, kind: &str, devices: Value) {
    let mount =
        json!({"hostPath": cluster.driver.dir(), "containerPath": "/driver", "options": ["rbind"]});
    let edits =
        json!({"env": ["LD_LIBRARY_PATH=/driver", "FAKE_CUDA_DIR=/driver"], "mounts": [mount]});
    let spec =
        json!({"cdiVersion": "0.5.0", "kind": kind, "devices": devices, "containerEdits": edits});
    let file = cluster.dir.path().join("nvidia.yaml");
    fs::write(&file, spec.to_string()).unwrap();
    cluster.script(&format!("exec cp {} /run/cdi", file.display())).succeeds();
}

/// Runs pods with one slot and no mount, and checks that they have a capped driver and one GPU's node.
fn a_bare_pod_gets_a_gpu(cluster: &Cluster, name: &str, shared_nodes: &str) {
    let mut load = cluster.load("info", with_slots(20, 1));
    ["env", "volumeMounts"].iter().for_each(|part| load[part] = json!([]));
    cluster.run(&cluster.pod(name, load));
    let (report, card) = (cluster.report(name), fake_cuda::GPU_MEMORY - fake_cuda::RESERVED_MEMORY);
    assert_eq!([&report["device_count"], &report["devices"][0]["memory_total"]], [1, card / 8]);

    let name = format!("{name}-nodes");
    cluster.run(&cluster.pod(&name, shell("echo /dev/nvidia*", with_slots(20, 1))));
    cluster.wait_for_phase(&name, &["Succeeded"]);
    let nodes = cluster.kubectl(&format!("logs {name}"));
    assert!(
        [0, 1].map(|gpu| format!("/dev/nvidia{gpu}{shared_nodes}\n")).contains(&nodes),
        "{nodes}"
    );
}

pub fn the_driver_comes_through_the_toolkits_or_the_operators_specification(cluster: &Cluster) {
    let all = ["nvidia0", "nvidia1", "nvidiactl", "nvidia-caps/nvidia-cap1"].map(node);
    specify(
        cluster,
        "management.nvidia.com/gpu",
        json!([{"name": "all", "containerEdits": {"deviceNodes": all}}]),
    );
    wait_for(30.0, "Ration's own", || {
        cluster.script("exec ls /run/cdi").succeeds().contains("ration.dev-gpu.json")
    });
    a_bare_pod_gets_a_gpu(cluster, "operator", " /dev/nvidiactl");

    cluster.script("exec rm /run/cdi/nvidia.yaml").succeeds();
    cluster.upgrade("--set gpuInjection=cdi,cdi.kind=example.com/gpu,cdi.dirs={/var/run/cdi}");
    cluster.wait_for_allocatable("200", "0");
    let why = cluster.ration("doctor").output().unwrap().stdout;
    assert!(
        String::from_utf8_lossy(&why)
            .contains("no CDI specification in /var/run/cdi has example.com/gpu=GPU-")
    );
    let device = |gpu| json!({"name": gpu_uuid(gpu), "containerEdits": {"deviceNodes": [node(&format!("nvidia{gpu}"))]}});
    specify(cluster, "example.com/gpu", json!([0, 1].map(device)));
    cluster.wait_for_allocatable("800", "16");
    a_bare_pod_gets_a_gpu(cluster, "toolkit", "");
    cluster.script("exec rm /run/cdi/nvidia.yaml /run/cdi/ration.dev-gpu.json").succeeds();
    cluster.install("");
}
