//! The nodes that a server answers for: its own, or the cluster's.

use std::sync::Arc;
use std::time::Duration;

use ration_proto::v1;
use tonic::Status;
use tonic::codegen::http::{Extensions, HeaderMap};

use crate::changes::pack;
use crate::packed::PackedPod;

/// One node as it last reported.
#[derive(Debug, Clone)]
pub struct NodeView {
    /// The node's readings.
    pub node: Arc<v1::Node>,
    /// Its pods, by namespace and name.
    pub pods: Arc<Vec<PackedPod>>,
    /// The last state of pods that have ended lately.
    pub ended: Arc<[PackedPod]>,
    /// The time since the report.
    pub age: Duration,
    /// Whether that is too long ago to rely on.
    pub stale: bool,
}

impl From<v1::Report> for NodeView {
    fn from(v1::Report { node, pods, ended }: v1::Report) -> Self {
        Self {
            node: node.unwrap_or_default().into(),
            pods: pack(pods).into(),
            ended: ended.unwrap_or_default().pods.into_iter().map(PackedPod::from).collect(),
            age: Duration::ZERO,
            stale: false,
        }
    }
}

impl NodeView {
    /// The running pod with this `namespace/name`.
    pub fn pod(&self, name: &str) -> Option<v1::Pod> {
        let key = name.split_once('/')?;
        let at = self.pods.binary_search_by(|pod| pod.key().cmp(&key)).ok()?;
        Some(self.pods[at].unpack())
    }
}

/// What a caller wants to do. An empty namespace means all of them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Action {
    /// See pods and nodes.
    Read(String),
    /// Read the metrics.
    Scrape,
    /// Reserve, pause or resume.
    Change(String),
    /// Speak for a node.
    Report,
}

/// A caller who may do what was asked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    /// For the log.
    pub name: String,
    /// The only node that the caller may speak for. With none, any.
    pub node: Option<String>,
    /// Whether the caller may book past a node's tokens.
    pub may_force: bool,
    /// For a user on the node itself, their number. Their `name` is then the one that their pods show.
    pub uid: Option<u32>,
}

/// What stands behind the API.
#[tonic::async_trait]
pub trait Fleet: Send + Sync + 'static {
    /// Finds out who sent a request with these headers, and refuses unless they may do `action`.
    async fn authorize(
        &self,
        headers: &HeaderMap,
        connection: &Extensions,
        action: Action,
    ) -> Result<Identity, Status>;

    /// Every node, by name.
    async fn nodes(&self) -> Result<Vec<NodeView>, Status>;

    /// Has `node` carry out a command, and returns the pod once the change is stored.
    async fn change(
        &self,
        node: &str,
        command: v1::Command,
        caller: &Identity,
    ) -> Result<v1::Pod, Status>;

    /// Takes note that someone has asked for this pod alone, and may well ask again.
    async fn follow(&self, _pod: &v1::Pod) {}

    /// The metrics that do not come from the nodes, in Prometheus's text format.
    fn own_metrics(&self) -> String {
        String::new()
    }
}
