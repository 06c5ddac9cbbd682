//! Freeing every pod before the agents are deleted.
//!
//! An agent that is told to stop cannot tell an uninstall from an upgrade. So the chart's hook
//! annotates the agents' pods. Each agent sees that through its watch, frees its pods, and turns
//! unready to say that it is done.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use ration_kube::ANNOTATION_PREFIX;

use super::inject::free_unclaimed;
use super::manifest::Manifests;
use crate::model::{Command, ErrorKind, Notice, Removal, Result, Snapshot};
use crate::runtime::Handle;

const ANNOTATION: &str = "uninstall";
const PATIENCE: Duration = Duration::from_secs(60);
/// The time given to an agent that was unready already, and so cannot say when it is done.
const UNREADY_GRACE: Duration = Duration::from_secs(5);

/// Whether the agent's own pod, whose UID the chart passes in, has been annotated.
pub(super) fn is_asked(manifests: &Manifests) -> bool {
    let own = std::env::var("RATION_POD_UID").ok().and_then(|uid| manifests.get(&uid));
    own.is_some_and(|pod| pod.annotations.get(ANNOTATION).is_some_and(|value| value == "true"))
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

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Has the agents that match `selector`, in this namespace, free all their pods. Returns warnings.
pub fn free_all_nodes(selector: &str) -> Result<Vec<String>> {
    let failed = |error: &dyn std::fmt::Display| {
        ErrorKind::Failed.because(format!("cannot free the pods: {error}"))
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| failed(&error))?;
    runtime.block_on(async {
        let api = Api::<Pod>::default_namespaced(super::client().await?);
        ask_and_wait(&api, &ListParams::default().labels(selector))
            .await
            .map_err(|error| failed(&error))
    })
}

async fn ask_and_wait(api: &Api<Pod>, agents: &ListParams) -> kube::Result<Vec<String>> {
    let patch = Patch::Merge(
        serde_json::json!({"metadata": {"annotations": {format!("{ANNOTATION_PREFIX}{ANNOTATION}"): "true"}}}),
    );
    let doubt = |pod: &Pod, why: &str| {
        format!("{} {why}, so its node's pods may be left on their resting limits", pod.name_any())
    };
    let mut warnings = Vec::new();
    for pod in api.list(agents).await? {
        match api.patch(&pod.name_any(), &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(refusal)) if refusal.code == 404 => {}
            patched => {
                warnings.extend((!is_ready(&patched?)).then(|| doubt(&pod, "was not ready")))
            }
        }
    }
    if !warnings.is_empty() {
        tokio::time::sleep(UNREADY_GRACE).await;
    }
    let deadline = Instant::now() + PATIENCE;
    loop {
        let busy: Vec<Pod> = api.list(agents).await?.into_iter().filter(is_ready).collect();
        if busy.is_empty() || Instant::now() > deadline {
            warnings.extend(busy.iter().map(|pod| doubt(pod, "did not answer")));
            return Ok(warnings);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
