//! kube-scheduler's extender protocol.
//!
//! The scheduler can show a certificate but no token, so it has a listener of its own, where nobody
//! else gets past the handshake.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use k8s_openapi::api::core::v1::Pod;
use ration_api::{Error, Listener, ServerTls, certified_name};
use ration_planner::{Rejection, priorities};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::decisions::Decisions;
use crate::kubernetes::TokenPod;
use crate::settings::Settings;

/// The scheduler's name to the API server too, so the cluster's own authority can serve for this.
const SCHEDULER: &str = "system:kube-scheduler";
/// The largest pod that the API server takes, and the names of 5,000 nodes.
const LARGEST_CALL_BYTES: usize = 5 << 20;
/// The scheduler and the collector hear of a pod's end at about the same moment, in either order.
const WATCH_LAG: Duration = Duration::from_millis(50);
/// How many times that long a pod waits for an earlier one to be bound, perhaps to another node. The
/// scheduler's own patience is 1 s.
const MOST_WAITS: usize = 12;

struct Extender {
    decisions: Arc<Decisions>,
    open: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Call {
    pod: Pod,
    node_names: Option<Vec<String>>,
}

/// Each node's priority or rejection. Nodes of which Ration has no opinion are left out.
type Opinions = HashMap<String, Result<u8, Rejection>>;
type Refusal = (StatusCode, String);

impl Extender {
    async fn read(&self, request: Request) -> Result<(Option<TokenPod>, Vec<String>), Refusal> {
        if !self.open && certified_name(request.extensions()) != Some(SCHEDULER) {
            return Err((StatusCode::FORBIDDEN, format!("only CN={SCHEDULER} may call this\n")));
        }
        let too_large = format!("a call holds at most {} MiB\n", LARGEST_CALL_BYTES >> 20);
        let body = axum::body::to_bytes(request.into_body(), LARGEST_CALL_BYTES).await;
        let body = body.map_err(|_| (StatusCode::PAYLOAD_TOO_LARGE, too_large))?;
        let invalid = |why: String| (StatusCode::BAD_REQUEST, format!("{why:.300}\n"));
        let call: Call = serde_json::from_slice(&body)
            .map_err(|error| invalid(format!("this is not an extender call: {error}")))?;
        let no_names = || invalid("the extender needs nodeCacheCapable: true".to_owned());
        Ok((TokenPod::of(&call.pod), call.node_names.ok_or_else(no_names)?))
    }

    /// With no fresh report at all, it is this collector that is cut off, and it must not stop the
    /// scheduler.
    fn judge(&self, pod: Option<&TokenPod>, nodes: &[String]) -> Opinions {
        let mut cluster = self.decisions.cluster.lock();
        let Some(pod) = pod.filter(|_| cluster.hears_any_node()) else { return Opinions::new() };
        // An earlier call for this pod must not count against it.
        cluster.release(&pod.name);
        let ranking = cluster.rank_among(&pod.request, nodes.iter().map(String::as_str));
        let opinions = priorities(&ranking)
            .zip(&ranking)
            .map(|((node, priority), verdict)| (node.to_owned(), verdict.outcome.map(|_| priority)))
            .collect();
        let best = ranking.first().filter(|best| best.outcome.is_ok());
        if let Some(node) = best.map(|best| best.node.to_owned()) {
            cluster.expect(self.decisions.now(), &pod.name, &node, pod.request.clone());
        }
        opinions
    }
}

fn answer(value: &Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

async fn filter(
    State(extender): State<Arc<Extender>>,
    request: Request,
) -> Result<Response, Refusal> {
    let (pod, mut nodes) = extender.read(request).await?;
    let mut opinions = extender.judge(pod.as_ref(), &nodes);
    let is_full = |opinion: &Result<_, _>| {
        matches!(opinion, Err(Rejection::Tokens { .. } | Rejection::Slots { .. }))
    };
    // A pod that is turned away may wait minutes for its next try.
    let mut is_in_doubt = true;
    for _ in 0..MOST_WAITS {
        if !(is_in_doubt && opinions.values().all(Result::is_err) && opinions.values().any(is_full))
        {
            break;
        }
        tokio::time::sleep(WATCH_LAG).await;
        is_in_doubt = extender.decisions.cluster.lock().is_guessing(&nodes);
        opinions = extender.judge(pod.as_ref(), &nodes);
    }
    let out: BTreeMap<_, _> = opinions
        .iter()
        .filter_map(|(node, opinion)| Some((node, opinion.err()?.kind().1)))
        .collect();
    nodes.retain(|node| !out.contains_key(node));
    // The scheduler counts equal messages together, and shows them to the pod's owner.
    let out: BTreeMap<_, _> =
        out.into_iter().map(|(node, why)| (node, format!("node(s) {why}"))).collect();
    extender.decisions.filter_calls.fetch_add(1, Ordering::Relaxed);
    // By the scheduler's own sums the pod fits these nodes, so it would find nobody to preempt.
    Ok(answer(&json!({"NodeNames": nodes, "FailedAndUnresolvableNodes": out})))
}

async fn prioritize(
    State(extender): State<Arc<Extender>>,
    request: Request,
) -> Result<Response, Refusal> {
    let (pod, nodes) = extender.read(request).await?;
    let opinions = extender.judge(pod.as_ref(), &nodes);
    let score = |node: &String| opinions.get(node).and_then(|opinion| opinion.ok()).unwrap_or(0);
    extender.decisions.prioritize_calls.fetch_add(1, Ordering::Relaxed);
    Ok(answer(&nodes.iter().map(|node| json!({"Host": node, "Score": score(node)})).collect()))
}

/// Starts serving, if the settings ask for that.
pub(crate) async fn start(settings: &Settings, decisions: Arc<Decisions>) -> Result<(), Error> {
    let Some(address) = settings.extender_listen else { return Ok(()) };
    let client_ca = settings.extender_client_ca.clone();
    let open = client_ca.is_none() && settings.no_auth && address.ip().is_loopback();
    if !open && (client_ca.is_none() || settings.tls.is_none()) {
        return Err(Error(
            "the extender needs --extender-client-ca to know the scheduler, or --no-auth on loopback".to_owned(),
        ));
    }
    let tls = settings.tls.clone().map(|tls| ServerTls { client_ca, ..tls });
    let listener = Listener::bind(address, tls, false).await?;
    let router =
        Router::new().route("/filter", post(filter)).route("/prioritize", post(prioritize));
    tracing::info!(listen = %listener.address(), "serving the scheduler");
    tokio::spawn(listener.serve(router.with_state(Arc::new(Extender { decisions, open }))));
    Ok(())
}
