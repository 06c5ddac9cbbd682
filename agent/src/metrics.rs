//! The agent's own listener for Prometheus.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use ration_api::{Gate, Listener, ServerTls, metrics_route};
use serde::Deserialize;

use crate::agent::Agent;
use crate::error::{ErrorKind, Result};
use crate::service::Service;

/// The `[metrics]` settings.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    listen: Option<SocketAddr>,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    client_ca: Option<PathBuf>,
    plaintext: bool,
}

impl Settings {
    /// What is wrong, by its key.
    pub(crate) fn mistake(&self, on_kubernetes: bool) -> Option<(&'static str, String)> {
        let exposed = self.listen.filter(|address| !address.ip().is_loopback() && !self.plaintext);
        let both = "TLS needs both tls_cert and tls_key".to_owned();
        let needs = |what| {
            Some(("metrics.listen", format!("{} is not loopback, so it needs {what}", exposed?)))
        };
        match (&self.tls_cert, &self.tls_key, &self.client_ca) {
            (Some(_), None, _) => Some(("metrics.tls_cert", both)),
            (None, Some(_), _) => Some(("metrics.tls_key", both)),
            (None, None, Some(_)) => Some(("metrics.client_ca", both)),
            (None, None, None) => needs("a TLS certificate"),
            (_, _, None) if !on_kubernetes => needs("client_ca to know its callers"),
            _ => None,
        }
    }
}

/// Starts serving, if the settings ask for that.
pub(crate) async fn start(agent: Arc<Agent>) -> Result<()> {
    let Settings { listen, tls_cert, tls_key, client_ca, plaintext } =
        agent.config().metrics.clone();
    let Some(address) = listen else { return Ok(()) };
    let invalid =
        |why: &dyn std::fmt::Display| ErrorKind::Invalid.because(format!("metrics: {why}"));
    let by_certificate = client_ca.is_some();
    let tls = tls_cert.zip(tls_key).map(|(cert, key)| ServerTls { cert, key, client_ca });
    let listener =
        Listener::bind(address, tls, plaintext).await.map_err(|error| invalid(&error))?;
    let gate = if by_certificate {
        Gate::certificates()
    } else if address.ip().is_loopback() || plaintext {
        Gate::open()
    } else {
        Gate::kubernetes().await.map_err(|error| invalid(&error))?
    };
    tracing::info!(listen = %listener.address(), "serving metrics");
    tokio::spawn(listener.serve(metrics_route(Arc::new(Service { agent, gate: Some(gate) }))));
    Ok(())
}
