//! Saying each thing about a pod once.

use std::collections::{HashMap, HashSet};

/// A tenant who keeps changing an annotation cannot flood the API server through the agent.
const MOST_PER_POD: usize = 32;

/// What each pod's owner has been told.
#[derive(Debug, Clone, Default)]
pub struct Said {
    /// By pod UID.
    pods: HashMap<String, HashSet<String>>,
}

impl Said {
    /// Whether this has yet to be said, and may be.
    pub fn is_news(&self, uid: &str, _reason: &'static str, message: &str) -> bool {
        let said = self.pods.get(uid);
        said.is_none_or(|said| said.len() < MOST_PER_POD && !said.contains(message))
    }

    /// Takes note that it has been said.
    pub fn record(&mut self, uid: &str, _reason: &'static str, message: &str) {
        self.pods.entry(uid.to_owned()).or_default().insert(message.to_owned());
    }

    /// Forgets the pods whose UIDs are not `alive`.
    pub fn forget_all_but(&mut self, alive: impl Fn(&str) -> bool) {
        self.pods.retain(|uid, _| alive(uid));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn say(said: &mut Said, uid: &str, reason: &'static str, message: &str) -> bool {
        let is_news = said.is_news(uid, reason, message);
        if is_news {
            said.record(uid, reason, message);
        }
        is_news
    }

    #[test]
    fn a_thing_is_said_once_in_each_pods_life() {
        let mut said = Said::default();
        let starve = |said: &mut Said| ["a", "b"].map(|uid| say(said, uid, "Starved", "no CPU"));
        assert_eq!([starve(&mut said), starve(&mut said)], [[true; 2], [false; 2]]);
        said.forget_all_but(|uid| uid == "a");
        assert_eq!(starve(&mut said), [false, true]);
    }

    #[test]
    fn a_tenant_cannot_flood_the_api_server() {
        let mut said = Said::default();
        let sent = (0..1000).filter(|n| say(&mut said, "a", "InvalidAnnotation", &n.to_string()));
        assert_eq!(sent.count(), 32);
        assert!(say(&mut said, "b", "InvalidAnnotation", "0"));
    }
}
