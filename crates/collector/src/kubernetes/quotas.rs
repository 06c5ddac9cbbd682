//! What a namespace allows of tokens: its ResourceQuotas, which pods they count, and its LimitRanges.

use k8s_openapi::api::core::v1::{
    LimitRange, Pod, ResourceQuota, ScopedResourceSelectorRequirement,
};
use kube::ResourceExt;
use ration_kube::{TOKEN_RESOURCES, quantity};

/// What a quota's scopes go by.
#[derive(Debug, Clone, Default)]
pub(super) struct Scope {
    priority_class: Option<String>,
    has_deadline: bool,
    is_best_effort: bool,
}

impl Scope {
    pub(super) fn of(pod: &Pod) -> Self {
        let (spec, status) = (pod.spec.as_ref(), pod.status.as_ref());
        Self {
            priority_class: spec
                .and_then(|it| it.priority_class_name.clone())
                .filter(|it| !it.is_empty()),
            has_deadline: spec.is_some_and(|it| it.active_deadline_seconds.is_some()),
            is_best_effort: status.and_then(|it| it.qos_class.as_deref()) == Some("BestEffort"),
        }
    }

    /// A scope that is not known here counts every pod, which mints nothing.
    fn meets(&self, rule: &ScopedResourceSelectorRequirement) -> bool {
        let is_listed =
            rule.values.iter().flatten().any(|it| Some(it) == self.priority_class.as_ref());
        match (rule.scope_name.as_str(), rule.operator.as_str()) {
            ("Terminating", _) => self.has_deadline,
            ("NotTerminating", _) => !self.has_deadline,
            ("BestEffort", _) => self.is_best_effort,
            ("NotBestEffort", _) => !self.is_best_effort,
            ("PriorityClass", "In") => is_listed,
            ("PriorityClass", "NotIn") => !is_listed,
            ("PriorityClass", "Exists") => self.priority_class.is_some(),
            ("PriorityClass", "DoesNotExist") => self.priority_class.is_none(),
            _ => true,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Quota {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) hard: f64,
    /// The sum of the manifests that it counts, with those of pods that have no node yet.
    pub(super) used: f64,
    scopes: Vec<ScopedResourceSelectorRequirement>,
}

impl Quota {
    /// None if it does not count tokens.
    pub(super) fn of(quota: &ResourceQuota) -> Option<Self> {
        let (spec, used) =
            (quota.spec.as_ref()?, quota.status.as_ref().and_then(|it| it.used.as_ref()));
        let limits = TOKEN_RESOURCES.into_iter().filter_map(|resource| {
            let key = format!("requests.{resource}");
            let used = used.and_then(|used| quantity(&used.get(&key)?.0));
            Some((quantity(&spec.hard.as_ref()?.get(&key)?.0)?, used.unwrap_or(0.0)))
        });
        let (hard, used) = limits.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let plain = spec.scopes.iter().flatten().map(|name| ScopedResourceSelectorRequirement {
            scope_name: name.clone(),
            operator: "Exists".to_owned(),
            values: None,
        });
        let selected =
            spec.scope_selector.iter().flat_map(|it| it.match_expressions.clone()).flatten();
        let scopes = plain.chain(selected).collect();
        Some(Self { namespace: quota.namespace()?, name: quota.name_any(), hard, used, scopes })
    }

    pub(super) fn counts(&self, pod: &Scope) -> bool {
        self.scopes.iter().all(|rule| pod.meets(rule))
    }
}

/// The most tokens that a LimitRange lets a pod ask for. One for containers is taken for the pod.
#[derive(Debug, Clone)]
pub(super) struct Ceiling {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) tokens: f64,
}

impl Ceiling {
    pub(super) fn of(range: &LimitRange) -> Option<Self> {
        let lists = range.spec.as_ref()?.limits.iter().filter_map(|item| item.max.as_ref());
        let most = lists.flat_map(|list| TOKEN_RESOURCES.map(|it| quantity(&list.get(it)?.0)));
        Some(Self {
            namespace: range.namespace()?,
            name: range.name_any(),
            tokens: most.flatten().reduce(f64::min)?,
        })
    }
}
