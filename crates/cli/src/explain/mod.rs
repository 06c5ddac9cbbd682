//! `ration explain`: the reason for a pod's limits, how a job went or what a plan does, in a few plain lines.

mod lead;

use anyhow::Result;
use ration_proto::v1::{GetPodRequest, LedgerFilter, ListJobsRequest, Pod, Resource};
use tonic::Code;

use self::lead::NOTICEABLE;
pub use self::lead::label;
use crate::client::{Client, Failure, Need, Server};
use crate::options::PodName;
use crate::output::{amount, say, timestamp};
use crate::plans;

pub fn run(PodName { name, node }: PodName, server: &Server) -> Result<()> {
    let client = server.connect(Need::Read)?;
    let running = |name: &str| {
        let (name, namespace, node) = (name.to_owned(), client.namespace.clone(), node.clone());
        client.call(client.pods().get_pod(GetPodRequest { name, namespace, node }))
    };
    let uid = nix::unistd::getuid();
    let me = nix::unistd::User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |it| it.name);
    let pod = match running(&name) {
        Ok(pod) if !client.is_agent || uid.is_root() || pod.owner == me => pod,
        // One's own job comes before another's that still runs.
        Ok(pod) => last_job(&client, &name, &me).ok().flatten().unwrap_or(pod),
        Err(unknown) if client.is_agent && Failure::is(&unknown, Some(Code::NotFound)) => {
            let mut meanings = [(name.as_str(), me.as_str()), (&name, "")]
                .into_iter()
                .chain(name.rsplit_once('@'));
            let found =
                meanings.find_map(|(name, owner)| last_job(&client, name, owner).transpose());
            found.ok_or(unknown)??
        }
        Err(error) => {
            // A tenant may not look for a pod in a namespace called "plan".
            let may_be_a_plan =
                [Code::NotFound, Code::PermissionDenied].map(|it| Failure::is(&error, Some(it)));
            let plan = may_be_a_plan.contains(&true).then(|| plans::find(&client, &name)).flatten();
            return Ok(plans::explain(&plan.ok_or(error)?).iter().try_for_each(say)?);
        }
    };
    let lines = match pod.state.as_str() {
        "ended" => recount(&pod),
        // That is the ledger's word for it.
        "running" => explain(&running(&pod.name)?),
        _ => explain(&pod),
    };
    Ok(lines.iter().try_for_each(say)?)
}

/// The last job that `owner`, or with none anyone, has given that name.
fn last_job(client: &Client, name: &str, owner: &str) -> Result<Option<Pod>> {
    let last = |name: String| {
        let (namespace, owner) = (client.namespace.clone(), owner.to_owned());
        let filter = Some(LedgerFilter { namespace, owner, ..Default::default() });
        let request = ListJobsRequest { filter, name, page_size: 1, ..Default::default() };
        anyhow::Ok(client.call(client.agent().list_jobs(request))?.jobs.pop())
    };
    let both = last(name.to_owned())?.into_iter().chain(last(Pod::namesake(name, owner))?);
    Ok(both.max_by(|a, b| a.start_time_unix_seconds.total_cmp(&b.start_time_unix_seconds)))
}

/// How a job that has ended went.
fn recount(job: &Pod) -> Vec<String> {
    let [from, to] = [0.0, job.age_seconds].map(|age| timestamp(job.start_time_unix_seconds + age));
    let status = job.exit_status.map(|it| format!(", with exit status {it}")).unwrap_or_default();
    let mut lines =
        vec![format!("{} ran from {from} to {to}{status}.", job.full_name()), whose(job)];
    lines.extend(summary(job));
    if job.held_back_seconds > 0.1 * job.age_seconds {
        let hint = if job.borrowed_tokens > 0.0 { "" } else { ", or --borrow on an idle machine," };
        lines.push(format!("Its limits slowed it: more tokens{hint} would have made it faster."));
    }
    lines
}

fn whose(pod: &Pod) -> String {
    let some = |words: &str, what: &str| {
        if what.is_empty() { String::new() } else { format!("{words}{what}") }
    };
    let account = some(", in the account ", &pod.account);
    let pid = some(" as process ", &pod.pid.map(|pid| pid.to_string()).unwrap_or_default());
    let command = some(&format!(" It was started{pid} with: "), &pod.command);
    format!("It is {}'s{account}.{command}", pod.owner)
}

/// What a pod has used in all.
pub fn summary(pod: &Pod) -> Vec<String> {
    let Pod { reservation, policy, age_seconds, held_back_seconds, .. } = pod;
    let of_age = |seconds: f64| amount(100.0 * seconds / age_seconds.max(1e-3));
    let used = pod.cpu.iter().chain(&pod.gpus).map(|resource| {
        let seconds = resource.used_seconds;
        format!("{} {seconds:.2} s ({}%)", label(pod, resource), of_age(seconds))
    });
    let used = used.collect::<Vec<_>>().join(", ");
    let [earned, paid, spent, borrowed] =
        [pod.earned_tokens, pod.paid_tokens, pod.used_tokens, pod.borrowed_tokens].map(amount);
    let mut tokens = format!("tokens earned {earned}, paid {paid}, used {spent}");
    tokens.extend((pod.borrowed_tokens > 0.0).then(|| format!(", borrowed {borrowed}")));
    tokens.extend(
        (pod.forgiven_tokens >= 1.0 && pod.account.is_empty())
            .then(|| format!(", forgiven {}", amount(pod.forgiven_tokens))),
    );
    let held = format!("; held back {held_back_seconds:.2} s ({}%)", of_age(*held_back_seconds));
    let mut lines = vec![
        format!("{age_seconds:.2} s at {reservation} tokens ({policy}): {used}"),
        tokens + &held,
    ];
    lines.extend(pod.problems.iter().map(|problem| format!("warning: {problem}")));
    lines
}

pub fn explain(pod: &Pod) -> Vec<String> {
    if pod.is_on_trial() {
        let (name, tokens, slots) = (pod.full_name(), pod.needed_tokens, pod.needed_gpu_slots);
        return vec![
            format!(
                "{name} is only observed, and has no budget. So far it would need {tokens} tokens and {slots} GPU slot(s)."
            ),
            "`ration get trials` says what steering would do for it.".to_owned(),
        ];
    }
    let Pod { reservation, policy, account_tokens, .. } = pod;
    let income = match pod.account.as_str() {
        "" => format!("earns {reservation} tokens a second"),
        _ if reservation < account_tokens => {
            format!("gets up to {reservation} of its account's {account_tokens} tokens a second")
        }
        _ => format!("shares its account's {account_tokens} tokens a second"),
    };
    let mut lines = lead::lead(pod);
    if pod.state == "waiting" {
        return lines;
    }
    lines.push(format!("It {income}, under the {policy} policy."));
    lines.extend((!pod.plan.is_empty()).then(|| {
        format!(
            "A TokenPlan has set that: `ration explain plan/{} -n {}` says why.",
            pod.plan, pod.namespace
        )
    }));
    if pod.state == "observed" {
        lines.push(format!(
            "These are the limits that it would have. So far it would need {} tokens and {} GPU slot(s).",
            pod.needed_tokens, pod.needed_gpu_slots
        ));
    }
    let resources = || pod.cpu.iter().chain(&pod.gpus);
    for resource in resources() {
        let (limit, usage) = (amount(resource.limit_percent), amount(resource.usage_percent));
        let held = resource.throttled_percent.filter(|held| *held >= 1.0);
        let held =
            held.map(|held| format!(", held back {held:.0}% of the time")).unwrap_or_default();
        lines.push(format!(
            "{}: limit {limit}%, using {usage}%{held}. {}",
            label(pod, resource),
            reason(pod, resource)
        ));
    }
    let crowded = resources().filter(|one| one.outside_percent >= NOTICEABLE);
    lines.extend(crowded.map(|resource| outside(pod, resource)));
    let cost = |of: fn(&Resource) -> f64| amount(resources().map(|one| one.price * of(one)).sum());
    let charge = match policy.as_str() {
        "adaptive" if resources().any(|one| one.reason == "borrowed") => format!(
            "It pays what it has, and has borrowed {} tokens so far. Its use is worth {}",
            amount(pod.borrowed_tokens),
            cost(|one| one.usage_percent)
        ),
        "adaptive" => format!("It pays for what it uses: {}", cost(|one| one.usage_percent)),
        _ => format!("These limits cost {}", cost(|one| one.limit_percent)),
    };
    lines.push(format!("{charge} tokens a second. {}", queue(pod)));
    if reservation < account_tokens && pod.account_queue_tokens < -0.5 * account_tokens {
        lines.push(format!("Its account owes {} tokens.", amount(-pod.account_queue_tokens)));
    }
    lines.extend((pod.forgiven_tokens >= 1.0).then(|| {
        format!(
            "A debt stops at one bank, so {} tokens have been forgiven.",
            amount(pod.forgiven_tokens)
        )
    }));
    lines.extend((pod.namespace.is_empty() && !pod.owner.is_empty()).then(|| whose(pod)));
    lines.extend(pod.exit_status.map(|it| {
        format!("Its command has ended with exit status {it}, and left processes behind.")
    }));
    lines.extend(
        (!pod.last_change.is_empty()).then(|| format!("The last change: {}.", pod.last_change)),
    );
    if pod.repairs > 0 {
        lines.push(format!(
            "Something else has changed its limits {} time(s); they were put back.",
            pod.repairs
        ));
    }
    let unsaid = Vec::from_iter(
        pod.problems.iter().filter(|it| !lines.iter().any(|line| line.contains(*it))),
    );
    lines.extend(unsaid.into_iter().map(|problem| format!("Problem: {problem}")));
    lines
}

/// What work outside Ration does to the pod on one resource.
fn outside(pod: &Pod, resource: &Resource) -> String {
    let uses = format!(
        "{}: work outside Ration uses {}%.",
        label(pod, resource),
        amount(resource.outside_percent)
    );
    let parent = pod.cgroup.rsplit_once('/').map_or("", |(parent, _)| parent);
    match (resource.id.as_str(), pod.cpu_weight) {
        ("cpu", Some(0)) => {
            format!("{uses} While it borrows, it gives way to all else in {parent}.")
        }
        ("cpu", Some(weight)) => format!(
            "{uses} Its weight of {weight} holds against what is in {parent}; against the rest, only the weight of that cgroup does."
        ),
        ("cpu", None) => uses,
        _ => format!(
            "{uses} Ration cannot hold that back, and does not bill for it; `ration get gpus` says whose it is."
        ),
    }
}

fn reason(pod: &Pod, resource: &Resource) -> String {
    let demand = amount(resource.demand_percent);
    match resource.reason.as_str() {
        "resting" if pod.state == "paused" => {
            "It is paused, so this is its resting limit.".to_owned()
        }
        "resting" => "This is its resting limit, held until its usage is known.".to_owned(),
        "open" => "The limit is open: that is all that the node has.".to_owned(),
        "floor" => "Its tokens are short, and it needs no more than its floor here.".to_owned(),
        "demand" => "That is what its tokens buy, and more than it wants.".to_owned(),
        // Not every backend reports throttling.
        "budget" if resource.demand_percent <= resource.limit_percent => {
            "It uses all that its tokens buy.".to_owned()
        }
        "budget" => format!("It wants about {demand}%, which its tokens do not buy."),
        "debt" => "The limit is lowered until its debt is repaid.".to_owned(),
        "ceiling" => "That is its ceiling, or all that the node has.".to_owned(),
        "node-share" => {
            "The node's pods want more than there is, and this is its share.".to_owned()
        }
        "policy" if pod.policy == "static" => {
            "That is its fixed part of the reservation.".to_owned()
        }
        "policy" => "That is what KuScale's law gives for its last usage.".to_owned(),
        "unenforced" => "Ration cannot limit it here, so it pays for what it uses.".to_owned(),
        "borrowed" => "It is out of tokens, and borrows what paying work leaves.".to_owned(),
        other => format!("The reason is {other}."),
    }
}

fn queue(pod: &Pod) -> String {
    let (queue, bank) = (pod.queue_tokens, pod.bank_tokens);
    let it = if pod.account.is_empty() || pod.reservation < pod.account_tokens {
        "It"
    } else {
        "Its account"
    };
    if queue < -0.5 * pod.reservation {
        format!("{it} owes {} tokens.", amount(-queue))
    } else if queue < 0.5 * pod.reservation {
        format!("{it} has next to nothing saved.")
    } else {
        format!("{it} has saved {} tokens, of at most {}.", amount(queue), amount(bank))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_told_what_its_policy_charges_for() {
        let cpu = Resource {
            price: 1.0,
            usage_percent: 12.0,
            limit_percent: 800.0,
            ..Resource::default()
        };
        let said = |policy: &str| {
            explain(&Pod { policy: policy.into(), cpu: Some(cpu.clone()), ..Pod::default() })
                .join(" ")
        };
        assert!(said("adaptive").contains("pays for what it uses: 12 tokens a second"));
        assert!(said("static").contains("These limits cost 800 tokens a second"));
    }
}
