//! What Ration needs to know of its Node object.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use ration_kube::{NVIDIA_RESOURCE, SLOT_RESOURCE, TOKEN_RESOURCE, quantity};
use serde_json::{Value, json};

use crate::model::NodeFacts;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct NodeObject {
    pub(super) uid: String,
    pub(super) facts: NodeFacts,
    /// Its capacity of tokens, and how many are allocatable.
    pub(super) tokens: [Option<f64>; 2],
    pub(super) allocatable_slots: Option<f64>,
    /// The patch that takes the startup taint off, if it has that.
    pub(super) untainting: Option<Value>,
}

impl NodeObject {
    pub(super) fn of(node: &Node, startup_taint: &str) -> Self {
        let status = node.status.as_ref();
        let capacity = status.and_then(|status| status.capacity.as_ref());
        let allocatable = status.and_then(|status| status.allocatable.as_ref());
        let amount =
            |list: Option<&BTreeMap<String, Quantity>>, name| quantity(&list?.get(name)?.0);
        // Capacity, since a GPU that NVIDIA's plugin holds as unhealthy is still its own.
        let gpus_sold_elsewhere = (capacity.into_iter().flatten()).any(|(name, count)| {
            name.starts_with(NVIDIA_RESOURCE) && quantity(&count.0) > Some(0.0)
        });
        let allocatable_cores = amount(allocatable, "cpu").filter(|cores| *cores > 0.0);
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let (own, others): (Vec<_>, Vec<_>) = taints.partition(|taint| taint.key == startup_taint);
        let untainting = || json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": others}});
        Self {
            uid: node.uid().unwrap_or_default(),
            facts: NodeFacts { allocatable_cores, gpus_sold_elsewhere },
            tokens: [capacity, allocatable].map(|list| amount(list, TOKEN_RESOURCE)),
            allocatable_slots: amount(allocatable, SLOT_RESOURCE),
            untainting: (!own.is_empty()).then(untainting),
        }
    }
}
