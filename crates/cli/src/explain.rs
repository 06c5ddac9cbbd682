//! `ration explain`: the reason for a pod's limits, in a few plain lines.

use anyhow::Result;
use ration_proto::v1::{GetPodRequest, Pod, Resource};

use crate::client::{Need, Server};
use crate::options::PodName;
use crate::output::{amount, say};

pub fn run(PodName { name, node }: PodName, server: &Server) -> Result<()> {
    let client = server.connect(Need::Read)?;
    let pod = client.call(client.pods().get_pod(GetPodRequest {
        name,
        namespace: client.namespace.clone(),
        node,
    }))?;
    Ok(explain(&pod).iter().try_for_each(say)?)
}

/// "CPU", "GPU", or with several GPUs, the start of one's id.
pub fn label(pod: &Pod, resource: &Resource) -> String {
    match (resource.id.as_str(), pod.gpus.len()) {
        ("cpu", _) => "CPU".to_owned(),
        (_, 1) => "GPU".to_owned(),
        (id, _) => format!("GPU {:.8}", id.trim_start_matches("GPU-")),
    }
}

pub fn explain(pod: &Pod) -> Vec<String> {
    let (name, Pod { reservation, policy, .. }) = (pod.full_name(), pod);
    let mut lines =
        vec![format!("{name} earns {reservation} tokens a second, under the {policy} policy.")];
    if pod.stale {
        lines.push(format!(
            "Its node {} has stopped reporting, so this may be out of date.",
            pod.node
        ));
    }
    if pod.state == "waiting" {
        lines.push(format!("It waits for {}: its unit is not running, or `ration doctor` says why that cannot be opened.", pod.cgroup));
        return lines;
    }
    if pod.state == "observed" {
        lines.push(format!(
            "It is only observed, and these are the limits that it would have. So far it would need {} tokens and {} GPU slot(s).",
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
    let cost = |of: fn(&Resource) -> f64| amount(resources().map(|one| one.price * of(one)).sum());
    let charge = match policy.as_str() {
        "adaptive" => format!("It pays for what it uses: {}", cost(|one| one.usage_percent)),
        _ => format!("These limits cost {}", cost(|one| one.limit_percent)),
    };
    lines.push(format!("{charge} tokens a second. {}", queue(pod)));
    if pod.repairs > 0 {
        lines.push(format!(
            "Something else has changed its limits {} time(s); they were put back.",
            pod.repairs
        ));
    }
    lines.extend(pod.problems.iter().map(|problem| format!("Problem: {problem}")));
    lines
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
        other => format!("The reason is {other}."),
    }
}

fn queue(pod: &Pod) -> String {
    let (queue, bank) = (pod.queue_tokens, pod.bank_tokens);
    if queue < -0.5 * pod.reservation {
        format!("It owes {} tokens.", amount(-queue))
    } else if queue < 0.5 * pod.reservation {
        "It has next to nothing saved.".to_owned()
    } else {
        format!("It has saved {} tokens, of at most {}.", amount(queue), amount(bank))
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
