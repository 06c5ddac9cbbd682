//! The chart's scheduler with the extender. A choice needs several nodes, so three are made up: Node
//! objects with no kubelet, for which grpcurl reports.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use ration_e2e::*;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::collector::{COLLECTORS, call, laptop};
use crate::replicas::{notes, scrape};

/// Each node's name, cores, cores in use and GiB of memory available. The scheduler's own spreading
/// likes the large ones best.
const NODES: [(&str, u64, u64, u64); 3] =
    [("busy", 64, 63, 60), ("full", 64, 0, 0), ("small", 2, 0, 60)];

/// Runs the test bed's kube-scheduler as the chart's. The test bed has no DNS.
fn start_scheduler(cluster: &Cluster) {
    let dir = cluster.dir.path().display();
    let script = format!(
        "install -D -t {dir}/scheduler/bin \"$(command -v kube-scheduler)\" && \
         install -D -t {dir}/scheduler/lib64 /lib64/ld-linux-x86-64.so.2 && \
         {} pack localhost/scheduler:test {dir}/scheduler | ctr images import -",
        in_repository("tests/testbed/cluster.sh").display()
    );
    cluster.script("exec sh -c").arg(script).succeeds();
    let flags = "--set scheduler.enabled=true,scheduler.image=localhost/scheduler:test";
    cluster
        .helm(&format!("upgrade --reuse-values {flags} ration"))
        .arg(in_repository("deploy/helm/ration"))
        .succeeds();
    let ip = cluster.get("-n ration service ration-extender")["spec"]["clusterIP"].clone();
    let aliases = json!([{"ip": ip, "hostnames": ["ration-extender.ration.svc"]}]);
    let patch = json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}, "template": {"spec": {"hostAliases": aliases}}}});
    cluster.patch("-n ration deployment ration-scheduler", patch);
    cluster.kubectl("-n ration rollout status deployment/ration-scheduler --timeout 90s");
}

/// Creates a node, and reports for it to each replica until what is returned is dropped.
fn make_up(cluster: &Cluster, (name, cores, used, gib): (&str, u64, u64, u64)) -> Vec<Running> {
    let room =
        json!({"cpu": cores, "memory": "64Gi", "pods": 100, "ration.dev/token": 100 * cores});
    let metadata = json!({"name": name, "labels": {"made-up": name}});
    let status = json!({"capacity": room, "allocatable": room});
    cluster
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}))
        .succeeds();
    let token = cluster.kubectl(&format!(
        "create token ration-agent -n ration --audience ration.dev --bound-object-kind Node --bound-object-name {name}"
    ));
    let node = json!({"name": name, "tokens": 100 * cores, "cpuPercent": 100 * cores, "cpuUsagePercent": 100 * used, "memoryAvailableBytes": gib << 30});
    let (report, ca) = (json!({"report": {"node": node}}), cluster.dir.path().join("collector-ca"));
    let report_to = |pod: &Value| {
        let mut grpcurl = cluster.script(&format!(
            "exec grpcurl -d @ -cacert {} -servername ration-collector.ration.svc -H",
            ca.display()
        ));
        grpcurl.arg(format!("authorization: Bearer {}", token.trim()));
        grpcurl.arg(format!("{}:7470", pod["status"]["podIP"].as_str().unwrap()));
        grpcurl
            .arg("ration.v1.CollectorService/Report")
            .stdin(Stdio::piped())
            .stderr(Stdio::null());
        let mut running = Running::start(&mut grpcurl);
        let (mut input, report) = (running.0.stdin.take().unwrap(), report.clone());
        std::thread::spawn(move || {
            while writeln!(input, "{report}").is_ok() {
                sleep(0.5);
            }
        });
        running
    };
    cluster.get(COLLECTORS)["items"].as_array().unwrap().iter().map(report_to).collect()
}

/// Creates a pod that may go to these nodes.
fn submit(cluster: &Cluster, name: &str, scheduler: &str, nodes: &[&str]) {
    let mut pod = cluster.pod(name, shell(IDLE, tokens(50)));
    let term = json!({"matchExpressions": [{"key": "made-up", "operator": "In", "values": nodes}]});
    let spec = &mut pod["spec"];
    spec["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    spec["containers"][0]["resources"]["requests"] = json!({"cpu": "500m"});
    spec["tolerations"] = json!([{"operator": "Exists"}]);
    spec["terminationGracePeriodSeconds"] = json!(0);
    spec["schedulerName"] = json!(scheduler);
    cluster.apply(&pod).succeeds();
}

fn node_of(cluster: &Cluster, pod: &str) -> String {
    let node =
        || cluster.get(&format!("pod {pod}"))["spec"]["nodeName"].as_str().map(str::to_owned);
    wait_for(60.0, &format!("{pod} has a node"), || node().is_some());
    node().unwrap()
}

pub fn the_scheduler_consults_the_extender_and_does_without_it(cluster: &Cluster) {
    start_scheduler(cluster);
    cluster.kubectl("-n ration rollout status deployment/ration-collector --timeout 90s");
    let ca = cluster.get("-n ration configmap ration-ca")["data"]["ca.crt"].clone();
    fs::write(cluster.dir.path().join("collector-ca"), ca.as_str().unwrap()).unwrap();
    let reporters = NODES.map(|node| make_up(cluster, node));
    let reader = cluster.kubectl("create token ration-reader -n ration --audience ration.dev");
    wait_for(20.0, "each replica ranks every node", || {
        let answers = call(cluster, &reader, "PlacementService/RankNodes", &json!({"tokens": 50}));
        let has_all =
            |answer: &String| NODES.iter().all(|node| answer.contains(&format!("{:?}", node.0)));
        answers.len() == 2 && answers.iter().all(has_all)
    });

    let all = NODES.map(|(name, ..)| name);
    submit(cluster, "advised", "ration", &all);
    assert_eq!(node_of(cluster, "advised"), "small");
    submit(cluster, "unadvised", "default-scheduler", &all);
    assert_ne!(node_of(cluster, "unadvised"), "small");
    wait_for(20.0, "the reason", || {
        notes(cluster, "advised", "Placed").iter().any(|note| {
            note.starts_with("Placed on small, which scores 94 of 100: 2.0 cores to spare")
        })
    });
    assert!(scrape(cluster).contains("ration_extender_requests_total{verb=\"prioritize\"} 1\n"));
    // No report will ever show that pod.
    let refused = laptop(cluster, "admin", "place --tokens 200").succeeds();
    assert!(refused.contains("only 150 tokens are free"), "{refused}");
    submit(cluster, "refused", "ration", &["full"]);
    cluster.wait_for_event(
        "refused",
        "FailedScheduling",
        "1 node(s) had too little memory really free",
    );

    let ip = cluster.get("-n ration service ration-extender")["spec"]["clusterIP"].clone();
    let stranger = cluster
        .script(&format!("exec curl -sSk -d {{}} https://{}:7472/filter", ip.as_str().unwrap()))
        .output()
        .unwrap();
    assert!(stranger.stdout.is_empty() && stranger.status.code() != Some(7), "{stranger:?}");

    cluster.kubectl("-n ration scale deployment ration-collector --replicas 0");
    cluster.kubectl(&format!("wait --for delete {COLLECTORS} --timeout 30s"));
    drop(reporters);
    submit(cluster, "unhindered", "ration", &["full"]);
    assert_eq!(node_of(cluster, "unhindered"), "full");
    let lease = cluster.get("-n ration lease ration-collector");
    assert!(lease["spec"]["holderIdentity"].is_null(), "it was not handed back: {lease}");

    cluster.kubectl("-n ration scale deployment ration-collector --replicas 2");
    cluster.kubectl("-n ration delete deployment ration-scheduler");
    cluster.kubectl("delete nodes -l made-up");
}
