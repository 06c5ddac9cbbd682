//! What Ration needs to know of a Pod object.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, ObjectReference, Pod, ResourceRequirements};
use kube::{Resource, ResourceExt};
use ration_api::kubernetes::{effective, limit, quantity};

use super::SLOT_RESOURCE;
use super::annotations::PREFIX;

/// The shortest quota that kubelet writes, at its usual period, in cores.
const LEAST_CPU_LIMIT: f64 = 0.01;
const MOST_LABEL_BYTES: usize = 4096;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Manifest {
    /// `namespace/name`.
    pub(super) name: String,
    /// The UID as kubelet knows it, which is in the cgroup's name. A static pod's is its config hash.
    pub(super) uid: String,
    pub(super) reference: ObjectReference,
    pub(super) tokens: f64,
    pub(super) slots: f64,
    /// Whether kubelet has yet to admit it, and more than one of its containers asks for slots.
    pub(super) awaits_slots_for_several: bool,
    /// The pod's CPU limit in cores. It has one only if it states one, or all its containers do.
    pub(super) cpu_limit: Option<f64>,
    pub(super) any_cpu_limit: bool,
    pub(super) cpu_request: f64,
    /// GPUs asked of NVIDIA's own plugin.
    pub(super) nvidia_gpus: f64,
    pub(super) finished: bool,
    pub(super) labels: BTreeMap<String, String>,
    /// Ration's annotations, without their prefix.
    pub(super) annotations: BTreeMap<String, String>,
}

fn cpu_request(resources: Option<&ResourceRequirements>) -> Option<f64> {
    quantity(&resources?.requests.as_ref()?.get("cpu")?.0)
}

/// Labels go into every report, whose size is limited, so a tenant's must not crowd out its neighbours.
fn few_labels(pod: &Pod) -> BTreeMap<String, String> {
    let mut bytes = 0;
    let fitting = pod.labels().iter().take_while(|(key, value)| {
        bytes += key.len() + value.len() + 8;
        bytes <= MOST_LABEL_BYTES
    });
    fitting.map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Manifest {
    pub(super) fn of(pod: &Pod, token_resource: &str) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let limited = |name: &str| effective(spec, |resources| limit(resources, name));
        let containers = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
        let has_cpu_limit =
            |container: &Container| limit(container.resources.as_ref(), "cpu").is_some();
        let overhead =
            spec.overhead.as_ref().and_then(|overhead| quantity(&overhead.get("cpu")?.0));
        let cpu_limit = limit(spec.resources.as_ref(), "cpu")
            .or(containers().all(has_cpu_limit).then(|| limited("cpu")));

        // Anyone can write these annotations. But kubelet runs no mirror pod, and a pod is steered
        // only if kubelet lists it by name, so a forged one cannot point at another's cgroup.
        let is_mirror = pod.annotations().contains_key("kubernetes.io/config.mirror");
        let hash = pod.annotations().get("kubernetes.io/config.hash");
        let hash = hash.filter(|hash| {
            is_mirror && hash.len() == 32 && hash.chars().all(|c| c.is_ascii_hexdigit())
        });
        let ours = |(key, value): (&String, &String)| {
            Some((key.strip_prefix(PREFIX)?.to_owned(), value.clone()))
        };
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let is_admitted = pod.status.as_ref().is_some_and(|status| status.start_time.is_some());
        let with_slots = containers()
            .filter(|container| limit(container.resources.as_ref(), SLOT_RESOURCE) > Some(0.0));
        Some(Self {
            name: format!("{}/{}", pod.namespace()?, pod.name_any()),
            uid: hash.cloned().or(pod.uid())?,
            reference: ObjectReference { resource_version: None, ..pod.object_ref(&()) },
            tokens: limited(token_resource),
            slots: limited(SLOT_RESOURCE),
            awaits_slots_for_several: !is_admitted && with_slots.count() > 1,
            cpu_limit: cpu_limit
                .map(|cores| (cores + overhead.unwrap_or(0.0)).max(LEAST_CPU_LIMIT)),
            any_cpu_limit: cpu_limit.is_some() || containers().any(has_cpu_limit),
            cpu_request: cpu_request(spec.resources.as_ref())
                .unwrap_or_else(|| effective(spec, cpu_request)),
            nvidia_gpus: limited("nvidia.com/gpu"),
            finished: matches!(phase, Some("Succeeded" | "Failed")),
            labels: few_labels(pod),
            annotations: pod.annotations().iter().filter_map(ours).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn manifest(annotations: Value, spec: Value) -> Manifest {
        let metadata =
            json!({"namespace": "ns", "name": "p", "uid": "a-b", "annotations": annotations});
        Manifest::of(
            &serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap(),
            "t",
        )
        .unwrap()
    }

    fn container(limits: Value) -> Value {
        json!({"name": "c", "resources": {"limits": limits}})
    }

    #[test]
    fn tokens_are_counted_as_the_scheduler_counts_them() {
        let tokens = |init: &str| {
            let sidecar = json!({"name": "s", "restartPolicy": "Always", "resources": {"limits": {"t": "5"}}});
            let containers = [
                container(json!({"t": "10"})),
                container(json!({"t": "20"})),
                json!({"name": "none"}),
            ];
            manifest(json!({}), json!({"initContainers": [sidecar, container(json!({"t": init}))], "containers": containers})).tokens
        };
        assert_eq!(["7", "100"].map(tokens).map(|tokens| tokens.to_string()), ["35", "105"]);
    }

    #[test]
    fn a_pod_has_a_cpu_limit_only_if_every_container_has() {
        let limits = |second: Value| {
            let pod = manifest(
                json!({}),
                json!({"containers": [container(json!({"cpu": "500m"})), container(second)]}),
            );
            (pod.cpu_limit, pod.any_cpu_limit)
        };
        assert_eq!(
            [limits(json!({"cpu": "1"})), limits(json!({}))],
            [(Some(1.5), true), (None, true)]
        );
    }

    #[test]
    fn only_a_mirror_pod_goes_by_its_config_hash() {
        let hash = "0123456789abcdef0123456789abcdef";
        let uid = |annotations| manifest(annotations, json!({"containers": []})).uid;
        assert_eq!(
            uid(json!({"kubernetes.io/config.hash": hash, "kubernetes.io/config.mirror": hash})),
            hash
        );
        assert_eq!(uid(json!({"kubernetes.io/config.hash": hash})), "a-b");
        assert_eq!(
            uid(json!({"kubernetes.io/config.hash": "c-d", "kubernetes.io/config.mirror": ""})),
            "a-b"
        );
    }

    #[test]
    fn fuzz_quantities() {
        ration_fuzz::text(&["500m", "1.5Gi", "1e3", "12k"], |text| {
            assert!(quantity(text).is_none_or(|value| value.is_finite() && value >= 0.0));
        });
    }
}
