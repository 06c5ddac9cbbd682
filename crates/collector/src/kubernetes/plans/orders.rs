//! Sending reservations down the agents' streams.

use std::collections::BTreeMap;
use std::sync::Arc;

use ration_api::PackedPod;
use ration_proto::v1::command::Change;
use ration_proto::v1::{self, PlannedReservation};
use tonic::{Code, Status};

use crate::nodes::Nodes;

/// A change of one pod.
pub(super) struct Order {
    pub(super) node: String,
    /// With its namespace.
    pub(super) pod: String,
    pub(super) change: PlannedReservation,
}

impl Order {
    /// Gives a pod the tokens of its manifest again.
    pub(super) fn release(pod: &v1::Pod) -> Self {
        let from_revision = pod.revision.unwrap_or(0);
        let change = PlannedReservation {
            pod_uid: pod.uid.clone(),
            from_revision,
            revision: from_revision.saturating_add(1),
            tokens: None,
            plan: pod.plan.clone(),
            plan_uid: pod.plan_uid.clone(),
        };
        Self { node: pod.node.clone(), pod: pod.full_name(), change }
    }
}

/// Each order's outcome. A node takes its orders one by one, and once it has failed to answer it gets no more.
pub(super) async fn send(nodes: &Arc<Nodes>, orders: Vec<Order>) -> Vec<Result<(), Status>> {
    let mut outcomes = vec![Err(Status::unavailable("its agent is unreachable")); orders.len()];
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for (at, Order { node, pod, change }) in orders.into_iter().enumerate() {
        let (who, change) =
            (format!("the TokenPlan {}", change.plan), Some(Change::Planned(change)));
        by_node
            .entry(node)
            .or_default()
            .push((at, v1::Command { pod, who, change, ..Default::default() }));
    }
    let mut sending = tokio::task::JoinSet::new();
    for (node, commands) in by_node {
        let nodes = Arc::clone(nodes);
        sending.spawn(async move {
            let mut answers = Vec::new();
            for (at, command) in commands {
                match nodes.pass_on(&node, command).await {
                    Err(status) if status.code() == Code::Unavailable => break,
                    answer => answers.push((at, answer.map(drop))),
                }
            }
            answers
        });
    }
    while let Some(answers) = sending.join_next().await {
        answers.into_iter().flatten().for_each(|(at, answer)| outcomes[at] = answer);
    }
    outcomes
}

/// Every pod on a node that is heard from, whose reservation a plan has set.
pub(super) fn planned_pods(nodes: &Nodes) -> Vec<v1::Pod> {
    let views = nodes.views().into_iter().filter(|view| !view.stale);
    views
        .flat_map(|view| {
            Vec::from_iter(view.pods.iter().filter(|pod| pod.has_plan()).map(PackedPod::unpack))
        })
        .collect()
}
