//! Whether this host can run Ration, and what to do if not.

use anyhow::Result;
use ration_agent::ErrorKind;
use ration_proto::v1;

use super::verdict::{Finding, Verdict};
use crate::client::Server;
use crate::output::amount;

pub fn check(server: &Server) -> Vec<Finding> {
    let mut findings = vec![match ration_agent::describe_cgroups() {
        Ok(layout) => (Verdict::Ok, "cgroups", layout),
        Err(error) => (Verdict::Fail, "cgroups", error.to_string()),
    }];
    let agent = agent(server);
    let through_agent = agent[0].0 == Verdict::Ok;
    findings.push(match ration_agent::probe_cgroup() {
        Ok(parent) => {
            (Verdict::Ok, "limits", format!("can make and limit cgroups in {}", parent.display()))
        }
        Err(_) if through_agent => {
            (Verdict::Ok, "limits", "`ration run` gets its cgroups from the agent".to_owned())
        }
        Err(error) => (Verdict::Fail, "limits", error.to_string()),
    });
    findings.extend(agent);
    match ration_agent::describe_gpus() {
        Ok(gpus) if gpus.is_empty() => {
            findings.push((Verdict::Note, "GPU", "NVML finds no GPU".to_owned()))
        }
        Ok(gpus) => findings.extend(gpus.into_iter().map(|gpu| (Verdict::Ok, "GPU", gpu))),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            findings.push((
                Verdict::Note,
                "GPU",
                format!("none found ({error}); CPU limits work without one"),
            ));
        }
        Err(error) => findings.push((Verdict::Note, "GPU", error.to_string())),
    }
    findings
}

/// The agent's state, then each of its pods' problems.
fn agent(server: &Server) -> Vec<Finding> {
    if !server.is_named() && server.probe().is_err_and(|error| error.is_absent()) {
        return vec![(
            Verdict::Note,
            "agent",
            "not running; `ration run` steers its command by itself".to_owned(),
        )];
    }
    let ask =
        || -> Result<Vec<Finding>> {
            let client = server.connect_agent()?;
            let v1::Node {
                agent_version,
                pods,
                reserved_tokens,
                tokens,
                observe_only,
                problems,
                notes,
                gpus,
                ..
            } = client.nodes()?.pop().unwrap_or_default();
            let summary = format!(
                "{} is version {agent_version}, with {pods} pod(s) and {} of {} tokens reserved{}",
                client.label,
                amount(reserved_tokens),
                amount(tokens),
                if observe_only { ", observing only" } else { "" },
            );
            let mut findings = vec![(Verdict::Ok, "agent", summary)];
            findings.extend(problems.into_iter().map(|problem| (Verdict::Fail, "agent", problem)));
            findings.extend(notes.into_iter().map(|note| (Verdict::Note, "agent", note)));
            let unfit = gpus.iter().filter(|gpu| !gpu.healthy);
            findings.extend(unfit.map(|gpu| {
                (Verdict::Fail, "GPU", format!("{} is unhealthy: see the agent's log", gpu.id))
            }));
            for pod in client.list(v1::ListPodsRequest::default())? {
                findings.extend(pod.problems.iter().map(|problem| {
                    (Verdict::Fail, "pod", format!("{}: {problem}", pod.full_name()))
                }));
            }
            Ok(findings)
        };
    ask().unwrap_or_else(|error| vec![(Verdict::Fail, "agent", format!("{error:#}"))])
}
