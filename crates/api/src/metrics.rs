//! Prometheus metrics, written from the same reports that the API serves.

use std::convert::Infallible;
use std::fmt::{Arguments, Display, Write};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use ration_proto::v1::{Account, Gpu, Node, Pod, Resource, Trial};
use tonic::{Code, Status};

use crate::fleet::{Action, Fleet, NodeView};
use crate::packed::PackedPod;

/// A metric's name, its help, and how to read it. A name that ends in `_total` is a counter's.
pub type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn flag(set: bool) -> Option<f64> {
    Some(f64::from(u8::from(set)))
}

const STALE: [Metric<NodeView>; 1] =
    [("node_stale", "1 if the node has stopped reporting.", |view| flag(view.stale))];

#[rustfmt::skip]
const NODE: [Metric<Node>; 7] = [
    ("node_tokens", "Tokens per second that the node sells.", |node| Some(node.tokens)),
    ("node_reserved_tokens", "Tokens per second that its pods hold.", |node| Some(node.reserved_tokens)),
    ("node_cpu_cores", "Cores that the node gives out.", |node| Some(node.cpu_percent / 100.0)),
    ("node_cpu_usage_cores", "Cores in use, by anything.", |node| Some(node.cpu_usage_percent / 100.0)),
    ("node_cpu_outside_cores", "Cores in use by work outside Ration.", |node| Some(node.outside_cpu_percent / 100.0)),
    ("node_memory_available_bytes", "Memory that is free or can be freed.", |node| Some(node.memory_available_bytes as f64)),
    ("node_problems", "Things that keep the agent from being ready.", |node| Some(node.problems.len() as f64)),
];

#[rustfmt::skip]
const GPU: [Metric<Gpu>; 4] = [
    ("gpu_healthy", "1 if the GPU answers, has had no critical Xid and can be given to pods.", |gpu| flag(gpu.healthy)),
    ("gpu_usage_ratio", "The part of the time that the GPU is busy.", |gpu| Some(gpu.usage_percent? / 100.0)),
    ("gpu_outside_ratio", "The part of its time that goes to work outside Ration.", |gpu| Some(gpu.outside.iter().fold(0.0, |sum, one| sum + one.usage_percent) / 100.0)),
    ("gpu_memory_free_bytes", "The GPU's free memory.", |gpu| Some(gpu.memory_free_bytes? as f64)),
];

#[rustfmt::skip]
const ACCOUNT: [Metric<Account>; 3] = [
    ("account_tokens", "The account's income per second.", |account| Some(account.tokens)),
    ("account_queue_tokens", "Its saved tokens, or a debt if negative.", |account| Some(account.queue_tokens)),
    ("account_forgiven_tokens_total", "Charges that would have made its debt more than one bank.", |account| Some(account.forgiven_tokens)),
];

#[rustfmt::skip]
const TRIAL: [Metric<Trial>; 5] = [
    ("trial_tokens", "The tokens that steering would give each of the workload's pods.", |trial| Some(trial.tokens)),
    ("trial_needed_tokens", "The most that one of them has needed.", |trial| Some(trial.needed_tokens)),
    ("trial_watched_seconds_total", "Time for which they have been observed.", |trial| Some(trial.watched_seconds)),
    ("trial_throttled_seconds_total", "The part in which their own CPU limits held them back.", |trial| Some(trial.throttled_seconds)),
    ("trial_held_back_seconds_total", "The part in which those tokens would have.", |trial| Some(trial.held_back_seconds)),
];

const POD_INFO: [Metric<Pod>; 1] =
    [("pod_owner", "1, with the pod's owner and account.", |_| Some(1.0))];

#[rustfmt::skip]
const POD: [Metric<Pod>; 16] = [
    ("pod_reservation_tokens", "The pod's income per second.", |pod| Some(pod.reservation)),
    ("pod_queue_tokens", "Saved tokens, or a debt if negative.", |pod| Some(pod.queue_tokens)),
    ("pod_bank_tokens", "The most that the queue can hold.", |pod| Some(pod.bank_tokens)),
    ("pod_earned_tokens_total", "Income.", |pod| Some(pod.earned_tokens)),
    ("pod_paid_tokens_total", "Charges: for use, or under the static and kuscale policies for limits.", |pod| Some(pod.paid_tokens)),
    ("pod_used_tokens_total", "The price of what was really used.", |pod| Some(pod.used_tokens)),
    ("pod_borrowed_tokens_total", "The part of that which was borrowed, and not charged.", |pod| Some(pod.borrowed_tokens)),
    ("pod_forgiven_tokens_total", "Charges that would have made its debt more than one bank.", |pod| Some(pod.forgiven_tokens)),
    ("pod_held_back_seconds_total", "Time for which limits have held the pod back.", |pod| Some(pod.held_back_seconds)),
    ("pod_cpu_limit_cores", "The CPU limit. An open one is the cores that the node gives out.", |pod| Some(pod.cpu.as_ref()?.limit_percent / 100.0)),
    ("pod_cpu_demand_cores", "Estimated use of CPU with no limit.", |pod| Some(pod.cpu.as_ref()?.demand_percent / 100.0)),
    ("pod_limit_writes_total", "Limits written.", |pod| Some(pod.writes as f64)),
    ("pod_limit_write_failures_total", "Writes of a limit that failed.", |pod| Some(pod.failed_writes as f64)),
    ("pod_limit_repairs_total", "Outside changes to a limit that were undone.", |pod| Some(pod.repairs as f64)),
    ("pod_starved", "1 if neighbours keep the pod from the CPU that its tokens buy.", |pod| flag(pod.starved)),
    ("pod_shim_bypassed", "1 if NVML sees GPU use that the shim does not.", |pod| flag(pod.shim_bypassed)),
];

#[rustfmt::skip]
const RESOURCE: [Metric<Resource>; 3] = [
    ("pod_usage_seconds_total", "Time used on a resource.", |one| Some(one.used_seconds)),
    ("pod_borrowed_seconds_total", "The part of that which was borrowed.", |one| Some(one.borrowed_seconds)),
    ("pod_throttled_ratio", "The part of the last second that the limit held the pod back.", |one| Some(one.throttled_percent? / 100.0)),
];

#[rustfmt::skip]
const POD_GPU: [Metric<Resource>; 3] = [
    ("pod_gpu_limit_ratio", "The limit, as a part of the GPU's time. An open one is 1.", |gpu| Some(gpu.limit_percent / 100.0)),
    ("pod_gpu_demand_ratio", "Estimated use of the GPU with no limit.", |gpu| Some(gpu.demand_percent / 100.0)),
    ("pod_gpu_memory_bytes", "GPU memory in use.", |gpu| Some(gpu.memory_bytes? as f64)),
];

/// `name="value"`, with the three escapes that the format has.
pub fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn heading<T>((name, help, _): &Metric<T>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    format!("# HELP ration_{name} {help}\n# TYPE ration_{name} {kind}\n")
}

fn sample<T>(text: &mut String, (name, _, read): &Metric<T>, labels: impl Display, item: &T) {
    if let Some(value) = read(item).filter(|value| value.is_finite()) {
        let _ = writeln!(text, "ration_{name}{{{labels}}} {value}");
    }
}

/// Appends each metric, for each item with its labels.
pub fn write_all<T>(text: &mut String, metrics: &[Metric<T>], items: &[(String, &T)]) {
    for metric in metrics {
        text.push_str(&heading(metric));
        items.iter().for_each(|(labels, item)| sample(text, metric, labels, *item));
    }
}

/// Takes an item with its labels.
type Visit<'a, T> = &'a mut dyn FnMut(Arguments, &T);

/// A node's report, with its own labels and each pod's. A pod on trial has none, and no series.
struct Labelled {
    view: NodeView,
    node: String,
    pods: Vec<Option<Box<str>>>,
}

impl Labelled {
    fn new(view: NodeView) -> Self {
        let of = |pod: &PackedPod| {
            let (namespace, name) = pod.key();
            (!pod.is_on_trial())
                .then(|| format!("{},{}", label("namespace", namespace), label("pod", name)).into())
        };
        Self {
            pods: view.pods.iter().map(of).collect(),
            node: label("node", &view.node.name),
            view,
        }
    }

    fn itself(&self, visit: Visit<Node>) {
        visit(format_args!("{}", self.node), &self.view.node);
    }

    fn gpus(&self, visit: Visit<Gpu>) {
        for gpu in &self.view.node.gpus {
            visit(format_args!("{},{}", self.node, label("gpu", &gpu.id)), gpu);
        }
    }

    fn accounts(&self, visit: Visit<Account>) {
        for account in &self.view.node.accounts {
            visit(format_args!("{},{}", self.node, label("account", &account.name)), account);
        }
    }

    fn trials(&self, visit: Visit<Trial>) {
        for it in &self.view.node.trials {
            let (kind, name) = it.workload.split_once('/').unwrap_or((&it.workload, ""));
            let own =
                [label("namespace", &it.namespace), label("kind", kind), label("workload", name)];
            visit(format_args!("{},{}", self.node, own.join(",")), it);
        }
    }

    fn pods(&self, visit: Visit<Pod>) {
        for (labels, pod) in self.pods.iter().zip(self.view.pods.iter()) {
            labels
                .iter()
                .for_each(|labels| visit(format_args!("{},{labels}", self.node), &pod.outline()));
        }
    }

    fn owned_pods(&self, visit: Visit<Pod>) {
        self.pods(&mut |labels, pod| {
            visit(
                format_args!(
                    "{labels},{},{}",
                    label("owner", &pod.owner),
                    label("account", &pod.account)
                ),
                pod,
            );
        });
    }

    fn pods_gpus(&self, visit: Visit<Resource>) {
        self.pods(&mut |labels, pod| {
            pod.gpus
                .iter()
                .for_each(|gpu| visit(format_args!("{labels},{}", label("gpu", &gpu.id)), gpu));
        });
    }

    fn resources(&self, visit: Visit<Resource>) {
        self.pods(&mut |labels, pod| {
            pod.cpu.iter().for_each(|cpu| visit(format_args!("{labels},resource=\"cpu\""), cpu));
            for gpu in &pod.gpus {
                visit(format_args!("{labels},{},resource=\"gpu\"", label("gpu", &gpu.id)), gpu);
            }
        });
    }
}

/// Each metric's text, a node at a time: a large cluster's is too much to hold at once.
fn pieces<T>(
    nodes: &Arc<[Labelled]>,
    metrics: &'static [Metric<T>],
    items: fn(&Labelled, Visit<T>),
) -> impl Iterator<Item = String> + use<T> {
    let nodes = Arc::clone(nodes);
    metrics.iter().flat_map(move |metric| {
        let nodes = Arc::clone(&nodes);
        let each = (0..nodes.len()).map(move |at| {
            let mut text = String::new();
            items(&nodes[at], &mut |labels, item| sample(&mut text, metric, labels, item));
            text
        });
        std::iter::once(heading(metric)).chain(each)
    })
}

/// A stale node shows only that it is stale, so that no graph goes on with its last values.
fn render(views: Vec<NodeView>, own: String) -> impl Iterator<Item = String> {
    let all: Vec<_> = views.iter().map(|view| (label("node", &view.node.name), view)).collect();
    let mut staleness = String::new();
    write_all(&mut staleness, &STALE, &all);
    let nodes = views.into_iter().filter(|view| !view.stale).map(Labelled::new).collect();
    std::iter::once(staleness)
        .chain(pieces(&nodes, &NODE, Labelled::itself))
        .chain(pieces(&nodes, &GPU, Labelled::gpus))
        .chain(pieces(&nodes, &ACCOUNT, Labelled::accounts))
        .chain(pieces(&nodes, &TRIAL, Labelled::trials))
        .chain(pieces(&nodes, &POD_INFO, Labelled::owned_pods))
        .chain(pieces(&nodes, &POD, Labelled::pods))
        .chain(pieces(&nodes, &RESOURCE, Labelled::resources))
        .chain(pieces(&nodes, &POD_GPU, Labelled::pods_gpus))
        .chain([own])
}

async fn scrape<F: Fleet>(State(fleet): State<Arc<F>>, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let rendered = async {
        fleet.authorize(&request.headers, &request.extensions, Action::Scrape).await?;
        let views = fleet.nodes().await?;
        tokio::task::spawn_blocking(move || render(views, fleet.own_metrics()))
            .await
            .map_err(|error| Status::internal(error.to_string()))
    };
    match rendered.await {
        Ok(pieces) => {
            let body = Body::from_stream(tokio_stream::iter(pieces.map(Ok::<_, Infallible>)));
            ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], body)
                .into_response()
        }
        Err(status) => {
            let code = match status.code() {
                Code::Unauthenticated => StatusCode::UNAUTHORIZED,
                Code::PermissionDenied => StatusCode::FORBIDDEN,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            (code, format!("{}\n", status.message())).into_response()
        }
    }
}

/// Serves `/metrics`.
pub fn metrics_route<F: Fleet>(fleet: Arc<F>) -> axum::Router {
    axum::Router::new().route("/metrics", axum::routing::get(scrape::<F>)).with_state(fleet)
}
