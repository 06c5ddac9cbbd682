//! What is going wrong for one pod, logged once each and counted.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::Level;

use crate::engine::messages::Turn;
use crate::model::{Error, Monotonic, Part, Problem, Writes};

/// A fault is reported once it has lasted this long. A counter file that its writer has just
/// truncated, for one, is no fault.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Debug)]
struct Fault {
    error: Error,
    since: Monotonic,
    logged: bool,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    faults: BTreeMap<Part, Fault>,
    pub(super) writes: Writes,
}

impl Health {
    /// Notes how an operation went.
    pub(super) fn note(&mut self, pod: &str, part: Part, error: Option<Error>, turn: &mut Turn) {
        let (since, logged) =
            self.faults.remove(&part).map_or((turn.now, false), |it| (it.since, it.logged));
        match error {
            None if logged => turn.log(Level::INFO, Some(pod), format!("{part:?} works again")),
            None => {}
            Some(error) => {
                let has_lasted = turn.now - since >= GRACE;
                if has_lasted && !logged {
                    turn.log(Level::WARN, Some(pod), &error);
                }
                self.faults.insert(part, Fault { error, since, logged: has_lasted });
            }
        }
    }

    pub(super) fn is_failing(&self, part: Part) -> bool {
        self.faults.contains_key(&part)
    }

    pub(super) fn failures(&self, now: Monotonic) -> impl Iterator<Item = Problem> {
        let lasting = self.faults.values().filter(move |fault| now - fault.since >= GRACE);
        lasting.map(|fault| Problem::Failure(fault.error.clone()))
    }
}
