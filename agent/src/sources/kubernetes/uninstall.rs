//! Freeing every pod before the agents are deleted.
//!
//! An agent that is told to stop cannot tell an uninstall from an upgrade. So the chart's hook
//! annotates the agents' pods. Each agent sees that through its watch, frees its pods, stops
//! selling, and turns unready to say that it is done.

use std::collections::BTreeSet;

use ration_kube::UNINSTALL_ANNOTATION;

use super::claims::Slice;
use super::inject::free_unclaimed;
use super::manifest::Manifests;
use super::{Shared, publish};
use crate::model::{Command, Notice, Removal, Result, Snapshot};

/// Whether the agent's own pod, whose UID the chart passes in, has been annotated.
pub(super) fn is_asked(manifests: &Manifests) -> bool {
    let own = std::env::var("RATION_POD_UID").ok().and_then(|uid| manifests.get(&uid));
    own.is_some_and(|pod| {
        pod.annotations.get(UNINSTALL_ANNOTATION).is_some_and(|value| value == "true")
    })
}

/// Frees every pod and keeps nothing about any, so that a later install starts afresh.
pub(super) fn free_this_node(shared: &Shared, node: &Snapshot) -> Result<()> {
    let handle = &shared.handle;
    handle.tell(Notice::Alive(BTreeSet::new()));
    let all = node.pods.iter().map(|pod| pod.id).collect();
    let freed = handle.ask(Command::Remove(Removal::Ended(all)))?;
    freed.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    freed.not_yet_freed.iter().for_each(|pod| tracing::warn!(pod, "cannot be freed at present"));
    free_unclaimed(handle);
    let is_selling =
        shared.node().is_some_and(|it| publish::difference(&it, &shared.offer(), false).is_some());
    if is_selling || shared.has_slice(Slice::is_own) {
        return Ok(());
    }
    let done = "every pod has been freed for an uninstall; delete the agent's pod to undo that";
    handle.tell(Notice::Problem("uninstall", Some(done.to_owned())));
    Ok(())
}
