//! What decisions need to know of a Pod object.

use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::ResourceExt;
use ration_kube::token_plan::WorkloadKind;
use ration_kube::{Requests, TOKEN_RESOURCES, reference, workload};
use ration_planner::Request;

use super::quotas::Scope;
use super::workloads::{self, KNATIVE_LABEL};

/// A pod that asks for tokens or slots.
#[derive(Debug)]
pub(crate) struct TokenPod {
    /// `namespace/name`.
    pub(crate) name: String,
    pub(crate) request: Request,
    pub(super) reference: ObjectReference,
    pub(super) node: String,
    pub(super) is_pending: bool,
    pub(super) is_ready: bool,
    pub(super) is_leaving: bool,
    /// Its memory limit, or else its request.
    pub(super) memory_allowed: Option<u64>,
    /// The key of its Knative service, if it has one.
    knative: Option<String>,
    pub(super) scope: Scope,
}

impl TokenPod {
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "saturates")]
    pub(crate) fn of(pod: &Pod) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let requests = Requests::of(spec, &TOKEN_RESOURCES);
        let (tokens, gpu_slots) = (requests.tokens, requests.slots as u32);
        if tokens <= 0.0 && gpu_slots == 0 {
            return None;
        }
        let namespace = pod.namespace()?;
        let name = format!("{namespace}/{}", pod.name_any());
        let memory_bytes = requests.memory_request as u64;
        // The namespace comes first, so no tenant can speak for another's workload.
        let workload = workload(pod)
            .map_or(name.clone(), |(kind, name)| workloads::key(&namespace, kind, name));
        let mut conditions =
            pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        Some(Self {
            name,
            request: Request { tokens, memory_bytes, gpu_slots, workload },
            reference: reference(pod),
            node: spec.node_name.clone().unwrap_or_default(),
            is_pending: phase == Some("Pending"),
            is_ready: conditions.any(|each| each.type_ == "Ready" && each.status == "True"),
            is_leaving: pod.metadata.deletion_timestamp.is_some(),
            memory_allowed: requests.memory_allowed.map(|bytes| bytes as u64),
            knative: (pod.labels().get(KNATIVE_LABEL)).map(|service| {
                workloads::key(&namespace, WorkloadKind::KnativeService.name(), service)
            }),
            scope: Scope::of(pod),
        })
    }

    pub(super) fn uid(&self) -> &str {
        self.reference.uid.as_deref().unwrap_or_default()
    }

    /// The one workload that a plan can have it under.
    pub(super) fn planned_as(&self) -> &str {
        self.knative.as_ref().unwrap_or(&self.request.workload)
    }
}

#[cfg(test)]
mod tests {
    use ration_kube::TOKEN_RESOURCE;
    use serde_json::{Value, json};

    use super::*;

    fn pod(owner: Value) -> TokenPod {
        let metadata = json!({"namespace": "ns", "name": "p", "labels": {"pod-template-hash": "5d"}, "ownerReferences": owner});
        let containers = [json!({"name": "c", "resources": {"limits": {TOKEN_RESOURCE: "1k"}}})];
        let pod = json!({"metadata": metadata, "spec": {"containers": containers}});
        TokenPod::of(&serde_json::from_value(pod).unwrap()).unwrap()
    }

    #[test]
    fn revisions_and_runs_are_one_workload() {
        for (kind, name, expected) in [
            ("ReplicaSet", "my-web-5d", "ns/Deployment/my-web"),
            ("ReplicaSet", "my-web", "ns/ReplicaSet/my-web"),
            ("StatefulSet", "db-1", "ns/StatefulSet/db-1"),
            ("Job", "nightly-29471", "ns/Job/nightly"),
            ("Job", "one-off", "ns/Job/one-off"),
        ] {
            let owner = json!([{"apiVersion": "v", "uid": "u", "controller": true, "kind": kind, "name": name}]);
            assert_eq!(pod(owner).request.workload, expected);
        }
        assert_eq!(pod(json!([])).request.workload, "ns/p");
    }

    #[test]
    fn released_resources_are_counted() {
        for name in include_str!("../../../../tests/golden/d371d57/resources.txt").lines() {
            let container = json!({"name": "c", "resources": {"limits": {name: "1"}}});
            let pod = json!({"metadata": {"namespace": "ns"}, "spec": {"containers": [container]}});
            assert!(
                TokenPod::of(&serde_json::from_value(pod).unwrap()).is_some(),
                "{name} is gone"
            );
        }
    }
}
