//! `ration agent`: the agent with its state file and its API, until a signal stops it.

use std::fmt::Display;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use ration_api::{LARGEST_REQUEST_BYTES, api_routes, keep_systemd_informed};
use ration_proto::v1::agent_service_server::{AgentServiceServer, SERVICE_NAME};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnixListenerStream;

use crate::agent::Agent;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::service::Service;
use crate::store::Store;
use crate::{kubernetes, metrics, recording, socket, uplink};

/// How often queues are stored. A crash costs a pod at most this much of its savings.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(2);
/// How soon a unit that has been started again is back under its budget.
const TAKE_UP_EVERY: Duration = Duration::from_millis(250);

fn failed(error: impl Display) -> Error {
    ErrorKind::Failed.because(format!("cannot serve the API: {error}"))
}

/// Runs the node agent until SIGTERM or SIGINT, and leaves pods on their resting limits. On SIGHUP it
/// takes new settings from `load`.
pub fn serve(
    config: Config,
    load: impl Fn() -> std::result::Result<Config, Vec<String>>,
) -> Result<()> {
    umask(Mode::from_bits_truncate(0o022));
    let store = Store::open(&config.state_dir)?;
    let path = config.socket.clone();
    let listener = socket::listen(&path, config.socket_group.as_deref())?;
    // Each pod keeps a few descriptors open.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));

    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(32).build();
    let result = runtime.map_err(failed)?.block_on(async {
        let mut terminate = signal(SignalKind::terminate()).map_err(failed)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(failed)?;
        let hangup = signal(SignalKind::hangup()).map_err(failed)?;
        let agent = Arc::new(Agent::recover(config, store)?);
        metrics::start(Arc::clone(&agent)).await.inspect_err(|_| drop(agent.stop()))?;
        uplink::start(&agent).await.inspect_err(|_| drop(agent.stop()))?;
        recording::start(&agent).inspect_err(|_| drop(agent.stop()))?;
        let node = agent.view()?.node;
        let (pods, tokens, observe) = (node.pods, node.tokens, node.observe_only);
        tracing::info!(socket = %path.display(), node = node.name, pods, tokens, observe, "agent started");
        let served = tokio::select! {
            result = serve_api(Arc::clone(&agent), listener) => result,
            result = kubernetes::run(Arc::clone(&agent)), if agent.config().kubernetes.enabled => result,
            result = keep_storing(&agent) => result,
            result = keep_taking_up(&agent) => result,
            result = keep_reloading(&agent, hangup, load) => result,
            () = keep_systemd_informed(async || on_thread(&agent, Agent::check_steering).await.is_ok()) => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        agent.stop()?;
        tracing::info!("agent stopped");
        served
    });
    let _ = std::fs::remove_file(path);
    result
}

async fn serve_api(agent: Arc<Agent>, listener: UnixListener) -> Result<()> {
    let service = Arc::new(Service { agent, gate: None });
    let own = AgentServiceServer::from_arc(Arc::clone(&service))
        .max_decoding_message_size(LARGEST_REQUEST_BYTES);
    let routes = api_routes(service, &[SERVICE_NAME]).await.map_err(failed)?.add_service(own);
    let incoming =
        UnixListenerStream::new(tokio::net::UnixListener::from_std(listener).map_err(failed)?);
    let incoming = incoming.then(async |accepted| {
        // Out of descriptors, most likely. Trying again at once would spin.
        if accepted.is_err() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        accepted
    });
    tonic::transport::Server::builder()
        .add_routes(routes)
        .serve_with_incoming(incoming)
        .await
        .map_err(failed)
}

async fn on_thread<T: Send + 'static>(
    agent: &Arc<Agent>,
    work: impl FnOnce(&Agent) -> Result<T> + Send + 'static,
) -> Result<T> {
    let agent = Arc::clone(agent);
    tokio::task::spawn_blocking(move || work(&agent)).await.map_err(failed)?
}

async fn keep_taking_up(agent: &Arc<Agent>) -> Result<()> {
    loop {
        tokio::time::sleep(TAKE_UP_EVERY).await;
        if agent.has_pods_to_take_up() {
            on_thread(agent, Agent::take_up_waiting).await?;
        }
    }
}

async fn keep_reloading(
    agent: &Arc<Agent>,
    mut hangup: Signal,
    load: impl Fn() -> std::result::Result<Config, Vec<String>>,
) -> Result<()> {
    loop {
        hangup.recv().await;
        match load() {
            Ok(config) => {
                let left = on_thread(agent, move |agent| agent.reload(&config)).await?;
                if !left.is_empty() {
                    tracing::warn!("these changes need a restart: {}", left.join(", "));
                }
                tracing::info!("settings reloaded");
            }
            Err(mistakes) => tracing::error!("keeping the old settings: {:?}", mistakes.join("; ")),
        }
    }
}

/// Returns only if steering has stopped, since an agent that does not steer must not look alive.
async fn keep_storing(agent: &Arc<Agent>) -> Result<()> {
    let mut failing = false;
    loop {
        tokio::time::sleep(CHECKPOINT_EVERY).await;
        let stored = on_thread(agent, Agent::checkpoint).await;
        if stored.is_err() {
            on_thread(agent, Agent::check_steering).await?;
        }
        match (&stored, failing) {
            (Err(error), false) => {
                tracing::warn!("{error}; steering goes on, but changes are refused")
            }
            (Ok(()), true) => tracing::info!("the state can be stored again"),
            _ => {}
        }
        failing = stored.is_err();
    }
}
