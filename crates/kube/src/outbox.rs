//! Sending Events.
//!
//! An Event's name follows from its occasion. So the API server keeps it once, whether it comes again
//! from a retry, from a restarted agent, or from a second collector that believes it is primary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::mpsc;

use crate::note::Note;

const MOST_WAITING: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(3);
/// Enough to outlast a restart of the API server.
const RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(5)).with_max_times(24);
/// The API server takes 1,024.
const LONGEST_NOTE_BYTES: usize = 1000;

/// Whom Events are from.
#[derive(Debug, Clone)]
pub struct Reporter {
    controller: &'static str,
    action: &'static str,
    instance: String,
}

impl Reporter {
    /// The agent on this node.
    pub fn agent(node: String) -> Self {
        Self { controller: "ration.dev/agent", action: "Steering", instance: node }
    }

    /// This replica of the collector.
    pub fn collector(replica: String) -> Self {
        Self { controller: "ration.dev/collector", action: "Deciding", instance: replica }
    }

    fn event(&self, note: Note) -> Event {
        let Note { about, kind, reason, mut text, occasion } = note;
        let mut hasher = DefaultHasher::new();
        (&about.uid, reason, occasion).hash(&mut hasher);
        text.truncate(text.floor_char_boundary(LONGEST_NOTE_BYTES));
        Event {
            metadata: ObjectMeta {
                name: Some(format!("ration.{:016x}", hasher.finish())),
                namespace: about.namespace.clone(),
                ..Default::default()
            },
            event_time: Some(MicroTime(Timestamp::now())),
            type_: Some(kind.to_owned()),
            action: Some(self.action.to_owned()),
            reason: Some(reason.to_owned()),
            note: Some(text),
            regarding: Some(about),
            reporting_controller: Some(self.controller.to_owned()),
            reporting_instance: Some(self.instance.clone()),
            ..Default::default()
        }
    }
}

/// A queue of Events, so that a slow API server holds up no decision.
#[derive(Clone)]
pub struct Outbox(mpsc::Sender<Note>);

impl Outbox {
    /// Starts the task that sends. It drops any note whose turn comes while it `may_send` none.
    pub fn start(
        client: Client,
        reporter: Reporter,
        may_send: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let (outbox, mut waiting) = mpsc::channel(MOST_WAITING);
        tokio::spawn(async move {
            while let Some(note) = waiting.recv().await {
                deliver(&client, &reporter.event(note), RETRIES, &may_send).await;
            }
        });
        Self(outbox)
    }

    /// Whether the note is on its way. It is not if too many are waiting.
    pub fn send(&self, note: Note) -> bool {
        self.0.try_send(note).is_ok()
    }
}

struct Failure {
    why: String,
    may_pass: bool,
}

async fn deliver(
    client: &Client,
    event: &Event,
    retries: ConstantBuilder,
    may_send: &impl Fn() -> bool,
) {
    let attempt = || async { if may_send() { create(client, event).await } else { Ok(()) } };
    if let Err(Failure { why, .. }) = attempt.retry(retries).when(|failure| failure.may_pass).await
    {
        tracing::warn!(reason = event.reason, why, "an Event is lost");
    }
}

async fn create(client: &Client, event: &Event) -> Result<(), Failure> {
    let namespace = event.metadata.namespace.as_deref().unwrap_or_default();
    let api = Api::<Event>::namespaced(client.clone(), namespace);
    let (why, may_pass) =
        match tokio::time::timeout(PATIENCE, api.create(&PostParams::default(), event)).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(kube::Error::Api(refusal))) if refusal.code == 409 => return Ok(()),
            Ok(Err(kube::Error::Api(refusal))) => {
                (refusal.message, refusal.code >= 500 || refusal.code == 429)
            }
            Ok(Err(error)) => (error.to_string(), true),
            Err(_) => ("the API server does not answer".to_owned(), true),
        };
    Err(Failure { why, may_pass })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::http::StatusCode;
    use axum::routing::post;
    use k8s_openapi::api::core::v1::ObjectReference;
    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;

    fn note(uid: &str, reason: &'static str, text: &str) -> Note {
        let (uid, namespace) = (Some(uid.into()), Some("ns".into()));
        Note::warning(
            &ObjectReference { uid, namespace, ..Default::default() },
            reason,
            text.into(),
        )
    }

    /// How often an Event is posted to a server that gives these answers, and then the last again.
    async fn attempts(answers: &'static [u16], may_send: impl Fn(usize) -> bool) -> usize {
        let posted = Arc::new(Mutex::new(0));
        let count = Arc::clone(&posted);
        let answer = move |body: String| async move {
            let mut count = count.lock();
            let code = answers[(answers.len() - 1).min(*count)];
            *count += 1;
            let refusal = json!({"status": "Failure", "code": code}).to_string();
            (StatusCode::from_u16(code).unwrap(), if code < 300 { body } else { refusal })
        };
        let path = "/apis/events.k8s.io/v1/namespaces/ns/events";
        let client = Client::new(axum::Router::new().route(path, post(answer)), "other");
        let event = Reporter::agent("node".into()).event(note("a", "Starved", "no CPU"));
        let at_once = RETRIES.with_delay(Duration::ZERO);
        deliver(&client, &event, at_once, &|| may_send(*posted.lock())).await;
        *posted.lock()
    }

    #[tokio::test]
    async fn an_event_is_tried_again_only_while_that_may_help_and_is_allowed() {
        assert_eq!(attempts(&[503, 429, 201], |_| true).await, 3);
        assert_eq!(attempts(&[500, 409], |_| true).await, 2);
        assert_eq!(attempts(&[403], |_| true).await, 1);
        assert_eq!(attempts(&[503], |_| true).await, 25);
        assert_eq!(attempts(&[503], |posted| posted < 2).await, 2);
        assert_eq!(attempts(&[201], |_| false).await, 0);
    }

    #[test]
    fn an_events_name_follows_from_its_object_reason_and_occasion_alone() {
        let name = |from: &str, note| Reporter::collector(from.into()).event(note).metadata.name;
        let first = name("one", note("a", "Said", "x"));
        assert_eq!(first, name("two", note("a", "Said", "y").once_for("x")));
        for other in [note("b", "Said", "x"), note("a", "Told", "x"), note("a", "Said", "y")] {
            assert_ne!(first, name("one", other));
        }
    }

    #[test]
    fn a_long_text_is_cut_between_characters() {
        let event = Reporter::agent("node".into()).event(note("a", "Said", &"€".repeat(400)));
        assert_eq!(event.note, Some("€".repeat(333)));
    }
}
