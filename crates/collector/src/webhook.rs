//! The admission webhook that converts the new pods of steered namespaces. It refuses no pod.
//!
//! Its answer holds only what the caller sent, so it asks nobody who they are.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use ration_api::{Error, Listener};
use ration_kube::drop_in::{CONVERTED_ANNOTATION, Hindrance, Labelled, MODE_LABEL, Seller};
use ration_kube::{ANNOTATION_PREFIX, Mirror, Requests, TOKEN_RESOURCE};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use crate::settings::DropIn;

/// More than the largest pod that the API server takes.
const LARGEST_CALL_BYTES: usize = 4 << 20;
/// Anyone can call, and a parsed container is a thousand times the size of `{}`.
const MOST_OBJECTS: usize = 10_000;
const MOST_CALLS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(1);
/// How much later than the API server the collector may hear of a new label.
const WATCH_LAG: Duration = Duration::from_millis(200);

struct Webhook {
    settings: DropIn,
    turns: Semaphore,
    sellers: Mirror<Seller>,
    namespaces: Mirror<Labelled>,
    hindrances: [Mirror<Hindrance>; 2],
}

#[derive(Deserialize)]
struct Review<T> {
    request: Call<T>,
}

#[derive(Deserialize)]
struct Call<T> {
    uid: String,
    namespace: String,
    object: T,
}

impl Webhook {
    fn steered(&self, name: &str) -> Option<Labelled> {
        self.namespaces.read(|all| all.values().find(|it| it.name == name && it.steers).cloned())?
    }

    /// The pod's new spec, unless it could not run with that.
    fn convert(&self, pod: &Pod, namespace: &str) -> Result<PodSpec, String> {
        let labelled = self.steered(namespace).ok_or("its namespace is not known to be steered")?;
        let mut gpu_share = self.settings.converts_gpus.then_some(labelled.gpu_share);
        for mirror in &self.hindrances {
            let here = mirror.read(|all| {
                Vec::from_iter(all.values().filter(|it| it.namespace == namespace).cloned())
            });
            for hindrance in here.ok_or("the collector is starting")? {
                if !hindrance.is_for_gpus {
                    return Err(hindrance.why);
                }
                gpu_share = None;
            }
        }
        let has_gpus =
            pod.spec.as_ref().is_some_and(|spec| Requests::of(spec, &[]).nvidia_gpus > 0.0);
        let spec = self.settings.rates.convert(pod, gpu_share.filter(|_| has_gpus).transpose()?)?;
        if spec.node_name.as_ref().is_some_and(|name| !name.is_empty()) {
            return Err(
                "it names its node, and would fail there if that had no tokens free".to_owned()
            );
        }
        let asked @ Requests { tokens, slots, .. } = Requests::of(&spec, &[TOKEN_RESOURCE]);
        let fits = self.sellers.read(|all| all.values().any(|node| node.could_hold(&spec, &asked)))
            == Some(true);
        fits.then_some(spec)
            .ok_or(format!("no node that it may run on sells {tokens} tokens and {slots} slots"))
    }
}

/// Replaces only the lists that change, so that fields of a later Kubernetes stay.
fn patch(pod: &Pod, new: &PodSpec) -> Value {
    let lists = |spec: &PodSpec| -> [Vec<Container>; 2] {
        [spec.containers.clone(), spec.init_containers.clone().unwrap_or_default()]
    };
    let (mut steps, mut before) = (Vec::new(), Map::new());
    let mut set =
        |path: String, value: Value| steps.push(json!({"op": "add", "path": path, "value": value}));
    let pairs = pod.spec.iter().flat_map(lists).zip(lists(new));
    for (list, (old, new)) in ["containers", "initContainers"].into_iter().zip(pairs) {
        for (index, (old, new)) in
            old.into_iter().zip(new).enumerate().filter(|(_, (old, new))| old != new)
        {
            for part in ["limits", "requests"] {
                set(
                    format!("/spec/{list}/{index}/resources/{part}"),
                    json!(new.resources)[part].take(),
                );
            }
            before.insert(old.name, json!(old.resources));
        }
    }
    let mut annotations = pod.metadata.annotations.clone().unwrap_or_default();
    annotations.insert(
        format!("{ANNOTATION_PREFIX}{CONVERTED_ANNOTATION}"),
        Value::from(before).to_string(),
    );
    set("/metadata/annotations".to_owned(), json!(annotations));
    steps.into()
}

async fn review(
    State(webhook): State<Arc<Webhook>>,
    body: Body,
) -> Result<Response, (StatusCode, String)> {
    let invalid = |why: String| {
        (StatusCode::BAD_REQUEST, format!("this is not a pod's admission review: {why:.300}\n"))
    };
    let _turn = webhook.turns.acquire().await;
    let body = tokio::time::timeout(PATIENCE, axum::body::to_bytes(body, LARGEST_CALL_BYTES)).await;
    let body = body
        .map_err(|late| invalid(late.to_string()))?
        .map_err(|error| invalid(error.to_string()))?;
    if body.iter().filter(|byte| **byte == b'{').count() > MOST_OBJECTS {
        return Err(invalid(format!("it has more than {MOST_OBJECTS} objects")));
    }
    let unread = |error: serde_json::Error| invalid(error.to_string());
    let head: Review<IgnoredAny> = serde_json::from_slice(&body).map_err(unread)?;
    if webhook.steered(&head.request.namespace).is_none() {
        tokio::time::sleep(WATCH_LAG).await;
    }
    let Review { request: Call { uid, namespace, object } } =
        serde_json::from_slice(&body).map_err(unread)?;
    let mut response = json!({"uid": uid, "allowed": true});
    match webhook.convert(&object, &namespace) {
        Ok(spec) => {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(BASE64_STANDARD.encode(patch(&object, &spec).to_string()));
        }
        Err(why) => {
            response["warnings"] = json!([format!("Ration leaves this pod as it is: {why}")])
        }
    }
    let answer = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(([(header::CONTENT_TYPE, "application/json")], answer.to_string()).into_response())
}

pub(crate) async fn start(settings: DropIn) -> Result<(), Error> {
    let client = Client::try_default().await;
    let client =
        client.map_err(|error| Error(format!("cannot find the Kubernetes API: {error}")))?;
    let listener = Listener::bind(settings.listen, Some(settings.tls.clone()), false).await?;
    let labelled = Config::default().labels(MODE_LABEL);
    let webhook = Webhook {
        settings,
        turns: Semaphore::new(MOST_CALLS),
        sellers: Mirror::start(Api::all(client.clone()), Config::default(), Seller::of, |_| {}),
        namespaces: Mirror::start(Api::all(client.clone()), labelled, Labelled::of, |_| {}),
        hindrances: [
            Mirror::start(Api::all(client.clone()), Config::default(), Hindrance::of_range, |_| {}),
            Mirror::start(Api::all(client), Config::default(), Hindrance::of_quota, |_| {}),
        ],
    };
    tracing::info!(listen = %listener.address(), "converting the pods of steered namespaces");
    tokio::spawn(
        listener.serve(Router::new().route("/convert", post(review)).with_state(Arc::new(webhook))),
    );
    Ok(())
}
