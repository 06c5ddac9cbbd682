//! The TokenPlan controller. Every replica follows demand, and the primary decides and applies.
//!
//! [`world`] keeps what plans need to know of the cluster, [`survey`] makes one plan's situation from that,
//! and [`latency`] asks Prometheus. [`memory`] says when a round is due, [`round`] applies what the planner decides, and [`status`] tells of it.

mod latency;
mod memory;
mod orders;
mod round;
mod status;
mod survey;
mod wording;
mod world;

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use ration_kube::Mirror;
use ration_kube::token_plan::TokenPlan;
use ration_planner::tokens::ROUND_EVERY;
use tokio_stream::StreamExt;

pub(crate) use self::latency::MOST_QUERIES;
use self::orders::Order;
use self::round::Rounds;
use self::survey::Allowed;
use self::world::Objects;
use super::pods::TokenPod;
use super::quotas::{Ceiling, Quota};
use super::workloads::Workload;
use super::writer::Writer;
use crate::nodes::Nodes;
use crate::settings::Settings;

/// A round may wait seconds for an agent, so many run at once.
const MOST_ROUNDS: u16 = 64;

pub(super) struct Plans {
    nodes: Arc<Nodes>,
    /// None if plans are off.
    active: Option<(Arc<Rounds>, Mirror<Quota>, Mirror<Ceiling>)>,
}

async fn reconcile(plan: Arc<TokenPlan>, rounds: Arc<Rounds>) -> Result<Action, Infallible> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Ok(Action::requeue(rounds.take_turn(now, &plan.uid().unwrap_or_default()).await))
}

impl Plans {
    pub(super) fn start(
        client: &Client,
        settings: &Settings,
        nodes: Arc<Nodes>,
        events: Writer,
    ) -> Arc<Self> {
        let active = settings.planning.clone().map(|planning| {
            let controller =
                Controller::new(Api::<TokenPlan>::all(client.clone()), Config::default())
                    .with_config(controller::Config::default().concurrency(MOST_ROUNDS));
            let _ = nodes.decisions.plans.set(controller.store());
            let allowed = Allowed {
                max_replicas: settings.max_replicas,
                scaling: settings.autoscaling.is_some_and(|it| !it.dry_run),
                queries: planning.allows_queries,
            };
            let rounds = Arc::new(Rounds::new(
                client.clone(),
                Arc::clone(&nodes),
                events,
                planning,
                allowed,
            ));
            let turns =
                controller.run(reconcile, |_, never, _| match *never {}, Arc::clone(&rounds));
            tokio::spawn(async move {
                let (mut turns, mut last) = (std::pin::pin!(turns), String::new());
                while let Some(turn) = turns.next().await {
                    if let Err(controller::Error::QueueError(error)) = turn
                        && error.to_string() != last
                    {
                        last = error.to_string();
                        tracing::warn!("cannot watch tokenplans, and will keep trying: {last}");
                    }
                }
            });
            let quotas =
                Mirror::start(Api::all(client.clone()), Config::default(), Quota::of, |_| {});
            (
                rounds,
                quotas,
                Mirror::start(Api::all(client.clone()), Config::default(), Ceiling::of, |_| {}),
            )
        });
        let plans = Arc::new(Self { nodes, active });
        tokio::spawn(Arc::clone(&plans).keep_releasing());
        plans
    }

    /// Call it once a second.
    pub(super) fn observe(
        &self,
        now: Duration,
        pods: &BTreeMap<String, Arc<TokenPod>>,
        workloads: &[Arc<Workload>],
        hpa_targets: &HashSet<String>,
    ) {
        let Some(((rounds, quotas, ceilings), store)) =
            self.active.as_ref().zip(self.nodes.decisions.plans.get())
        else {
            return;
        };
        // Until all are listed, every plan would seem gone, or free of any quota.
        let is_listed = store.wait_until_ready().now_or_never().is_some();
        let quotas = quotas.read(|all| Vec::from_iter(all.values().cloned()));
        let ceilings = ceilings.read(|all| Vec::from_iter(all.values().cloned()));
        if let (Some(quotas), Some(ceilings), true) = (&quotas, &ceilings, is_listed) {
            let plans = &store.state();
            rounds.observe(now, &Objects { plans, pods, workloads, hpa_targets, quotas, ceilings });
        }
    }

    /// Gives pods their manifests' tokens again once no plan has them. That takes no finalizer.
    async fn keep_releasing(self: Arc<Self>) {
        loop {
            tokio::time::sleep(ROUND_EVERY / 3).await;
            if self.nodes.decisions.is_primary() {
                let releases = match &self.active {
                    Some((rounds, ..)) => rounds.releases(),
                    None => orders::planned_pods(&self.nodes).iter().map(Order::release).collect(),
                };
                orders::send(&self.nodes, releases).await;
            }
        }
    }
}
