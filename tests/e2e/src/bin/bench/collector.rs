//! What a collector costs, with made-up agents on loopback.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ration_e2e::{
    Collector, FakeAgent, Outcome, cpu_seconds, later, made_up_report, mebibytes, public_dir,
};
use ration_proto::v1::ListPodsRequest;
use ration_proto::v1::agent_message::Message;
use ration_proto::v1::pod_service_client::PodServiceClient;

const PODS: usize = 30;
const QUERIES: usize = 400;
const QUERY_EVERY: Duration = Duration::from_millis(50);

/// What agents send. Released ones send whole reports.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Link {
    Whole,
    Changes,
    ChangesOverTls,
}

/// A node's first message, and two that lead from each other's report to their own. In each, one pod has
/// another reason for its limit, and so is sent whole. They are made ahead, to leave the cores to the collector.
fn messages(agent: &mut FakeAgent, node: usize, link: Link) -> [Message; 3] {
    [0, 1, 0].map(|second| {
        let mut report = later(made_up_report(node, PODS), second);
        report.pods[0].gpus[0].reason = ["demand", "budget"][second as usize].into();
        if link == Link::Whole { Message::Report(report) } else { agent.message_for(report) }
    })
}

/// Prints a collector's cost with this many nodes, and returns its cores and memory.
async fn measure(nodes: usize, link: Link) -> (f64, f64) {
    let dir = public_dir();
    let collector = if link == Link::ChangesOverTls {
        Collector::start_with_tls(dir.path())
    } else {
        Collector::start("--no-auth")
    };
    let (mut agents, mut bytes) = (tokio::task::JoinSet::new(), 0);
    for node in 0..nodes {
        let mut agent = FakeAgent::connect(&collector).await;
        let [first, turns @ ..] = messages(&mut agent, node, link);
        bytes = turns[0].encoded_len();
        agents.spawn(async move {
            tokio::time::sleep(Duration::from_secs_f64(fastrand::f64())).await;
            let mut interval = tokio::time::interval(Duration::from_secs(1));
            for message in std::iter::once(first).chain(turns.into_iter().cycle()) {
                interval.tick().await;
                agent.send_message(message).await;
            }
        });
    }
    tokio::time::sleep(Duration::from_secs(10)).await;

    let (mut client, pid) =
        (PodServiceClient::new(collector.connect().await), collector.process.0.id());
    let (start, before) = (Instant::now(), cpu_seconds(pid));
    let mut times = Vec::new();
    let mut interval = tokio::time::interval(QUERY_EVERY);
    for query in 0..QUERIES {
        interval.tick().await;
        let (request, asked) = (
            ListPodsRequest {
                namespace: format!("team-{}", query % 100),
                page_size: 5000,
                ..Default::default()
            },
            Instant::now(),
        );
        let pods = client.list_pods(request).await.unwrap().into_inner().pods;
        times.push(1000.0 * asked.elapsed().as_secs_f64());
        assert_eq!(pods.iter().filter(|pod| !pod.stale).count(), nodes * PODS / 100);
    }
    let (cores, memory) =
        ((cpu_seconds(pid) - before) / start.elapsed().as_secs_f64(), mebibytes(pid, "VmHWM"));
    times.sort_by(f64::total_cmp);
    let (median, p99) = (times[QUERIES / 2], times[QUERIES * 99 / 100]);
    println!(
        "  {nodes:4} nodes, {link:?}, {bytes} bytes a report: {cores:.3} cores, {memory:.0} MiB; a namespace query takes {median:.1} ms, and {p99:.1} ms at p99"
    );

    let (url, before) = (format!("{}/metrics", collector.url()), cpu_seconds(pid));
    let scrape = move || {
        let mut curl = Command::new("curl");
        curl.args(["-skf", "--noproxy", "*", "-o", "/dev/null", "-w", "%{size_download}", &url]);
        curl.succeeds().parse::<f64>().unwrap() / f64::from(1 << 20)
    };
    let start = Instant::now();
    let scrapes = [(); 2].map(|()| tokio::task::spawn_blocking(scrape.clone()));
    let mut size = 0.0;
    for scrape in scrapes {
        size = scrape.await.unwrap();
    }
    println!(
        "    two scrapes of {size:.0} MiB at once take {:.2} s, with {:.2} s of CPU in all, and a peak of {:.0} MiB",
        start.elapsed().as_secs_f64(),
        cpu_seconds(pid) - before,
        mebibytes(pid, "VmHWM")
    );
    agents.shutdown().await;
    (cores, memory)
}

pub fn scale() {
    println!(
        "made-up agents with {PODS} pods each report every second, beside 20 queries a second"
    );
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let runs = [
        (1000, Link::Whole),
        (1000, Link::Changes),
        (5000, Link::Changes),
        (5000, Link::ChangesOverTls),
    ];
    let [whole, small, large, secure] =
        runs.map(|(nodes, link)| runtime.block_on(measure(nodes, link)));
    for (what, this, that) in [
        ("whole reports", whole, small),
        ("5 times the nodes", large, small),
        ("streams over TLS", secure, large),
    ] {
        println!(
            "  {what} take {:.1} times the CPU and {:.1} times the memory",
            this.0 / that.0,
            this.1 / that.1
        );
    }
}
