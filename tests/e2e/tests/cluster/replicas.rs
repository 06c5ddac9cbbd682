//! Scaling real workloads, with short waits.

use std::fs;
use std::io::Write;
use std::time::Instant;

use ration_e2e::*;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::collector::COLLECTORS;

/// Annotations are `name=value,…`, without their prefix.
fn workload(
    cluster: &Cluster,
    kind: &str,
    name: &str,
    annotations: &str,
    container: Value,
) -> Value {
    let annotations = format!("autoscale=true,grow-after=3s,shrink-after=4s,{annotations}");
    let pairs = annotations.split(',').filter_map(|pair| pair.split_once('='));
    let annotations: Value =
        pairs.map(|(name, value)| (format!("ration.dev/{name}"), value)).collect();
    let mut pod = cluster.pod(name, container)["spec"].take();
    pod["restartPolicy"] = json!("Always");
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    let spec =
        json!({"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}, "spec": spec})
}

fn count(cluster: &Cluster, workload: &str) -> u64 {
    cluster.get(workload)["spec"]["replicas"].as_u64().unwrap()
}

/// The messages of an object's Events of any type with this reason, oldest first.
pub fn notes(cluster: &Cluster, name: &str, reason: &str) -> Vec<String> {
    let events =
        cluster.get(&format!("events --field-selector involvedObject.name={name},reason={reason}"));
    let mut events = events["items"].as_array().unwrap().clone();
    events.sort_by_key(|event| event["eventTime"].to_string());
    events.iter().map(|event| event["message"].as_str().unwrap().to_owned()).collect()
}

/// Both replicas' metrics.
pub fn scrape(cluster: &Cluster) -> String {
    let token = cluster.kubectl("create token ration-reader -n ration");
    let from = |pod: &Value| {
        let url = format!("https://{}:7470/metrics", pod["status"]["podIP"].as_str().unwrap());
        cluster
            .script(&format!("exec curl -sk {url} -H"))
            .arg(format!("Authorization: Bearer {}", token.trim()))
            .succeeds()
    };
    cluster.get(COLLECTORS)["items"].as_array().unwrap().iter().map(from).collect()
}

fn holder(cluster: &Cluster) -> String {
    let lease = cluster.get("-n ration lease ration-collector");
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned()
}

pub fn wait_for_a_primary(cluster: &Cluster) {
    cluster.kubectl("-n ration rollout status deployment/ration-collector --timeout 90s");
    wait_for(20.0, "a primary", || !holder(cluster).is_empty());
}

/// Sends the primary a signal, does `meanwhile`, and waits for another. Returns the old one's container.
pub fn hand_over(cluster: &Cluster, signal: &str, meanwhile: impl FnOnce()) -> String {
    let old = holder(cluster);
    let pod = cluster.get(&format!("-n ration pod {}", old.split('_').next().unwrap()));
    let id = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
    let id = id.trim_start_matches("containerd://").to_owned();
    cluster.script(&format!("exec ctr task kill -s {signal} {id}")).succeeds();
    let start = Instant::now();
    meanwhile();
    wait_for(20.0 - start.elapsed().as_secs_f64(), "another primary", || {
        sleep(0.3);
        holder(cluster) != old
    });
    let _ = writeln!(std::io::stderr(), "  handed over {:.1?} after {signal}", start.elapsed());
    id
}

pub fn a_starved_deployment_grows_and_shrinks_through_two_handovers(cluster: &Cluster) {
    let work = cluster.driver.dir().join("work");
    fs::write(&work, "").unwrap();
    let mut container = shell("while [ -e /driver/work ]; do :; done; exec sleep 3600", tokens(10));
    container["volumeMounts"] = json!([{"name": "driver", "mountPath": "/driver"}]);
    container["resources"]["requests"] = json!({"cpu": "100m"});
    let web = workload(cluster, "Deployment", "web", "max-replicas=3", container);
    let reaches = |replicas| {
        wait_for(40.0, &format!("{replicas} replicas"), || {
            sleep(0.3);
            count(cluster, "deployment web") == replicas
        });
    };
    wait_for_a_primary(cluster);
    cluster.apply(&web).succeeds();
    let first_version = cluster.get("deployment web")["metadata"]["resourceVersion"].take();
    reaches(2);
    wait_for(5.0, "the Event", || notes(cluster, "web", "Scaled").len() == 1);
    hand_over(cluster, "SIGKILL", || ());
    reaches(3);
    cluster.kubectl("rollout status deployment/web --timeout 60s");
    sleep(5.0);
    assert_eq!(count(cluster, "deployment web"), 3);

    // A frozen primary wakes up with what it knew before, and must not act on that.
    let frozen = hand_over(cluster, "SIGSTOP", || fs::remove_file(&work).unwrap());
    reaches(2);
    cluster.script(&format!("exec ctr task kill -s SIGCONT {frozen}")).succeeds();
    reaches(1);
    wait_for(5.0, "the Events", || notes(cluster, "web", "Scaled").len() >= 4);
    let said = notes(cluster, "web", "Scaled");
    let steps: Vec<_> =
        said.iter().map(|note| note.split(": token demand is ").next().unwrap()).collect();
    assert_eq!(
        steps,
        ["1 to 2", "2 to 3", "3 to 2", "2 to 1"].map(|step| format!("Scaled from {step}"))
    );
    assert_eq!(cluster.get("deployment web")["metadata"]["generation"], 5, "one write for each");
    assert_eq!(scrape(cluster).matches("\nration_collector_primary{} 1\n").count(), 1);

    // What the second of two primaries would send.
    let metadata = json!({"name": "web", "resourceVersion": first_version});
    let late = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata, "spec": {"replicas": 2}});
    let file = cluster.dir.path().join("scale.json");
    fs::write(&file, late.to_string()).unwrap();
    let put =
        "exec kubectl replace --raw /apis/apps/v1/namespaces/default/deployments/web/scale -f";
    cluster.script(put).arg(file).is_refused("the object has been modified");
}

pub fn bounds_memory_dry_runs_mistakes_and_hpas(cluster: &Cluster) {
    wait_for_a_primary(cluster);
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "has-hpa"});
    let hpa = json!({"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "hpa"}, "spec": {"maxReplicas": 5, "scaleTargetRef": target}});
    let hoard = "x=$(head -c 12000000 /dev/zero | tr '\\0' x); sleep 3600; echo \"$x\"";
    let hoard = shell(hoard, json!({"ration.dev/token": 100, "memory": "64Mi"}));
    let by_memory = "max-replicas=2,demand-high=1000,memory-low=5,memory-high=15";
    let mut items = vec![hpa, workload(cluster, "StatefulSet", "hoarder", by_memory, hoard)];
    let left_alone = [
        ("has-hpa", "min-replicas=2,max-replicas=2"),
        ("off", "min-replicas=2,max-replicas=2,autoscale=false"),
        ("dry", "min-replicas=2,max-replicas=2,autoscale=dry-run"),
        ("upside-down", "min-replicas=3,max-replicas=2"),
        ("greedy", "min-replicas=many,max-replicas=101"),
    ];
    for (name, annotations) in
        left_alone.into_iter().chain([("few", "min-replicas=2,max-replicas=2")])
    {
        let mut one = workload(cluster, "Deployment", name, annotations, shell(IDLE, tokens(5)));
        // Bounds need no running pod.
        if name != "has-hpa" {
            one["spec"]["template"]["spec"]["nodeSelector"] = json!({"nowhere": "yes"});
        }
        items.push(one);
    }
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items})).succeeds();

    for (name, reason, text) in [
        ("few", "Scaled", "Scaled from 1 to 2: the bounds are 2 to 2"),
        ("hoarder", "Scaled", "Scaled from 1 to 2: memory is "),
        ("dry", "WouldScale", "Would scale from 1 to 2: the bounds are 2 to 2"),
    ] {
        wait_for(40.0, text, || {
            notes(cluster, name, reason).iter().any(|note| note.starts_with(text))
        });
    }
    cluster.wait_for_event("has-hpa", "LeftToHpa", "a HorizontalPodAutoscaler targets it");
    cluster.wait_for_event("upside-down", "InvalidAnnotation", "min-replicas (3) is above");
    cluster.wait_for_event(
        "greedy",
        "InvalidAnnotation",
        "not \"many\"; ration.dev/max-replicas must be a whole number from 1 to 100",
    );
    assert_eq!(["deployment few", "statefulset hoarder"].map(|name| count(cluster, name)), [2, 2]);
    assert_eq!(left_alone.map(|(name, _)| count(cluster, &format!("deployment {name}"))), [1; 5]);
    assert!(notes(cluster, "off", "InvalidAnnotation").is_empty());
    let series = r#"ration_workload_demand_ratio{namespace="default",kind="Deployment",workload="has-hpa"} "#;
    wait_for(20.0, "the signal for the HPA", || scrape(cluster).contains(series));
}
