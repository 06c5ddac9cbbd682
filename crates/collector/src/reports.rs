//! An agent's stream: reports come up it, and commands go down.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::post;
use ration_api::{Action, Fleet, Identity};
use ration_proto::v1::agent_message::Message;
use ration_proto::v1::collector_service_server::SERVICE_NAME;
use ration_proto::v1::{self, AgentMessage, Command};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::link::{self, Upstream};
use crate::nodes::{Errand, MOST_PODS, Nodes};

const MOST_GPUS: usize = 64;
const LONGEST_NAME: usize = 253;
const MOST_WAITING_COMMANDS: usize = 64;
/// A stream that says nothing for this long is closed.
const SILENCE: Duration = Duration::from_secs(30);
/// The least time between a stream's messages, so that no agent can take the collector for itself.
const PACE: Duration = Duration::from_millis(5);

/// A channel takes room for 32 messages at once, so they are boxed.
type Downstream = mpsc::Sender<Box<Result<Command, Status>>>;

/// Serves `CollectorService`.
pub(crate) fn route(nodes: Arc<Nodes>) -> Router {
    Router::new().route(&format!("/{SERVICE_NAME}/Report"), post(report)).with_state(nodes)
}

async fn report(State(nodes): State<Arc<Nodes>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let agent = match nodes.authorize(&head.headers, &head.extensions, Action::Report).await {
        Ok(agent) => agent,
        Err(refusal) => return refusal.into_http(),
    };
    let (downstream, commands) = mpsc::channel(MOST_WAITING_COMMANDS);
    tokio::spawn(async move {
        if let Err(status) = follow(&nodes, agent, Upstream::new(body), &downstream).await {
            let _ = downstream.try_send(Err(status).into());
        }
    });
    link::downstream(ReceiverStream::new(commands).map(|boxed| *boxed))
}

async fn follow(
    nodes: &Nodes,
    mut agent: Identity,
    mut upstream: Upstream,
    downstream: &Downstream,
) -> Result<(), Status> {
    let (errands, mut inbox) = mpsc::channel::<Errand>(MOST_WAITING_COMMANDS);
    let mut waiting = HashMap::new();
    let (mut last_id, mut first) = (0, true);
    loop {
        tokio::select! {
            Some(errand) = inbox.recv() => {
                let (command, reply) = *errand;
                waiting.retain(|_, reply: &mut tokio::sync::oneshot::Sender<_>| !reply.is_closed());
                last_id += 1;
                if downstream.try_send(Ok(Command { id: last_id, ..command }).into()).is_ok() {
                    waiting.insert(last_id, reply);
                }
            }
            received = tokio::time::timeout(SILENCE, upstream.message()) => {
                let received = received.map_err(|_| Status::deadline_exceeded("the agent has been silent"))??;
                let Some(AgentMessage { message }) = received else { return Ok(()) };
                match message {
                    Some(Message::Report(v1::Report { node: None, .. })) => {
                        return Err(Status::invalid_argument("a report needs its node"));
                    }
                    Some(Message::Report(mut report)) => {
                        check(&mut report.node, &mut report.pods, &mut report.ended, &mut agent)?;
                        nodes.update(report, &errands, std::mem::take(&mut first))?;
                    }
                    Some(Message::Changes(_)) if first => {
                        return Err(Status::invalid_argument("a stream starts with a whole report"));
                    }
                    Some(Message::Changes(mut changes)) => {
                        let node = check(&mut changes.node, &mut changes.pods, &mut changes.ended, &mut agent)?;
                        nodes.amend(node, changes, &errands)?;
                    }
                    Some(Message::Outcome(v1::Outcome { id, pod, code, message })) => {
                        let outcome = pod.ok_or_else(|| Status::new(code.into(), message));
                        if let Some(reply) = waiting.remove(&id) {
                            let _ = reply.send(outcome);
                        }
                    }
                    // From a newer agent.
                    None => {}
                }
                tokio::time::sleep(PACE).await;
            }
        }
    }
}

fn is_name(name: &str) -> bool {
    name.len() <= LONGEST_NAME && !name.contains(['\0', '/'])
}

fn too_many() -> Status {
    Status::resource_exhausted(format!(
        "a report holds at most {MOST_PODS} pods and {MOST_GPUS} GPUs"
    ))
}

/// Holds a node to the limits, and an agent to its own node: the first that it names.
fn check_node(node: &mut v1::Node, agent: &mut Identity) -> Result<(), Status> {
    if node.name.is_empty() || !is_name(&node.name) {
        return Err(Status::invalid_argument(format!(
            "a node's name is 1 to {LONGEST_NAME} bytes, with no slash"
        )));
    }
    let own = agent.node.get_or_insert_with(|| node.name.clone());
    if *own != node.name {
        return Err(Status::permission_denied(format!(
            "{} speaks for {own}, not for {}",
            agent.name, node.name
        )));
    }
    if node.gpus.len() > MOST_GPUS {
        return Err(too_many());
    }
    node.trials.sort_by(|a, b| (&a.namespace, &a.workload).cmp(&(&b.namespace, &b.workload)));
    node.trials.dedup_by(|a, b| (&a.namespace, &a.workload) == (&b.namespace, &b.workload));
    node.trials.truncate(MOST_PODS);
    Ok(())
}

/// Checks the parts that a report and changes both have, and returns the node's name.
fn check<'a>(
    node: &mut Option<v1::Node>,
    pods: &mut Vec<v1::Pod>,
    ended: &mut Option<v1::EndedPods>,
    agent: &'a mut Identity,
) -> Result<&'a str, Status> {
    node.iter_mut().try_for_each(|node| check_node(node, agent))?;
    let name = agent.node.as_deref().unwrap_or_default();
    for pods in std::iter::once(pods).chain(ended.as_mut().map(|ended| &mut ended.pods)) {
        if pods.len() > MOST_PODS || pods.iter().any(|pod| pod.gpus.len() > MOST_GPUS) {
            return Err(too_many());
        }
        if !pods.iter().all(|pod| is_name(&pod.name) && is_name(&pod.namespace)) {
            return Err(Status::invalid_argument(format!(
                "a pod's name is at most {LONGEST_NAME} bytes, with no slash"
            )));
        }
        pods.iter_mut().for_each(|pod| name.clone_into(&mut pod.node));
    }
    Ok(name)
}
