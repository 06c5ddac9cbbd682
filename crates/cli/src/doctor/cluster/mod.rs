//! What in a cluster stands in Ration's way. This reads the cluster, and `judge` says what that means.

mod judge;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::Client;
use ration_kube::drop_in::MODE_LABEL;
use ration_kube::{DRA_DRIVER, NVIDIA_DRIVER};
use serde_json::{Value, json};
use tonic::codegen::http::Request;

use self::judge::Facts;
use super::verdict::{Finding, Verdict};
use crate::client::Server;
use crate::client::kubernetes::plainly;

const FIRST_ANSWER: Duration = Duration::from_secs(5);
const OURS: &str = "labelSelector=app.kubernetes.io/name=ration";
const DRA: &str = "/apis/resource.k8s.io/v1";

struct Reader {
    client: Client,
    /// What could not be read.
    gaps: Vec<Finding>,
}

impl Reader {
    /// Null if there is no such thing, or it may not be seen. What is posted is only a dry run.
    async fn ask(&mut self, path: &str, posted: Option<Value>) -> Result<Value> {
        let request = match posted {
            Some(body) => Request::post(format!("{path}?dryRun=All"))
                .header("content-type", "application/json")
                .body(body.to_string().into()),
            None => Request::get(path).body(Vec::new()),
        };
        match self.client.request(request?).await {
            Err(kube::Error::Api(refusal)) => {
                self.gaps.extend(
                    (refusal.code != 404)
                        .then(|| (Verdict::Note, "not checked", refusal.message.clone())),
                );
                Ok(Value::Null)
            }
            answer => answer.map_err(plainly),
        }
    }

    async fn list(&mut self, path: &str) -> Result<Vec<Value>> {
        Ok(self.ask(path, None).await?["items"].as_array().cloned().unwrap_or_default())
    }

    /// Without the feature gate, the API server drops the amount from a claim.
    async fn shares_devices(&mut self) -> Result<Option<bool>> {
        let exactly =
            json!({"deviceClassName": DRA_DRIVER, "capacity": {"requests": {"memory": "1Gi"}}});
        let spec = json!({"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}});
        let claim = json!({"metadata": {"generateName": "ration-doctor-"}, "spec": spec});
        let path = format!("{DRA}/namespaces/{}/resourceclaims", self.client.default_namespace());
        let stored = self.ask(&path, Some(claim)).await?;
        Ok(stored
            .pointer("/spec/devices/requests/0/exactly")
            .map(|it| it.get("capacity").is_some()))
    }

    async fn facts(&mut self, namespace: &str) -> Result<Facts> {
        let version = tokio::time::timeout(FIRST_ANSWER, self.ask("/version", None)).await;
        Ok(Facts {
            version: version.context("the cluster does not answer")??,
            namespace: self.ask(&format!("/api/v1/namespaces/{namespace}"), None).await?,
            agents: self
                .list(&format!("/apis/apps/v1/namespaces/{namespace}/daemonsets?{OURS}"))
                .await?,
            nodes: self.list("/api/v1/nodes").await?,
            operators: self.list("/apis/nvidia.com/v1/clusterpolicies").await?,
            nvidias_slices: self
                .list(&format!("{DRA}/resourceslices?fieldSelector=spec.driver={NVIDIA_DRIVER}"))
                .await?,
            sells_claims: !self
                .ask(&format!("{DRA}/deviceclasses/{DRA_DRIVER}"), None)
                .await?
                .is_null(),
            shares_devices: self.shares_devices().await?,
            labelled: self.list(&format!("/api/v1/namespaces?labelSelector={MODE_LABEL}")).await?,
            ranges: self.list("/api/v1/limitranges").await?,
            quotas: self.list("/api/v1/resourcequotas").await?,
            webhooks: self
                .list(&format!(
                    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations?{OURS}"
                ))
                .await?,
        })
    }
}

/// What the agents themselves say.
fn reports(server: &Server) -> Vec<Finding> {
    let nodes = match server.connect_collector().and_then(|client| client.nodes()) {
        Ok(nodes) => nodes,
        Err(error) => {
            return vec![(Verdict::Note, "not checked", format!("the agents' reports: {error:#}"))];
        }
    };
    let said = nodes.iter().flat_map(|node| {
        let problems = node
            .problems
            .iter()
            .map(String::as_str)
            .chain(node.stale.then_some("the agent has stopped reporting"));
        let notes = node.notes.iter().map(|note| (Verdict::Note, note.as_str()));
        problems
            .map(|it| (Verdict::Fail, it))
            .chain(notes)
            .map(|(verdict, text)| (verdict, text.to_owned(), node.name.as_str()))
    });
    judge::by_text("agents", said)
}

pub fn check(server: &Server) -> Result<Vec<Finding>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (facts, gaps) = runtime.block_on(async {
        let config = server.kubernetes.config().await;
        let config = config
            .map_err(|error| anyhow!("there is no kubeconfig to use: {}", error.root_cause()))?;
        let mut reader =
            Reader { client: Client::try_from(config).map_err(plainly)?, gaps: Vec::new() };
        anyhow::Ok((reader.facts(&server.kubernetes.ration_namespace).await?, reader.gaps))
    })?;
    let reports = if facts.agents.is_empty() { Vec::new() } else { reports(server) };
    Ok([facts.findings(), reports, gaps].concat())
}
