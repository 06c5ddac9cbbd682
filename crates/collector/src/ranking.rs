//! `PlacementService`: the extender's ranking, for people.

use std::sync::Arc;

use ration_api::{Action, Fleet};
use ration_planner::Verdict;
use ration_policy::Reservation;
use ration_proto::v1::placement_service_server::PlacementService;
use ration_proto::v1::{RankNodesRequest, RankNodesResponse, RankedNode};
use tonic::{Request, Response, Status};

use crate::nodes::Nodes;

pub(crate) struct Ranking(pub(crate) Arc<Nodes>);

fn describe(verdict: &Verdict) -> RankedNode {
    let name = verdict.node.to_owned();
    let tidy = |value: f64| (value * 100.0).round() / 100.0;
    match verdict.outcome {
        Ok(fit) => RankedNode {
            name,
            score: Some(tidy(fit.score)),
            rejection: String::new(),
            reason: fit.to_string(),
            cpu_headroom_percent: Some(tidy(fit.cpu_headroom_percent)),
            gpu_headroom_percent: fit.gpu_headroom_percent.map(tidy),
            throttled_percent: Some(tidy(100.0 * fit.throttled)),
        },
        Err(why) => RankedNode {
            name,
            rejection: why.kind().0.to_owned(),
            reason: why.to_string(),
            ..Default::default()
        },
    }
}

#[tonic::async_trait]
impl PlacementService for Ranking {
    async fn rank_nodes(
        &self,
        request: Request<RankNodesRequest>,
    ) -> Result<Response<RankNodesResponse>, Status> {
        let (headers, connection, asked) = request.into_parts();
        self.0.authorize(headers.as_ref(), &connection, Action::Read(String::new())).await?;
        let RankNodesRequest { tokens, memory_bytes, gpu_slots, like } = asked;
        Reservation::try_from(tokens)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let cluster = self.0.decisions.cluster.lock();
        let unknown =
            || Status::not_found(format!("no pod named \"{like:.300}\" has been seen for 5 s"));
        let workload = match like.as_str() {
            "" => "",
            pod => cluster.known_workload(pod).ok_or_else(unknown)?,
        };
        let request = ration_planner::Request {
            tokens,
            memory_bytes,
            gpu_slots,
            workload: workload.to_owned(),
        };
        let nodes = cluster.rank(&request).iter().map(describe).collect();
        Ok(Response::new(RankNodesResponse { nodes }))
    }
}
