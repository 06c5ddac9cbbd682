//! Keeping a device plugin registered. A starting kubelet wipes the sockets, and forgets them all.
//!
//! That of slots is there even with none to sell: a kubelet that has no plugin on record takes its node for
//! a new one when it starts, and zeroes the tokens under running pods.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ration_proto::deviceplugin::RegisterRequest;
use ration_proto::deviceplugin::device_plugin_server::DevicePluginServer;
use ration_proto::deviceplugin::registration_client::RegistrationClient;
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio_stream::wrappers::UnixListenerStream;

use super::offer::Offer;
use super::plugin::{Kind, Plugin};
use super::{Shared, connect};
use crate::model::{ErrorKind, Notice, OnFile, Result};

const CHECK_EVERY: Duration = Duration::from_millis(200);
/// How long kubelet may take to ask for the devices after it has accepted the registration.
const FIRST_LIST: Duration = Duration::from_secs(10);

pub(super) async fn keep_registered(shared: Arc<Shared>, kind: Kind) {
    let resource = kind.resource(&shared);
    if kind == Kind::Slots && shared.settings.kuscale_manifests {
        return;
    }
    let report = |why: Option<String>| {
        if kind == Kind::Slots {
            shared.slots_are_registered.store(why.is_none(), Ordering::SeqCst);
        }
        let problem = why.map(|why| format!("{resource} is not registered: {why}"));
        shared.handle.tell(Notice::Problem(resource, problem));
    };
    let is_sold = |offer: &Offer| kind == Kind::Slots || offer.token_ids.is_some();
    let (mut offers, socket) = (shared.offer.subscribe(), socket_path(&shared, kind));
    report(Some("the agent is starting".to_owned()));
    let _ = offers.wait_for(Option::is_some).await;
    loop {
        tokio::select! {
            biased;
            () = async { _ = offers.wait_for(|it| !it.as_deref().is_some_and(is_sold)).await } => {
                let _ = std::fs::remove_file(&socket);
                report(None);
                let _ = offers.wait_for(|it| it.as_deref().is_some_and(is_sold)).await;
            }
            Err(ended) = serve_once(&shared, kind, || report(None)) => {
                report(Some(ended.to_string()));
                tokio::time::sleep(CHECK_EVERY).await;
            }
        }
    }
}

fn socket_path(shared: &Shared, kind: Kind) -> PathBuf {
    shared.settings.plugin_dir().join(if kind == Kind::Tokens {
        "ration-token.sock"
    } else {
        "ration-gpu-slot.sock"
    })
}

/// Listens, registers, and returns why that no longer holds.
async fn serve_once(
    shared: &Arc<Shared>,
    kind: Kind,
    registered: impl Fn(),
) -> Result<std::convert::Infallible> {
    let path = socket_path(shared, kind);
    let _ = std::fs::remove_file(&path);
    let listener = UnixListener::bind(&path).on("listen on", &path)?;
    let (_open, mut closed) = watch::channel(());
    let followers = Arc::new(AtomicUsize::new(0));
    let plugin = Plugin {
        shared: Arc::clone(shared),
        kind,
        followers: Arc::clone(&followers),
        open: closed.clone(),
        recent: Arc::default(),
    };
    let server = tonic::transport::Server::builder().add_service(DevicePluginServer::new(plugin));
    tokio::spawn(
        server.serve_with_incoming_shutdown(UnixListenerStream::new(listener), async move {
            _ = closed.changed().await
        }),
    );

    register(shared, kind, &path).await?;
    let mut deadline = Some(Instant::now() + FIRST_LIST);
    loop {
        if !path.exists() {
            return Err(ErrorKind::Failed.because("kubelet has removed the socket"));
        }
        if followers.load(Ordering::SeqCst) > 0 {
            deadline.take().into_iter().for_each(|_| registered());
        } else if deadline.is_none_or(|deadline| Instant::now() > deadline) {
            return Err(ErrorKind::Failed.because("kubelet is not connected"));
        }
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

async fn register(shared: &Shared, kind: Kind, socket: &Path) -> Result<()> {
    let request = RegisterRequest {
        version: "v1beta1".to_owned(),
        endpoint: socket.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        resource_name: kind.resource(shared).to_owned(),
        options: Some(kind.options()),
    };
    let mut kubelet =
        RegistrationClient::new(connect(&socket.with_file_name("kubelet.sock")).await?);
    let answer = kubelet.register(request).await;
    answer.map(drop).map_err(|status| {
        ErrorKind::Failed.because(format!("kubelet refused: {}", status.message()))
    })
}
