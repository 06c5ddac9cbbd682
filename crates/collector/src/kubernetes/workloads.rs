//! What decisions need to know of a Deployment, a StatefulSet or a HorizontalPodAutoscaler.

use std::collections::HashSet;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::autoscaling::v1::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use ration_kube::Mirror;
use ration_planner::{InvalidRules, Rules};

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

/// A workload that has opted in.
#[derive(Debug, Clone)]
pub(super) struct Workload {
    pub(super) key: String,
    /// With the version that the rest was read from.
    pub(super) reference: ObjectReference,
    pub(super) replicas: u32,
    pub(super) rules: Result<Rules, InvalidRules>,
}

impl Workload {
    fn of<K: Resource<DynamicType = ()>>(
        object: &K,
        replicas: Option<i32>,
        most_replicas: u32,
    ) -> Option<Self> {
        let rules = Rules::parse(object.annotations(), most_replicas)?;
        object.meta().deletion_timestamp.is_none().then_some(Self {
            key: key(&object.namespace()?, &K::kind(&()), &object.name_any()),
            reference: ObjectReference {
                resource_version: object.resource_version(),
                ..object.object_ref(&())
            },
            replicas: replicas?.try_into().ok()?,
            rules,
        })
    }
}

/// The cluster's workloads and HPAs, kept up to date.
pub(super) struct Workloads {
    kinds: [Mirror<Workload>; 2],
    hpa_targets: Mirror<String>,
}

impl Workloads {
    pub(super) fn watch(client: &Client, most: u32) -> Self {
        let deployment = move |it: &Deployment| Workload::of(it, it.spec.as_ref()?.replicas, most);
        let set = move |it: &StatefulSet| Workload::of(it, it.spec.as_ref()?.replicas, most);
        Self {
            kinds: [
                Mirror::start(Api::all(client.clone()), Config::default(), deployment, |_| {}),
                Mirror::start(Api::all(client.clone()), Config::default(), set, |_| {}),
            ],
            hpa_targets: Mirror::start(Api::all(client.clone()), Config::default(), target, |_| {}),
        }
    }

    pub(super) fn opted_in(&self) -> Vec<Workload> {
        let listed = |kind: &Mirror<_>| kind.read(|all| all.values().cloned().collect::<Vec<_>>());
        self.kinds.iter().filter_map(listed).flatten().collect()
    }

    /// Their keys. None until the HPAs have been listed.
    pub(super) fn hpa_targets(&self) -> Option<HashSet<String>> {
        self.hpa_targets.read(|all| all.values().cloned().collect())
    }
}
