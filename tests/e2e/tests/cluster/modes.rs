//! The chart's other modes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use ration_e2e::*;
use serde_json::{Value, json};

use crate::cluster::*;

pub fn a_borrower_takes_what_a_pod_with_no_tokens_leaves(cluster: &Cluster) {
    let spinners = format!("for _ in $(seq $(nproc)); do ({SPIN}) & done; wait");
    let requesting = |limits, cpu| {
        let mut container = shell(&spinners, limits);
        container["resources"]["requests"] = json!({"cpu": cpu});
        container
    };
    let mut batch = cluster.pod("batch", requesting(tokens(20), "200m"));
    batch["metadata"]["annotations"] = json!({"ration.dev/borrow": "true"});
    cluster.run_steered(&batch);
    cluster.wait_for_event("batch", "InvalidAnnotation", "allow.borrow");
    let cgroup = cluster.cgroup("batch");
    assert_within(Group::measure([&cgroup], 2.0)[0], 10.0..=30.0);

    cluster.install("--set allow.borrow=true");
    wait_for(30.0, "a loan", || cluster.steered("batch")["cpu"]["reason"] == "borrowed");
    assert!(Group::measure([&cgroup], 3.0)[0] > 100.0);
    assert!(cluster.number("batch", "/borrowed_tokens") > 100.0);
    assert!(cluster.number("batch", "/queue_tokens") > -20.0);

    cluster.run(&cluster.pod("plain", requesting(json!({}), "1")));
    let plain = cluster.cgroup("plain");
    wait_for(30.0, "its neighbour runs", || plain.used() > 2.0);
    let [kept, taken] = Group::measure([&cgroup, &plain], 4.0);
    assert_within(kept, 12.0..=35.0);
    assert!(taken > 120.0, "{taken}");
}

pub fn spreading_parts_pods_that_arrive_together_but_not_a_pods_containers(cluster: &Cluster) {
    cluster.install("--set node.gpuPacking=spread");
    cluster.wait_for_allocatable("800", "16");
    let pod = |name| cluster.pod(name, shell(IDLE, with_slots(20, 1)));
    let gpu = |pod: &str, container: &str| {
        cluster.wait_for_phase(pod, &["Running"]);
        let env = cluster.kubectl(&format!("exec {pod} -c {container} -- env"));
        env.lines().find(|line| line.starts_with("NVIDIA_VISIBLE_DEVICES=GPU-")).unwrap().to_owned()
    };
    let both = json!({"apiVersion": "v1", "kind": "List", "items": [pod("one"), pod("other")]});
    cluster.apply(&both).succeeds();
    assert_ne!(gpu("one", "main"), gpu("other", "main"));

    let (mut pair, mut second) = (pod("pair"), shell(IDLE, with_slots(20, 1)));
    second["name"] = json!("second");
    pair["spec"]["containers"].as_array_mut().unwrap().push(second);
    cluster.run(&pair);
    assert_eq!(gpu("pair", "main"), gpu("pair", "second"));
}

pub fn observing_changes_nothing_and_shows_what_pods_need(cluster: &Cluster) {
    let mut load = cluster.load(
        "queue --seconds 600 --alloc-mib 5000 --kernel-us 20000 --sync-every 1 --pause-us 20000",
        json!({}),
    );
    load["resources"]["requests"] = json!({"cpu": "200m"});
    let mut watched = cluster.pod("watched", load);
    watched["metadata"]["labels"] = json!({"trial": "yes"});
    cluster.run(&watched);
    cluster.run(&cluster.pod("other", shell(IDLE, json!({}))));
    // An observing agent is not root, and the test driver's NVML needs its state.
    for file in fs::read_dir(cluster.driver.dir()).unwrap() {
        fs::set_permissions(file.unwrap().path(), Permissions::from_mode(0o777)).unwrap();
    }
    cluster.install("--set observe.enabled=true,observe.cgroupV1=true,observe.selector=trial=yes");

    let ask = |arguments: &str| {
        cluster.kubectl(&format!("-n ration exec daemonset/ration-agent -- ration {arguments}"))
    };
    let pods = || serde_json::from_str::<Vec<Value>>(&ask("get pods -o json")).unwrap();
    // NVML shows use in lumps and up to half a second late, so a mean over a few seconds still swings.
    wait_for(30.0, "six seconds of watching", || {
        pods().first().and_then(|pod| pod["age_seconds"].as_f64()) > Some(6.0)
    });
    let [pod] = &pods()[..] else { panic!("the selector was not applied") };
    // Half of a GPU costs 150, and 5,000 MiB take three slots of 2 GiB.
    assert_within(pod["needed_tokens"].as_f64().unwrap(), 120.0..=175.0);
    assert_eq!((&pod["needed_gpu_slots"], &pod["state"]), (&json!(3), &json!("observed")));
    assert!(ask("get pods").contains("NEEDS TOKENS"));

    assert!(cluster.cgroup("watched").limit().is_infinite());
    cluster.wait_for_allocatable("no", "0");
    let mounts = cluster
        .script("exec sh -c")
        .arg("grep /host/cgroup /proc/$(pgrep -f '^ration agent')/mounts")
        .succeeds();
    assert!(mounts.lines().all(|mount| mount.contains(" ro,")), "{mounts}");
}

pub fn kuscale_manifests_get_the_first_gpu(cluster: &Cluster) {
    cluster.install("--set kuscaleManifests=true,collector.enabled=false");
    cluster.run(
        &cluster.pod("old", cluster.load("queue --seconds 600", json!({"kuscale.com/token": 90}))),
    );
    assert_eq!(cluster.get("node test-node")["status"]["allocatable"]["kuscale.com/token"], "500");
    wait_for(10.0, "its GPU", || cluster.steered("old")["gpus"][0]["id"] == fake_cuda::gpu_uuid(0));
    sleep(3.0);
    assert_within(cluster.driver.true_share(3.0), 24.0..=33.0);

    cluster.install("--set observe.enabled=true");
    assert!(cluster.cgroup("old").limit().is_infinite(), "going over to observing frees the pods");
    for is_free in [false, true] {
        cluster.helm("rollback ration").succeeds();
        wait_for(60.0, "a rollback", || cluster.cgroup("old").limit().is_infinite() == is_free);
    }
}
