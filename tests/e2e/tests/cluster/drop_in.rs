//! Workloads that were not written for Ration, in a namespace with its label.

use std::fs;

use ration_e2e::*;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::collector::laptop;
use crate::replicas::scrape;

pub fn label(cluster: &Cluster, mode: &str) {
    cluster.kubectl(&format!("label --overwrite namespace default ration.dev/mode{mode}"));
}

/// The one pod of a Deployment, once it runs.
pub fn pod_of(cluster: &Cluster, app: &str) -> (String, Value) {
    wait_for(60.0, "one pod runs", || cluster.phases(app) == ["Running"]);
    let pod = cluster.items(&format!("pods -l app={app}")).remove(0);
    (pod["metadata"]["name"].as_str().unwrap().to_owned(), pod)
}

/// What the API server would store for a pod with these limits: its limits, and any warning.
fn admitted(cluster: &Cluster, limits: Value) -> (Value, String) {
    let output = cluster
        .apply(&cluster.pod("probe", shell(IDLE, limits)))
        .args(["--dry-run=server", "-o", "json"])
        .output()
        .unwrap();
    let mut pod: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    (
        pod["spec"]["containers"][0]["resources"]["limits"].take(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

pub fn steer(cluster: &Cluster) {
    cluster.kubectl("-n ration rollout status deployment/ration-collector --timeout 90s");
    label(cluster, "=steer");
    wait_for(30.0, "the webhook", || {
        admitted(cluster, json!({"cpu": "1"})).0 == json!({"ration.dev/token": "100"})
    });
}

pub fn observing_a_namespace_changes_nothing_and_tells_gains_from_costs(cluster: &Cluster) {
    let mut unlimited = shell(SPIN, json!({}));
    unlimited["resources"]["requests"] = json!({"cpu": "10m"});
    let bursty = "while :; do timeout 1 sh -c 'while :; do :; done'; sleep 2; done";
    let mut on_gpu =
        cluster.load("queue --seconds 600 --alloc-mib 5000 --kernel-us 20000", json!({}));
    on_gpu["resources"] = json!({});
    for (name, container) in
        [("limited", shell(bursty, json!({"cpu": "50m"}))), ("open", unlimited), ("gpu", on_gpu)]
    {
        cluster.apply(&cluster.deployment(name, 1, container)).succeeds();
    }
    let state = || {
        ["limited", "open"].map(|app| {
            let (name, pod) = pod_of(cluster, app);
            let cgroup = cluster.cgroup(&name);
            let settings = ["cfs_quota_us", "cfs_period_us", "cfs_burst_us", "shares", "idle"];
            let files = settings
                .map(|file| fs::read_to_string(cgroup.dir().join(format!("cpu.{file}"))).ok());
            (files, pod["metadata"]["annotations"].clone(), pod["spec"].clone())
        })
    };
    let before = state();
    label(cluster, "=observe");
    let trials = || {
        serde_json::from_str::<Vec<Value>>(
            &laptop(cluster, "admin", "get trials -o json").succeeds(),
        )
        .unwrap()
    };
    wait_for(60.0, "six seconds of watching", || {
        trials().iter().filter(|it| it["watched_seconds"].as_f64() > Some(6.0)).count() == 3
    });
    let [gpu, limited, open] = &trials()[..] else { panic!() };
    assert_eq!(
        (&gpu["needed_gpu_slots"], &limited["tokens"], &open["tokens"]),
        (&json!(3), &json!(5.0), &json!(2.0))
    );
    assert!(
        limited["throttled_seconds"].as_f64() > Some(0.5) && open["throttled_seconds"] == 0.0,
        "{limited} {open}"
    );
    let table = laptop(cluster, "admin", "get trials").succeeds();
    let verdicts = ["left alone: a container has no CPU request or limit", "faster", "slower"];
    assert!(
        table.lines().skip(1).zip(verdicts).all(|(line, verdict)| line.ends_with(verdict)),
        "{table}"
    );
    assert!(scrape(cluster).contains(r#"ration_trial_tokens{node="test-node",namespace="default",kind="Deployment",workload="open"} 2"#));

    let name = pod_of(cluster, "open").0;
    assert_eq!(cluster.steered(&name)["state"], "observed");
    assert!(cluster.ration(&format!("explain {name}")).succeeds().contains("is only observed"));
    assert_eq!(state(), before);
    assert_eq!(admitted(cluster, json!({"cpu": "1"})).0, json!({"cpu": "1"}));
    assert!(!cluster.script("exec cat /var/lib/ration/state.json").succeeds().contains(&name));
    assert!(!cluster.kubectl("get events -o json").contains("ration.dev/agent"));
    cluster.wait_for_allocatable("800", "16");
    label(cluster, "-");
    wait_for(30.0, "the trial ends", || trials().is_empty() && cluster.steered(&name).is_null());
}

pub fn steering_a_namespace_converts_new_pods_until_the_label_goes(cluster: &Cluster) {
    steer(cluster);
    let stock = cluster.deployment("web", 1, shell(IDLE, json!({"cpu": "250m"})));
    cluster.apply(&stock).succeeds();
    let resources = |pod: &Value| pod["spec"]["containers"][0]["resources"].clone();
    let (name, pod) = pod_of(cluster, "web");
    assert_eq!(resources(&pod)["limits"], json!({"ration.dev/token": "25"}));
    let kept: Value = serde_json::from_str(
        pod["metadata"]["annotations"]["ration.dev/converted-from"].as_str().unwrap(),
    )
    .unwrap();
    assert_eq!(
        resources(&cluster.get("deployment web")["spec"]["template"]),
        resources(&stock["spec"]["template"])
    );
    let cgroup = cluster.cgroup(&name);
    wait_for(30.0, "it may burst", || cgroup.has_saved(25.0));
    assert!(
        cluster.events(&name, "InvalidAnnotation").is_empty()
            && cluster.events(&name, "CpuLeftAlone").is_empty()
    );

    assert!(admitted(cluster, json!({"cpu": "64"})).1.contains("sells 6400 tokens"));
    let flood = cluster.dir.path().join("flood.json");
    fs::write(&flood, json!({"request": {"uid": "u", "namespace": "default", "object": {"spec": {"containers": vec![json!({}); 20_000]}}}}).to_string()).unwrap();
    let service = cluster.get("-n ration service ration-webhook")["spec"]["clusterIP"].take();
    let mut curl = cluster.script(&format!(
        "exec curl -sk -d @{} https://{}/convert",
        flood.display(),
        service.as_str().unwrap()
    ));
    assert!(curl.succeeds().contains("more than 10000 objects"));
    let range = json!({"limits": [{"type": "Container", "max": {"cpu": "2"}}]});
    for (kind, spec) in
        [("LimitRange", range), ("ResourceQuota", json!({"hard": {"limits.cpu": "4"}}))]
    {
        cluster.apply(&json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "rule"}, "spec": spec})).succeeds();
        wait_for(30.0, "pods are left alone", || {
            let (limits, warning) = admitted(cluster, json!({"cpu": "1"}));
            limits == json!({"cpu": "1"}) && warning.contains(kind)
        });
        let doctor = laptop(cluster, "admin", "doctor --cluster").output().unwrap();
        assert!(
            !doctor.status.success()
                && String::from_utf8_lossy(&doctor.stdout).contains(&format!("the {kind} rule"))
        );
        cluster.kubectl(&format!("delete {kind} rule"));
    }

    label(cluster, "-");
    cluster.kubectl(&format!("delete pod {name}"));
    assert_eq!(resources(&pod_of(cluster, "web").1), kept["main"]);
}

pub fn a_steered_namespace_may_share_nvidias_gpus(cluster: &Cluster) {
    cluster.install("--set dropIn.gpus=true,shimDir=/var/lib/elsewhere");
    steer(cluster);
    cluster.kubectl("annotate namespace default ration.dev/gpu-share=25%");
    let asked = json!({"nvidia.com/gpu": 1, "cpu": "500m"});
    wait_for(30.0, "the share", || {
        admitted(cluster, asked.clone()).0
            == json!({"ration.dev/token": "125", "ration.dev/gpu-slot": "2"})
    });
    cluster.run(&cluster.pod("job", cluster.load("info", asked)));
    let card = fake_cuda::GPU_MEMORY - fake_cuda::RESERVED_MEMORY;
    assert_eq!(cluster.report("job")["devices"][0]["memory_total"], card / 4);
    cluster.script("exec test -e /var/lib/elsewhere/libgemini_shim.so").succeeds();
    cluster.kubectl("annotate namespace default ration.dev/gpu-share-");
    cluster.install("");
}
