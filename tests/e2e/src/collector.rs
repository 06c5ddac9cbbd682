//! A real `ration collector` on loopback, and agents that only pretend.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use ration_api::changes::Told;
use ration_api::{Bearer, ClientTls, Connection, dial_tcp};
use ration_proto::v1::agent_message::Message;
use ration_proto::v1::collector_service_client::CollectorServiceClient;
use ration_proto::v1::{self, AgentMessage};
use tempfile::NamedTempFile;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::{Outcome, Running, certify, free_address, ration, wait_for};

/// A collector that is stopped when dropped.
pub struct Collector {
    /// Its process.
    pub process: Running,
    /// Where it listens.
    pub address: String,
    log: NamedTempFile,
    tls: Option<ClientTls>,
}

impl Collector {
    /// Starts one with these flags.
    pub fn start(flags: &str) -> Self {
        Self::start_at(free_address(), flags)
    }

    /// The same, on a given address.
    pub fn start_at(address: String, flags: &str) -> Self {
        let log = NamedTempFile::new().unwrap();
        let process = Running::start(
            ration(&format!("collector --listen {address} {flags}"))
                .stderr(File::create(&log).unwrap()),
        );
        wait_for(20.0, "the collector listens", || TcpStream::connect(&address).is_ok());
        Self { process, address, log, tls: None }
    }

    /// Starts one that anyone may call over TLS, with certificates that it makes in `dir`.
    pub fn start_with_tls(dir: &Path) -> Self {
        certify(dir, "ca", "/CN=authority", None);
        certify(dir, "server", "/CN=collector", Some("ca"));
        let flags =
            format!("--no-auth --tls-cert {0}/server.crt --tls-key {0}/server.key", dir.display());
        Self {
            tls: Some(ClientTls::from_files("127.0.0.1", &dir.join("ca.crt"), None).unwrap()),
            ..Self::start(&flags)
        }
    }

    /// Its URL, if it has no TLS but that of [`Self::start_with_tls`].
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// What it has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// A `ration` command that talks to it.
    pub fn ration(&self, arguments: &str) -> Command {
        ration(&format!("--server {} {arguments}", self.url()))
    }

    /// What `ration get` shows as JSON.
    pub fn get(&self, what: &str) -> Vec<serde_json::Value> {
        serde_json::from_str(&self.ration(&format!("get {what} -o json")).succeeds()).unwrap()
    }

    /// A new connection to it.
    pub async fn connect(&self) -> Connection {
        dial_tcp(&self.address, self.tls.as_ref(), Bearer::default()).await.unwrap()
    }
}

/// A stream to a collector that sends what it is told to.
pub struct FakeAgent {
    outbox: mpsc::Sender<AgentMessage>,
    /// What the collector sends back.
    pub commands: tonic::Streaming<v1::Command>,
    told: Told,
}

impl FakeAgent {
    /// Opens a stream on a connection of its own.
    pub async fn connect(collector: &Collector) -> Self {
        let (outbox, messages) = mpsc::channel(1);
        let mut client = CollectorServiceClient::new(collector.connect().await);
        let (headers, commands, _) =
            client.report(ReceiverStream::new(messages)).await.unwrap().into_parts();
        Self { outbox, commands, told: Told::nothing(&headers) }
    }

    /// Sends a whole report, as released agents do.
    pub async fn send(&self, report: v1::Report) {
        self.send_message(Message::Report(report)).await;
    }

    /// What an agent of today would send of a report.
    pub fn message_for(&mut self, report: v1::Report) -> Message {
        self.told.next(report)
    }

    /// Sends anything.
    pub async fn send_message(&self, message: Message) {
        self.outbox.send(AgentMessage { message: Some(message) }).await.unwrap();
    }
}

/// A report as full as a real node's, whose pods are spread over 100 namespaces.
pub fn made_up_report(node: usize, pods: usize) -> v1::Report {
    let name = format!("gpu-node-{node:04}");
    let resource = |id: &str, backend: &str| v1::Resource {
        borrowed_seconds: 0.0,
        index: None,
        outside_percent: 0.0,
        id: id.into(),
        backend: backend.into(),
        reason: "demand".into(),
        price: 1.0,
        usage_percent: 41.5,
        demand_percent: 43.5,
        limit_percent: 46.5,
        floor_percent: 1.0,
        ceiling_percent: 100.0,
        throttled_percent: Some(0.5),
        used_seconds: 1234.5,
        throttled_seconds: Some(12.5),
        memory_bytes: Some(1 << 32),
        memory_cap_bytes: Some(1 << 33),
    };
    let gpu = |index: usize| v1::Gpu {
        id: fake_cuda::gpu_uuid(index),
        healthy: true,
        sold: true,
        usage_percent: Some(50.0),
        ..Default::default()
    };
    let pod = |index: usize| v1::Pod {
        name: format!("trainer-7d9f8b6c5d-{node:04}-{index:02}"),
        namespace: format!("team-{}", (node * pods + index) % 100),
        node: name.clone(),
        policy: "adaptive".into(),
        state: "steered".into(),
        reservation: 300.0,
        original_reservation: 300.0,
        queue_tokens: 5000.5,
        bank_tokens: 18_000.0,
        earned_tokens: 9e5,
        paid_tokens: 8e5,
        used_tokens: 7e5,
        age_seconds: 3000.0,
        writes: 12_345,
        needed_tokens: 250.0,
        needed_gpu_slots: 2,
        cpu: Some(resource("cpu", "cgroup-v2")),
        gpus: vec![resource(&fake_cuda::gpu_uuid(index % 8), "shim")],
        cgroup: format!(
            "/host/cgroup/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{index:036}.slice"
        ),
        labels: [("app", "trainer"), ("pod-template-hash", "7d9f8b6c5d"), ("tier", "batch")]
            .map(|(key, value)| (key.into(), value.into()))
            .into(),
        ..Default::default()
    };
    let pods = (0..pods).map(pod).collect();
    v1::Report {
        node: Some(v1::Node {
            name,
            tokens: 8800.0,
            gpus: (0..8).map(gpu).collect(),
            ..Default::default()
        }),
        pods,
        ended: None,
    }
}

/// The report of a busy node `seconds` later: every figure that moves in such a pod has moved.
pub fn later(mut report: v1::Report, seconds: u32) -> v1::Report {
    let step = f64::from(seconds);
    report.node.iter_mut().for_each(|node| node.cpu_usage_percent += step);
    for pod in &mut report.pods {
        for figure in [
            &mut pod.queue_tokens,
            &mut pod.earned_tokens,
            &mut pod.paid_tokens,
            &mut pod.used_tokens,
            &mut pod.age_seconds,
            &mut pod.held_back_seconds,
        ] {
            *figure += step;
        }
        (pod.writes, pod.memory_bytes) = (pod.writes + u64::from(seconds), Some(seconds.into()));
        for it in pod.cpu.iter_mut().chain(&mut pod.gpus) {
            let optional = it.throttled_percent.iter_mut().chain(&mut it.throttled_seconds);
            let figures = [
                &mut it.usage_percent,
                &mut it.demand_percent,
                &mut it.limit_percent,
                &mut it.used_seconds,
            ];
            figures.into_iter().chain(optional).for_each(|figure| *figure += step);
        }
    }
    report
}
