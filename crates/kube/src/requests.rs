//! What a Pod asks of its node.

use k8s_openapi::api::core::v1::{Container, PodSpec, ResourceRequirements};

use crate::names::{NVIDIA_RESOURCE, SLOT_RESOURCE};
use crate::quantity::quantity;

/// A pod's requests and limits, added up over its containers as the scheduler adds them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Requests {
    /// Its tokens.
    pub tokens: f64,
    /// Its GPU slots.
    pub slots: f64,
    /// How many of its containers ask for slots.
    pub containers_with_slots: usize,
    /// The GPUs that it asks of NVIDIA's own plugin.
    pub nvidia_gpus: f64,
    /// In cores.
    pub cpu_request: f64,
    /// In cores, with its runtime's overhead. It has one only if it states one, or all its
    /// containers do.
    pub cpu_limit: Option<f64>,
    /// Whether it or any of its containers has a CPU limit.
    pub any_cpu_limit: bool,
    /// In bytes.
    pub memory_request: f64,
    /// In bytes: the memory limit that covers all that keeps running in it, or else such a request.
    pub memory_allowed: Option<f64>,
}

/// Those of a pod or of one container.
type Resources<'a> = Option<&'a ResourceRequirements>;

impl Requests {
    /// If it asks for several of `token_resources`, the largest amount counts.
    pub fn of(spec: &PodSpec, token_resources: &[&str]) -> Self {
        let own = spec.resources.as_ref();
        let limited = |name: &str| effective(spec, |resources| limit(resources, name));
        let containers = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
        let has = |container: &Container, name| limit(container.resources.as_ref(), name).is_some();
        let overhead =
            spec.overhead.as_ref().and_then(|overhead| quantity(&overhead.get("cpu")?.0));
        let cpu_limit = limit(own, "cpu")
            .or_else(|| containers().all(|each| has(each, "cpu")).then(|| limited("cpu")));
        Self {
            tokens: token_resources.iter().map(|name| limited(name)).fold(0.0, f64::max),
            slots: limited(SLOT_RESOURCE),
            containers_with_slots: containers().filter(|each| has(each, SLOT_RESOURCE)).count(),
            nvidia_gpus: limited(NVIDIA_RESOURCE),
            cpu_request: cpu_request(own).unwrap_or_else(|| effective(spec, cpu_request)),
            cpu_limit: cpu_limit.map(|cores| cores + overhead.unwrap_or(0.0)),
            any_cpu_limit: cpu_limit.is_some() || containers().any(|each| has(each, "cpu")),
            memory_request: memory_request(own).unwrap_or_else(|| effective(spec, memory_request)),
            memory_allowed: for_all(spec, |resources| limit(resources, "memory"))
                .or_else(|| for_all(spec, memory_request)),
        }
    }
}

/// Zero means the same as none.
pub(crate) fn limit(resources: Resources, name: &str) -> Option<f64> {
    quantity(&resources?.limits.as_ref()?.get(name)?.0).filter(|amount| *amount > 0.0)
}

pub(crate) fn cpu_request(resources: Resources) -> Option<f64> {
    quantity(&resources?.requests.as_ref()?.get("cpu")?.0)
}

fn memory_request(resources: Resources) -> Option<f64> {
    quantity(&resources?.requests.as_ref()?.get("memory")?.0).filter(|bytes| *bytes > 0.0)
}

/// Whether an init container keeps running beside the others.
pub(crate) fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

/// The most that a pod's containers ask for at any one time. Init containers run one by one, beside
/// the sidecars that were started before them.
fn effective(spec: &PodSpec, amount: impl Fn(Resources) -> Option<f64>) -> f64 {
    let of = |container: &Container| amount(container.resources.as_ref()).unwrap_or(0.0);
    let (mut sidecars, mut most): (f64, f64) = (0.0, 0.0);
    for container in spec.init_containers.iter().flatten() {
        most = most.max(sidecars + of(container));
        if is_sidecar(container) {
            sidecars += of(container);
        }
    }
    most.max(sidecars + spec.containers.iter().map(of).sum::<f64>())
}

/// An amount that covers the whole pod: its own, or its containers' if each that keeps running has one.
fn for_all(spec: &PodSpec, amount: impl Fn(Resources) -> Option<f64>) -> Option<f64> {
    let sidecars = spec.init_containers.iter().flatten().filter(|each| is_sidecar(each));
    let running = spec.containers.iter().chain(sidecars);
    amount(spec.resources.as_ref())
        .or_else(|| running.map(|each| amount(each.resources.as_ref())).sum())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn requests(spec: Value) -> Requests {
        Requests::of(&serde_json::from_value(spec).unwrap(), &["t"])
    }

    fn container(limits: Value) -> Value {
        json!({"name": "c", "resources": {"limits": limits}})
    }

    #[test]
    fn tokens_are_counted_as_the_scheduler_counts_them() {
        let tokens = |init: &str| {
            let mut sidecar = container(json!({"t": "5"}));
            sidecar["restartPolicy"] = json!("Always");
            let init = [sidecar, container(json!({"t": init}))];
            let containers = [json!({"t": "10"}), json!({"t": "20"}), json!({})].map(container);
            requests(json!({"initContainers": init, "containers": containers})).tokens
        };
        assert_eq!(["7", "100"].map(tokens).map(|tokens| tokens.to_string()), ["35", "105"]);
    }

    #[test]
    fn a_pod_has_a_cpu_limit_only_if_every_container_has() {
        let limits = |second: Value| {
            let containers = [json!({"cpu": "500m"}), second].map(container);
            let pod = requests(json!({"containers": containers}));
            (pod.cpu_limit, pod.any_cpu_limit)
        };
        assert_eq!([json!({"cpu": "1"}), json!({})].map(limits), [(Some(1.5), true), (None, true)]);
    }

    #[test]
    fn memory_is_measured_against_what_covers_every_container() {
        let allowed = |second: Value| {
            let first = json!({"limits": {"memory": "2Ki"}, "requests": {"memory": "1Ki"}});
            let containers = [first, second].map(|each| json!({"name": "c", "resources": each}));
            requests(json!({"containers": containers})).memory_allowed
        };
        let seconds = [
            json!({"limits": {"memory": "1Ki"}}),
            json!({"requests": {"memory": "1Ki"}}),
            json!({}),
        ];
        assert_eq!(seconds.map(allowed), [Some(3072.0), Some(2048.0), None]);
    }

    #[test]
    fn only_an_init_container_that_always_restarts_is_a_sidecar() {
        let counted = |policy: Option<&str>| {
            let main = container(json!({"t": "1", "memory": "1Ki"}));
            let mut init = main.clone();
            init["restartPolicy"] = json!(policy);
            let pod = requests(json!({"initContainers": [init], "containers": [main]}));
            (pod.tokens, pod.memory_allowed)
        };
        assert_eq!(counted(Some("Always")), (2.0, Some(2048.0)));
        assert_eq!([None, Some("Never"), Some("OnFailure")].map(counted), [(1.0, Some(1024.0)); 3]);
    }
}
