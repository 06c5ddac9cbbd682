//! Saying each thing about a pod once.

use std::collections::{HashMap, HashSet};

/// A tenant who keeps changing an annotation cannot flood the API server through the agent.
/// Reasons are few and fixed, and each is counted apart, so that one cannot silence the others.
const MOST_PER_REASON: usize = 32;

/// What each pod's owner has been told.
#[derive(Debug, Clone, Default)]
pub struct Said {
    /// The messages, by pod UID and reason.
    pods: HashMap<String, HashMap<&'static str, HashSet<String>>>,
}

impl Said {
    /// Whether this has yet to be said, and may be.
    pub fn is_news(&self, uid: &str, reason: &'static str, message: &str) -> bool {
        let said = self.pods.get(uid).and_then(|reasons| reasons.get(reason));
        said.is_none_or(|said| said.len() < MOST_PER_REASON && !said.contains(message))
    }

    /// Takes note that it has been said.
    pub fn record(&mut self, uid: &str, reason: &'static str, message: &str) {
        let reasons = self.pods.entry(uid.to_owned()).or_default();
        reasons.entry(reason).or_default().insert(message.to_owned());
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

    #[test]
    fn one_reason_does_not_crowd_out_another() {
        let mut said = Said::default();
        for pid in 0..40 {
            say(&mut said, "a", "ShimBypassed", &format!("process {pid}"));
        }
        assert!(say(&mut said, "a", "Starved", "no CPU"));
        assert!(say(&mut said, "a", "SteeringProblem", "process 0"));
    }
}
