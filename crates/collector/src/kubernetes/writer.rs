//! Everything that the primary writes, but for its Lease.
//!
//! Two replicas may briefly both believe that they are primary. So a count is changed only on the
//! version of the workload that the plan was made for, and an Event's name follows from its occasion:
//! either way the API server takes the first write and refuses the second.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::autoscaling::v1::{Scale, ScaleSpec};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::{Api, Client};
use tokio::sync::mpsc;

use crate::decisions::Decisions;

const MOST_WAITING: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(3);
/// The API server takes 1,024.
const LONGEST_NOTE_BYTES: usize = 1000;

/// An Event.
pub(super) struct Note {
    about: ObjectReference,
    kind: &'static str,
    reason: &'static str,
    text: String,
    /// Of an object's notes with the same reason and occasion, only the first is kept.
    pub(super) occasion: String,
}

impl Note {
    pub(super) fn normal(about: &ObjectReference, reason: &'static str, text: String) -> Self {
        Self { about: about.clone(), kind: "Normal", reason, occasion: text.clone(), text }
    }

    pub(super) fn warning(about: &ObjectReference, reason: &'static str, text: String) -> Self {
        Self { kind: "Warning", ..Self::normal(about, reason, text) }
    }

    pub(super) fn once_for(self, occasion: &str) -> Self {
        Self { occasion: occasion.to_owned(), ..self }
    }
}

/// A change of a workload's count.
pub(super) struct Scaling {
    pub(super) workload: ObjectReference,
    pub(super) from: u32,
    pub(super) to: u32,
    pub(super) reason: String,
}

enum Write {
    Note(Note),
    Scaling(Scaling),
}

/// A queue, so that a slow API server holds up no decision.
pub(super) struct Writer {
    outbox: mpsc::Sender<Write>,
    decisions: Arc<Decisions>,
}

impl Writer {
    pub(super) fn start(client: Client, instance: &str, decisions: Arc<Decisions>) -> Self {
        let (outbox, mut waiting) = mpsc::channel(MOST_WAITING);
        let (writer, instance) =
            (Self { outbox, decisions: Arc::clone(&decisions) }, instance.to_owned());
        tokio::spawn(async move {
            while let Some(write) = waiting.recv().await {
                let note = match write {
                    _ if !decisions.is_primary() => None,
                    Write::Note(note) => Some(note),
                    Write::Scaling(scaling) => apply(&client, &scaling).await,
                };
                if let Some(note) = note {
                    publish(&client, &instance, note).await;
                }
            }
        });
        writer
    }

    fn queue(&self, write: Write) -> bool {
        self.decisions.is_primary() && self.outbox.try_send(write).is_ok()
    }

    /// Whether the note is on its way.
    pub(super) fn say(&self, note: Note) -> bool {
        self.queue(Write::Note(note))
    }

    /// Whether the change is on its way.
    pub(super) fn scale(&self, scaling: Scaling) -> bool {
        self.queue(Write::Scaling(scaling))
    }
}

/// Whether the write was the first of its kind, or why it failed.
pub(super) async fn outcome<T>(
    write: impl Future<Output = kube::Result<T>>,
) -> Result<bool, String> {
    match tokio::time::timeout(PATIENCE, write).await {
        Ok(Ok(_)) => Ok(true),
        Ok(Err(kube::Error::Api(refusal))) if refusal.code == 409 => Ok(false),
        Ok(Err(kube::Error::Api(refusal))) => Err(refusal.message),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("the API server does not answer".to_owned()),
    }
}

async fn apply(client: &Client, scaling: &Scaling) -> Option<Note> {
    let Scaling { workload, from, to, reason } = scaling;
    let ObjectReference { kind, namespace, name, resource_version, .. } = workload.clone();
    let (kind, namespace, name, version) = (kind?, namespace?, name?, resource_version?);
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", &kind));
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource);
    let scale = Scale {
        metadata: ObjectMeta {
            name: Some(name.clone()),
            resource_version: Some(version.clone()),
            ..Default::default()
        },
        spec: Some(ScaleSpec { replicas: Some((*to).try_into().ok()?) }),
        status: None,
    };
    tracing::info!(namespace, kind, name, from, to, reason, "scaling");
    match outcome(api.replace_scale(&name, &PostParams::default(), &scale)).await {
        Ok(true) => {
            let text = format!("Scaled from {from} to {to}: {reason}");
            Some(Note::normal(workload, "Scaled", text).once_for(&version))
        }
        Ok(false) => {
            tracing::info!(namespace, kind, name, "not scaled, since it has just changed");
            None
        }
        Err(why) => {
            tracing::warn!(namespace, kind, name, why, "cannot scale");
            let text = format!("Cannot scale from {from} to {to}: {why}");
            Some(Note::warning(workload, "ScaleFailed", text))
        }
    }
}

async fn publish(client: &Client, instance: &str, note: Note) {
    let Note { about, kind, reason, mut text, occasion } = note;
    let mut hasher = DefaultHasher::new();
    (&about.uid, reason, occasion).hash(&mut hasher);
    text.truncate(text.floor_char_boundary(LONGEST_NOTE_BYTES));
    let api =
        Api::<Event>::namespaced(client.clone(), about.namespace.as_deref().unwrap_or_default());
    let event = Event {
        metadata: ObjectMeta {
            name: Some(format!("ration.{:016x}", hasher.finish())),
            ..Default::default()
        },
        event_time: Some(MicroTime(Timestamp::now())),
        type_: Some(kind.to_owned()),
        action: Some("Deciding".to_owned()),
        reason: Some(reason.to_owned()),
        note: Some(text),
        regarding: Some(about),
        reporting_controller: Some("ration.dev/collector".to_owned()),
        reporting_instance: Some(instance.to_owned()),
        ..Default::default()
    };
    if let Err(why) = outcome(api.create(&PostParams::default(), &event)).await {
        tracing::warn!(reason, why, "an Event is lost");
    }
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;
    use axum::routing::{post, put};
    use parking_lot::Mutex;
    use serde_json::{Value, json};

    use super::*;

    /// One Deployment's version and count, and the names of Events.
    #[derive(Default)]
    struct Stored {
        version: u32,
        replicas: u64,
        events: Vec<String>,
    }

    /// Like the API server, it takes any write that names no version, and no name twice.
    fn api_server(stored: &Arc<Mutex<Stored>>) -> Client {
        let route = |write: fn(&mut Stored, Value) -> bool| {
            let stored = Arc::clone(stored);
            move |body: String| async move {
                if write(&mut stored.lock(), serde_json::from_str(&body).unwrap()) {
                    return (StatusCode::OK, body);
                }
                (StatusCode::CONFLICT, json!({"status": "Failure", "code": 409}).to_string())
            }
        };
        let scale = route(|stored, scale| {
            let version = scale["metadata"]["resourceVersion"].as_str();
            let taken = version.is_none_or(|version| version == stored.version.to_string());
            if taken {
                stored.version += 1;
                stored.replicas = scale["spec"]["replicas"].as_u64().unwrap();
            }
            taken
        });
        let event = route(|stored, event| {
            let name = event["metadata"]["name"].to_string();
            let is_new = !stored.events.contains(&name);
            stored.events.extend(is_new.then_some(name));
            is_new
        });
        let router = axum::Router::new()
            .route("/apis/apps/v1/namespaces/ns/deployments/web/scale", put(scale))
            .route("/apis/events.k8s.io/v1/namespaces/ns/events", post(event));
        Client::new(router, "ration")
    }

    #[tokio::test]
    async fn of_two_primaries_with_the_same_view_only_the_first_changes_anything() {
        let stored = Arc::default();
        let client = api_server(&stored);
        let workload =
            json!({"kind": "Deployment", "namespace": "ns", "name": "web", "resourceVersion": "0"});
        let workload: ObjectReference = serde_json::from_value(workload).unwrap();
        let to = |to| Scaling { workload: workload.clone(), from: 2, to, reason: "why".into() };
        assert_eq!(apply(&client, &to(3)).await.unwrap().text, "Scaled from 2 to 3: why");
        assert!(apply(&client, &to(4)).await.is_none());
        for (instance, text) in [("first", "same"), ("second", "same"), ("second", "other")] {
            publish(&client, instance, Note::normal(&workload, "Said", text.into())).await;
        }
        let stored = stored.lock();
        assert_eq!((stored.replicas, stored.events.len()), (3, 2));
    }
}
