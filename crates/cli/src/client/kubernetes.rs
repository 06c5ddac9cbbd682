//! Reaching the collector with nothing but a kubeconfig.
//!
//! A port-forward carries the connection, but no identity. So the user mints a short-lived token for
//! one of the chart's service accounts, and RBAC on minting it decides what they may do.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::authentication::v1::{SelfSubjectReview, TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, ServiceAccount};
use kube::api::{ListParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use ration_api::{AUDIENCE, Bearer, ClientTls, Connection, DEFAULT_PORT, dial};

use super::Need;

const COLLECTORS: &str = "app.kubernetes.io/name=ration,app.kubernetes.io/component=collector";
/// On a collector's pod: what the names of the chart's objects start with.
const PREFIX_ANNOTATION: &str = "ration.dev/release";
/// The shortest that the API server gives.
const TOKEN_SECONDS: i64 = 600;

#[derive(Clone, clap::Args)]
#[group(id = "kubernetes")]
pub struct Args {
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true, hide_short_help = true)]
    context: Option<String>,
    /// The namespace that the chart is installed in
    #[arg(
        long,
        global = true,
        env = "RATION_NAMESPACE",
        default_value = "ration",
        value_name = "NAMESPACE",
        hide_short_help = true
    )]
    pub ration_namespace: String,
}

/// The API server's own words, without the client library's around them.
pub fn plainly(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(refusal) => anyhow!("{}", refusal.message),
        error => anyhow!("cannot reach the cluster: {}", anyhow::Error::new(error).root_cause()),
    }
}

impl Args {
    /// Whether the user has asked for a cluster by a flag.
    pub fn is_explicit(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub async fn config(&self) -> Result<Config> {
        if !self.is_explicit() {
            return Ok(Config::infer().await?);
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let loaded = async { Config::from_custom_kubeconfig(file?, &options).await }.await;
        loaded.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
    }

    /// The running collectors: in the usual namespace, or else in any that the user can see.
    async fn collectors(&self, client: &Client) -> Result<Vec<Pod>> {
        let wanted = ListParams::default().labels(COLLECTORS).fields("status.phase=Running");
        let usual =
            Api::<Pod>::namespaced(client.clone(), &self.ration_namespace).list(&wanted).await;
        let mut pods = usual.map_err(plainly).context("cannot look for the collector")?.items;
        if pods.is_empty() {
            pods = Api::<Pod>::all(client.clone())
                .list(&wanted)
                .await
                .map(|list| list.items)
                .unwrap_or_default();
            // Anyone can label a pod, so one elsewhere is pointed out, and not trusted.
            let elsewhere = pods
                .first()
                .and_then(Pod::namespace)
                .map(|namespace| format!(", but there is one in {namespace:?}"));
            bail!(
                "no collector runs in the namespace {:?}{}: set --ration-namespace",
                self.ration_namespace,
                elsewhere.unwrap_or_default()
            );
        }
        // The oldest has had the most time to hear from every node.
        pods.sort_by_key(|pod| {
            (pod.metadata.deletion_timestamp.is_some(), pod.creation_timestamp())
        });
        Ok(pods)
    }

    async fn mint(&self, client: &Client, prefix: &str, need: Need) -> Result<String> {
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &self.ration_namespace);
        let spec = TokenRequestSpec {
            audiences: vec![AUDIENCE.to_owned()],
            expiration_seconds: Some(TOKEN_SECONDS),
            ..Default::default()
        };
        let request = TokenRequest { spec, ..Default::default() };
        let (role, action) =
            if need == Need::Read { ("reader", "read") } else { ("operator", "change") };
        let account = format!("{prefix}-{role}");
        match accounts.create_token_request(&account, &PostParams::default(), &request).await {
            Err(kube::Error::Api(refusal)) if refusal.code == 403 => {
                bail!(
                    "you may not {action} Ration's pods: that takes the Role {account} in the namespace {}",
                    self.ration_namespace
                )
            }
            minted => minted
                .map_err(plainly)?
                .status
                .and_then(|status| status.token.into())
                .context("the API server gave no token"),
        }
    }

    pub async fn connect(
        &self,
        config: Config,
        need: Need,
        token: Option<String>,
    ) -> Result<Connection> {
        let client = Client::try_from(config).map_err(plainly)?;
        let namespace = &self.ration_namespace;
        let collectors = self.collectors(&client).await?;
        let prefix = collectors[0]
            .annotations()
            .get(PREFIX_ANNOTATION)
            .context("the collector's pod is not the chart's")?;
        let token = match token {
            Some(token) => token,
            None => self.mint(&client, prefix, need).await?,
        };
        let bearer = Bearer {
            token: Some(token),
            user: if need == Need::Change { user_name(&client).await } else { None },
        };

        let ca = Api::<ConfigMap>::namespaced(client.clone(), namespace)
            .get(&format!("{prefix}-ca"))
            .await
            .map_err(plainly)?;
        let ca =
            ca.data.and_then(|mut data| data.remove("ca.crt")).unwrap_or_default().into_bytes();
        let tls = ClientTls {
            server_name: format!("{prefix}-collector.{namespace}.svc"),
            ca,
            identity: None,
        };
        let pods = Api::<Pod>::namespaced(client, namespace);
        let mut outcome = Err(anyhow!("no collector runs"));
        for pod in &collectors {
            outcome = async {
                let mut forward =
                    pods.portforward(&pod.name_any(), &[DEFAULT_PORT]).await.map_err(plainly)?;
                let stream =
                    forward.take_stream(DEFAULT_PORT).context("the port was not forwarded")?;
                tokio::spawn(forward.join());
                Ok(dial(stream, Some(&tls), bearer.clone()).await?)
            }
            .await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome.context("cannot reach the collector")
    }
}

async fn user_name(client: &Client) -> Option<String> {
    let review = Api::<SelfSubjectReview>::all(client.clone())
        .create(&PostParams::default(), &SelfSubjectReview::default())
        .await;
    review.ok()?.status?.user_info?.username
}
