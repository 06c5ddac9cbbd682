//! The first lines of an explanation: what holds the pod back, and what would end that.

use ration_policy::DEEP_DEBT;
use ration_proto::v1::{Pod, Resource};

use crate::output::amount;

/// Outside work that uses less than this, in percent, is not worth a line.
pub const NOTICEABLE: f64 = 10.0;

/// "CPU", or "GPU" with its index. Of several GPUs with none, each goes by the start of its id.
pub fn label(pod: &Pod, resource: &Resource) -> String {
    match (resource.id.as_str(), resource.index, pod.gpus.len()) {
        ("cpu", ..) => "CPU".to_owned(),
        (_, Some(index), _) => format!("GPU {index}"),
        (_, None, 1) => "GPU".to_owned(),
        (id, ..) => format!("GPU {:.8}", id.trim_start_matches("GPU-")),
    }
}

/// One line for each reason, the weightiest first.
pub fn lead(pod: &Pod) -> Vec<String> {
    let name = pod.full_name();
    let mut reasons = match pod.state.as_str() {
        "waiting" if pod.problems.is_empty() => vec![format!(
            "waits for its unit. It is steered again once {} has a process.",
            pod.cgroup
        )],
        "waiting" => vec![format!("is not steered: {}.", pod.problems.join("; "))],
        "observed" => vec!["is only observed, so Ration does not hold it back.".to_owned()],
        _ => restraints(pod),
    };
    reasons.dedup();
    if reasons.is_empty() {
        reasons.push("is not held back.".to_owned());
    }
    let subjects = std::iter::once(name.as_str()).chain(std::iter::repeat("It"));
    let lines = subjects.zip(reasons).map(|(subject, reason)| format!("{subject} {reason}"));
    let node = &pod.node;
    let stale = pod
        .stale
        .then(|| format!("The node {node} has stopped reporting, so this may be out of date."));
    stale.into_iter().chain(lines).collect()
}

fn restraints(pod: &Pod) -> Vec<String> {
    let (name, resources) = (pod.full_name(), || pod.cpu.iter().chain(&pod.gpus));
    let problem = |words: &str| pod.problems.iter().find(|problem| problem.contains(words));
    let whole = if pod.state == "paused" {
        Some(format!(
            "is paused, and held to its resting limits. `ration resume {name}` ends that{}.",
            if pod.namespace.is_empty() {
                ""
            } else {
                ", unless it has the annotation ration.dev/pause"
            }
        ))
    } else if resources().any(|it| it.reason == "resting") && !pod.problems.is_empty() {
        Some(format!(
            "is held to its resting limits until its use can be read: {}.",
            pod.problems.join("; ")
        ))
    } else {
        debt(pod).filter(|_| resources().any(|it| it.reason == "debt"))
    };
    let starved = pod.starved.then(|| {
        "is held back by its neighbours, since it has no CPU request. Set resources.requests.cpu.".to_owned()
    });
    let mut pressed = Vec::from_iter(
        resources()
            .filter(|_| whole.is_none())
            .filter_map(|it| Some((it.throttled_percent.unwrap_or(0.0), restraint(pod, it)?))),
    );
    pressed.sort_by(|a, b| b.0.total_cmp(&a.0));
    let memory = problem("GPU memory is capped").map(|it| format!("may run out of memory: {it}."));
    let each = pressed.into_iter().map(|(_, reason)| reason);
    whole.into_iter().chain(starved).chain(each).chain(memory).collect()
}

fn debt(pod: &Pod) -> Option<String> {
    let own = ("a", -pod.queue_tokens, pod.reservation);
    let accounts = ("its account's", -pod.account_queue_tokens, pod.account_tokens);
    let is_accounts = !pod.account.is_empty() && accounts.1 / accounts.2 >= own.1 / own.2;
    let (whose, owed, income) = if is_accounts { accounts } else { own };
    // Less is a limit's overshoot, and soon gone.
    (owed > DEEP_DEBT.0 * income).then_some(())?;

    let is_unlimited =
        |it: &&Resource| it.reason == "unenforced" || pod.shim_bypassed && it.id != "cpu";
    let unlimited = pod.cpu.iter().chain(&pod.gpus).filter(is_unlimited);
    let culprit = unlimited
        .filter(|it| it.usage_percent >= 1.0)
        .max_by(|a, b| a.usage_percent.total_cmp(&b.usage_percent));
    let more =
        if is_accounts { "more tokens for the account".to_owned() } else { more_tokens(pod) };
    let owed_words = format!("is held back by {whose} debt of {} tokens", amount(owed));
    Some(match culprit {
        Some(it) => format!(
            "{owed_words}: it uses {}% of {}, which Ration cannot limit, for {} tokens a second. \
             The debt is repaid once that stops, or with {more}.",
            amount(it.usage_percent),
            label(pod, it),
            amount(it.usage_percent * it.price),
        ),
        None => format!(
            "{owed_words}, for earlier use that Ration could not limit. It is repaid within about {:.0} s, or sooner with {more}.",
            2.0 * owed / income
        ),
    })
}

fn more_tokens(pod: &Pod) -> String {
    match pod.account.as_str() {
        account if !account.is_empty() && pod.reservation >= pod.account_tokens => {
            format!("more tokens for the account {account}, or fewer jobs in it")
        }
        _ => format!("`ration reserve {} TOKENS`", pod.full_name()),
    }
}

/// What holds the pod back on one resource, if anything does.
fn restraint(pod: &Pod, resource: &Resource) -> Option<String> {
    let Resource { usage_percent, limit_percent, outside_percent, .. } = *resource;
    let (what, limit, more) = (label(pod, resource), amount(limit_percent), more_tokens(pod));
    let is_pressed =
        resource.throttled_percent >= Some(1.0) || usage_percent >= 0.9 * limit_percent;
    let most = if resource.id == "cpu" { resource.ceiling_percent } else { 100.0 };
    let is_crowded = usage_percent >= 1.0
        && outside_percent >= NOTICEABLE
        && usage_percent + outside_percent >= 0.9 * most;
    Some(match resource.reason.as_str() {
        "borrowed" => format!(
            "is out of tokens, so on {what} it gives way to all work that pays. To go first it needs {more}."
        ),
        "node-share" => format!(
            "is held back by the node, whose pods want more {what} than there is. Its share of {limit}% grows when they want less, or with {more}."
        ),
        "unenforced" => return None,
        _ if !is_pressed && is_crowded => format!(
            "is within its limit, but competes for {what} with work outside Ration, which uses {}%. `ration add` gives that work a budget.",
            amount(outside_percent)
        ),
        _ if !is_pressed => return None,
        "ceiling" | "open" => format!(
            "is at its {what} ceiling of {limit}%: the least of its own, a parent cgroup's limit and what the node has. \
             More tokens do not raise that."
        ),
        "policy" | "debt" if pod.policy != "adaptive" => format!(
            "is held back by the {} policy, which gives it {limit}% of {what} and spends no savings. To go faster it needs the adaptive policy, or {more}.",
            pod.policy
        ),
        "resting" => format!("is held to its resting limit on {what} until its use is known."),
        _ => format!(
            "is held back by its budget: its savings are spent, and its tokens do not buy what it wants. \
             To go faster it needs {more}{}.",
            if pod.borrow { "" } else { ", or on an idle node to borrow" }
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first line for a pod that presses against a CPU limit with this `reason`.
    fn first(reason: &str, change: impl FnOnce(&mut Pod)) -> String {
        let cpu = Resource {
            id: "cpu".into(),
            reason: reason.into(),
            price: 1.0,
            usage_percent: 25.0,
            limit_percent: 25.0,
            ..Resource::default()
        };
        let (name, policy, state) = ("web".into(), "adaptive".into(), "steered".into());
        let mut pod =
            Pod { name, policy, state, reservation: 50.0, cpu: Some(cpu), ..Pod::default() };
        change(&mut pod);
        lead(&pod).remove(0)
    }

    #[test]
    fn each_reason_leads_with_what_would_end_it() {
        let gpu = Resource {
            reason: "unenforced".into(),
            price: 3.0,
            usage_percent: 100.0,
            ..Resource::default()
        };
        let idle = |pod: &mut Pod| pod.cpu.as_mut().unwrap().limit_percent = 800.0;
        let owing = |pod: &mut Pod| pod.queue_tokens = -3000.0;
        for (said, reason, remedy) in [
            (first("open", idle), "web is not held back", ""),
            (
                first("budget", |_| ()),
                "its budget",
                "`ration reserve web TOKENS`, or on an idle node to borrow",
            ),
            (first("debt", |pod| pod.queue_tokens = -20.0), "its budget", "`ration reserve web"),
            (first("debt", owing), "a debt of 3000 tokens, for earlier use", "within about 120 s"),
            (
                first("debt", |pod| (owing(pod), pod.gpus.push(gpu)).0),
                "100% of GPU, which Ration cannot limit",
                "once that stops",
            ),
            (
                first("debt", |pod| {
                    (pod.account, pod.account_tokens, pod.account_queue_tokens) =
                        ("lab".into(), 100.0, -500.0)
                }),
                "its account's debt of 500",
                "about 10 s",
            ),
            (first("node-share", |_| ()), "by the node", "when they want less"),
            (first("ceiling", |_| ()), "ceiling of 25%", "More tokens do not"),
            (first("policy", |pod| pod.policy = "static".into()), "the static policy", "adaptive"),
            (first("borrowed", idle), "gives way", "`ration reserve"),
            (
                first("resting", |pod| pod.state = "paused".into()),
                "is paused",
                "`ration resume web`",
            ),
            (
                first("resting", |pod| pod.problems = vec!["garbled".into()]),
                "garbled",
                "until its use can be read",
            ),
            (
                first("open", |pod| (idle(pod), pod.starved = true).0),
                "no CPU request",
                "requests.cpu",
            ),
            (
                first("open", |pod| {
                    (idle(pod), pod.cpu.as_mut().unwrap().outside_percent = 150.0).0
                }),
                "outside Ration",
                "`ration add`",
            ),
            (
                first("open", |pod| {
                    (idle(pod), pod.problems = vec!["its GPU memory is capped".into()]).0
                }),
                "out of memory",
                "",
            ),
            (first("", |pod| pod.state = "waiting".into()), "waits for its unit", "once"),
            (
                first("", |pod| {
                    (pod.state, pod.problems) = ("waiting".into(), vec!["locked".into()])
                }),
                "not steered: locked",
                "",
            ),
        ] {
            assert!(said.contains(reason) && said.contains(remedy), "{said}");
        }
    }
}
