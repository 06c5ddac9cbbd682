//! TokenPlans as the API and the metrics show them. Every replica has them from their status.

use kube::ResourceExt;
use kube::runtime::reflector::Store;
use ration_api::{Metric, label, write_all};
use ration_kube::token_plan::{Goal, TokenPlan, TokenPlanStatus, Workload};
use ration_policy::parse_time;
use ration_proto::v1::{Plan, PlanCondition, PlanWorkload};

#[rustfmt::skip]
const PLAN: [Metric<Plan>; 3] = [
    ("plan_ready", "1 if the plan is valid.", |plan| Some(f64::from(plan.conditions.first()?.status == "True"))),
    ("plan_total_tokens", "The plan's total, or less if a ResourceQuota leaves less.", |plan| plan.conditions.first().map(|_| plan.total_tokens)),
    ("plan_held_tokens", "The most that its pods hold.", |plan| plan.conditions.first().map(|_| plan.held_tokens)),
];

#[rustfmt::skip]
const WORKLOAD: [Metric<PlanWorkload>; 5] = [
    ("plan_goal_seconds", "The latency that a plan's workload is to stay within.", |it| it.goal_seconds),
    ("plan_latency_seconds", "Its latency, to within 10%.", |it| it.latency_seconds),
    ("plan_need_tokens", "Its demand times its margin, to within 10%.", |it| it.need_tokens),
    ("plan_share_tokens", "The tokens that it is to hold.", |it| it.share_tokens),
    ("plan_pods", "The pods that it is to have.", |it| it.pods.map(f64::from)),
];

/// In seconds.
pub(crate) fn target(goal: &Goal) -> Option<f64> {
    parse_time(&goal.target).ok().map(|time| time.as_secs_f64()).filter(|seconds| *seconds > 0.0)
}

fn describe(plan: &TokenPlan) -> Plan {
    let status = TokenPlanStatus::or_empty(&plan.status);
    let workload = |Workload { kind, name, goal, .. }: &Workload| {
        let asked = PlanWorkload {
            kind: kind.name().to_owned(),
            name: name.clone(),
            goal_seconds: goal.as_ref().and_then(target),
            ..PlanWorkload::default()
        };
        let Some(it) = status.of(*kind, name).filter(|it| !it.reason.is_empty()) else {
            return asked;
        };
        PlanWorkload {
            reason: it.reason.clone(),
            message: it.message.clone(),
            latency_seconds: it.latency_seconds,
            need_tokens: it.need,
            margin: Some(it.margin),
            share_tokens: Some(it.share as f64),
            pods: it.pods.try_into().ok(),
            count_reason: it.count_reason.clone().unwrap_or_default(),
            ..asked
        }
    };
    let conditions = status.conditions.iter().cloned().map(|it| PlanCondition {
        r#type: it.kind,
        status: it.status,
        reason: it.reason,
        message: it.message,
    });
    Plan {
        name: plan.name_any(),
        namespace: plan.namespace().unwrap_or_default(),
        tokens: plan.spec.tokens.into(),
        total_tokens: status.total as f64,
        held_tokens: status.held as f64,
        dry_run: plan.spec.dry_run,
        conditions: conditions.collect(),
        workloads: plan.spec.workloads.iter().map(workload).collect(),
    }
}

/// In order. An empty namespace means all of them.
pub(crate) fn list(store: &Store<TokenPlan>, namespace: &str) -> Vec<Plan> {
    let mut plans = store.state();
    plans.retain(|plan| {
        namespace.is_empty() || plan.metadata.namespace.as_deref() == Some(namespace)
    });
    plans.sort_by_cached_key(|plan| (plan.namespace(), plan.name_any()));
    plans.iter().map(|plan| describe(plan)).collect()
}

pub(crate) fn write_metrics(text: &mut String, plans: &[Plan]) {
    let labels = |plan: &Plan| {
        format!("{},{}", label("namespace", &plan.namespace), label("plan", &plan.name))
    };
    write_all(text, &PLAN, &Vec::from_iter(plans.iter().map(|plan| (labels(plan), plan))));
    let workloads = plans.iter().flat_map(|plan| {
        plan.workloads.iter().map(|it| {
            (
                format!(
                    "{},{},{}",
                    labels(plan),
                    label("kind", &it.kind),
                    label("workload", &it.name)
                ),
                it,
            )
        })
    });
    write_all(text, &WORKLOAD, &Vec::from_iter(workloads));
}
