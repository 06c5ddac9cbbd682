//! Reporting to the collectors: one stream to each replica, wherever they are. Steering never waits
//! for any of it.

mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ration_api::Url;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::agent::Agent;
use crate::error::Result;
use crate::kubernetes;

const RESOLVE_EVERY: Duration = Duration::from_secs(5);

/// The `[collector]` settings.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) urls: Vec<String>,
    service: Option<String>,
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    token_file: Option<PathBuf>,
}

impl Settings {
    /// Each mistake, by its key.
    pub(crate) fn mistakes(&self) -> Vec<(&'static str, String)> {
        let urls: Vec<_> = self.urls.iter().map(|url| url.parse::<Url>()).collect();
        let wrong = urls.iter().filter_map(|url| url.as_ref().err());
        let mut mistakes: Vec<_> = wrong.map(|why| ("collector.urls", why.to_string())).collect();
        let no_ca = "collector.ca is needed to check the collector's certificate";
        let service = self.service.as_deref();
        let rules = [
            (
                self.ca.is_none() && urls.iter().flatten().any(|url| url.tls),
                "collector.urls",
                no_ca,
            ),
            (self.ca.is_none() && service.is_some(), "collector.service", no_ca),
            (self.cert.is_some() && self.key.is_none(), "collector.cert", "needs collector.key"),
            (self.key.is_some() && self.cert.is_none(), "collector.key", "needs collector.cert"),
            (
                service.is_some_and(|name| !name.contains('/')),
                "collector.service",
                "must be namespace/name",
            ),
        ];
        mistakes.extend(rules.iter().filter(|rule| rule.0).map(|rule| (rule.1, rule.2.to_owned())));
        mistakes
    }
}

/// Starts reporting, if the settings name a collector.
pub(crate) async fn start(agent: &Arc<Agent>) -> Result<()> {
    let settings = &agent.config().collector;
    for url in settings.urls.iter().filter_map(|url| url.parse::<Url>().ok()) {
        let (found, replicas) = watch::channel(BTreeSet::new());
        tokio::spawn(keep_resolving(url.clone(), found));
        tokio::spawn(follow_replicas(Arc::clone(agent), url.tls.then_some(url.host), replicas));
    }
    if let Some((namespace, name)) =
        settings.service.as_ref().and_then(|service| service.split_once('/'))
    {
        let replicas = kubernetes::follow_service(namespace, name).await?;
        tokio::spawn(follow_replicas(
            Arc::clone(agent),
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
    agent: Arc<Agent>,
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
                tokio::spawn(stream::keep_reporting(
                    Arc::clone(&agent),
                    address,
                    server_name.clone(),
                ))
            };
            streams.entry(address).or_insert_with(|| report().abort_handle());
        }
    }
}
