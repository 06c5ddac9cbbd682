//! What `ration get plans` and `ration explain` say of TokenPlans.

use anyhow::{Result, ensure};
use ration_proto::v1::{ListPlansRequest, Plan, PlanWorkload};

use crate::client::Client;
use crate::output::{amount, or_dash};

/// An empty namespace means all of them.
pub fn list(client: &Client, namespace: &str) -> Result<Vec<Plan>> {
    ensure!(
        !client.is_agent,
        "{} knows no plans: name a collector with --server or --context",
        client.label
    );
    let request = ListPlansRequest { namespace: namespace.to_owned() };
    Ok(client.call(client.plans().list_plans(request))?.plans)
}

/// The one plan that `name` means: NAME, NAMESPACE/NAME, or as kubectl has it, tokenplan/NAME.
pub fn find(client: &Client, name: &str) -> Option<Plan> {
    let only = |namespace: &str, name: &str| {
        let mut plans = list(client, namespace).ok()?;
        plans.retain(|plan| plan.name == name);
        plans.pop().filter(|_| plans.is_empty())
    };
    let Some((first, name)) = name.split_once('/') else { return only(&client.namespace, name) };
    let is_kind = ["plan", "tokenplan"].contains(&first.to_lowercase().as_str());
    only(first, name).or_else(|| only(&client.namespace, name).filter(|_| is_kind))
}

fn time(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{}ms", amount(1e3 * seconds))
    } else {
        format!("{}s", amount(seconds))
    }
}

fn shown<T>(value: Option<T>, show: fn(T) -> String) -> String {
    or_dash(&value.map(show).unwrap_or_default())
}

/// A header, and a row for each workload.
pub fn rows(plans: &[Plan], is_wide: bool) -> Vec<Vec<String>> {
    let header = [
        "PLAN",
        "HELD/TOTAL",
        "WORKLOAD",
        "GOAL",
        "LATENCY",
        "NEED",
        "SHARE",
        "PODS",
        "STATE",
        "MARGIN",
        "COUNT",
    ];
    let row = |plan: &Plan, it: &PlanWorkload| {
        let ready = plan.conditions.first();
        let state = match ready {
            Some(ready) if ready.status != "True" => format!("invalid: {}", ready.reason),
            _ if it.reason.is_empty() => "waiting".to_owned(),
            _ if plan.dry_run => format!("{} (dry run)", it.reason),
            _ => it.reason.clone(),
        };
        vec![
            format!("{}/{}", plan.namespace, plan.name),
            ready.map_or(format!("-/{}", plan.tokens), |_| {
                format!("{}/{}", plan.held_tokens, plan.total_tokens)
            }),
            format!("{}/{}", it.kind, it.name),
            shown(it.goal_seconds, time),
            shown(it.latency_seconds, time),
            shown(it.need_tokens, amount),
            shown(it.share_tokens, amount),
            shown(it.pods, |pods| pods.to_string()),
            state,
            shown(it.margin, |margin| margin.to_string()),
            or_dash(&it.count_reason),
        ]
    };
    let rows = plans.iter().flat_map(|plan| plan.workloads.iter().map(move |it| row(plan, it)));
    let columns = header.len() - if is_wide { 0 } else { 2 };
    std::iter::once(header.map(str::to_owned).into())
        .chain(rows)
        .map(|row| row[..columns].to_vec())
        .collect()
}

fn explain_workload(it: &PlanWorkload, is_dry_run: bool) -> Vec<String> {
    let mut lines = vec![format!("{}/{}: {}", it.kind, it.name, it.message)];
    if let Some((latency, goal)) = it.latency_seconds.zip(it.goal_seconds) {
        lines.push(format!(
            "  Its latency is {}, against a goal of {}.",
            time(latency),
            time(goal)
        ));
    }
    if let Some((need, margin)) = it.need_tokens.zip(it.margin) {
        let demand = amount(need / margin);
        lines.push(format!(
            "  It needs {need} tokens: its demand of {demand}, times a margin of {margin}."
        ));
    }
    if let Some((share, pods)) = it.share_tokens.zip(it.pods.filter(|pods| *pods > 0)) {
        let (gets, s) =
            (if is_dry_run { "would get" } else { "gets" }, if pods == 1 { "" } else { "s" });
        lines.push(format!("  It {gets} {share} tokens, in {pods} pod{s}."));
    }
    lines
}

pub fn explain(plan: &Plan) -> Vec<String> {
    let Plan { namespace, name, held_tokens, tokens, conditions, .. } = plan;
    if conditions.is_empty() {
        return vec![format!("The TokenPlan {namespace}/{name} has not had its first round yet.")];
    }
    let lead = format!(
        "The pods of the TokenPlan {namespace}/{name} hold {held_tokens} of its {tokens} tokens."
    );
    let unusual = conditions
        .iter()
        .filter(|it| !["Applied", "WithinTotal", "Invalid"].contains(&it.reason.as_str()));
    let workloads = plan.workloads.iter().filter(|it| !it.reason.is_empty());
    std::iter::once(lead)
        .chain(unusual.map(|it| it.message.clone()))
        .chain(workloads.flat_map(|it| explain_workload(it, plan.dry_run)))
        .collect()
}

#[cfg(test)]
mod tests {
    use ration_proto::v1::PlanCondition;

    use super::*;

    fn plan(status: &str, reason: &str) -> Plan {
        let ready = PlanCondition {
            status: status.into(),
            reason: reason.into(),
            message: "Why.".into(),
            ..Default::default()
        };
        let api = PlanWorkload {
            kind: "Deployment".into(),
            name: "api".into(),
            reason: "GoalMet".into(),
            message: "It meets its goal.".into(),
            goal_seconds: Some(2.0),
            latency_seconds: Some(0.1234),
            need_tokens: Some(300.0),
            margin: Some(1.5),
            share_tokens: Some(290.0),
            pods: Some(2),
            count_reason: "LeftToHpa".into(),
        };
        let (name, namespace) = ("web".into(), "shop".into());
        let (conditions, workloads) = (vec![ready], vec![api]);
        Plan {
            name,
            namespace,
            tokens: 900.0,
            total_tokens: 800.0,
            held_tokens: 290.0,
            dry_run: false,
            conditions,
            workloads,
        }
    }

    #[test]
    fn a_row_has_the_total_in_force_and_an_invalid_plan_says_so() {
        let rows = rows(&[plan("True", "Applied"), plan("False", "Overlap")], true);
        assert_eq!(
            rows[1].join(" "),
            "shop/web 290/800 Deployment/api 2s 123ms 300 290 2 GoalMet 1.5 LeftToHpa"
        );
        assert_eq!(rows[2][8], "invalid: Overlap");
    }

    #[test]
    fn an_explanation_goes_from_the_latency_to_the_share() {
        let expected = [
            "The pods of the TokenPlan shop/web hold 290 of its 900 tokens.",
            "Why.",
            "Deployment/api: It meets its goal.",
            "  Its latency is 123ms, against a goal of 2s.",
            "  It needs 300 tokens: its demand of 200, times a margin of 1.5.",
            "  It would get 290 tokens, in 2 pods.",
        ];
        assert_eq!(explain(&Plan { dry_run: true, ..plan("True", "DryRun") }), expected);
    }
}
