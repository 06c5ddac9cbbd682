//! The agent's own listener for Prometheus.

use std::sync::Arc;

use ration_api::{Gate, Listener, ServerTls, metrics_route};

use super::service::Service;
use crate::config::{Config, MetricsConfig};
use crate::model::{ErrorKind, Result};
use crate::runtime::Handle;

/// Listens, if the settings ask for that.
pub(crate) async fn bind(config: &Config) -> Result<Option<(Listener, Gate)>> {
    let MetricsConfig { listen, tls_cert, tls_key, client_ca, plaintext } = config.metrics.clone();
    let Some(address) = listen else { return Ok(None) };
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
    Ok(Some((listener, gate)))
}

pub(crate) fn serve(handle: Handle, (listener, gate): (Listener, Gate)) {
    tracing::info!(listen = %listener.address(), "serving metrics");
    tokio::spawn(listener.serve(metrics_route(Arc::new(Service { handle, gate: Some(gate) }))));
}
