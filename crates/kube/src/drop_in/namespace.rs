//! What a namespace asks of the drop-in mode, and what in it stands in the way.

use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem, Namespace, ResourceQuota};
use kube::ResourceExt;

use crate::names::NVIDIA_RESOURCE;

/// On a namespace, `observe` or `steer`. On a pod, `off`.
pub const MODE_LABEL: &str = "ration.dev/mode";
const SHARE_ANNOTATION: &str = "ration.dev/gpu-share";

/// A namespace that is observed or steered.
#[derive(Debug, Clone, PartialEq)]
pub struct Labelled {
    /// Its name.
    pub name: String,
    /// Whether its new pods are converted.
    pub steers: bool,
    /// The part of a GPU that its pods get for asking for one, or what is wrong with that.
    pub gpu_share: Result<f64, String>,
}

fn share(text: &str) -> Result<f64, String> {
    let number = |text: &str| text.trim().parse::<f64>().ok();
    let percent = text.trim().strip_suffix('%').and_then(number).map(|percent| percent / 100.0);
    percent.or(number(text)).filter(|share| (0.01..=1.0).contains(share)).ok_or_else(|| {
        let text = text.escape_debug().to_string();
        format!("{SHARE_ANNOTATION} must be from 0.01 to 1, or from 1% to 100%, not \"{text:.40}\"")
    })
}

impl Labelled {
    /// None without the label, or with a value that means neither.
    pub fn of(namespace: &Namespace) -> Option<Self> {
        let mode = namespace.labels().get(MODE_LABEL)?;
        let gpu_share =
            namespace.annotations().get(SHARE_ANNOTATION).map_or(Ok(1.0), |it| share(it));
        let labelled = Self { name: namespace.name_any(), steers: mode == "steer", gpu_share };
        (labelled.steers || mode == "observe").then_some(labelled)
    }
}

/// A rule that would refuse a converted pod, undo its conversion or stop counting it.
#[derive(Debug, Clone, PartialEq)]
pub struct Hindrance {
    /// Where it holds.
    pub namespace: String,
    /// Whether it only keeps GPUs from being converted.
    pub is_for_gpus: bool,
    /// In words.
    pub why: String,
}

impl Hindrance {
    /// That of a LimitRange.
    pub fn of_range(range: &LimitRange) -> Option<Self> {
        let needs_a_limit = |item: &LimitRangeItem| {
            let lists = [&item.default, &item.max, &item.max_limit_request_ratio];
            lists.into_iter().flatten().any(|list| list.contains_key("cpu"))
        };
        range.spec.as_ref()?.limits.iter().any(needs_a_limit).then(|| Self {
            namespace: range.namespace().unwrap_or_default(),
            is_for_gpus: false,
            why: format!("the LimitRange {} sets or needs a CPU limit", range.name_any()),
        })
    }

    /// That of a ResourceQuota.
    pub fn of_quota(quota: &ResourceQuota) -> Option<Self> {
        let hard = quota.spec.as_ref()?.hard.as_ref()?;
        let keys = ["limits.cpu".to_owned(), format!("requests.{NVIDIA_RESOURCE}")];
        let key = keys.iter().find(|key| hard.contains_key(*key))?;
        Some(Self {
            namespace: quota.namespace()?,
            is_for_gpus: *key == keys[1],
            why: format!("the ResourceQuota {} counts {key}", quota.name_any()),
        })
    }
}
