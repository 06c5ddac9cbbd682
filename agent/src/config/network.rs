//! The settings for reporting to collectors and for serving metrics.

use std::net::SocketAddr;
use std::path::PathBuf;

use ration_api::Url;
use serde::Deserialize;

/// The `[collector]` settings.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CollectorConfig {
    pub(crate) urls: Vec<String>,
    pub(crate) service: Option<String>,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) cert: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
    pub(crate) token_file: Option<PathBuf>,
}

impl CollectorConfig {
    /// Each mistake, by its key.
    pub(super) fn mistakes(&self) -> Vec<(&'static str, String)> {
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

/// The `[metrics]` settings.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MetricsConfig {
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) tls_cert: Option<PathBuf>,
    pub(crate) tls_key: Option<PathBuf>,
    pub(crate) client_ca: Option<PathBuf>,
    pub(crate) plaintext: bool,
}

impl MetricsConfig {
    /// What is wrong, by its key.
    pub(super) fn mistake(&self, on_kubernetes: bool) -> Option<(&'static str, String)> {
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
