//! What Ration needs to know of a Pod object.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStatus, ObjectReference, Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use ration_kube::drop_in::{CONVERTED_ANNOTATION, Rates};
use ration_kube::{ANNOTATION_PREFIX, Requests, TOKEN_RESOURCE, reference, workload};

/// The shortest quota that kubelet writes, at its usual period, in cores.
const LEAST_CPU_LIMIT: f64 = 0.01;
const MOST_LABEL_BYTES: usize = 4096;

/// The node's pods, by the UID that kubelet uses.
pub(super) type Manifests = BTreeMap<String, Manifest>;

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
    /// Its DRA claims, of any driver, as `namespace/name`.
    pub(super) claims: Vec<String>,
    /// Such as `Deployment/web`.
    pub(super) workload: String,
    /// The tokens that the drop-in mode would give it for its CPU, and why it would give none.
    pub(super) converted_tokens: f64,
    pub(super) left_alone: Option<&'static str>,
    /// When kubelet admitted it, as a Unix time in whole seconds.
    pub(super) admitted: Option<Duration>,
    /// The same, or else when it came to the node: it may run before the watch shows that.
    pub(super) arrived: Option<Duration>,
    pub(super) finished: bool,
    pub(super) progress: Progress,
    pub(super) labels: BTreeMap<String, String>,
    /// Ration's annotations, without their prefix.
    pub(super) annotations: BTreeMap<String, String>,
}

/// How far its containers have come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Progress {
    /// Init containers count for this one.
    pub(super) any_runs: bool,
    pub(super) all_run: bool,
    pub(super) restarts: i64,
    pub(super) is_ready: bool,
}

impl Progress {
    fn of(status: &PodStatus) -> Self {
        let runs = |it: &ContainerStatus| it.state.as_ref().is_some_and(|it| it.running.is_some());
        let main = || status.container_statuses.iter().flatten();
        let all = || main().chain(status.init_container_statuses.iter().flatten());
        let mut conditions = status.conditions.iter().flatten();
        Self {
            any_runs: all().any(runs),
            all_run: main().all(runs),
            restarts: all().map(|it| i64::from(it.restart_count)).sum(),
            is_ready: conditions.any(|it| it.type_ == "ContainersReady" && it.status == "True"),
        }
    }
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
    pub(super) fn of(pod: &Pod, token_resource: &str, rates: &Rates) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let requests = Requests::of(spec, &[token_resource]);
        // Anyone can write these annotations. But kubelet runs no mirror pod, and a pod is steered
        // only if kubelet lists it by name, so a forged one cannot point at another's cgroup.
        let is_mirror = pod.annotations().contains_key("kubernetes.io/config.mirror");
        let hash = pod.annotations().get("kubernetes.io/config.hash");
        let hash = hash.filter(|hash| {
            is_mirror && hash.len() == 32 && hash.chars().all(|c| c.is_ascii_hexdigit())
        });
        let ours = |(key, value): (&String, &String)| {
            let key =
                key.strip_prefix(ANNOTATION_PREFIX).filter(|key| *key != CONVERTED_ANNOTATION)?;
            Some((key.to_owned(), value.clone()))
        };
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let unix = |time: &Time| Duration::from_secs(time.0.as_second().try_into().unwrap_or(0));
        let admitted = pod.status.as_ref().and_then(|status| status.start_time.as_ref()).map(unix);
        let mut conditions = pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
        let bound = conditions
            .find(|it| it.type_ == "PodScheduled")
            .and_then(|it| it.last_transition_time.as_ref());
        let converted =
            rates.convert(pod, Some(1.0)).map(|spec| Requests::of(&spec, &[TOKEN_RESOURCE]));
        let for_gpus = rates.for_gpus(requests.nvidia_gpus, 1.0)[0];
        let named = spec.resource_claims.iter().flatten().map(|it| &it.resource_claim_name);
        let made = pod.status.iter().flat_map(|it| it.resource_claim_statuses.iter().flatten());
        let claims = named.chain(made.map(|it| &it.resource_claim_name)).flatten();
        let namespace = pod.namespace()?;
        let own_name = pod.name_any();
        let (kind, owner) = workload(pod).unwrap_or(("Pod", &own_name));
        Some(Self {
            name: format!("{namespace}/{own_name}"),
            uid: hash.cloned().or(pod.uid())?,
            reference: reference(pod),
            tokens: requests.tokens,
            slots: requests.slots,
            awaits_slots_for_several: admitted.is_none() && requests.containers_with_slots > 1,
            cpu_limit: requests.cpu_limit.map(|cores| cores.max(LEAST_CPU_LIMIT)),
            any_cpu_limit: requests.any_cpu_limit,
            cpu_request: requests.cpu_request,
            nvidia_gpus: requests.nvidia_gpus,
            claims: claims.map(|name| format!("{namespace}/{name}")).collect(),
            workload: format!("{kind:.63}/{owner:.253}"),
            converted_tokens: converted
                .map_or(0.0, |requests| (requests.tokens - for_gpus).max(1.0)),
            left_alone: converted.err(),
            admitted,
            arrived: admitted.or(bound.or(pod.metadata.creation_timestamp.as_ref()).map(unix)),
            finished: matches!(phase, Some("Succeeded" | "Failed")),
            progress: pod.status.as_ref().map(Progress::of).unwrap_or_default(),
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
            &crate::config::Config::default().drop_in_rates(),
        )
        .unwrap()
    }

    #[test]
    fn a_pod_that_is_not_seen_admitted_has_been_here_since_it_was_bound() {
        let arrived = |status: Value| {
            let metadata =
                json!({"namespace": "ns", "uid": "u", "creationTimestamp": "1970-01-01T00:00:01Z"});
            let pod = json!({"metadata": metadata, "spec": {"containers": []}, "status": status});
            let rates = crate::config::Config::default().drop_in_rates();
            Manifest::of(&serde_json::from_value(pod).unwrap(), "t", &rates)?
                .arrived
                .map(|it| it.as_secs())
        };
        let bound = json!([{"type": "PodScheduled", "status": "True", "lastTransitionTime": "1970-01-01T00:00:02Z"}]);
        let all = [
            json!({}),
            json!({"conditions": bound}),
            json!({"conditions": bound, "startTime": "1970-01-01T00:00:03Z"}),
        ];
        assert_eq!(all.map(arrived), [Some(1), Some(2), Some(3)]);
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
}
