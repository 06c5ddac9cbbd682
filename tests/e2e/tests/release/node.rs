//! A collector that hears of every field, both set and left out.

use std::time::Duration;

use ration_e2e::*;
use ration_proto::v1;

fn full_report() -> v1::Report {
    let mut report = made_up_report(0, 1);
    let node = report.node.as_mut().unwrap();
    (node.cpu_percent, node.cpu_price, node.gpu_price) = (6400.0, 1.0, 3.0);
    (node.memory_bytes, node.memory_available_bytes) = (1 << 38, 1 << 37);
    for gpu in &mut node.gpus {
        (gpu.slots, gpu.free_slots) = (8, 8);
        (gpu.memory_bytes, gpu.memory_free_bytes) = (Some(1 << 34), Some(1 << 33));
    }
    let pod = &mut report.pods[0];
    (pod.memory_bytes, pod.end_time_unix_seconds) = (Some(1 << 30), Some(1e9));
    pod.problems.push("something".into());
    report
}

/// Its problem also keeps it out of `place`.
fn bare_report() -> v1::Report {
    let node = v1::Node {
        name: "bare".into(),
        gpus: vec![v1::Gpu::default()],
        problems: vec!["something".into()],
        ..Default::default()
    };
    let pod = |name: &str, resource: Option<v1::Resource>| v1::Pod {
        name: name.into(),
        node: "bare".into(),
        cpu: resource.clone(),
        gpus: resource.into_iter().collect(),
        ..Default::default()
    };
    let pods = vec![pod("waiting", None), pod("bare", Some(v1::Resource::default()))];
    v1::Report { node: Some(node), pods, ended: None }
}

/// Calls `check` while both nodes keep reporting.
pub fn with_collector(check: impl FnOnce(&Collector)) {
    let collector = Collector::start("--no-auth");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for report in [full_report(), bare_report()] {
        let agent = runtime.block_on(FakeAgent::connect(&collector));
        runtime.spawn(async move {
            let mut turns = tokio::time::interval(Duration::from_secs(1));
            loop {
                turns.tick().await;
                agent.send(report.clone()).await;
            }
        });
    }
    wait_for(20.0, "both nodes", || {
        let printed = collector.ration("get nodes -o json").succeeds();
        serde_json::from_str::<Vec<serde_json::Value>>(&printed).unwrap().len() == 2
    });
    check(&collector);
}
