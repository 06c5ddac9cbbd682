//! Finding the server, and calling it from plain blocking code.

pub mod kubernetes;
mod local;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use ration_agent::DEFAULT_SOCKET;
use ration_api::{Bearer, ClientTls, Connection, Url, dial_tcp};
use ration_proto::v1;
use ration_proto::v1::agent_service_client::AgentServiceClient;
use ration_proto::v1::placement_service_client::PlacementServiceClient;
use ration_proto::v1::plan_service_client::PlanServiceClient;
use ration_proto::v1::pod_service_client::PodServiceClient;
use tokio::runtime::Runtime;
use tonic::{Code, Response, Status};

pub use self::local::Unreachable;

/// How long a server may take to answer. A change waits for its disk.
const PATIENCE: Duration = Duration::from_secs(20);
const LARGEST_ANSWER_BYTES: usize = 64 << 20;

/// Where to look for the server: where it is named, else the local agent, else the cluster's collector.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Server {
    /// An agent's socket or a collector's URL [default: the local agent, else the kubeconfig's cluster]
    ///
    /// [env: RATION_SERVER]
    // Given the variable itself, clap would show the flag as required in every usage line while that is set.
    #[arg(long, global = true)]
    server: Option<String>,
    #[arg(skip = std::env::var("RATION_SERVER").ok())]
    usual_server: Option<String>,
    /// The pods' namespace [default: the kubeconfig's, if that is used]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    #[command(flatten)]
    pub kubernetes: kubernetes::Args,
    /// For an https URL: the authority that signed the collector's certificate
    #[arg(long, global = true, value_name = "FILE", env = "RATION_CA", hide_short_help = true)]
    certificate_authority: Option<PathBuf>,
    /// For an https URL: your certificate
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "RATION_CERT",
        hide_short_help = true,
        requires = "client_key"
    )]
    client_certificate: Option<PathBuf>,
    /// Its key
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "RATION_KEY",
        hide_short_help = true,
        requires = "client_certificate"
    )]
    client_key: Option<PathBuf>,
    /// A token for the audience ration.dev, to use instead of one of the chart's
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "RATION_TOKEN_FILE",
        hide_short_help = true
    )]
    token_file: Option<PathBuf>,
}

/// What a command is going to do, so that it asks for no more rights than that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Read,
    Change,
}

impl Server {
    /// The flags that only mean something to a collector.
    pub fn is_for_collectors(flag: &clap::Arg) -> bool {
        flag.is_global_set() && !["server", "namespace"].contains(&flag.get_id().as_str())
    }

    fn name(&self) -> Option<&str> {
        self.server.as_deref().or(self.usual_server.as_deref()).filter(|name| !name.is_empty())
    }

    /// Whether the user named it, so that doing without it would be a surprise.
    pub fn is_named(&self) -> bool {
        self.name().is_some()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The agent's socket, unless a collector is named.
    fn socket(&self) -> Option<PathBuf> {
        let name = self.name().unwrap_or(DEFAULT_SOCKET);
        let path = name.strip_prefix("unix://").or(name.strip_prefix("unix:"));
        path.or((!name.contains("://")).then_some(name)).map(PathBuf::from)
    }

    /// Why the local agent's socket cannot be opened, if one is meant and it cannot.
    pub fn probe(&self) -> Result<(), Unreachable> {
        self.socket().map_or(Ok(()), |socket| local::open(&socket).map(drop))
    }

    /// A pod's full name, for a server that takes nothing else.
    pub fn qualify(&self, name: String) -> String {
        self.namespace
            .as_ref()
            .filter(|_| !name.contains('/'))
            .map_or(name.clone(), |namespace| format!("{namespace}/{name}"))
    }

    /// For what only the node's own agent can do.
    pub fn connect_agent(&self) -> Result<Client> {
        let means_a_cluster = self.kubernetes.is_explicit() && !self.is_named();
        let Some(socket) = self.socket().filter(|_| !means_a_cluster) else {
            bail!("this needs the node's own agent, not a collector: run it on the node")
        };
        let runtime = runtime()?;
        let connection = runtime.block_on(local::connect(&socket))?;
        let label = format!("the agent on {}", socket.display());
        Ok(Client { is_agent: true, ..self.client(runtime, connection, label, String::new()) })
    }

    fn token(&self) -> Result<Option<String>> {
        let token = self.token_file.as_ref().map(|file| {
            std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
        });
        token.transpose()
    }

    /// The kubeconfig's collector, even where there is an agent.
    pub fn connect_collector(&self) -> Result<Client> {
        let runtime = runtime()?;
        let connected = runtime.block_on(async {
            let connecting =
                self.kubernetes.connect(self.kubernetes.config().await?, Need::Read, self.token()?);
            tokio::time::timeout(PATIENCE, connecting).await?
        });
        Ok(self.client(runtime, connected?, "the collector".to_owned(), String::new()))
    }

    pub fn connect(&self, need: Need) -> Result<Client> {
        let token = self.token()?;
        if let (Some(url), None) = (self.name(), self.socket()) {
            let runtime = runtime()?;
            let connection = runtime
                .block_on(self.dial_url(url.parse()?, token))
                .with_context(|| format!("cannot reach the collector at {url}"))?;
            return Ok(self.client(
                runtime,
                connection,
                format!("the collector at {url}"),
                String::new(),
            ));
        }
        let no_agent = match self.probe() {
            _ if self.is_named() => return self.connect_agent(),
            Ok(()) if !self.kubernetes.is_explicit() => return self.connect_agent(),
            probed => probed.err(),
        };
        let runtime = runtime()?;
        let config = match (runtime.block_on(self.kubernetes.config()), &no_agent) {
            (Err(_), Some(no_agent)) if !self.kubernetes.is_explicit() => {
                bail!("{no_agent}; there is no kubeconfig either")
            }
            (config, _) => config?,
        };
        let namespace = config.default_namespace.clone();
        let connected = runtime.block_on(async {
            tokio::time::timeout(PATIENCE, self.kubernetes.connect(config, need, token)).await
        });
        let late = |_| Err(anyhow!("the cluster did not answer within {PATIENCE:?}"));
        let connection = connected.unwrap_or_else(late).map_err(|error| match &no_agent {
            Some(closed) if !closed.is_absent() && !self.kubernetes.is_explicit() => {
                error.context(closed.to_string())
            }
            _ => error,
        })?;
        Ok(self.client(runtime, connection, "the collector".to_owned(), namespace))
    }

    async fn dial_url(&self, url: Url, token: Option<String>) -> Result<Connection> {
        let identity = self.client_certificate.clone().zip(self.client_key.clone());
        let ca = url
            .tls
            .then(|| {
                self.certificate_authority.as_ref().context("https needs --certificate-authority")
            })
            .transpose()?;
        let tls = ca.map(|ca| ClientTls::from_files(&url.host, ca, identity)).transpose()?;
        Ok(dial_tcp((url.host.as_str(), url.port), tls.as_ref(), Bearer { token, user: None })
            .await?)
    }

    fn client(
        &self,
        runtime: Runtime,
        connection: Connection,
        label: String,
        usual_namespace: String,
    ) -> Client {
        Client {
            runtime,
            connection,
            label,
            is_agent: false,
            namespace: self.namespace.clone().unwrap_or(usual_namespace),
        }
    }
}

fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

pub struct Client {
    runtime: Runtime,
    connection: Connection,
    /// What the server is, for messages.
    pub label: String,
    pub is_agent: bool,
    /// The namespace that is meant unless another is given. Empty is all of them.
    pub namespace: String,
}

impl Client {
    pub fn pods(&self) -> PodServiceClient<Connection> {
        PodServiceClient::new(self.connection.clone())
            .max_decoding_message_size(LARGEST_ANSWER_BYTES)
    }

    pub fn agent(&self) -> AgentServiceClient<Connection> {
        AgentServiceClient::new(self.connection.clone())
            .max_decoding_message_size(LARGEST_ANSWER_BYTES)
    }

    pub fn placement(&self) -> PlacementServiceClient<Connection> {
        PlacementServiceClient::new(self.connection.clone())
    }

    pub fn plans(&self) -> PlanServiceClient<Connection> {
        PlanServiceClient::new(self.connection.clone())
            .max_decoding_message_size(LARGEST_ANSWER_BYTES)
    }

    pub fn nodes(&self) -> Result<Vec<v1::Node>> {
        Ok(self.call(self.pods().list_nodes(v1::ListNodesRequest::default()))?.nodes)
    }

    /// Every page of a listing.
    pub fn list(&self, mut request: v1::ListPodsRequest) -> Result<Vec<v1::Pod>> {
        let mut pods = Vec::new();
        // The server cuts this to its largest page.
        request.page_size = u32::MAX;
        loop {
            let page = self.call(self.pods().list_pods(request.clone()))?;
            pods.extend(page.pods);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return Ok(pods);
            }
        }
    }

    /// Waits for a call's answer.
    pub fn call<T>(&self, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T> {
        let answer = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, call).await });
        let late = |_| anyhow!("{} did not answer within {PATIENCE:?}", self.label);
        answer
            .map_err(late)?
            .map(Response::into_inner)
            .map_err(|status| self.describe(&status).into())
    }

    /// For live views, which outlast tokens and replicas, and may be larger than a watch can be.
    pub fn list_again(
        &mut self,
        server: &Server,
        request: &v1::ListPodsRequest,
    ) -> Result<Vec<v1::Pod>> {
        self.list(request.clone()).or_else(|_| {
            *self =
                if self.is_agent { server.connect_agent() } else { server.connect(Need::Read) }?;
            self.list(request.clone())
        })
    }

    /// A status with a source is the connection's, not the server's.
    fn describe(&self, status: &Status) -> Failure {
        let causes =
            std::iter::successors(std::error::Error::source(status), |error| error.source());
        let (code, message) = match (causes.last(), status.code()) {
            (Some(cause), _) => (None, format!("lost {}: {cause}", self.label)),
            (None, code @ Code::Unimplemented) => {
                (Some(code), format!("{} cannot do that", self.label))
            }
            (None, code) => (Some(code), status.message().to_owned()),
        };
        Failure { code, message }
    }
}

/// A call that has failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// None if the connection was lost.
    pub code: Option<Code>,
    message: String,
}

impl Failure {
    pub fn is(error: &anyhow::Error, code: Option<Code>) -> bool {
        error.downcast_ref::<Self>().is_some_and(|failure| failure.code == code)
    }
}
