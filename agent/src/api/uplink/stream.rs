//! The stream to one collector replica.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use ration_api::changes::Told;
use ration_api::{Bearer, ClientTls, Connection, dial_tcp};
use ration_proto::v1::agent_message::Message;
use ration_proto::v1::collector_service_client::CollectorServiceClient;
use ration_proto::v1::{self, AgentMessage};
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::api::service::Service;
use crate::config::CollectorConfig;
use crate::runtime::Handle;

const REPORT_EVERY: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(4);
/// The waits before dialling again. Jitter adds up to as much again.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_delay(Duration::from_secs(LONGEST_WAIT.as_secs() / 2))
    .with_jitter()
    .without_max_times();
/// Messages that may wait for a slow collector. Totals are cumulative, so reports beyond are skipped.
const BUFFERED: usize = 2;
/// A stream is dialled anew this often, so that its credentials are checked again.
const LONGEST_STREAM: Duration = Duration::from_secs(3600);

pub(super) async fn keep_reporting(
    handle: Handle,
    address: SocketAddr,
    server_name: Option<String>,
) {
    let service = Service { handle, gate: None };
    let (mut waits, mut last_failure) = (BACKOFF.build(), String::new());
    loop {
        let (start, lifetime) =
            (Instant::now(), LONGEST_STREAM.mul_f64(1.0 - fastrand::f64() / 2.0));
        let Ok(Err(failure)) =
            tokio::time::timeout(lifetime, report(&service, address, server_name.as_deref())).await
        else {
            continue;
        };
        if start.elapsed() > 2 * LONGEST_WAIT {
            (waits, last_failure) = (BACKOFF.build(), String::new());
        }
        if failure.message() != last_failure {
            last_failure = failure.message().to_owned();
            tracing::warn!(collector = %address, why = last_failure, "cannot report; steering goes on");
        }
        tokio::time::sleep(waits.next().unwrap_or(LONGEST_WAIT)).await;
    }
}

/// The files are read each time, so rotated ones are picked up.
async fn connect(
    settings: &CollectorConfig,
    address: SocketAddr,
    server_name: Option<&str>,
) -> Result<Connection, Box<dyn std::error::Error + Send + Sync>> {
    let identity = settings.cert.clone().zip(settings.key.clone());
    let tls = server_name
        .zip(settings.ca.as_ref())
        .map(|(name, ca)| ClientTls::from_files(name, ca, identity))
        .transpose()?;
    let read = |path: &std::path::PathBuf| {
        std::fs::read_to_string(path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    let token = settings.token_file.as_ref().map(read).transpose()?;
    Ok(dial_tcp(address, tls.as_ref(), Bearer { token, user: None }).await?)
}

struct Reporter<'a> {
    service: &'a Service,
    outbox: mpsc::Sender<AgentMessage>,
    told: Told,
}

impl Reporter<'_> {
    async fn send(&self, message: Message) -> Result<(), Status> {
        self.outbox
            .send(AgentMessage { message: Some(message) })
            .await
            .map_err(|_| Status::unavailable("the stream has ended"))
    }

    async fn send_report(&mut self) -> Result<(), Status> {
        let mut report = self.service.report().await?;
        // As those who cannot log in to the node may see them.
        let ended = report.ended.iter_mut().flat_map(|ended| &mut ended.pods);
        report.pods.iter_mut().chain(ended).for_each(v1::Pod::hide_arguments);
        let message = self.told.next(report);
        self.send(message).await
    }

    /// A report goes ahead of the outcome, so that whoever asked sees the change at once.
    async fn obey(&mut self, command: v1::Command) -> Result<(), Status> {
        let id = command.id;
        let outcome = match self.service.change_for(None, command).await {
            Ok(pod) => v1::Outcome { id, pod: Some(pod), ..Default::default() },
            Err(status) => v1::Outcome {
                id,
                pod: None,
                code: status.code().into(),
                message: status.message().to_owned(),
            },
        };
        self.send_report().await?;
        self.send(Message::Outcome(outcome)).await
    }
}

async fn report(
    service: &Service,
    address: SocketAddr,
    server_name: Option<&str>,
) -> Result<Infallible, Status> {
    let connection = connect(&service.handle.config().collector, address, server_name).await;
    let mut client = CollectorServiceClient::new(
        connection.map_err(|error| Status::unavailable(error.to_string()))?,
    );
    let (outbox, messages) = mpsc::channel(BUFFERED);
    let (headers, mut commands, _) =
        client.report(ReceiverStream::new(messages)).await?.into_parts();
    let mut reporter = Reporter { service, outbox, told: Told::nothing(&headers) };
    let mut interval = tokio::time::interval(REPORT_EVERY);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            command = commands.message() => reporter.obey(command?.ok_or_else(|| Status::unavailable("the collector has closed the stream"))?).await?,
            _ = interval.tick() => if reporter.outbox.capacity() > 0 { reporter.send_report().await? },
        }
    }
}
