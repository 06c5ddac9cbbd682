//! The metrics, rules and dashboard, against a real Prometheus.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use ration_e2e::*;
use serde_json::{Value, json};

use crate::limits::{report_with_odd_names, reported};

fn curl(url: &str) -> Command {
    let mut command = Command::new("curl");
    command.args(["--silent", "--fail", "--noproxy", "*", url]);
    command
}

#[test]
fn the_alert_rules_fire_when_they_should() {
    if have_programs(&["promtool"]) {
        for arguments in ["check rules alerts.yaml", "test rules alerts.test.yaml"] {
            Command::new("promtool")
                .args(arguments.split(' '))
                .current_dir(in_repository("deploy/monitoring"))
                .succeeds();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn prometheus_scrapes_both_and_every_dashboard_query_has_data() {
    if !have_root() || !have_programs(&["prometheus", "promtool", "curl"]) {
        return;
    }
    let (collector, driver, dir) = (Collector::start("--no-auth"), Driver::install(), public_dir());
    let (metrics, web) = (free_address(), free_address());
    let mut agent = Agent::prepare(&format!(
        "metrics.listen = '{metrics}'\ncollector.urls = ['{}']",
        collector.url()
    ));
    agent.launch(|command| _ = driver.serve(command));
    let _job = Running::start(
        &mut driver.load(agent.ration("run -q --name job --tokens 90 --"), "queue --seconds 120"),
    );
    let odd = reported(&collector, report_with_odd_names()).await;
    let reporting = tokio::spawn(async move {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            odd.send(report_with_odd_names()).await;
        }
    });

    let job = |name: &str, target: &str| json!({"job_name": name, "static_configs": [{"targets": [target]}]});
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job("agent", &metrics), job("collector", &collector.address)]});
    fs::write(dir.path().join("config"), config.to_string()).unwrap();
    let mut server = Command::new("prometheus");
    server.args([
        "--config.file=config",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={web}"),
    ]);
    let _server = Running::start(server.current_dir(&dir).stderr(Stdio::null()));
    let results = |expression: &str| {
        let output = curl(&format!("{web}/api/v1/query"))
            .arg("--data-urlencode")
            .arg(format!("query={expression}"))
            .output()
            .unwrap();
        serde_json::from_slice::<Value>(&output.stdout)
            .map_or(0, |answer| answer["data"]["result"].as_array().unwrap().len())
    };
    wait_for(60.0, "GPU use from both", || {
        results(r#"rate(ration_pod_usage_seconds_total{pod="job",resource="gpu"}[1m]) > 0.1"#) == 2
    });
    // One late scrape hides a target's series until the next.
    let has_data = |expression: &str| wait_for(20.0, expression, || results(expression) > 0);
    has_data(r#"ration_pod_queue_tokens{pod="quote\"back\\slash\nline"}"#);

    for address in [&metrics, &collector.address] {
        fs::write(dir.path().join("scraped"), curl(&format!("{address}/metrics")).succeeds())
            .unwrap();
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(dir.path().join("scraped")).unwrap())
            .succeeds();
    }
    // Plans need a cluster, whose checks ask for theirs.
    let queries = dashboard_queries();
    assert!(!queries.is_empty());
    queries
        .iter()
        .filter(|query| !query.contains("ration_plan_"))
        .for_each(|query| has_data(query));
    let rules = fs::read_to_string(in_repository("deploy/monitoring/alerts.yaml")).unwrap();
    for metric in rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("ration_"))
    {
        has_data(metric);
    }
    reporting.abort();
}
