//! Freeing every pod before the agents are deleted.
//!
//! An agent that is told to stop cannot tell an uninstall from an upgrade. So the chart's hook
//! annotates the agents' pods. Each agent sees that through its watch, frees its pods, and turns
//! unready to say that it is done.

use std::collections::BTreeSet;

use ration_kube::UNINSTALL_ANNOTATION;

use super::inject::free_unclaimed;
use super::manifest::Manifests;
use crate::model::{Command, Notice, Removal, Result, Snapshot};
use crate::runtime::Handle;

/// Whether the agent's own pod, whose UID the chart passes in, has been annotated.
pub(super) fn is_asked(manifests: &Manifests) -> bool {
    let own = std::env::var("RATION_POD_UID").ok().and_then(|uid| manifests.get(&uid));
    own.is_some_and(|pod| {
        pod.annotations.get(UNINSTALL_ANNOTATION).is_some_and(|value| value == "true")
    })
}

/// Frees every pod and keeps nothing about any, so that a later install starts afresh.
pub(super) fn free_this_node(handle: &Handle, node: &Snapshot) -> Result<()> {
    handle.tell(Notice::Alive(BTreeSet::new()));
    let all = node.pods.iter().map(|pod| pod.id).collect();
    let freed = handle.ask(Command::Remove(Removal::Ended(all)))?;
    freed.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    freed.not_yet_freed.iter().for_each(|pod| tracing::warn!(pod, "cannot be freed at present"));
    free_unclaimed(handle);
    let done = "every pod has been freed for an uninstall; delete the agent's pod to undo that";
    handle.tell(Notice::Problem("uninstall", Some(done.to_owned())));
    Ok(())
}
