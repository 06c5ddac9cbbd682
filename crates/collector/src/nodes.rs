//! Each node's last report, and the way back to its agent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use prost::Message;
use ration_api::changes::apply;
use ration_api::{Action, Fleet, Gate, Identity, NodeView, PackedPod};
use ration_proto::v1;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;
use tonic::codegen::http::{Extensions, HeaderMap};

use crate::decisions::Decisions;

pub(crate) const LARGEST_REPORT_BYTES: usize = 4 << 20;
pub(crate) const MOST_PODS: usize = 4096;
/// Three missed reports.
const STALE_AFTER: Duration = Duration::from_secs(3);
/// How long an agent may take to store a change.
const PATIENCE: Duration = Duration::from_secs(10);

/// A command, and where its outcome goes.
pub(crate) type Errand = Box<(v1::Command, oneshot::Sender<Result<v1::Pod, Status>>)>;

struct Entry {
    view: NodeView,
    reported: Instant,
    /// To the stream that the report came on. It is closed once that has ended.
    errands: mpsc::Sender<Errand>,
}

impl Entry {
    fn view(&self) -> NodeView {
        NodeView { age: self.reported.elapsed(), stale: self.is_stale(), ..self.view.clone() }
    }

    fn is_stale(&self) -> bool {
        self.errands.is_closed() || self.reported.elapsed() > STALE_AFTER
    }
}

pub(crate) struct Nodes {
    gate: Gate,
    entries: RwLock<BTreeMap<String, Entry>>,
    drop_after: Duration,
    most: usize,
    pub(crate) decisions: Arc<Decisions>,
}

/// Changes must not add up to more than a whole report could hold.
fn has_room(pods: &[PackedPod], changes: &v1::Changes) -> bool {
    let staying = (0..).zip(pods).filter(|(place, _)| changes.gone.binary_search(place).is_err());
    let sizes =
        staying.map(|(_, pod)| pod.bytes()).chain(changes.pods.iter().map(Message::encoded_len));
    let (count, bytes) = sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
    count <= MOST_PODS && bytes <= LARGEST_REPORT_BYTES
}

fn replaced(node: &str) -> Status {
    Status::aborted(format!("another agent has connected as {node}"))
}

impl Nodes {
    pub(crate) fn new(gate: Gate, drop_after: Duration, most: usize) -> Self {
        Self { gate, entries: RwLock::default(), drop_after, most, decisions: Arc::default() }
    }

    /// Takes in a checked report. A stream's first takes the node over from any earlier stream.
    pub(crate) fn update(
        &self,
        report: v1::Report,
        errands: &mpsc::Sender<Errand>,
        first: bool,
    ) -> Result<(), Status> {
        let (has_ended, mut view) = (report.ended.is_some(), NodeView::from(report));
        let name = view.node.name.clone();
        let mut entries = self.entries.write();
        let before = entries.get(&name);
        if before.is_some_and(|before| !first && !before.errands.same_channel(errands)) {
            return Err(replaced(&name));
        }
        if before.is_none() && entries.len() >= self.most {
            return Err(Status::resource_exhausted(format!(
                "this collector already has its {} nodes",
                self.most
            )));
        }
        if let Some(before) = before.filter(|_| !has_ended) {
            view.ended = Arc::clone(&before.view.ended);
        }
        let old = entries
            .insert(name, Entry { view, reported: Instant::now(), errands: errands.clone() });
        // The old report is freed outside the lock.
        drop((entries, old));
        Ok(())
    }

    /// Takes in checked changes to the stream's last report.
    pub(crate) fn amend(
        &self,
        name: &str,
        mut changes: v1::Changes,
        errands: &mpsc::Sender<Errand>,
    ) -> Result<(), Status> {
        let node = changes.node.take().map(Arc::new);
        let ended =
            changes.ended.take().map(|it| it.pods.into_iter().map(PackedPod::from).collect());
        let mut entries = self.entries.write();
        let entry =
            entries.get_mut(name).ok_or_else(|| Status::aborted("this node has been dropped"))?;
        if !entry.errands.same_channel(errands) {
            return Err(replaced(name));
        }
        let view = &mut entry.view;
        if !changes.pods.is_empty() && !has_room(&view.pods, &changes) {
            let most = format!(
                "a node has at most {MOST_PODS} pods, of {} MiB in all",
                LARGEST_REPORT_BYTES >> 20
            );
            return Err(Status::resource_exhausted(most));
        }
        apply(Arc::make_mut(&mut view.pods), changes).map_err(Status::invalid_argument)?;
        view.node = node.unwrap_or_else(|| Arc::clone(&view.node));
        view.ended = ended.unwrap_or_else(|| Arc::clone(&view.ended));
        entry.reported = Instant::now();
        Ok(())
    }

    pub(crate) fn views(&self) -> Vec<NodeView> {
        self.entries.read().values().map(Entry::view).collect()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.entries.read().keys().cloned().collect()
    }

    pub(crate) fn view(&self, node: &str) -> Option<NodeView> {
        self.entries.read().get(node).map(Entry::view)
    }

    pub(crate) async fn keep_dropping_silent(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.entries.write().retain(|node, entry| {
                let heard = entry.reported.elapsed() < self.drop_after.max(STALE_AFTER);
                if !heard {
                    tracing::warn!(node, "dropped, after a silence of {:?}", self.drop_after);
                }
                heard
            });
        }
    }

    pub(crate) async fn pass_on(
        &self,
        node: &str,
        command: v1::Command,
    ) -> Result<v1::Pod, Status> {
        let unreachable = || {
            Status::unavailable(format!(
                "the agent on {node} is unreachable, so nothing was changed"
            ))
        };
        let errands = self
            .entries
            .read()
            .get(node)
            .filter(|entry| !entry.is_stale())
            .map(|entry| entry.errands.clone());
        let (reply, outcome) = oneshot::channel();
        errands
            .ok_or_else(unreachable)?
            .try_send((command, reply).into())
            .map_err(|_| unreachable())?;
        let outcome = tokio::time::timeout(PATIENCE, outcome).await.ok().and_then(Result::ok);
        outcome.ok_or_else(|| {
            Status::unavailable(format!("the agent on {node} became unreachable before it answered, so the change may not be stored"))
        })?
    }
}

#[tonic::async_trait]
impl Fleet for Nodes {
    async fn authorize(
        &self,
        headers: &HeaderMap,
        connection: &Extensions,
        action: Action,
    ) -> Result<Identity, Status> {
        self.gate.check(headers, connection, action).await
    }

    async fn nodes(&self) -> Result<Vec<NodeView>, Status> {
        Ok(self.views())
    }

    fn own_metrics(&self) -> String {
        self.decisions.metrics()
    }

    async fn change(
        &self,
        node: &str,
        command: v1::Command,
        _: &Identity,
    ) -> Result<v1::Pod, Status> {
        let result = "unknown, since the caller left".to_owned();
        let mut logged = LoggedChange { node, command: command.clone(), result };
        let outcome = self.pass_on(node, command).await;
        logged.result = outcome.as_ref().map_or_else(Status::message, |_| "stored").to_owned();
        outcome
    }
}

/// Is logged when dropped, so that a caller cannot keep a change out of the log by hanging up.
struct LoggedChange<'a> {
    node: &'a str,
    command: v1::Command,
    result: String,
}

impl Drop for LoggedChange<'_> {
    fn drop(&mut self) {
        let Self { node, command: v1::Command { pod, who, change, .. }, result } = &*self;
        let change = change.as_ref().map(|change| format!("{change:?}"));
        tracing::info!(pod, node, who, change, result, "change");
    }
}
