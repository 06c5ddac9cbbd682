//! Competing for the Lease that makes a replica the primary.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use ration_planner::{LEASE_DURATION, RENEW_EVERY};
use tokio::sync::Mutex;

use super::writer::outcome;
use crate::decisions::Decisions;

pub(super) struct Candidate {
    /// The pod's name, and something that a restarted container does not share.
    pub(super) name: String,
    lease: String,
    api: Api<Lease>,
    decisions: Arc<Decisions>,
    /// Held through each turn, so that no renewal comes after resigning.
    resigned: Mutex<bool>,
}

impl Candidate {
    pub(super) fn start(client: Client, lease: String, decisions: Arc<Decisions>) -> Arc<Self> {
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let name = format!("{host:.100}_{:08x}", fastrand::u32(..));
        let api = Api::default_namespaced(client);
        let candidate = Arc::new(Self { name, lease, api, decisions, resigned: Mutex::new(false) });
        tokio::spawn(Arc::clone(&candidate).keep_competing());
        candidate
    }

    async fn keep_competing(self: Arc<Self>) {
        let (mut was_primary, mut failing) = (false, false);
        loop {
            let resigned = self.resigned.lock().await;
            if *resigned {
                return;
            }
            let failure = outcome(self.take_turn(|| self.decisions.now())).await.err();
            drop(resigned);
            if let Some(why) = failure.as_ref().filter(|_| !failing) {
                tracing::warn!(
                    lease = self.lease,
                    why,
                    "cannot use the Lease, and will keep trying"
                );
            }
            let is_primary = self.decisions.is_primary();
            if is_primary != was_primary {
                tracing::info!(
                    name = self.name,
                    "{} primary",
                    if is_primary { "now" } else { "no longer" }
                );
            }
            (was_primary, failing) = (is_primary, failure.is_some());
            tokio::time::sleep(RENEW_EVERY).await;
        }
    }

    /// Each write carries the version that was read, so of two rivals only one succeeds. With no
    /// version it can only create the Lease.
    async fn take_turn(&self, clock: impl FnOnce() -> Duration) -> kube::Result<()> {
        let found = self.api.get_opt(&self.lease).await?;
        // One that has been deleted may have had a holder, who has yet to notice.
        let missing = found.is_none();
        let mut lease = found.unwrap_or_default();
        let version = lease.resource_version().unwrap_or_default();
        let spec = lease.spec.get_or_insert_default();
        let holder =
            spec.holder_identity.replace(self.name.clone()).filter(|name| !name.is_empty());
        let taken = missing || holder.as_ref().is_some_and(|holder| *holder != self.name);
        let now = clock();
        if !self.decisions.election.lock().should_claim(now, &version, taken) {
            return Ok(());
        }
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        spec.lease_duration_seconds = LEASE_DURATION.as_secs().try_into().ok();
        if holder.as_ref() != Some(&self.name) {
            spec.acquire_time.clone_from(&spec.renew_time);
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        lease.metadata.name = Some(self.lease.clone());
        self.api.replace(&self.lease, &PostParams::default(), &lease).await?;
        self.decisions.election.lock().claimed(now);
        Ok(())
    }

    pub(super) async fn resign(&self) {
        *self.resigned.lock().await = true;
        if !self.decisions.election.lock().resign(self.decisions.now()) {
            return;
        }
        let handed_back = outcome(async {
            let mut lease = self.api.get(&self.lease).await?;
            let holder = &mut lease.spec.get_or_insert_default().holder_identity;
            if holder.take_if(|holder| *holder == self.name).is_some() {
                self.api.replace(&self.lease, &PostParams::default(), &lease).await?;
            }
            Ok(())
        });
        if let Err(why) = handed_back.await {
            tracing::warn!(why, "cannot hand the Lease back, so it has to run out");
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::http::{Method, StatusCode};
    use serde_json::{Value, json};

    use super::*;

    /// The API server's side of one Lease.
    #[derive(Default)]
    struct Stored {
        lease: Option<Value>,
        version: u32,
        /// Someone else writes just after the next read.
        is_raced: bool,
    }

    impl Stored {
        fn answer(&mut self, method: &Method, body: &str) -> Result<String, StatusCode> {
            if method == Method::PUT {
                let mut lease: Value = serde_json::from_str(body).unwrap();
                let version = &mut lease["metadata"]["resourceVersion"];
                if self.lease.is_some() && *version != json!(self.version.to_string()) {
                    return Err(StatusCode::CONFLICT);
                }
                self.version += 1;
                self.lease = Some(lease);
            }
            let mut lease = self.lease.clone().ok_or(StatusCode::NOT_FOUND)?;
            lease["metadata"]["resourceVersion"] = json!(self.version.to_string());
            self.version += u32::from(std::mem::take(&mut self.is_raced));
            Ok(lease.to_string())
        }
    }

    #[derive(Default)]
    struct Server(Arc<parking_lot::Mutex<Stored>>);

    impl Server {
        fn with_free_lease() -> Self {
            let server = Self::default();
            server.0.lock().lease = Some(json!({"metadata": {"name": "primary"}}));
            server
        }

        fn candidate(&self, name: &str) -> Candidate {
            let stored = Arc::clone(&self.0);
            let serve = move |method: Method, body: String| async move {
                stored.lock().answer(&method, &body).map_err(|code| {
                    let reason = if code == StatusCode::CONFLICT { "Conflict" } else { "NotFound" };
                    let status =
                        json!({"status": "Failure", "reason": reason, "code": code.as_u16()});
                    (code, status.to_string())
                })
            };
            let path = "/apis/coordination.k8s.io/v1/namespaces/ns/leases/primary";
            let router = axum::Router::new().route(path, axum::routing::any(serve));
            Candidate {
                name: name.into(),
                lease: "primary".into(),
                api: Api::default_namespaced(Client::new(router, "ns")),
                decisions: Arc::default(),
                resigned: Mutex::new(false),
            }
        }

        /// The holder, and how often that has changed.
        fn holder(&self) -> Value {
            let spec = self.0.lock().lease.clone().unwrap_or_default()["spec"].take();
            json!([spec["holderIdentity"], spec["leaseTransitions"]])
        }
    }

    /// Whether the candidate is primary after a turn at this second.
    async fn wins(candidate: &Candidate, second: u64) -> bool {
        let now = Duration::from_secs(second);
        outcome(candidate.take_turn(|| now)).await.unwrap();
        candidate.decisions.election.lock().is_primary(now)
    }

    #[tokio::test]
    async fn a_lease_changes_hands_only_once_its_holder_has_stopped_renewing() {
        let server = Server::with_free_lease();
        let [a, b] = ["a", "b"].map(|name| server.candidate(name));
        for second in (0..=30).step_by(2) {
            assert!(wins(&a, second).await && !wins(&b, second).await, "at {second} s");
        }
        assert!(!wins(&b, 39).await);
        assert_eq!(server.holder(), json!(["a", 0]));
        assert!(wins(&b, 40).await && !wins(&a, 40).await);
        assert_eq!(server.holder(), json!(["b", 1]));
    }

    #[tokio::test]
    async fn a_missing_lease_is_waited_out_since_it_may_have_had_a_holder() {
        let server = Server::default();
        let a = server.candidate("a");
        assert!(!wins(&a, 0).await && !wins(&a, 9).await && wins(&a, 10).await);
        assert_eq!(server.holder(), json!(["a", 0]));
        assert!(wins(&a, 12).await);
        server.0.lock().lease = None;
        assert!(!wins(&a, 14).await);
    }

    #[tokio::test]
    async fn a_claim_that_comes_second_does_not_count() {
        let server = Server::with_free_lease();
        server.0.lock().is_raced = true;
        assert!(!wins(&server.candidate("a"), 0).await);
        assert_eq!(server.holder(), json!([null, null]));
    }

    #[tokio::test]
    async fn a_lease_is_handed_back_by_its_holder_alone_and_taken_at_once() {
        // Far ahead of the clock that resigning goes by.
        const LATER: u64 = 1_000_000;
        let server = Server::with_free_lease();
        let [a, b, c] = ["a", "b", "c"].map(|name| server.candidate(name));
        assert!(wins(&a, LATER).await);
        a.resign().await;
        assert!(!a.decisions.is_primary() && wins(&b, LATER).await);
        assert!(!wins(&c, LATER).await && wins(&c, LATER + 10).await);
        b.resign().await;
        assert_eq!(server.holder(), json!(["c", 2]));
    }
}
