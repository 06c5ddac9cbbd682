//! Filters and pages, stated limits, and reports that are not what an agent would send.

use ration_e2e::*;
use ration_proto::v1::agent_message::Message;
use ration_proto::v1::pod_service_client::PodServiceClient;
use ration_proto::v1::{Changes, GetPodRequest, Report, WatchPodsRequest};
use tonic::Code;

/// Names that a shell, a terminal, Prometheus or a spreadsheet could take for more than text.
pub fn report_with_odd_names() -> Report {
    let mut report = made_up_report(0, 3);
    for (pod, name) in report.pods.iter_mut().zip([
        "=cmd|'x'!A0",
        "quote\"back\\slash\nline",
        "\u{1b}[2Jclear\u{9b}",
    ]) {
        (pod.name, pod.namespace) = (name.into(), name.into());
    }
    report
}

pub async fn reported(collector: &Collector, report: Report) -> FakeAgent {
    let (agent, name) = (FakeAgent::connect(collector).await, report.node.clone().unwrap().name);
    agent.send(report).await;
    wait_for(10.0, "the report", || collector.get("nodes").iter().any(|node| node["name"] == name));
    agent
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cli_filters_and_pages_as_kubectl_does() {
    let collector = Collector::start("--no-auth");
    let mut second = made_up_report(1, 100);
    second.pods[0].labels.insert("app".into(), "web".into());
    second.pods[1].namespace.clear();
    let _agents =
        [reported(&collector, made_up_report(0, 2400)).await, reported(&collector, second).await];
    let counts = ["", "-n team-7", "-n team-7 -A", "-l app!=trainer", "--node gpu-node-0001"]
        .map(|flags| collector.get(&format!("pods {flags}")).len());
    assert_eq!(counts, [2500, 26, 2500, 1, 100]);
    let name = "trainer-7d9f8b6c5d-0001-05";
    for arguments in [format!("team-5/{name}"), format!("{name} -n team-5")] {
        assert!(
            collector
                .ration(&format!("get pod {arguments} -o yaml"))
                .succeeds()
                .contains("namespace: team-5\n")
        );
    }
    assert!(collector.ration("get pods -l app=web -o wide").succeeds().contains(" gpu-node-0001 "));
    collector.ration("get pods -l a=b=c").is_refused("label selector");
    assert!(ration("completion bash").succeeds().contains("--all-namespaces"));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_past_a_limit_is_refused_and_harms_no_other_node() {
    let collector = Collector::start("--no-auth --max-nodes 2");
    let mut replaced = reported(&collector, made_up_report(0, 1)).await;
    let mut renamed = reported(&collector, made_up_report(1, 1)).await;
    let mut huge = made_up_report(1, 1);
    huge.pods[0].cgroup = "x".repeat(5 << 20);
    for (report, cause) in [
        (huge, "too large"),
        (made_up_report(1, 4097), "at most 4096 pods"),
        (made_up_report(2, 1), "its 2 nodes"),
        (Report::default(), "needs its node"),
    ] {
        let mut agent = FakeAgent::connect(&collector).await;
        agent.send(report).await;
        let refusal = agent.commands.message().await.unwrap_err();
        assert!(refusal.message().contains(cause), "{refusal}");
    }
    renamed.send(made_up_report(0, 5)).await;
    assert_eq!(renamed.commands.message().await.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(collector.get("pods").len(), 2);

    let _successor = reported(&collector, made_up_report(0, 3)).await;
    wait_for(5.0, "the successor's report", || collector.get("pods").len() == 4);
    replaced.send(made_up_report(0, 1)).await;
    assert_eq!(replaced.commands.message().await.unwrap_err().code(), Code::Aborted);
    let long = GetPodRequest { name: "x".repeat(100_000), ..Default::default() };
    assert_eq!(
        PodServiceClient::new(collector.connect().await).get_pod(long).await.unwrap_err().code(),
        Code::OutOfRange
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn watchers_that_stop_reading_hold_up_nobody_and_are_limited() {
    let collector = Collector::start("--no-auth");
    let agent = reported(&collector, made_up_report(0, 3000)).await;
    let watch = async |namespace: &str| {
        let request = WatchPodsRequest {
            interval_seconds: Some(0.1),
            namespace: namespace.into(),
            ..Default::default()
        };
        PodServiceClient::new(collector.connect().await)
            .watch_pods(request)
            .await
            .map(tonic::Response::into_inner)
    };
    // Each of their lists is over a megabyte, so their flow control is soon closed.
    let mut watches = vec![watch("").await.unwrap(), watch("").await.unwrap()];
    let mut reader = watch("team-0").await.unwrap();
    for _ in 0..15 {
        assert_eq!(reader.message().await.unwrap().unwrap().pods.len(), 30);
    }
    agent.send(made_up_report(0, 1)).await;
    while reader.message().await.unwrap().unwrap().pods.len() != 1 {}

    let _more = [
        reported(&collector, made_up_report(1, 2500)).await,
        reported(&collector, made_up_report(2, 2500)).await,
    ];
    let too_wide = watch("").await.unwrap().message().await.unwrap_err();
    assert!(too_wide.message().contains("at most 5000 pods"));
    sleep(0.2);

    while watches.len() < 255 {
        watches.push(watch("none").await.unwrap());
    }
    assert_eq!(watch("none").await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test(flavor = "multi_thread")]
async fn odd_names_stay_text() {
    let collector = Collector::start("--no-auth");
    let _agent = reported(&collector, report_with_odd_names()).await;
    for arguments in ["get pods -o wide", "usage --by pod", "usage --by pod -o csv"] {
        let printed = collector.ration(arguments).succeeds();
        assert!(
            printed.lines().count() == 4
                && !printed.contains(|c: char| c.is_control() && c != '\n'),
            "{printed:?}"
        );
    }
    assert!(
        collector
            .ration("usage --by pod -o csv")
            .succeeds()
            .contains("\n'=cmd|'x'!A0,'=cmd|'x'!A0,900000,")
    );
    for format in ["json", "yaml"] {
        assert!(
            !collector
                .ration(&format!("get pods -o {format}"))
                .succeeds()
                .contains(['\u{1b}', '\u{9b}'])
        );
    }
    assert_eq!(collector.get("pods")[0]["name"], "\u{1b}[2Jclear\u{9b}");
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_give_what_whole_reports_do_and_those_from_nowhere_are_refused() {
    let collectors = [(); 2].map(|()| Collector::start("--no-auth"));
    let (released, mut agent) =
        (FakeAgent::connect(&collectors[0]).await, FakeAgent::connect(&collectors[1]).await);
    let shown = |collector: &Collector| {
        let mut pods = collector.get("pods");
        pods.iter_mut().for_each(|pod| _ = pod["stale"].take());
        pods
    };
    for (second, pods) in [(0, 3), (1, 3), (2, 5), (3, 2)] {
        let mut report = later(made_up_report(0, pods), second);
        report.pods[1].state = format!("state {}", second / 2);
        let message = agent.message_for(report.clone());
        assert_eq!(matches!(message, Message::Changes(_)), second > 0);
        agent.send_message(message).await;
        released.send(report).await;
        let is_new =
            |it: &Collector| shown(it).first().is_some_and(|pod| pod["memory_bytes"] == second);
        wait_for(10.0, "both have it", || collectors.iter().all(is_new));
        assert_eq!(
            (shown(&collectors[1]), &collectors[1].get("nodes")[0]["pods"]),
            (shown(&collectors[0]), &pods.into())
        );
    }
    let odd = Message::Changes(Changes { gone: vec![7], ..Default::default() });
    for (mut agent, cause) in [
        (agent, "do not follow"),
        (FakeAgent::connect(&collectors[1]).await, "starts with a whole report"),
    ] {
        agent.send_message(odd.clone()).await;
        assert!(agent.commands.message().await.unwrap_err().message().contains(cause));
    }
    assert_eq!(shown(&collectors[1]), shown(&collectors[0]));

    let (mut agent, mut report) = (FakeAgent::connect(&collectors[1]).await, made_up_report(1, 2));
    for pod in 0..2 {
        report.pods[pod].cgroup = "x".repeat(3 << 20);
        let message = agent.message_for(report.clone());
        agent.send_message(message).await;
    }
    assert!(agent.commands.message().await.unwrap_err().message().contains("of 4 MiB in all"));
}
