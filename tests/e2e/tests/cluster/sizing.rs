//! `ration size --prometheus` on what a real Prometheus scrapes from kubelet's cAdvisor.

use ration_e2e::*;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::prometheus::Prometheus;

pub fn a_deployment_is_sized_from_cadvisors_series(cluster: &Cluster) {
    cluster.apply(&cluster.deployment("web", 1, shell(SPIN, json!({"cpu": "100m"})))).succeeds();
    let pki = cluster.dir.path().join("state/pki");
    let job = json!({
        "job_name": "cadvisor", "scheme": "https", "metrics_path": "/metrics/cadvisor", "scrape_interval": "2s",
        "tls_config": {"ca_file": pki.join("ca.crt"), "cert_file": pki.join("admin.crt"), "key_file": pki.join("admin.key")},
        "static_configs": [{"targets": ["10.244.0.1:10250"]}],
    });
    let _server = Prometheus::start(cluster, &[job]);

    let mut web = Value::Null;
    wait_for(180.0, "cAdvisor shows the pod at its limit", || {
        sleep(2.0);
        let line = format!("size --prometheus http://{PROMETHEUS} -n default --since 10m -o json");
        let printed = cluster.ration(&line).output().unwrap().stdout;
        let report: Value = serde_json::from_slice(&printed).unwrap_or_default();
        let mut all = report["workloads"].as_array().into_iter().flatten();
        web = all.find(|it| it["name"] == "web").cloned().unwrap_or_default();
        web["was_throttled"] == true && web["peak_cpu_percent"].as_f64() > Some(8.0)
    });
    // The pod's own cgroup has the same use again.
    assert_within(web["peak_cpu_percent"].as_f64().unwrap(), 8.0..=14.0);
}
