//! `PlanService`: TokenPlans, for people.

use std::sync::Arc;
use std::time::Duration;

use ration_api::{Action, Fleet};
use ration_proto::v1::plan_service_server::PlanService;
use ration_proto::v1::{ListPlansRequest, ListPlansResponse};
use tonic::{Request, Response, Status};

use crate::nodes::Nodes;
use crate::plan_views;

/// How long a call waits for the first listing, without which no plan would seem to exist.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct PlanList(pub(crate) Arc<Nodes>);

#[tonic::async_trait]
impl PlanService for PlanList {
    async fn list_plans(
        &self,
        request: Request<ListPlansRequest>,
    ) -> Result<Response<ListPlansResponse>, Status> {
        let (headers, connection, ListPlansRequest { namespace }) = request.into_parts();
        self.0.authorize(headers.as_ref(), &connection, Action::Read(namespace.clone())).await?;
        let off =
            "this collector follows no plans: that takes the chart's plans.enabled, or --plans";
        let store = self.0.decisions.plans.get().ok_or_else(|| Status::failed_precondition(off))?;
        let listed = tokio::time::timeout(PATIENCE, store.wait_until_ready()).await;
        listed
            .map_err(|_| {
                Status::unavailable("the collector cannot list TokenPlans yet: see its log")
            })?
            .ok();
        Ok(Response::new(ListPlansResponse { plans: plan_views::list(store, &namespace) }))
    }
}
