//! An agent's stream: reports come up it, and commands go down.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ration_api::{Action, Fleet, Identity};
use ration_proto::v1::agent_message::Message;
use ration_proto::v1::collector_service_server::CollectorService;
use ration_proto::v1::{self, AgentMessage, Command};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::nodes::{Errand, Nodes};

pub(crate) const LARGEST_REPORT_BYTES: usize = 4 << 20;
const MOST_PODS: usize = 4096;
const MOST_GPUS: usize = 64;
const LONGEST_NAME: usize = 253;
const MOST_WAITING_COMMANDS: usize = 64;
/// A stream that says nothing for this long is closed.
const SILENCE: Duration = Duration::from_secs(30);
/// The least time between a stream's messages, so that no agent can take the collector for itself.
const PACE: Duration = Duration::from_millis(5);

type Downstream = mpsc::Sender<Result<Command, Status>>;

pub(crate) struct Reports(pub(crate) Arc<Nodes>);

#[tonic::async_trait]
impl CollectorService for Reports {
    type ReportStream = ReceiverStream<Result<Command, Status>>;

    async fn report(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        let (headers, connection, upstream) = request.into_parts();
        let agent = self.0.authorize(headers.as_ref(), &connection, Action::Report).await?;
        let (downstream, commands) = mpsc::channel(MOST_WAITING_COMMANDS);
        let nodes = Arc::clone(&self.0);
        tokio::spawn(async move {
            if let Err(status) = follow(&nodes, agent, upstream, &downstream).await {
                let _ = downstream.try_send(Err(status));
            }
        });
        Ok(Response::new(ReceiverStream::new(commands)))
    }
}

async fn follow(
    nodes: &Nodes,
    mut agent: Identity,
    mut upstream: Streaming<AgentMessage>,
    downstream: &Downstream,
) -> Result<(), Status> {
    let (errands, mut inbox) = mpsc::channel::<Errand>(MOST_WAITING_COMMANDS);
    let mut waiting = HashMap::new();
    let (mut last_id, mut first) = (0, true);
    loop {
        tokio::select! {
            Some((command, reply)) = inbox.recv() => {
                waiting.retain(|_, reply: &mut tokio::sync::oneshot::Sender<_>| !reply.is_closed());
                last_id += 1;
                if downstream.try_send(Ok(Command { id: last_id, ..command })).is_ok() {
                    waiting.insert(last_id, reply);
                }
            }
            received = tokio::time::timeout(SILENCE, upstream.message()) => {
                let received = received.map_err(|_| Status::deadline_exceeded("the agent has been silent"))??;
                let Some(AgentMessage { message }) = received else { return Ok(()) };
                match message {
                    Some(Message::Report(mut report)) => {
                        let node = check(&mut report, &agent)?;
                        agent.node = Some(node.name.clone());
                        nodes.update(node, report, &errands, std::mem::take(&mut first))?;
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

/// Takes the node out of a report, once that is within the limits and for the agent's own node alone.
fn check(report: &mut v1::Report, agent: &Identity) -> Result<v1::Node, Status> {
    let mut node =
        report.node.take().ok_or_else(|| Status::invalid_argument("a report needs its node"))?;
    let is_name = |name: &str| name.len() <= LONGEST_NAME && !name.contains(['\0', '/']);
    if node.name.is_empty() || !is_name(&node.name) {
        return Err(Status::invalid_argument(format!(
            "a node's name is 1 to {LONGEST_NAME} bytes, with no slash"
        )));
    }
    if let Some(own) = agent.node.as_ref().filter(|own| **own != node.name) {
        return Err(Status::permission_denied(format!(
            "{} speaks for {own}, not for {}",
            agent.name, node.name
        )));
    }
    for pods in
        std::iter::once(&mut report.pods).chain(report.ended.as_mut().map(|ended| &mut ended.pods))
    {
        if pods.len() > MOST_PODS
            || node.gpus.len() > MOST_GPUS
            || pods.iter().any(|pod| pod.gpus.len() > MOST_GPUS)
        {
            return Err(Status::resource_exhausted(format!(
                "a report holds at most {MOST_PODS} pods and {MOST_GPUS} GPUs"
            )));
        }
        if !pods.iter().all(|pod| is_name(&pod.name) && is_name(&pod.namespace)) {
            return Err(Status::invalid_argument(format!(
                "a pod's name is at most {LONGEST_NAME} bytes, with no slash"
            )));
        }
        pods.iter_mut().for_each(|pod| pod.node.clone_from(&node.name));
    }
    // A pod listed twice would be a metric listed twice, and Prometheus would refuse every node's.
    report.pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    report.pods.dedup_by(|a, b| (&a.namespace, &a.name) == (&b.namespace, &b.name));
    node.trials.sort_by(|a, b| (&a.namespace, &a.workload).cmp(&(&b.namespace, &b.workload)));
    node.trials.dedup_by(|a, b| (&a.namespace, &a.workload) == (&b.namespace, &b.workload));
    node.trials.truncate(MOST_PODS);
    node.pods =
        report.pods.iter().filter(|pod| !pod.is_on_trial()).count().try_into().unwrap_or(u32::MAX);
    Ok(node)
}
