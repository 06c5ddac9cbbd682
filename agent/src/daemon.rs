//! `ration agent`: builds the parts and joins them, until a signal stops it.

use std::os::unix::net::UnixListener;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use ration_api::keep_systemd_informed;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::api::{metrics, recording, service, socket, uplink};
use crate::config::Config;
use crate::host::state::Store;
use crate::model::{Error, ErrorKind, Result};
use crate::runtime::{self, Handle};
use crate::sources::kubernetes;

/// Reads the settings anew, or gives a line for each mistake.
type Load<'a> = &'a dyn Fn() -> std::result::Result<Config, Vec<String>>;

fn failed(error: std::io::Error) -> Error {
    ErrorKind::Failed.because(format!("cannot start the agent: {error}"))
}

/// Runs the node agent until SIGTERM or SIGINT, and leaves pods on their resting limits. On SIGHUP it
/// takes new settings from `load`.
pub fn serve(config: Config, load: Load) -> Result<()> {
    umask(Mode::from_bits_truncate(0o022));
    // Each pod keeps a few descriptors open.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));

    let tasks =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(32).build();
    tasks.map_err(failed)?.block_on(async {
        let mut terminate = signal(SignalKind::terminate()).map_err(failed)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(failed)?;
        let hangup = signal(SignalKind::hangup()).map_err(failed)?;
        // All that can be refused comes before the first change.
        let (path, group) = (&config.socket, config.socket_group.as_deref());
        let held = config.state_dir.exists().then(|| Store::open(&config.state_dir)).transpose()?;
        socket::check(path, group)?;
        let scraped = metrics::bind(&config).await?;
        let (listener, _file) = socket::listen(path, group)?;
        let store = held.map_or_else(|| Store::open(&config.state_dir), Ok)?;
        let handle = runtime::start(config, store)?;
        scraped.into_iter().for_each(|scraped| metrics::serve(handle.clone(), scraped));
        let served = tokio::select! {
            result = run(&handle, listener) => result,
            result = keep_reloading(&handle, hangup, load) => result,
            error = handle.failure() => Err(error),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        let stopped = handle.stop();
        served.and(stopped).inspect(|()| tracing::info!("agent stopped"))
    })
}

async fn run(handle: &Handle, listener: UnixListener) -> Result<()> {
    uplink::start(handle).await?;
    recording::start(handle)?;
    let (config, shown) = (handle.config(), handle.look()?.node);
    warn_of_strangers(&config);
    let (node, pods, tokens) = (handle.node_name(), shown.pods.len(), shown.tokens.0);
    tracing::info!(socket = %config.socket.display(), node, pods, tokens, observe = config.observe, "agent started");
    drop(shown);
    tokio::select! {
        result = service::serve(handle.clone(), listener) => result,
        result = kubernetes::run(handle.clone()), if config.kubernetes.enabled => result,
        () = keep_systemd_informed(async || handle.blocking(Handle::ping).await.is_ok()) => Ok(()),
    }
}

fn warn_of_strangers(config: &Config) {
    config.strangers().iter().for_each(|stranger| tracing::warn!("{stranger}"));
}

async fn keep_reloading(handle: &Handle, mut hangup: Signal, load: Load<'_>) -> Result<()> {
    loop {
        hangup.recv().await;
        match load() {
            Ok(config) => {
                warn_of_strangers(&config);
                let left = handle.blocking(move |handle| handle.reload(&config)).await?;
                if !left.is_empty() {
                    tracing::warn!("these changes need a restart: {}", left.join(", "));
                }
                tracing::info!("settings reloaded");
            }
            Err(mistakes) => tracing::error!("keeping the old settings: {:?}", mistakes.join("; ")),
        }
    }
}
