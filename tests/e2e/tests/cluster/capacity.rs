//! Tokens as the node's capacity.

use std::fs;

use ration_e2e::*;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::lifecycle::{agent_pid, is_ready};

/// A service with tokens, some of which are on an init container that has finished.
pub fn service(cluster: &Cluster, name: &str, count: u32) -> Value {
    let (mut pod, mut init) =
        (cluster.pod(name, shell(IDLE, tokens(count))), shell("true", tokens(5)));
    init["name"] = json!("init");
    pod["spec"]["initContainers"] = json!([init]);
    pod["spec"]["restartPolicy"] = json!("Always");
    pod
}

/// Returns once the new kubelet has admitted its pods again, as it does before it takes a new one.
pub fn restart_kubelet(cluster: &Cluster) {
    cluster.script("signal kubelet KILL").succeeds();
    let mut witness = cluster.pod("witness", shell("true", json!({})));
    witness["spec"]["nodeName"] = json!("test-node");
    cluster.run(&witness);
    cluster.kubectl("delete pod witness");
}

pub fn restarts(cluster: &Cluster, pod: &str) -> u64 {
    let status = cluster.get(&format!("pod {pod}"))["status"].take();
    assert_ne!(status["phase"], "Failed", "{status}");
    let container = &status["containerStatuses"][0];
    container["restartCount"]
        .as_u64()
        .filter(|_| container["state"]["running"].is_object())
        .unwrap_or(0)
}

/// A claim that kubelet has failed to have prepared waits for its pod's next sync, which a change hastens.
pub fn has_restarted(cluster: &Cluster, pod: &str, before: u64) -> bool {
    cluster.kubectl(&format!("annotate pod {pod} --overwrite look={}", fastrand::u32(..)));
    sleep(0.5);
    restarts(cluster, pod) > before
}

/// Kills kubelet and every container, and waits until these pods are steered again.
pub fn reboot(cluster: &Cluster, pods: &[&str]) {
    let before = Vec::from_iter(pods.iter().map(|pod| restarts(cluster, pod)));
    cluster.script("reboot").succeeds();
    for (pod, before) in pods.iter().zip(before) {
        wait_for(120.0, "it runs again", || has_restarted(cluster, pod, before));
        wait_for(120.0, "it is steered again", || {
            is_ready(cluster) && cluster.cgroup(pod).limit().is_finite()
        });
    }
}

pub fn what_is_held_stays_published_and_a_restart_of_kubelet_fails_no_pod(cluster: &Cluster) {
    cluster.run_steered(&service(cluster, "large", 600));
    let lost = cluster.driver.dir().join("lost");
    fs::write(&lost, "1").unwrap();
    let outcome = std::panic::catch_unwind(|| {
        cluster.wait_for_allocatable("600", "8");
        restart_kubelet(cluster);
        assert_eq!(cluster.get("pod large")["status"]["phase"], "Running");
    });
    fs::remove_file(lost).unwrap();
    outcome.unwrap();
    for gone in [json!("0"), Value::Null] {
        cluster.wait_for_allocatable("800", "16");
        let list = json!({"ration.dev/token": gone});
        cluster.patch(
            "node test-node --subresource status",
            json!({"status": {"capacity": list, "allocatable": list}}),
        );
    }
    cluster.wait_for_allocatable("800", "16");
}

pub fn a_pod_that_starts_while_the_agent_is_away_is_billed_from_its_start(cluster: &Cluster) {
    let pid = agent_pid(cluster);
    cluster.script(&format!("exec kill -STOP {pid}")).succeeds();
    let outcome = std::panic::catch_unwind(|| {
        let mut pod = cluster.pod("early", shell(SPIN, tokens(10)));
        pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": "1"});
        cluster.run(&pod);
        let cgroup = cluster.cgroup("early");
        wait_for(30.0, "it has worked", || cgroup.used() > 1.0);
    });
    cluster.script(&format!("exec kill -CONT {pid}")).succeeds();
    outcome.unwrap();
    wait_for(30.0, "it is adopted", || !cluster.steered("early").is_null());
    assert!(cluster.number("early", "/paid_tokens") > 100.0);
}

pub fn an_agent_writes_its_own_nodes_keys_and_nothing_else(cluster: &Cluster) {
    let agent = cluster.items("-n ration pods -l app.kubernetes.io/component=agent").remove(0);
    let token =
        |binding: &str| cluster.kubectl(&format!("-n ration create token ration-agent {binding}"));
    let own = token(&format!(
        "--bound-object-kind Pod --bound-object-name {}",
        agent["metadata"]["name"].as_str().unwrap()
    ));
    let answer = |token: &str, method: &str, path: &str, body: Value| {
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let mut curl = cluster
            .script(&format!("exec curl -sk -X {method} https://10.244.0.1:6443{path}?dryRun=All"));
        curl.args([
            "-H",
            &format!("Authorization: Bearer {}", token.trim()),
            "-H",
            &format!("Content-Type: application/{kind}"),
        ]);
        let answer: Value =
            serde_json::from_str(&curl.arg("-d").arg(body.to_string()).succeeds()).unwrap();
        answer["message"].as_str().unwrap_or("done").to_owned()
    };
    let patch = |token: &str, node: &str, body| {
        answer(token, "PATCH", &format!("/api/v1/nodes/{node}/status"), body)
    };
    let capacity = |name: &str, amount: Value| json!({"status": {"capacity": {name: amount}}});
    let tokens = || capacity("ration.dev/token", json!("5"));

    cluster
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}))
        .succeeds();
    let foreign = patch(&own, "other", tokens());
    cluster.kubectl("delete node other");
    assert_eq!(patch(&own, "test-node", tokens()), "done");
    assert!(foreign.contains("only its own node"), "{foreign}");
    assert!(patch(&token(""), "test-node", tokens()).contains("only its own node"));
    for body in [
        capacity("cpu", json!("64")),
        capacity("memory", Value::Null),
        capacity("nvidia.com/gpu", json!("1")),
        json!({"status": {"allocatable": {"pods": "1"}}}),
        json!({"status": {"conditions": []}}),
        json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.244.0.9"}]}}),
        json!({"metadata": {"labels": {"tier": "secret"}}}),
        json!({"metadata": {"annotations": {"a": "b"}}}),
    ] {
        let refusal = patch(&own, "test-node", body);
        assert!(refusal.contains("only Ration's keys"), "{refusal}");
    }
    for (driver, node, is_allowed) in [
        ("gpu.ration.dev", "test-node", true),
        ("gpu.ration.dev", "other", false),
        ("gpu.nvidia.com", "test-node", false),
    ] {
        let spec = json!({"driver": driver, "nodeName": node, "pool": {"name": "p", "generation": 1, "resourceSliceCount": 1}});
        let said = answer(
            &own,
            "POST",
            "/apis/resource.k8s.io/v1/resourceslices",
            json!({"metadata": {"name": "s"}, "spec": spec}),
        );
        assert!(
            said.contains(if is_allowed { "done" } else { "only its own node's slices" }),
            "{said}"
        );
    }
}
