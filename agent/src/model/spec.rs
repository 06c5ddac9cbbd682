//! What was asked for a pod. Only a command changes it.

use std::collections::BTreeMap;

use ration_policy::{Prices, Reservation, Terms, TokenRate};

use super::cgroup::{Cgroup, Created};
use super::error::{ErrorKind, Result};
use super::gpu::{GpuSource, ShimSource};

/// Tells a pod from every other that this process has had, whatever their names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PodId(pub(crate) u64);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Spec {
    /// On Kubernetes, `namespace/name`.
    pub(crate) name: String,
    /// With the reservation that the pod came with.
    pub(crate) terms: Terms,
    /// The reservation that an operator set since.
    pub(crate) reserved: Option<Reservation>,
    /// Whether an operator has paused it.
    pub(crate) paused: bool,
    pub(crate) cgroup: Cgroup,
    pub(crate) origin: Origin,
    /// With none, any use of a GPU is seen through NVML and billed, but not limited.
    pub(crate) gpu: Option<GpuSource>,
}

/// Whose the cgroup is.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Origin {
    /// Someone else's. The pod ends with it.
    Adopted,
    /// A systemd unit's. The pod waits for it to come back.
    Unit(String),
    /// Ration's, for a command.
    Run(Created),
    Kubernetes(KubernetesPod),
}

/// What a pod's manifest and kubelet say, beyond its terms.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct KubernetesPod {
    pub(crate) uid: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) cpu_limit_cores: Option<f64>,
    pub(crate) cpu_left_alone: bool,
    pub(crate) exclusive_cpus: bool,
    /// Paused by its annotation, whatever an operator says.
    pub(crate) paused: bool,
    /// Any GPU that the pod uses was bought from someone else, and is not billed.
    pub(crate) gpus_sold_elsewhere: bool,
}

impl Spec {
    pub(crate) fn new(name: &str, terms: Terms, cgroup: Cgroup, origin: Origin) -> Self {
        let name = name.to_owned();
        Self { name, terms, reserved: None, paused: false, cgroup, origin, gpu: None }
    }

    pub(crate) fn kubernetes(&self) -> Option<&KubernetesPod> {
        if let Origin::Kubernetes(pod) = &self.origin { Some(pod) } else { None }
    }

    pub(crate) fn created(&self) -> Option<&Created> {
        if let Origin::Run(created) = &self.origin { Some(created) } else { None }
    }

    pub(crate) fn shim(&self) -> Option<&ShimSource> {
        if let Some(GpuSource::Shim(shim)) = &self.gpu { Some(shim) } else { None }
    }

    pub(crate) fn is_unit(&self) -> bool {
        matches!(self.origin, Origin::Unit(_))
    }

    pub(crate) fn uid(&self) -> Option<&str> {
        self.kubernetes().map(|pod| pod.uid.as_str())
    }

    pub(crate) fn cpu_left_alone(&self) -> bool {
        self.kubernetes().is_some_and(|pod| pod.cpu_left_alone)
    }

    pub(crate) fn is_paused_by_annotation(&self) -> bool {
        self.kubernetes().is_some_and(|pod| pod.paused)
    }

    pub(crate) fn income(&self) -> Reservation {
        self.reserved.unwrap_or(self.terms.reservation)
    }

    pub(crate) fn terms_in_force(&self) -> Terms {
        Terms { reservation: self.income(), ..self.terms.clone() }
    }

    /// The weight of a CPU request that costs as much as the reservation.
    pub(crate) fn earned_weight(&self, prices: Prices) -> u64 {
        self.cgroup.weight_of(self.income().rate() / prices.cpu(), self.uid().is_some())
    }

    /// The tokens that Kubernetes' scheduler counts for the pod, whatever an operator has set.
    pub(crate) fn scheduled(&self) -> TokenRate {
        self.uid().map_or(TokenRate::ZERO, |_| self.terms.reservation.rate())
    }

    /// The tokens that the pod takes from the node.
    pub(crate) fn booked(&self) -> TokenRate {
        self.income().rate().max(self.scheduled())
    }
}

pub(crate) fn check_name(what: &str, name: &str, longest: usize, extra: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || extra.contains(c);
    if name.len() <= longest
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(allowed)
    {
        return Ok(());
    }
    let name: String = name.chars().take(60).collect();
    Err(ErrorKind::Invalid.because(format!(
        "{what} must be 1 to {longest} letters, digits or {extra:?}, and start with a letter or digit, not {name:?}"
    )))
}
