//! One plan's situation, from the world and the agents' reports. No I/O and no clock.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use ration_api::NodeView;
use ration_kube::token_plan::{self, TokenPlan, TokenPlanStatus};
use ration_planner::tokens::{Bound, Count, Entry, Pod, Report, Situation, Standing, Workload};

use super::latency::Reading;
use super::wording::{Remark, title};
use super::world::{Bounded, Named, World, keys};
use crate::kubernetes::pods::TokenPod;
use crate::kubernetes::quotas::Ceiling;
use crate::kubernetes::workloads;
use crate::plan_views::target;
use crate::readings::sane;

/// Each has a line in the status, which the API server has to store.
const MOST_PODS: usize = 2000;

/// What the cluster's operator allows of a plan.
#[derive(Debug, Clone, Copy)]
pub(super) struct Allowed {
    pub(super) max_replicas: u32,
    pub(super) scaling: bool,
    pub(super) queries: bool,
}

/// What the planner does not need to know of a workload.
pub(super) struct Aside {
    pub(super) object: Option<Arc<workloads::Workload>>,
    pub(super) remarks: Vec<Remark>,
}

pub(super) struct Survey {
    pub(super) situation: Situation,
    /// In the order of the workloads.
    pub(super) asides: Vec<Aside>,
    /// By UID.
    pub(super) pods: HashMap<String, Arc<TokenPod>>,
    /// The quota that leaves the plan least, and how much that is.
    pub(super) quota: Option<(String, f64)>,
    /// Why the plan is invalid, in a word and in a sentence.
    pub(super) fault: Option<(&'static str, String)>,
}

pub(super) struct Surveyor<'a> {
    pub(super) now: Duration,
    pub(super) world: &'a World,
    pub(super) allowed: Allowed,
    pub(super) node: &'a dyn Fn(&str) -> Option<NodeView>,
    /// The latest version that is known of a plan.
    pub(super) latest: &'a dyn Fn(&Arc<TokenPlan>) -> Arc<TokenPlan>,
}

pub(super) fn bound(status: &TokenPlanStatus, uid: &str) -> Option<Bound> {
    let line = status.ledger.get(uid)?;
    Some(Bound { tokens: line.tokens, revision: line.revision.cast_unsigned() })
}

impl Surveyor<'_> {
    /// The pod, and why a plan cannot set it, if that is worth saying.
    fn pod(&self, pod: &TokenPod, bound: Option<Bound>) -> (Pod, Option<Remark>) {
        let view = (self.node)(&pod.node);
        let reported = view.as_ref().and_then(|view| view.pod(&pod.name));
        // A StatefulSet's pod has the name of the one before it. Old agents give no UID.
        let reported =
            reported.filter(|it| (it.uid.is_empty() || it.uid == pod.uid()) && !it.is_on_trial());
        let remark = reported.as_ref().and_then(|it| match it.revision {
            None => Some(Remark::OldAgent(pod.node.clone())),
            Some(_) => it.reserved_by_operator.then(|| Remark::SetByOperator(it.name.clone())),
        });
        let report = reported.map(|it| Report {
            tokens: sane(it.reservation),
            revision: it.revision.unwrap_or(0),
            is_open: remark.is_none() && view.as_ref().is_some_and(|view| !view.stale),
        });
        let (uid, node) = (pod.uid().to_owned(), pod.node.clone());
        (
            Pod {
                uid,
                node,
                manifest: pod.request.tokens,
                is_leaving: pod.is_leaving,
                report,
                bound,
            },
            remark,
        )
    }

    fn workload(
        &self,
        status: &TokenPlanStatus,
        asked: &token_plan::Workload,
        named: &Named,
        reading: &Reading,
        ceiling: Option<&Ceiling>,
    ) -> (Workload, Aside) {
        let (pods, remarks): (Vec<Pod>, Vec<_>) =
            named.pods.iter().map(|pod| self.pod(pod, bound(status, pod.uid()))).unzip();
        let mut remarks = Vec::from_iter(remarks.into_iter().flatten().next());
        // A steered namespace's pods get their tokens only as they are made.
        let manifest = pods.iter().map(|pod| pod.manifest).fold(0.0, f64::max);
        let arrival =
            named.object.as_ref().map(|it| it.tokens).filter(|it| *it > 0.0).unwrap_or(manifest);
        let ceiling = ceiling.filter(|it| it.tokens.max(manifest) < asked.pod_tokens.max.into());
        remarks.extend(ceiling.map(|it| Remark::CappedByLimitRange(it.name.clone())));
        let most = ceiling
            .map_or(asked.pod_tokens.max.into(), |it| it.tokens.max(manifest).max(1.0).floor());
        let least = most.min(asked.pod_tokens.min.into());
        let has_no_tokens =
            arrival <= 0.0 && named.object.as_ref().is_some_and(|it| it.replicas > 0);
        let lack = named.absence().or(has_no_tokens.then_some(Remark::NoTokens));
        let standing = match lack {
            Some(_) => Standing::NotFound,
            None if named.scales_itself() => Standing::Conflict,
            None => Standing::Planned,
        };
        let left_to = [
            (named.is_knative, Remark::LeftToKnative),
            (named.has_hpa, Remark::LeftToHpa),
            (asked.replicas.is_some() && !self.allowed.scaling, Remark::ScalingOff),
        ];
        let left_to = left_to.into_iter().find_map(|(holds, remark)| holds.then_some(remark));
        let adding = status.of(asked.kind, &asked.name).and_then(|it| it.adding);
        let adding = adding.filter(|it| it.until_unix_seconds.cast_unsigned() > self.now.as_secs());
        let staying = pods.iter().filter(|pod| !pod.is_leaving).count();
        let object = named.object.clone().filter(|_| lack.is_none());
        let count = Count {
            wanted: object
                .as_ref()
                .map_or(staying.try_into().unwrap_or(u32::MAX), |it| it.replicas),
            adding: adding.and_then(|it| it.replicas.try_into().ok()).unwrap_or(0),
            arrival,
            bounds: asked.replicas.filter(|_| left_to.is_none()).map(|it| it.min..=it.max),
        };
        remarks.extend((count.wanted == 0 && lack.is_none()).then_some(Remark::NoPods));
        remarks.extend((arrival > least).then_some(Remark::ManifestAboveLeast(arrival)));
        remarks.extend([lack, left_to, reading.remark.clone()].into_iter().flatten());
        let entry = Entry {
            weight: asked.weight,
            pod_tokens: least..=most,
            target: asked.goal.as_ref().and_then(target),
        };
        let (gauge, latency) = (named.gauge.clone(), reading.latency);
        (Workload { entry, standing, count, pods, gauge, latency }, Aside { object, remarks })
    }

    /// A quota counts manifests, so whatever other pods hold above theirs is taken off it too.
    fn tightest_quota(
        &self,
        bounded: &Bounded,
        own: &HashMap<String, Arc<TokenPod>>,
    ) -> Option<(String, f64)> {
        let plans: Vec<_> = bounded.plans.iter().map(self.latest).collect();
        let mut bounds = Vec::new();
        for status in plans.iter().filter_map(|plan| plan.status.as_ref()) {
            bounds.extend(
                status.ledger.keys().filter_map(|uid| Some((uid.as_str(), bound(status, uid)?))),
            );
        }
        // A pod that has been in two plans goes by the later line.
        bounds.sort_by_key(|(_, bound)| bound.revision);
        let bounds: HashMap<_, _> = bounds.into_iter().collect();
        let others = bounded.pods.iter().filter(|pod| !own.contains_key(pod.uid()));
        let others =
            others.map(|pod| (pod, self.pod(pod, bounds.get(pod.uid()).copied()).0.held()));
        let others: Vec<_> = others.collect();
        let binding = bounded
            .quotas
            .iter()
            .filter(|it| own.is_empty() || own.values().any(|pod| it.counts(&pod.scope)));
        let rooms = binding.map(|quota| {
            let ours: f64 = own
                .values()
                .filter(|pod| quota.counts(&pod.scope))
                .map(|pod| pod.request.tokens)
                .sum();
            let others = others.iter().filter(|(pod, _)| quota.counts(&pod.scope));
            let manifests: f64 = others.clone().map(|(pod, _)| pod.request.tokens).sum();
            let above: f64 = others.map(|(pod, held)| (held - pod.request.tokens).max(0.0)).sum();
            (
                quota.name.clone(),
                (quota.hard - manifests.max(quota.used - ours) - above).floor().max(0.0),
            )
        });
        rooms.min_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn fault(
        &self,
        plan: &TokenPlan,
        named: &[&Named],
        situation: &Situation,
    ) -> Option<(&'static str, String)> {
        let mut guaranteed = 0.0;
        for ((asked, named), found) in
            plan.spec.workloads.iter().zip(named).zip(&situation.workloads)
        {
            let (name, Allowed { max_replicas, queries, .. }) =
                (title(asked.kind, &asked.name), self.allowed);
            if let Some(older) =
                named.plans.first().filter(|it| it.metadata.uid != plan.metadata.uid)
            {
                return Some((
                    "Overlap",
                    format!("{name} is in the older plan {} too", older.name_any()),
                ));
            }
            if asked.goal.as_ref().is_some_and(|goal| goal.query.is_some()) && !queries {
                let why =
                    "which can read any namespace's metrics and so needs the chart's allow.queries";
                return Some((
                    "QueriesNotAllowed",
                    format!("the goal of {name} is a query, {why}; give a histogram"),
                ));
            }
            if asked.goal.is_some() && found.entry.target.is_none() {
                return Some((
                    "InvalidTarget",
                    format!("the target of {name} is not a time above zero"),
                ));
            }
            if asked.replicas.is_some_and(|it| it.max > max_replicas) {
                return Some((
                    "TooManyReplicas",
                    format!("replicas.max of {name} is above this cluster's {max_replicas}"),
                ));
            }
            let is_left = named.has_hpa || named.scales_itself() || named.object.is_none();
            let fewest = if is_left {
                1
            } else {
                found.count.bounds.as_ref().map_or(found.count.wanted, |it| *it.start())
            };
            guaranteed += f64::from(fewest) * found.entry.pod_tokens.start();
        }
        let (pods, total) = (named.iter().map(|it| it.pods.len()).sum::<usize>(), plan.spec.tokens);
        if pods > MOST_PODS {
            return Some((
                "TooManyPods",
                format!("it has {pods} pods, and a plan has at most {MOST_PODS}"),
            ));
        }
        (guaranteed > total.into()).then(|| {
            let why = format!("podTokens.min times each workload's fewest pods adds up to {guaranteed}, and tokens is {total}");
            ("GuaranteesExceedTotal", why)
        })
    }

    /// None if the world has another spec of the plan. `readings` are its workloads'.
    pub(super) fn survey(&self, plan: &TokenPlan, readings: &[Reading]) -> Option<Survey> {
        self.world
            .plans
            .get(&plan.uid()?)
            .filter(|it| it.metadata.generation == plan.metadata.generation)?;
        let named: Vec<&Named> =
            keys(plan).map(|key| self.world.named.get(&key)).collect::<Option<_>>()?;
        let status = TokenPlanStatus::or_empty(&plan.status);
        let ceiling = self.world.ceilings.get(&plan.namespace()?);
        let each = plan.spec.workloads.iter().zip(&named).zip(readings);
        let (workloads, asides) = each
            .map(|((asked, named), reading)| self.workload(status, asked, named, reading, ceiling))
            .unzip();
        let pods =
            named.iter().flat_map(|it| &it.pods).map(|pod| (pod.uid().to_owned(), Arc::clone(pod)));
        let pods: HashMap<_, _> = pods.collect();
        let nodes: HashSet<&String> = pods.values().map(|pod| &pod.node).collect();
        let free_tokens = nodes.into_iter().filter_map(|name| {
            let node = (self.node)(name)?.node;
            Some((name.clone(), sane(node.tokens - node.reserved_tokens)))
        });
        let quota = self
            .world
            .bounded
            .get(&plan.namespace()?)
            .and_then(|it| self.tightest_quota(it, &pods));
        let total = quota.as_ref().map_or(f64::MAX, |(_, room)| *room).min(plan.spec.tokens.into());
        let situation = Situation {
            total,
            workloads,
            free_tokens: free_tokens.collect(),
            ..Situation::default()
        };
        Some(Survey { fault: self.fault(plan, &named, &situation), situation, asides, pods, quota })
    }
}
