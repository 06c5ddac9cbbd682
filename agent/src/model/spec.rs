//! What was asked for a pod. Only a command changes it.

use std::collections::BTreeMap;

use ration_policy::{Prices, Reservation, Terms, TokenRate};

use super::cgroup::{Cgroup, Created};
use super::error::{ErrorKind, Result};
use super::gpu::{GpuSource, ShimSource};
use super::job::{Booking, Changes, Job, Member};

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
    pub(crate) planned: Planned,
    /// Whether an operator has paused it.
    pub(crate) paused: bool,
    pub(crate) cgroup: Cgroup,
    pub(crate) origin: Origin,
    /// With none, any use of a GPU is seen through NVML and billed, but not limited.
    pub(crate) gpu: Option<GpuSource>,
    pub(crate) job: Job,
    pub(crate) member: Option<Member>,
    pub(crate) booking: Booking,
    pub(crate) changes: Changes,
    pub(crate) flaw: Option<Flaw>,
}

/// What TokenPlans have made of a pod.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Planned {
    pub(crate) figure: Option<Figure>,
    /// Grows whenever the reservation is set, so that a plan's word that comes late can be told.
    pub(crate) revision: u64,
}

/// A reservation, and the plan that has set it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Figure {
    pub(crate) tokens: Reservation,
    pub(crate) plan: String,
    pub(crate) plan_uid: String,
}

/// Why a stored pod cannot be steered. Its spec has only what could be saved of it, for its removal.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Flaw {
    pub(crate) why: String,
    /// Its record as it was found, which is stored again as it is. With none, its cgroup is not known.
    pub(crate) text: Option<String>,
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
        let (reserved, planned, paused, gpu, job, member, booking, changes, flaw) =
            Default::default();
        Self {
            name,
            terms,
            reserved,
            planned,
            paused,
            cgroup,
            origin,
            gpu,
            job,
            member,
            booking,
            changes,
            flaw,
        }
    }

    /// The namespace, which is empty outside Kubernetes, and the name within it.
    pub(crate) fn split_name(&self) -> (&str, &str) {
        self.name.split_once('/').unwrap_or(("", &self.name))
    }

    /// Its name and its owner's.
    pub(crate) fn title(&self) -> String {
        format!("{} ({})", self.name, self.job.owner.name)
    }

    pub(crate) fn labels(&self) -> &BTreeMap<String, String> {
        self.kubernetes().map_or(&self.job.labels, |pod| &pod.labels)
    }

    pub(crate) fn account(&self) -> Option<&str> {
        self.member.as_ref().map(|member| member.account.as_str())
    }

    /// Whether it has a queue of its own, apart from any account's.
    pub(crate) fn has_own_income(&self) -> bool {
        self.reserved.is_some() || self.member.as_ref().is_none_or(|member| member.named_tokens)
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

    /// Whether nothing is known of it but its name.
    pub(crate) fn is_lost(&self) -> bool {
        self.flaw.as_ref().is_some_and(|flaw| flaw.text.is_none())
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
        let planned = self.planned.figure.as_ref().map(|figure| figure.tokens);
        self.reserved.or(planned).unwrap_or(self.terms.reservation)
    }

    pub(crate) fn terms_in_force(&self) -> Terms {
        Terms { reservation: self.income(), ..self.terms.clone() }
    }

    /// The weight of a CPU request that costs as much as the reservation.
    pub(crate) fn earned_weight(&self, prices: Prices) -> u64 {
        self.weight_of(self.income().rate(), prices)
    }

    pub(crate) fn weight_of(&self, income: TokenRate, prices: Prices) -> u64 {
        self.cgroup.weight_of(income / prices.cpu(), self.uid().is_some())
    }

    /// Whether Ration may have given it the weight that was `found`, if it has `earned` this one.
    pub(crate) fn may_have_been_given(&self, found: u64, earned: u64) -> bool {
        let is_raised = self.uid().is_none()
            && found.is_multiple_of(earned)
            && (found / earned).is_power_of_two();
        let is_lowered = self.terms.borrow && found <= self.cgroup.most_for_borrowing(earned);
        found == earned || is_raised || is_lowered || self.member.is_some()
    }

    /// The tokens that Kubernetes' scheduler counts for the pod, whatever has been set since.
    pub(crate) fn scheduled(&self) -> TokenRate {
        self.uid().map_or(TokenRate::ZERO, |_| self.terms.reservation.rate())
    }

    /// The tokens that the pod takes from the node. An account books those of its pods.
    pub(crate) fn booked(&self) -> TokenRate {
        if self.member.is_some() {
            TokenRate::ZERO
        } else {
            self.income().rate().max(self.scheduled())
        }
    }
}

pub(crate) fn check_pod_name(name: &str) -> Result<()> {
    check_name("a pod's name", name, 253, "._-@")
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
