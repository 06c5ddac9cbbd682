//! Who a caller on the network is, and what they may do.

use tonic::Status;
use tonic::codegen::http::{Extensions, HeaderMap};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::error::Error;
use crate::fleet::{Action, Identity};
use crate::review::Reviewer;

/// The subject of a client's certificate, which TLS has verified.
#[derive(Debug, Clone)]
pub(crate) struct ClientCertificate {
    name: String,
    organizations: Vec<String>,
}

impl ClientCertificate {
    pub(crate) fn parse(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let subject = certificate.subject();
        let organizations = subject
            .iter_organization()
            .filter_map(|name| name.as_str().ok())
            .map(str::to_owned)
            .collect();
        Some(Self {
            name: subject.iter_common_name().next()?.as_str().ok()?.to_owned(),
            organizations,
        })
    }

    fn allow(&self, action: &Action) -> Result<Identity, Status> {
        let needed: &[&str] = match action {
            Action::Read(_) | Action::Scrape => &["ration:readers", "ration:operators"],
            Action::Change(_) => &["ration:operators"],
            Action::Report => &["ration:agents"],
        };
        if !self.organizations.iter().any(|held| needed.contains(&held.as_str())) {
            return Err(Status::permission_denied(format!(
                "{}'s certificate needs O={} for this",
                self.name, needed[0]
            )));
        }
        Ok(Identity {
            name: self.name.clone(),
            node: Some(self.name.clone()),
            may_force: true,
            uid: None,
        })
    }
}

/// The common name in the certificate that a connection's client showed.
pub fn certified_name(connection: &Extensions) -> Option<&str> {
    connection.get::<ClientCertificate>().map(|certificate| certificate.name.as_str())
}

enum Kind {
    Open,
    Certificates,
    Kubernetes(Reviewer),
}

/// The way that a listener knows its callers.
pub struct Gate(Kind);

impl Gate {
    /// Anyone may do anything.
    pub fn open() -> Self {
        Self(Kind::Open)
    }

    /// A client certificate's organization is its role, and an agent's common name is its node.
    pub fn certificates() -> Self {
        Self(Kind::Certificates)
    }

    /// The API server knows a bearer token's owner, and RBAC decides.
    pub async fn kubernetes() -> Result<Self, Error> {
        let client = kube::Client::try_default()
            .await
            .map_err(|error| Error(format!("cannot find the Kubernetes API: {error}")))?;
        Ok(Self(Kind::Kubernetes(Reviewer::new(client))))
    }

    /// As [`Fleet::authorize`](crate::Fleet::authorize).
    pub async fn check(
        &self,
        headers: &HeaderMap,
        connection: &Extensions,
        action: Action,
    ) -> Result<Identity, Status> {
        match &self.0 {
            Kind::Open => Ok(Identity {
                name: "anonymous".to_owned(),
                node: None,
                may_force: true,
                uid: None,
            }),
            Kind::Certificates => {
                let certificate = connection.get::<ClientCertificate>();
                certificate
                    .ok_or_else(|| {
                        Status::unauthenticated("a client certificate with a common name is needed")
                    })?
                    .allow(&action)
            }
            Kind::Kubernetes(reviewer) => {
                let token = headers
                    .get("authorization")
                    .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
                reviewer
                    .check(
                        token.ok_or_else(|| Status::unauthenticated("a bearer token is needed"))?,
                        action,
                    )
                    .await
            }
        }
    }
}
