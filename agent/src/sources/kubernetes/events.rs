//! Telling a pod's owner what Ration made of it. Each thing is said once.

use ration_kube::{Note, Outbox, Reporter, Said};

use super::manifest::Manifest;

pub(super) struct Events {
    outbox: Outbox,
    said: Said,
}

impl Events {
    pub(super) fn start(client: kube::Client, node: String) -> Self {
        Self {
            outbox: Outbox::start(client, Reporter::agent(node), || true),
            said: Said::default(),
        }
    }

    pub(super) fn warn(&mut self, pod: &Manifest, reason: &'static str, message: &str) {
        if self.said.is_news(&pod.uid, reason, message)
            && self.outbox.send(Note::warning(&pod.reference, reason, message.to_owned()))
        {
            tracing::info!(pod = pod.name, reason, "{}", message.escape_debug());
            self.said.record(&pod.uid, reason, message);
        }
    }

    pub(super) fn forget_all_but(&mut self, alive: impl Fn(&str) -> bool) {
        self.said.forget_all_but(alive);
    }
}
