//! GPU memory by DRA claims.

use std::fs;

use ration_e2e::*;
use serde_json::{Value, json};

use crate::capacity::{reboot, service};
use crate::cluster::*;

fn spec(memory: &str) -> Value {
    let exactly =
        json!({"deviceClassName": "gpu.ration.dev", "capacity": {"requests": {"memory": memory}}});
    json!({"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}})
}

/// A pod that is restarted, with a claim of its own.
pub fn claiming(cluster: &Cluster, name: &str, memory: &str, mut container: Value) -> Value {
    let template = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": name}, "spec": {"spec": spec(memory)}});
    cluster.apply(&template).succeeds();
    container["resources"]["claims"] = json!([{"name": "gpu"}]);
    let mut pod = cluster.pod(name, container);
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": name}]);
    pod["spec"]["restartPolicy"] = json!("Always");
    pod
}

pub fn gpu_job(cluster: &Cluster, name: &str) -> Value {
    claiming(
        cluster,
        name,
        "3000Mi",
        cluster.load("queue --seconds 3600 --kernel-us 20000", tokens(30)),
    )
}

/// What a new process in the pod sees: how many GPUs, and how many MiB on the first.
pub fn seen_in(cluster: &Cluster, pod: &str) -> [u64; 2] {
    let report: Value =
        serde_json::from_str(&cluster.kubectl(&format!("exec {pod} -- /driver/cuda-load info")))
            .unwrap();
    [
        report["device_count"].as_u64().unwrap(),
        report["devices"][0]["memory_total"].as_u64().unwrap() >> 20,
    ]
}

pub fn wait_for_slices(cluster: &Cluster, node: &str, count: usize) {
    let slices =
        || cluster.items(&format!("resourceslices --field-selector spec.nodeName={node}")).len();
    wait_for(300.0, &format!("{count} slices"), || slices() == count);
}

pub fn a_node_goes_over_to_claims_once_no_slot_is_held(cluster: &Cluster) {
    cluster.run_steered(&cluster.pod("old", shell(IDLE, with_slots(10, 2))));
    cluster.install("--set dra.enabled=true");
    cluster.wait_for_allocatable("800", "2");
    assert!(cluster.ration("get nodes").succeeds().contains("once no pod holds a slot"));
    wait_for_slices(cluster, "test-node", 0);
    cluster.kubectl("delete pod old");
    wait_for_slices(cluster, "test-node", 2);
    cluster.wait_for_allocatable("800", "0");
    fs::write(cluster.driver.dir().join("lost"), "1").unwrap();
    wait_for_slices(cluster, "test-node", 1);
    fs::remove_file(cluster.driver.dir().join("lost")).unwrap();
    wait_for_slices(cluster, "test-node", 2);
}

pub fn scattered_room_and_a_claim_in_use_leave_a_pod_pending(cluster: &Cluster) {
    cluster.install("--set dra.enabled=true");
    wait_for_slices(cluster, "test-node", 2);
    cluster.run_steered(&claiming(cluster, "left", "10Gi", shell(IDLE, tokens(10))));
    cluster.run(&claiming(cluster, "right", "10Gi", shell(IDLE, json!({}))));
    cluster.wait_for_event("right", "NoTokens", "ration.dev/token");
    cluster.apply(&claiming(cluster, "wide", "8Gi", shell(IDLE, tokens(10)))).succeeds();
    cluster.wait_for_event("wide", "FailedScheduling", "cannot allocate all claims");
    cluster.kubectl("delete pod left");
    cluster.wait_for_phase("wide", &["Running"]);

    let claim = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "one"}, "spec": spec("1Gi")});
    cluster.apply(&claim).succeeds();
    let user = |name| {
        let mut pod = claiming(cluster, name, "1Gi", shell(IDLE, tokens(10)));
        pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": "one"}]);
        pod
    };
    cluster.run(&user("first"));
    cluster.apply(&user("second")).succeeds();
    cluster.wait_for_event("second", "FailedScheduling", "one pod at a time");
    cluster.kubectl("delete pod first");
    cluster.wait_for_phase("second", &["Running"]);
}

pub fn a_claim_is_a_cap_and_its_pod_outlasts_a_reboot(cluster: &Cluster) {
    cluster.install("--set dra.enabled=true");
    wait_for_slices(cluster, "test-node", 2);
    cluster.run_steered(&service(cluster, "plain", 20));
    cluster.run_steered(&gpu_job(cluster, "job"));
    let is_capped = || {
        wait_for(60.0, "its GPU is steered", || {
            cluster.number("job", "/gpus/0/usage_percent") > 2.0
        });
        assert_eq!(cluster.steered("job")["gpus"][0]["backend"], "shim");
        assert_eq!(seen_in(cluster, "job"), [1, 3000]);
    };
    is_capped();
    reboot(cluster, &["plain", "job"]);
    is_capped();
    wait_for_slices(cluster, "test-node", 2);

    cluster.install("");
    wait_for_slices(cluster, "test-node", 0);
    cluster.wait_for_allocatable("800", "0");
    cluster.kubectl("delete pod job");
    cluster.wait_for_allocatable("800", "16");
    assert!(!cluster.script("exec ls /run/cdi").succeeds().contains("claim"));
}
