//! What the state file keeps about a pod. These types are the file's format: a field may be added,
//! with a default, but none may be renamed or change its meaning.

use std::collections::BTreeMap;
use std::time::Duration;

use ration_policy::{Bounds, Percent, PolicyKind, Reservation, Terms};
use serde::{Deserialize, Serialize};

use crate::cgroup::{Bandwidth, Cgroup, Created};
use crate::gpu::GpuSource;

/// What was asked for, and what must be undone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// On Kubernetes, `namespace/name`.
    pub(crate) name: String,
    /// The reservation that the pod came with.
    pub(crate) reservation: Reservation,
    /// The reservation that an operator set since.
    pub(crate) reserved: Option<Reservation>,
    pub(crate) terms: SavedTerms,
    pub(crate) paused: bool,
    pub(crate) cgroup: Cgroup,
    /// The inode of `cpu.stat`, which a new cgroup of the same name would not have.
    pub(crate) identity: u64,
    /// The limit to give back. None while Ration has written none.
    pub(crate) original: Option<Bandwidth>,
    /// The CPU weight to give back. While it is not known, Ration writes none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) original_weight: Option<u64>,
    /// Set if Ration made the cgroup.
    pub(crate) created: Option<Created>,
    /// Set if the cgroup is a systemd unit's, so that the pod waits for it when it vanishes.
    pub(crate) unit: Option<String>,
    pub(crate) gpu: Option<GpuSource>,
    pub(crate) kubernetes: Option<KubernetesPod>,
    /// Set once removal has been accepted, so that a restart finishes it.
    pub(crate) leaving: bool,
    pub(crate) account: Account,
}

/// What a pod's manifest and kubelet say, beyond its terms.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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

impl Record {
    pub(crate) fn uid(&self) -> Option<&str> {
        self.kubernetes.as_ref().map(|pod| pod.uid.as_str())
    }

    /// Forgets all that was known of a cgroup that no longer exists. The queue stays.
    pub(crate) fn lapse(&mut self) {
        (self.identity, self.original, self.original_weight) = (0, None, None);
        self.account.resources.iter_mut().for_each(|resource| resource.counter_ns = None);
    }

    /// The tokens that the pod takes from the node. The scheduler goes on counting a manifest's.
    pub(crate) fn booked(&self) -> f64 {
        self.income().get().max(self.uid().map_or(0.0, |_| self.reservation.get()))
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused || self.kubernetes.as_ref().is_some_and(|pod| pod.paused)
    }

    pub(crate) fn cpu_left_alone(&self) -> bool {
        self.kubernetes.as_ref().is_some_and(|pod| pod.cpu_left_alone)
    }

    /// The limit that the pod would have without Ration. A manifest's can change with a resize.
    pub(crate) fn own_limit(&self) -> Option<Bandwidth> {
        let original = self.original?;
        Some(
            self.kubernetes
                .as_ref()
                .map_or(original, |pod| original.with_cores(pod.cpu_limit_cores)),
        )
    }

    pub(crate) fn income(&self) -> Reservation {
        self.reserved.unwrap_or(self.reservation)
    }

    pub(crate) fn current_terms(&self) -> Terms {
        let saved = &self.terms;
        Terms {
            reservation: self.income(),
            policy: saved.policy,
            cpu: Bounds {
                floor: Percent(saved.cpu_floor),
                ceiling: saved.cpu_ceiling.map(Percent),
            },
            gpu: Bounds {
                floor: Percent(saved.gpu_floor),
                ceiling: saved.gpu_ceiling.map(Percent),
            },
            bank: saved.bank,
            interval: saved.interval,
            static_cpu_share: saved.static_cpu_share,
            static_v: saved.static_v,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedTerms {
    policy: PolicyKind,
    cpu_floor: f64,
    cpu_ceiling: Option<f64>,
    gpu_floor: f64,
    gpu_ceiling: Option<f64>,
    #[serde(with = "humantime_serde")]
    bank: Duration,
    #[serde(default, with = "humantime_serde")]
    interval: Option<Duration>,
    static_cpu_share: f64,
    static_v: f64,
}

impl From<&Terms> for SavedTerms {
    fn from(terms: &Terms) -> Self {
        Self {
            policy: terms.policy,
            cpu_floor: terms.cpu.floor.0,
            cpu_ceiling: terms.cpu.ceiling.map(|ceiling| ceiling.0),
            gpu_floor: terms.gpu.floor.0,
            gpu_ceiling: terms.gpu.ceiling.map(|ceiling| ceiling.0),
            bank: terms.bank,
            interval: terms.interval,
            static_cpu_share: terms.static_cpu_share,
            static_v: terms.static_v,
        }
    }
}

/// The pod's tokens and counters at one moment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Account {
    /// That moment, on the monotonic clock.
    pub(crate) at_ns: u64,
    /// How long before it the counters were read. The queue has that time's income, but not its use.
    #[serde(default)]
    pub(crate) unread_ns: u64,
    /// Whether steering stopped at that moment, so that the pod could spend no savings after it.
    #[serde(default)]
    pub(crate) is_final: bool,
    pub(crate) age_seconds: f64,
    pub(crate) queue: f64,
    pub(crate) earned: f64,
    pub(crate) paid: f64,
    pub(crate) used: f64,
    pub(crate) resources: Vec<ResourceAccount>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ResourceAccount {
    /// "cpu", or a GPU's id.
    pub(crate) id: String,
    /// The usage counter as last read, so that use while no agent runs can be billed.
    pub(crate) counter_ns: Option<u64>,
    pub(crate) used_ns: u64,
    pub(crate) long_run_percent: Option<f64>,
}

impl ResourceAccount {
    /// The account of a resource that has only just been read for the first time.
    pub(crate) fn opened(id: &str, counter: Duration) -> Self {
        Self {
            id: id.to_owned(),
            counter_ns: Some(nanos(counter)),
            used_ns: 0,
            long_run_percent: None,
        }
    }
}

pub(crate) fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The monotonic clock, which unlike `Instant` can be stored and compared until the next boot.
pub(crate) fn now_ns() -> u64 {
    let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC);
    now.map_or(0, |now| nanos(now.into()))
}
