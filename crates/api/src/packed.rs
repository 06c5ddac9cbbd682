//! A pod in a third of the room that its message takes, with what changes every second kept apart.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::take;
use std::sync::Arc;

use prost::Message;
use ration_proto::v1::Pod;

/// Stands for a figure that is not known. As a double it is a NaN.
const UNKNOWN: u64 = u64::MAX;

/// A number that is held as 64 bits.
trait Figure {
    /// Puts `bits` in its place, and returns its own.
    fn swap(&mut self, bits: u64) -> u64;
}

impl Figure for u64 {
    fn swap(&mut self, bits: u64) -> u64 {
        std::mem::replace(self, bits)
    }
}

impl Figure for f64 {
    fn swap(&mut self, bits: u64) -> u64 {
        std::mem::replace(self, Self::from_bits(bits)).to_bits()
    }
}

impl<T: Figure + Default> Figure for Option<T> {
    fn swap(&mut self, bits: u64) -> u64 {
        let old = self.take().map_or(UNKNOWN, |mut old| old.swap(0));
        if bits != UNKNOWN {
            self.get_or_insert_default().swap(bits);
        }
        old
    }
}

/// This order is on the wire, in `Changes`, so it never changes. Any field that is not here is a fact.
fn each_figure(pod: &mut Pod, mut visit: impl FnMut(&mut dyn Figure)) {
    let own: [&mut dyn Figure; _] = [
        &mut pod.queue_tokens,
        &mut pod.earned_tokens,
        &mut pod.paid_tokens,
        &mut pod.used_tokens,
        &mut pod.age_seconds,
        &mut pod.writes,
        &mut pod.needed_tokens,
        &mut pod.memory_bytes,
        &mut pod.account_queue_tokens,
        &mut pod.borrowed_tokens,
        &mut pod.held_back_seconds,
        &mut pod.forgiven_tokens,
    ];
    own.into_iter().for_each(&mut visit);
    for resource in pod.cpu.iter_mut().chain(&mut pod.gpus) {
        let own: [&mut dyn Figure; _] = [
            &mut resource.usage_percent,
            &mut resource.demand_percent,
            &mut resource.limit_percent,
            &mut resource.throttled_percent,
            &mut resource.used_seconds,
            &mut resource.memory_bytes,
            &mut resource.throttled_seconds,
            &mut resource.borrowed_seconds,
            &mut resource.outside_percent,
        ];
        own.into_iter().for_each(&mut visit);
    }
}

/// What seldom changes.
#[derive(Debug, PartialEq)]
struct Facts {
    /// The namespace, and then the name.
    names: Box<str>,
    name_at: usize,
    /// Three encoded pods that merge into one: the outline, the labels and the rest.
    encoded: Box<[u8]>,
    ends: [usize; 2],
    end_time_unix_seconds: Option<f64>,
    is_on_trial: bool,
    has_plan: bool,
}

pub(crate) fn hash(namespace: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(namespace)
}

/// One pod. Clones share their facts.
#[derive(Debug, Clone, PartialEq)]
pub struct PackedPod {
    facts: Arc<Facts>,
    pub(crate) figures: Box<[u64]>,
    /// Lets a search of a whole cluster pass most pods by without a look at their facts.
    pub(crate) namespace_hash: u64,
}

impl From<Pod> for PackedPod {
    fn from(mut pod: Pod) -> Self {
        let mut figures = Vec::new();
        each_figure(&mut pod, |figure| figures.push(figure.swap(0)));
        let (is_on_trial, has_plan) = (pod.is_on_trial(), !pod.plan_uid.is_empty());
        let (name_at, names) =
            (pod.namespace.len(), take(&mut pod.namespace) + &take(&mut pod.name));
        let labels = Pod { labels: take(&mut pod.labels), ..Pod::default() };
        let rest = Pod {
            node: take(&mut pod.node),
            cgroup: take(&mut pod.cgroup),
            problems: take(&mut pod.problems),
            command: take(&mut pod.command),
            last_change: take(&mut pod.last_change),
            uid: take(&mut pod.uid),
            plan: take(&mut pod.plan),
            plan_uid: take(&mut pod.plan_uid),
            ..Pod::default()
        };
        let parts = [&pod, &labels, &rest].map(Message::encode_to_vec);
        let facts = Facts {
            names: names.as_str().into(),
            name_at,
            encoded: parts.concat().into(),
            ends: [parts[0].len(), parts[0].len() + parts[1].len()],
            end_time_unix_seconds: pod.end_time_unix_seconds,
            is_on_trial,
            has_plan,
        };
        Self {
            namespace_hash: hash(&facts.names[..name_at]),
            facts: facts.into(),
            figures: figures.as_slice().into(),
        }
    }
}

impl PackedPod {
    /// Its namespace and its name, by which a node's pods are sorted.
    pub fn key(&self) -> (&str, &str) {
        self.facts.names.split_at(self.facts.name_at)
    }

    /// As [`Pod::is_on_trial`].
    pub fn is_on_trial(&self) -> bool {
        self.facts.is_on_trial
    }

    /// Whether a TokenPlan has set its reservation.
    pub fn has_plan(&self) -> bool {
        self.facts.has_plan
    }

    /// About the size of its message.
    pub fn bytes(&self) -> usize {
        self.facts.names.len() + self.facts.encoded.len()
    }

    pub(crate) fn end_time_unix_seconds(&self) -> Option<f64> {
        self.facts.end_time_unix_seconds
    }

    pub(crate) fn has_the_facts_of(&self, other: &Self) -> bool {
        self.facts == other.facts
    }

    fn decode(&self, encoded: &[u8]) -> Pod {
        let (mut pod, mut figures) =
            (Pod::decode(encoded).unwrap_or_default(), self.figures.iter());
        each_figure(&mut pod, |figure| _ = figure.swap(figures.next().copied().unwrap_or(0)));
        pod
    }

    /// Its numbers, states, owner and resources. That leaves out names, labels and longer texts, and is quick.
    pub fn outline(&self) -> Pod {
        self.decode(&self.facts.encoded[..self.facts.ends[0]])
    }

    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        let [from, to] = self.facts.ends;
        Pod::decode(&self.facts.encoded[from..to]).unwrap_or_default().labels
    }

    /// All of it.
    pub fn unpack(&self) -> Pod {
        let (namespace, name) = self.key();
        Pod {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            ..self.decode(&self.facts.encoded)
        }
    }
}
