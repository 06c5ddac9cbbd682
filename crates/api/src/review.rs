//! Asking Kubernetes whose a token is, and whether RBAC allows them an action.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tonic::Status;

use crate::fleet::{Action, Identity};

/// The audience of tokens for Ration, and the API group in its RBAC rules. Such a token is of no use
/// against the API server, and a pod's own is of none here.
pub const AUDIENCE: &str = "ration.dev";

/// How long a verdict stands, and so how long a revoked right may last.
const VERDICT_LASTS: Duration = Duration::from_secs(5);
const MOST_VERDICTS: usize = 4096;
const LONGEST_TOKEN: usize = 8192;
const LONGEST_NAMESPACE: usize = 253;
/// Strangers cannot flood the API server through us with more than this at a time.
const MOST_REVIEWS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(10);

type Verdict = Result<Identity, Status>;

pub(crate) struct Reviewer {
    client: Client,
    verdicts: Mutex<HashMap<(String, Action), (Instant, Verdict)>>,
    turns: Semaphore,
}

impl Reviewer {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, verdicts: Mutex::default(), turns: Semaphore::new(MOST_REVIEWS) }
    }

    pub(crate) async fn check(&self, token: &str, action: Action) -> Verdict {
        if token.len() > LONGEST_TOKEN {
            return Err(Status::unauthenticated("the token is too long"));
        }
        if matches!(&action, Action::Read(name) | Action::Change(name) if name.len() > LONGEST_NAMESPACE)
        {
            return Err(Status::invalid_argument("the namespace is too long"));
        }
        let key = (token.to_owned(), action);
        if let Some((_, verdict)) =
            self.verdicts.lock().get(&key).filter(|(at, _)| at.elapsed() < VERDICT_LASTS)
        {
            return verdict.clone();
        }
        let reviewed = tokio::time::timeout(PATIENCE, async {
            let _turn = self.turns.acquire().await;
            self.review(token, &key.1).await.map_err(|error| error.to_string())
        });
        let reviewed = reviewed.await.unwrap_or_else(|_| Err("it does not answer".to_owned()));
        let verdict = reviewed.map_err(|why| {
            Status::unavailable(format!("cannot ask the API server who may do this: {why}"))
        })?;
        let mut verdicts = self.verdicts.lock();
        verdicts.retain(|_, (at, _)| at.elapsed() < VERDICT_LASTS);
        if verdicts.len() < MOST_VERDICTS {
            verdicts.insert(key, (Instant::now(), verdict.clone()));
        }
        verdict
    }

    /// With no audience, the token must be one for the API server.
    async fn owner(&self, token: &str, audience: Option<&str>) -> kube::Result<Option<UserInfo>> {
        let audiences = audience.map(|audience| vec![audience.to_owned()]);
        let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences: audiences.clone() };
        let review = Api::<TokenReview>::all(self.client.clone())
            .create(&PostParams::default(), &TokenReview { spec, ..Default::default() })
            .await?;
        let status = review.status.filter(|status| status.authenticated == Some(true));
        Ok(status
            .filter(|status| audience.is_none() || status.audiences == audiences)
            .and_then(|status| status.user))
    }

    async fn review(&self, token: &str, action: &Action) -> kube::Result<Verdict> {
        let mut user = self.owner(token, Some(AUDIENCE)).await?;
        if user.is_none() && *action == Action::Scrape {
            // Prometheus sends its pod's ordinary token.
            user = self.owner(token, None).await?;
        }
        let Some(UserInfo { username, uid, groups, extra }) = user else {
            return Ok(Err(Status::unauthenticated(format!(
                "the token is not valid for the audience {AUDIENCE}"
            ))));
        };
        let (verb, resource, namespace) = match action {
            Action::Read(namespace) => ("list", "budgets", namespace.as_str()),
            Action::Scrape => ("list", "budgets", ""),
            Action::Change(namespace) => ("update", "budgets", namespace.as_str()),
            Action::Report => ("create", "reports", ""),
        };
        let claim = |name: &str| {
            extra.as_ref()?.get(&format!("authentication.kubernetes.io/{name}"))?.first().cloned()
        };
        let (node, credential, name) =
            (claim("node-name"), claim("credential-id"), username.clone().unwrap_or_default());
        let attributes = ResourceAttributes {
            group: Some(AUDIENCE.into()),
            verb: Some(verb.into()),
            resource: Some(resource.into()),
            namespace: Some(namespace.into()),
            ..Default::default()
        };
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let review = Api::<SubjectAccessReview>::all(self.client.clone())
            .create(&PostParams::default(), &review)
            .await?;

        Ok(if !review.status.is_some_and(|status| status.allowed) {
            let scope = if namespace.is_empty() {
                "all namespaces".to_owned()
            } else {
                format!("the namespace {namespace:?}")
            };
            Err(Status::permission_denied(format!(
                "{name} may not {verb} {resource}.{AUDIENCE} in {scope}"
            )))
        } else if *action == Action::Report && node.is_none() {
            Err(Status::permission_denied(format!("the token of {name} is not bound to a node")))
        } else {
            // The API server's audit log has who minted a token, under this id.
            let name = credential.map_or(name.clone(), |id| format!("{name} ({id})"));
            Ok(Identity { name, node, may_force: true, uid: None })
        })
    }
}
