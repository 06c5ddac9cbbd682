//! The drop-in mode: what a pod that was not written for Ration gets in place of its limits.

mod namespace;
mod seller;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;

pub use self::namespace::{Hindrance, Labelled, MODE_LABEL};
pub use self::seller::Seller;
use crate::names::{NVIDIA_RESOURCE, SLOT_RESOURCE, TOKEN_RESOURCE, TOKEN_RESOURCES};
use crate::quantity::quantity;
use crate::requests::{Requests, cpu_request, is_sidecar, limit};
use crate::workload::workload;

/// After Ration's prefix, the annotation that keeps a converted pod's old values.
pub const CONVERTED_ANNOTATION: &str = "converted-from";

/// What limits are worth.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rates {
    /// Tokens for 1% of a core.
    pub cpu_price: f64,
    /// Tokens for 1% of a GPU.
    pub gpu_price: f64,
    /// The slots of a whole GPU.
    pub gpu_slots: u32,
    /// A CPU request with no limit is worth this many times its price.
    pub request_factor: f64,
}

/// Arithmetic's last digit must not cost a token or a slot.
const SLACK: f64 = 1e-6;
/// More than any node has.
const MOST_TOKENS: f64 = 1e9;

impl Rates {
    /// The tokens and slots for this many of NVIDIA's GPUs. Parts of several would be put on fewer,
    /// so only a single GPU is cut to its `share`.
    pub fn for_gpus(&self, gpus: f64, share: f64) -> [f64; 2] {
        let gpus = if gpus > 1.0 { gpus } else { gpus * share };
        let slots = (gpus * f64::from(self.gpu_slots) - SLACK).ceil().max(0.0);
        [(100.0 * gpus * self.gpu_price - SLACK).ceil().max(0.0), slots]
    }

    fn for_cpu(&self, container: &Container) -> f64 {
        let resources = container.resources.as_ref();
        let asked = || Some(cpu_request(resources).filter(|it| *it > 0.0)? * self.request_factor);
        let cores = limit(resources, "cpu").or_else(asked);
        cores.map_or(0.0, |cores| (100.0 * cores * self.cpu_price + SLACK).floor().max(1.0))
    }

    fn rewrite(&self, container: &mut Container, gpu_share: Option<f64>) {
        let gpus = limit(container.resources.as_ref(), NVIDIA_RESOURCE).zip(gpu_share);
        let [for_gpus, slots] = gpus.map_or([0.0; 2], |(gpus, share)| self.for_gpus(gpus, share));
        let tokens = (self.for_cpu(container) + for_gpus).min(MOST_TOKENS);
        let Some(resources) = container.resources.as_mut().filter(|_| tokens > 0.0) else { return };
        resources.limits.get_or_insert_default().remove("cpu");
        for list in [&mut resources.limits, &mut resources.requests] {
            let list = list.get_or_insert_default();
            list.insert(TOKEN_RESOURCE.to_owned(), Quantity(tokens.to_string()));
            if gpus.is_some() {
                list.remove(NVIDIA_RESOURCE);
                list.insert(SLOT_RESOURCE.to_owned(), Quantity(slots.to_string()));
            }
        }
    }

    /// The pod's spec as `steer` makes it, or why it is left alone. With no `gpu_share`, its GPUs stay
    /// NVIDIA's.
    pub fn convert(&self, pod: &Pod, gpu_share: Option<f64>) -> Result<PodSpec, &'static str> {
        let mut spec = pod.spec.clone().unwrap_or_default();
        let asked = Requests::of(&spec, &TOKEN_RESOURCES);
        let obstacles = [
            (asked.tokens + asked.slots > 0.0, "it has tokens or slots already"),
            (pod.labels().get(MODE_LABEL).is_some_and(|it| it == "off"), "it is labelled off"),
            (workload(pod).is_some_and(|(kind, _)| kind == "DaemonSet"), "it is a DaemonSet's"),
            (spec.os.as_ref().is_some_and(|os| os.name != "linux"), "it is not for Linux"),
            (spec.resources.is_some(), "it has pod-level resources"),
            (containers(&spec).all(is_guaranteed), "it is Guaranteed, and its class would change"),
        ];
        if let Some((_, why)) = obstacles.into_iter().find(|(applies, _)| *applies) {
            return Err(why);
        }
        let all = spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten());
        all.for_each(|container| self.rewrite(container, gpu_share));
        // A budget binds the whole pod, so such a container would live on its neighbour's.
        let sidecars = spec.init_containers.iter().flatten().filter(|it| is_sidecar(it));
        let has_none = |it: &Container| limit(it.resources.as_ref(), TOKEN_RESOURCE).is_none();
        if spec.containers.iter().chain(sidecars).any(has_none) {
            return Err("a container has no CPU request or limit");
        }
        Ok(spec)
    }
}

fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.containers.iter().chain(spec.init_containers.iter().flatten())
}

fn is_guaranteed(container: &Container) -> bool {
    let resources = container.resources.as_ref();
    let request = |name| quantity(&resources?.requests.as_ref()?.get(name)?.0);
    ["cpu", "memory"].into_iter().all(|name| {
        limit(resources, name).is_some_and(|limit| request(name).is_none_or(|it| it >= limit))
    })
}
