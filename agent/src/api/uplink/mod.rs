//! Reporting to the collectors: one stream to each replica, wherever they are. Steering never waits
//! for any of it.

mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use ration_api::Url;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::model::Result;
use crate::runtime::Handle;
use crate::sources::kubernetes;

const RESOLVE_EVERY: Duration = Duration::from_secs(5);

/// Starts reporting, if the settings name a collector.
pub(crate) async fn start(handle: &Handle) -> Result<()> {
    let settings = &handle.config().collector;
    for url in settings.urls.iter().filter_map(|url| url.parse::<Url>().ok()) {
        let (found, replicas) = watch::channel(BTreeSet::new());
        tokio::spawn(keep_resolving(url.clone(), found));
        tokio::spawn(follow_replicas(handle.clone(), url.tls.then_some(url.host), replicas));
    }
    if let Some((namespace, name)) =
        settings.service.as_ref().and_then(|service| service.split_once('/'))
    {
        let replicas = kubernetes::follow_service(namespace, name).await?;
        tokio::spawn(follow_replicas(
            handle.clone(),
            Some(format!("{name}.{namespace}.svc")),
            replicas,
        ));
    }
    Ok(())
}

/// Each address of the name is a replica. While the name does not resolve, the last ones stand.
async fn keep_resolving(url: Url, found: watch::Sender<BTreeSet<SocketAddr>>) {
    let mut failing = false;
    loop {
        let resolved = tokio::net::lookup_host((url.host.as_str(), url.port))
            .await
            .map(Iterator::collect::<BTreeSet<_>>);
        if let (Err(error), false) = (&resolved, failing) {
            tracing::warn!("cannot resolve the collector {}: {error}", url.host);
        }
        failing = resolved.is_err();
        if let Ok(mut addresses) = resolved {
            // A replica with both kinds of address is still one replica.
            let any_v4 = addresses.iter().any(SocketAddr::is_ipv4);
            addresses.retain(|address| address.is_ipv4() == any_v4);
            found.send_replace(addresses);
        }
        tokio::time::sleep(RESOLVE_EVERY).await;
    }
}

/// `server_name` is the name in the replicas' certificate, if they use TLS.
async fn follow_replicas(
    handle: Handle,
    server_name: Option<String>,
    mut replicas: watch::Receiver<BTreeSet<SocketAddr>>,
) {
    let mut streams = BTreeMap::<SocketAddr, AbortHandle>::new();
    while replicas.changed().await.is_ok() {
        let addresses = replicas.borrow_and_update().clone();
        streams
            .extract_if(.., |address, _| !addresses.contains(address))
            .for_each(|(_, stream)| stream.abort());
        for address in addresses {
            let report = || {
                tokio::spawn(stream::keep_reporting(handle.clone(), address, server_name.clone()))
            };
            streams.entry(address).or_insert_with(|| report().abort_handle());
        }
    }
}
