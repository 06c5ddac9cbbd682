//! `ration get`: pods, nodes, accounts, GPUs, trials and plans, as a table, JSON or YAML.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use ration_proto::v1::{self, Account, Node, Pod, Trial};
use serde::Serialize;

use crate::client::{Need, Server};
use crate::options::Filter;
use crate::output::{self, amount, complain, gibibytes, or_dash, say, table};
use crate::{plans, trials};

#[derive(clap::Subcommand)]
pub enum What {
    /// Each pod's tokens, and its usage against its limits
    #[command(visible_aliases = ["pod", "po"])]
    Pods {
        /// Show this pod alone
        #[arg(conflicts_with_all = ["watch", "selector"])]
        name: Option<String>,
        #[arg(short, long, default_value = "table")]
        output: Format,
        /// Print the list again every second
        #[arg(short, long)]
        watch: bool,
        #[command(flatten)]
        filter: Filter,
    },
    /// Each node's tokens, how many are reserved, and how busy it is
    #[command(visible_aliases = ["node", "no"])]
    Nodes {
        #[arg(short, long, default_value = "table")]
        output: Format,
    },
    /// Each account's tokens, and what its jobs use
    #[command(visible_alias = "account")]
    Accounts {
        #[arg(short, long, default_value = "table")]
        output: Format,
    },
    /// Each GPU's load and memory, and the work on it that is outside Ration
    #[command(visible_alias = "gpu")]
    Gpus {
        #[arg(short, long, default_value = "table")]
        output: Format,
    },
    /// What steering would gain or cost each workload, in the namespaces labelled ration.dev/mode
    #[command(visible_alias = "trial")]
    Trials {
        #[arg(short, long, default_value = "table")]
        output: Format,
    },
    /// Each TokenPlan's workloads: their goals, latencies and shares
    #[command(visible_alias = "plan", aliases = ["tokenplans", "tokenplan"])]
    Plans {
        /// Show this plan alone
        name: Option<String>,
        #[arg(short, long, default_value = "table")]
        output: Format,
        /// Every namespace, not the kubeconfig's
        #[arg(short = 'A', long)]
        all_namespaces: bool,
    },
}

#[derive(Serialize)]
struct NodesGpu {
    node: String,
    #[serde(flatten)]
    gpu: v1::Gpu,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

/// A column's title, and how to fill it.
pub type Column<T> = (&'static str, fn(&T) -> String);

const POD: &[Column<Pod>] = &[
    ("NAME", Pod::full_name),
    ("TOKENS", |pod| pod.reservation.to_string()),
    ("QUEUE", |pod| amount(pod.queue_tokens)),
    ("CPU USE/LIMIT", |pod| use_and_limit(pod.cpu.as_slice())),
    ("GPU USE/LIMIT", |pod| use_and_limit(&pod.gpus)),
    ("POLICY", |pod| pod.policy.clone()),
    ("STATE", state),
    ("OWNER", |pod| or_dash(&pod.owner)),
    ("ACCOUNT", |pod| or_dash(&pod.account)),
];
const OBSERVED_POD: &[Column<Pod>] = &[
    ("NAME", Pod::full_name),
    ("CPU USE", |pod| usage(pod.cpu.as_slice())),
    ("GPU USE", |pod| usage(&pod.gpus)),
    ("NEEDS TOKENS", |pod| pod.needed_tokens.to_string()),
    ("NEEDS GPU SLOTS", |pod| pod.needed_gpu_slots.to_string()),
    ("STATE", state),
];
const WIDE_POD: &[Column<Pod>] = &[
    ("THROTTLED", |pod| format!("{:.0}%", throttled_percent(pod))),
    ("GPU MEMORY", |pod| sum_of_sizes(pod.gpus.iter().map(|gpu| gpu.memory_bytes))),
    ("NODE", |pod| pod.node.clone()),
    ("GPUS", |pod| {
        or_dash(
            &Vec::from_iter(pod.gpus.iter().filter_map(|gpu| Some(gpu.index?.to_string())))
                .join(","),
        )
    }),
    ("BORROWED", |pod| if pod.borrow { amount(pod.borrowed_tokens) } else { or_dash("") }),
    ("PID", |pod| pod.pid.map_or(or_dash(""), |pid| pid.to_string())),
    ("COMMAND", |pod| or_dash(&format!("{:.60}", pod.command))),
];
const NODE: &[Column<Node>] = &[
    ("NAME", |node| node.name.clone()),
    ("STATE", node_state),
    ("TOKENS", |node| amount(node.tokens)),
    ("RESERVED", |node| amount(node.reserved_tokens)),
    ("PODS", |node| node.pods.to_string()),
    ("CORES USED", |node| {
        format!("{}/{}", amount(node.cpu_usage_percent / 100.0), amount(node.cpu_percent / 100.0))
    }),
    ("GPUS USED", |node| {
        let busy: f64 = node.gpus.iter().filter_map(|gpu| gpu.usage_percent).sum();
        format!("{}/{}", amount(busy / 100.0), node.gpus.len())
    }),
];
const WIDE_NODE: &[Column<Node>] = &[
    ("FREE SLOTS", |node| {
        let cut = node.gpus.iter().filter(|gpu| gpu.slots > 0).map(|gpu| u64::from(gpu.free_slots));
        cut.reduce(u64::saturating_add).map_or(or_dash(""), |free| free.to_string())
    }),
    ("FREE HOST MEMORY", |node| gibibytes(node.memory_available_bytes)),
    ("VERSION", |node| node.agent_version.clone()),
    ("FREE GPU MEMORY", |node| sum_of_sizes(node.gpus.iter().map(|gpu| gpu.memory_free_bytes))),
    ("OUTSIDE CORES", |node| amount(node.outside_cpu_percent / 100.0)),
    ("OUTSIDE GPUS", |node| {
        amount(
            node.gpus.iter().flat_map(|gpu| &gpu.outside).map(|it| it.usage_percent / 100.0).sum(),
        )
    }),
];
const ACCOUNT: &[Column<Account>] = &[
    ("NAME", |account| account.name.clone()),
    ("TOKENS", |account| account.tokens.to_string()),
    ("QUEUE", |account| amount(account.queue_tokens)),
    ("PODS", |account| account.pods.to_string()),
    ("CPU USE", |account| format!("{}%", amount(account.cpu_usage_percent))),
    ("GPU USE", |account| format!("{}%", amount(account.gpu_usage_percent))),
    ("BORROWING", |account| if account.borrowing { "yes" } else { "no" }.to_owned()),
];
const WIDE_ACCOUNT: &[Column<Account>] =
    &[("BANK", |account| amount(account.bank_tokens)), ("NODE", |account| account.node.clone())];
const GPU: &[Column<NodesGpu>] = &[
    ("NODE", |it| it.node.clone()),
    ("GPU", |it| it.gpu.index.map_or(it.gpu.id.clone(), |index| index.to_string())),
    ("USE", |it| it.gpu.usage_percent.map_or(or_dash(""), |usage| format!("{}%", amount(usage)))),
    ("MEMORY", |it| sum_of_sizes([it.gpu.memory_bytes])),
    ("BOOKED", |it| gibibytes(it.gpu.booked_memory_bytes)),
    ("OUTSIDE RATION", |it| {
        let each = it.gpu.outside.iter().map(
            |v1::OutsideProcess { pid, user, program, usage_percent, memory_bytes }| {
                format!(
                    "{user}'s {program} ({pid}): {}%, {}",
                    amount(*usage_percent),
                    gibibytes(*memory_bytes)
                )
            },
        );
        or_dash(&Vec::from_iter(each).join("; "))
    }),
];
const WIDE_GPU: &[Column<NodesGpu>] = &[("UUID", |it| it.gpu.id.clone())];
const TRIAL: &[Column<Trial>] = &[
    ("WORKLOAD", |it| format!("{}/{}", it.namespace, it.workload)),
    ("PODS", |it| it.pods.to_string()),
    ("TOKENS", |it| it.tokens.to_string()),
    ("NEEDS", trials::need),
    ("SLOTS/NEEDS", |it| format!("{}/{}", it.gpu_slots, it.needed_gpu_slots)),
    ("THROTTLED NOW", |it| trials::percent(it, it.throttled_seconds)),
    ("WOULD BE HELD", |it| trials::percent(it, it.held_back_seconds)),
    ("IF STEERED", trials::verdict),
];
const WIDE_TRIAL: &[Column<Trial>] = &[("POD HOURS", |it| amount(it.watched_seconds / 3600.0))];

fn sum_of_sizes(sizes: impl IntoIterator<Item = Option<u64>>) -> String {
    sizes.into_iter().flatten().reduce(u64::saturating_add).map_or(or_dash(""), gibibytes)
}

fn use_and_limit(resources: &[v1::Resource]) -> String {
    let each = resources
        .iter()
        .map(|one| format!("{}%/{}%", amount(one.usage_percent), amount(one.limit_percent)));
    if resources.is_empty() { "-".to_owned() } else { each.collect::<Vec<_>>().join(",") }
}

fn usage(resources: &[v1::Resource]) -> String {
    format!("{}%", amount(resources.iter().map(|one| one.usage_percent).sum()))
}

/// How much the resource that holds the pod back most does so.
pub fn throttled_percent(pod: &Pod) -> f64 {
    pod.cpu.iter().chain(&pod.gpus).filter_map(|one| one.throttled_percent).fold(0.0, f64::max)
}

/// The one word about a pod that matters most.
pub fn state(pod: &Pod) -> String {
    let states = [
        (pod.stale, "stale"),
        (pod.starved, "starved"),
        (pod.shim_bypassed, "bypass"),
        (!pod.problems.is_empty() && pod.cpu.iter().any(|cpu| cpu.reason == "debt"), "debt"),
        (!pod.problems.is_empty(), "problem"),
        (pod.cpu.iter().chain(&pod.gpus).any(|one| one.reason == "borrowed"), "borrowing"),
    ];
    states
        .into_iter()
        .find(|(holds, _)| *holds)
        .map_or(pod.state.as_str(), |(_, state)| state)
        .to_owned()
}

fn node_state(node: &Node) -> String {
    match (node.stale, node.problems.is_empty(), node.observe_only) {
        (true, ..) => format!("stale for {:.0}s", node.report_age_seconds),
        (false, false, _) => "unready".to_owned(),
        (false, true, observing) => if observing { "observing" } else { "ready" }.to_owned(),
    }
}

pub fn run(what: What, server: &Server) -> Result<()> {
    let client = server.connect(Need::Read)?;
    let (name, output, watch, filter) = match what {
        What::Nodes { output } => {
            let nodes = client.nodes()?;
            show(&nodes, output, NODE, WIDE_NODE, "no node has reported")?;
            for node in nodes.iter().filter(|_| matches!(output, Format::Table | Format::Wide)) {
                node.problems
                    .iter()
                    .try_for_each(|why| say(format!("{} is unready: {why}", node.name)))?;
                node.notes.iter().try_for_each(|note| say(format!("{}: {note}", node.name)))?;
            }
            return Ok(());
        }
        What::Accounts { output } => {
            let mut accounts =
                Vec::from_iter(client.nodes()?.into_iter().flat_map(|node| node.accounts));
            accounts.sort_by(|a, b| a.name.cmp(&b.name));
            return show(
                &accounts,
                output,
                ACCOUNT,
                WIDE_ACCOUNT,
                "no account has been used yet; a per_user account shows from its user's first job on",
            );
        }
        What::Gpus { output } => {
            let of = |Node { name, gpus, .. }| {
                gpus.into_iter().map(move |gpu| NodesGpu { node: name.clone(), gpu })
            };
            let mut gpus = Vec::from_iter(client.nodes()?.into_iter().flat_map(of));
            gpus.sort_by_key(|it| (it.node.clone(), it.gpu.index));
            return show(&gpus, output, GPU, WIDE_GPU, "no GPUs found");
        }
        What::Trials { output } => {
            let all = client.nodes()?.into_iter().flat_map(|node| node.trials);
            let chosen =
                all.filter(|it| server.namespace().is_none() || it.namespace == client.namespace);
            let none = "no workload is observed; label a namespace ration.dev/mode=observe";
            return show(&trials::add_up(chosen), output, TRIAL, WIDE_TRIAL, none);
        }
        What::Plans { name, output, all_namespaces } => {
            let namespace = if all_namespaces { "" } else { &client.namespace };
            return show_plans(plans::list(&client, namespace)?, name, namespace, output);
        }
        What::Pods { name, output, watch, filter } => (name, output, watch, filter),
    };
    let request = filter.to_request(&client);
    let none = match request.namespace.as_str() {
        "" => "no pods found".to_owned(),
        namespace => format!("no pods found in the namespace {namespace}; -A lists all"),
    };
    let show_pods = |pods: &[Pod]| {
        let columns =
            if pods.iter().all(|pod| pod.state == "observed") { OBSERVED_POD } else { POD };
        show(pods, output, columns, WIDE_POD, &none)
    };
    let v1::ListPodsRequest { namespace, node, .. } = request.clone();
    if let Some(name) = name {
        return show_pods(&[client.call(client.pods().get_pod(v1::GetPodRequest {
            name,
            namespace,
            node,
        }))?]);
    }
    if !watch {
        return show_pods(&client.list(request)?);
    }
    let mut client = client;
    loop {
        show_pods(&client.list_again(server, &request)?)?;
        writeln!(io::stdout(), "{}", if output == Format::Yaml { "---" } else { "" })?;
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}

fn show_plans(
    mut all: Vec<v1::Plan>,
    name: Option<String>,
    namespace: &str,
    output: Format,
) -> Result<()> {
    let place = match namespace {
        "" => String::new(),
        namespace => format!(" in the namespace {namespace}; -A lists all"),
    };
    if let Some(name) = name {
        all.retain(|plan| plan.name == name);
        ensure!(!all.is_empty(), "there is no plan named {name:?}{place}");
    }
    if all.is_empty() || matches!(output, Format::Json | Format::Yaml) {
        return show(&all, output, &[], &[], &format!("no plans found{place}"));
    }
    Ok(table(&plans::rows(&all, output == Format::Wide))?)
}

pub fn show<T: Serialize>(
    items: &[T],
    format: Format,
    columns: &[Column<T>],
    wide: &[Column<T>],
    none: &str,
) -> Result<()> {
    match format {
        Format::Json => output::json(&items)?,
        Format::Yaml => writeln!(io::stdout(), "{}", serde_saphyr::to_string(&items)?.trim_end())?,
        _ if items.is_empty() => complain(none),
        Format::Table | Format::Wide => {
            let columns = || columns.iter().chain(wide.iter().filter(|_| format == Format::Wide));
            let header = columns().map(|(title, _)| (*title).to_owned()).collect();
            let rows = items.iter().map(|item| columns().map(|(_, fill)| fill(item)).collect());
            table(&std::iter::once(header).chain(rows).collect::<Vec<_>>())?;
        }
    }
    Ok(())
}
