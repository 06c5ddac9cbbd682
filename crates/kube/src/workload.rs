//! Which pods do the same work.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

/// The kind and name of what controls a pod. Its next revision or run has the same.
pub fn workload(pod: &Pod) -> Option<(&str, &str)> {
    let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true))?;
    Some(match (owner.kind.as_str(), owner.name.rsplit_once('-')) {
        ("ReplicaSet", Some((deployment, hash)))
            if pod.labels().get("pod-template-hash").is_some_and(|own| own == hash) =>
        {
            ("Deployment", deployment)
        }
        ("Job", Some((series, run))) if run.bytes().all(|byte| byte.is_ascii_digit()) => {
            ("Job", series)
        }
        (kind, _) => (kind, owner.name.as_str()),
    })
}
