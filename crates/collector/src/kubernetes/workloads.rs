//! What decisions need to know of a Deployment, a StatefulSet or a HorizontalPodAutoscaler.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::autoscaling::v1::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{ObjectReference, PodTemplateSpec};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use ration_kube::{Mirror, Requests, TOKEN_RESOURCES};
use ration_planner::{InvalidRules, Rules};

/// On the pods of all the revisions of a Knative service.
pub(super) const KNATIVE_LABEL: &str = "serving.knative.dev/service";
/// No longer kind or name is a real one, and a pod's owner may be made up.
const LONGEST_PART: usize = 253;

/// Names a workload wherever it is mentioned: by itself, by its pods or by an HPA.
pub(super) fn key(namespace: &str, kind: &str, name: &str) -> String {
    format!("{namespace}/{kind:.LONGEST_PART$}/{name:.LONGEST_PART$}")
}

/// The namespace, kind and name in a key, if it is for a kind that Ration scales.
pub(super) fn scalable(key: &str) -> Option<(&str, &str, &str)> {
    let (namespace, rest) = key.split_once('/')?;
    let (kind, name) = rest.split_once('/')?;
    ["Deployment", "StatefulSet"].contains(&kind).then_some((namespace, kind, name))
}

/// The key of an HPA's target.
fn target(hpa: &HorizontalPodAutoscaler) -> Option<String> {
    let target = &hpa.spec.as_ref()?.scale_target_ref;
    Some(key(&hpa.namespace()?, &target.kind, &target.name))
}

/// A Deployment or a StatefulSet.
#[derive(Debug, Clone, Default)]
pub(super) struct Workload {
    pub(super) key: String,
    /// With the version that the rest was read from.
    pub(super) reference: ObjectReference,
    pub(super) replicas: u32,
    /// None unless it has opted in to be scaled.
    pub(super) rules: Option<Result<Rules, InvalidRules>>,
    /// What a new pod asks for.
    pub(super) tokens: f64,
    /// The Knative service that it is a revision of, if any.
    pub(super) knative: Option<String>,
}

impl Workload {
    pub(super) fn of<K: Resource<DynamicType = ()>>(
        object: &K,
        replicas: Option<i32>,
        template: &PodTemplateSpec,
        most_replicas: u32,
    ) -> Option<Arc<Self>> {
        let labels = template.metadata.as_ref().and_then(|metadata| metadata.labels.as_ref());
        let requests = Requests::of(template.spec.as_ref()?, &TOKEN_RESOURCES);
        object.meta().deletion_timestamp.is_none().then_some(Arc::new(Self {
            key: key(&object.namespace()?, &K::kind(&()), &object.name_any()),
            reference: ObjectReference {
                resource_version: object.resource_version(),
                ..object.object_ref(&())
            },
            replicas: replicas?.try_into().ok()?,
            rules: Rules::parse(object.annotations(), most_replicas),
            tokens: requests.tokens,
            knative: labels.and_then(|labels| labels.get(KNATIVE_LABEL).cloned()),
        }))
    }
}

/// The cluster's workloads and HPAs, kept up to date.
pub(super) struct Workloads {
    kinds: [Mirror<Arc<Workload>>; 2],
    hpa_targets: Mirror<String>,
}

impl Workloads {
    pub(super) fn watch(client: &Client, most: u32) -> Self {
        let deployment = move |it: &Deployment| {
            it.spec.as_ref().and_then(|spec| Workload::of(it, spec.replicas, &spec.template, most))
        };
        let set = move |it: &StatefulSet| {
            it.spec.as_ref().and_then(|spec| Workload::of(it, spec.replicas, &spec.template, most))
        };
        Self {
            kinds: [
                Mirror::start(Api::all(client.clone()), Config::default(), deployment, |_| {}),
                Mirror::start(Api::all(client.clone()), Config::default(), set, |_| {}),
            ],
            hpa_targets: Mirror::start(Api::all(client.clone()), Config::default(), target, |_| {}),
        }
    }

    /// None until both kinds have been listed.
    pub(super) fn all(&self) -> Option<Vec<Arc<Workload>>> {
        let [deployments, sets] = self
            .kinds
            .each_ref()
            .map(|kind| kind.read(|all| Vec::from_iter(all.values().cloned())));
        Some([deployments?, sets?].concat())
    }

    /// Their keys. None until the HPAs have been listed.
    pub(super) fn hpa_targets(&self) -> Option<HashSet<String>> {
        self.hpa_targets.read(|all| all.values().cloned().collect())
    }
}
