//! What keeps the node from being ready: whatever it cannot store, steer or free.

use tracing::Level;

use super::Engine;
use crate::model::{GpuSource, PodView, Problem};

/// The most pods that are named.
const NAMED: usize = 5;

impl Engine {
    /// Logs a problem's start and its end.
    pub(super) fn set_problem(&mut self, about: &'static str, problem: Option<String>) {
        match (self.problems.remove(about), &problem) {
            (None, Some(problem)) => self.turn.log(Level::WARN, None, problem),
            (Some(_), None) => self.turn.log(Level::INFO, None, format!("{about} is in order")),
            _ => {}
        }
        self.problems.extend(problem.map(|problem| (about, problem)));
    }

    /// A line for each of the `pods` that cannot be steered. No user's own files can make the node unready.
    pub(super) fn unsteered(&self, pods: &[PodView]) -> Vec<String> {
        let line = |pod: &PodView| {
            let is_users = matches!(pod.spec.gpu, Some(GpuSource::Files { owner: Some(_), .. }));
            let is_ours = pod.steering.is_some() && !is_users && !self.config.observe;
            let problem = pod.problems.iter().find(|problem| match problem {
                Problem::Failure(_) => is_ours,
                other => matches!(other, Problem::Unusable(_)),
            })?;
            Some(format!("cannot steer pod {:?}: {problem}", pod.spec.name))
        };
        let mut lines = Vec::from_iter(pods.iter().filter_map(line));
        let more = lines.split_off(lines.len().min(NAMED)).len();
        lines.extend((more > 0).then(|| format!("cannot steer {more} more pod(s)")));
        lines
    }
}
