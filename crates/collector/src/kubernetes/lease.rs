//! Competing for the Lease that makes a replica the primary.

use std::sync::Arc;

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
            let failure = outcome(self.take_turn()).await.err();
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
    async fn take_turn(&self) -> kube::Result<()> {
        let found = self.api.get_opt(&self.lease).await?;
        // One that has been deleted may have had a holder, who has yet to notice.
        let missing = found.is_none();
        let mut lease = found.unwrap_or_default();
        let version = lease.resource_version().unwrap_or_default();
        let spec = lease.spec.get_or_insert_default();
        let holder =
            spec.holder_identity.replace(self.name.clone()).filter(|name| !name.is_empty());
        let taken = missing || holder.as_ref().is_some_and(|holder| *holder != self.name);
        let now = self.decisions.now();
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
