//! Whether a converted pod could ever be scheduled.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Node, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint, Toleration,
};
use kube::ResourceExt;

use crate::names::{SLOT_RESOURCE, TOKEN_RESOURCE};
use crate::quantity::quantity;
use crate::requests::Requests;

/// A node that sells tokens.
#[derive(Debug)]
pub struct Seller {
    name: String,
    labels: BTreeMap<String, String>,
    /// Those that keep pods away.
    taints: Vec<Taint>,
    tokens: f64,
    slots: f64,
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers = |own: &Option<String>, theirs: &str| {
        own.as_ref().is_none_or(|it| it.is_empty() || it == theirs)
    };
    let has_the_value = toleration.value.as_deref().unwrap_or_default()
        == taint.value.as_deref().unwrap_or_default();
    covers(&toleration.key, &taint.key)
        && covers(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists") || has_the_value)
}

fn meets(found: Option<&String>, rule: &NodeSelectorRequirement) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let numbers = || Some((found?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match rule.operator.as_str() {
        "In" => found.is_some_and(|it| values.contains(it)),
        "NotIn" => found.is_none_or(|it| !values.contains(it)),
        "Exists" => found.is_some(),
        "DoesNotExist" => found.is_none(),
        "Gt" => numbers().is_some_and(|(own, bound)| own > bound),
        "Lt" => numbers().is_some_and(|(own, bound)| own < bound),
        _ => false,
    }
}

impl Seller {
    /// None for a node that sells none.
    pub fn of(node: &Node) -> Option<Self> {
        let capacity = node.status.as_ref()?.capacity.as_ref()?;
        let amount = |name| quantity(&capacity.get(name)?.0);
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        Some(Self {
            tokens: amount(TOKEN_RESOURCE)?,
            slots: amount(SLOT_RESOURCE).unwrap_or(0.0),
            name: node.name_any(),
            labels: node.labels().clone(),
            taints: taints.filter(|it| it.effect != "PreferNoSchedule").cloned().collect(),
        })
    }

    /// An empty term matches no node.
    fn matches(&self, term: &NodeSelectorTerm) -> bool {
        let on_labels =
            term.match_expressions.iter().flatten().map(|it| meets(self.labels.get(&it.key), it));
        let on_name = term.match_fields.iter().flatten().map(|it| meets(Some(&self.name), it));
        on_labels.chain(on_name).reduce(|a, b| a && b) == Some(true)
    }

    /// Whether the pod may go there, and what it has `asked` for would fit if the node were empty.
    pub fn could_hold(&self, pod: &PodSpec, asked: &Requests) -> bool {
        let affinity = pod.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
        let required =
            affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
        asked.tokens <= self.tokens
            && asked.slots <= self.slots
            && pod
                .node_selector
                .iter()
                .flatten()
                .all(|(key, value)| self.labels.get(key) == Some(value))
            && required
                .is_none_or(|it| it.node_selector_terms.iter().any(|term| self.matches(term)))
            && self
                .taints
                .iter()
                .all(|taint| pod.tolerations.iter().flatten().any(|it| tolerates(it, taint)))
    }
}
