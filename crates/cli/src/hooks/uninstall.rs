//! The chart's pre-delete hook. It annotates the agents' pods, and waits until each has freed its node
//! and turned unready.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use ration_kube::{ANNOTATION_PREFIX, UNINSTALL_ANNOTATION};

const PATIENCE: Duration = Duration::from_secs(60);
/// The time given to an agent that was unready already, and so cannot say when it is done.
const UNREADY_GRACE: Duration = Duration::from_secs(5);

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// An agent that only observes has no guard, and nothing to free.
fn steers(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| &spec.containers).any(|container| container.name == "guard")
}

/// Has the agents that match `selector`, in this namespace, free all their pods. Returns warnings.
pub fn free_all_nodes(selector: &str) -> Result<Vec<String>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let freed = runtime.block_on(async {
        let api = Api::<Pod>::default_namespaced(Client::try_default().await?);
        ask_and_wait(&api, &ListParams::default().labels(selector)).await
    });
    freed.map_err(|error| anyhow!("cannot free the pods: {error}"))
}

async fn ask_and_wait(api: &Api<Pod>, agents: &ListParams) -> kube::Result<Vec<String>> {
    let patch = Patch::Merge(
        serde_json::json!({"metadata": {"annotations": {format!("{ANNOTATION_PREFIX}{UNINSTALL_ANNOTATION}"): "true"}}}),
    );
    let doubt = |pod: &Pod, why: &str| {
        format!("{} {why}, so its node's pods may be left on their resting limits", pod.name_any())
    };
    let mut warnings = Vec::new();
    for pod in api.list(agents).await?.into_iter().filter(steers) {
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
        let busy: Vec<Pod> =
            api.list(agents).await?.into_iter().filter(steers).filter(is_ready).collect();
        if busy.is_empty() || Instant::now() > deadline {
            warnings.extend(busy.iter().map(|pod| doubt(pod, "did not answer")));
            return Ok(warnings);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
