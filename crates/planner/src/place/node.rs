//! One node: its last report, and the pods that have come or gone since.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ration_policy::Ewma;

use super::Request;
use super::ended::give_back;
use super::mix::{History, Mix, Workloads};
use super::room::{Gpu, Room};
use crate::reading::{NodeReading, NodeState, PodReading};

/// The time constant of throttling, and of use outside Ration, in seconds.
const RECENT_S: f64 = 10.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stay {
    /// The scheduler is about to choose this node. If it has not by this time, it never did.
    Expected(Duration),
    /// It is bound, but its containers have not started.
    Preparing,
    Bound,
    /// It has ended, which a report may not show yet.
    Left,
}

/// What the scheduler's side knows of a pod.
#[derive(Debug)]
pub(super) struct Booking {
    pub(super) request: Request,
    /// While the pod is only expected, what an earlier one of its name asked for, which a report may
    /// still show.
    pub(super) predecessor: Option<Request>,
    pub(super) stay: Stay,
    /// Later for each pod that comes to the node. Which GPU a pod gets depends on those before it.
    pub(super) turn: u64,
}

impl Booking {
    /// The request of the pod that a report shows under this name.
    pub(super) fn reported(&self) -> &Request {
        self.predecessor.as_ref().unwrap_or(&self.request)
    }
}

#[derive(Debug, Default)]
pub(super) struct Node {
    /// Its pods have been moved to `pods`.
    reading: Option<NodeReading>,
    /// Sorted by name.
    pods: Vec<(PodReading, History)>,
    /// Whether this turn has had its reading.
    pub(super) is_taken_in: bool,
    pub(super) bookings: BTreeMap<String, Booking>,
    throttled: Ewma,
    /// Use by anything but its pods: of CPU, and of each GPU by its place.
    outside_cpu: Ewma,
    outside_gpus: HashMap<usize, Ewma>,
    /// None if the node does not report.
    pub(super) room: Option<Room>,
}

fn find<'a>(pods: &'a [(PodReading, History)], name: &str) -> Option<&'a (PodReading, History)> {
    pods.binary_search_by(|(pod, _)| pod.name.as_str().cmp(name)).ok().map(|at| &pods[at])
}

impl Node {
    /// The last report, unless it is stale.
    pub(super) fn fresh(&self) -> Option<&NodeReading> {
        self.reading.as_ref().filter(|reading| reading.state != NodeState::Stale)
    }

    pub(super) fn pod(&self, name: &str) -> Option<&PodReading> {
        find(&self.pods, name).map(|(pod, _)| pod)
    }

    /// A pod that no scheduler placed is a workload of its own.
    pub(super) fn workload_of<'a>(&'a self, pod: &'a str) -> &'a str {
        self.bookings.get(pod).map_or(pod, |booking| &booking.request.workload)
    }

    pub(super) fn is_forgotten(&self) -> bool {
        self.reading.is_none() && self.bookings.is_empty()
    }

    pub(super) fn observe(
        &mut self,
        reading: Option<NodeReading>,
        workloads: &mut Workloads,
        now: Duration,
        elapsed: f64,
    ) {
        self.reading = reading;
        let mut pods =
            self.reading.as_mut().map(|it| std::mem::take(&mut it.pods)).unwrap_or_default();
        pods.sort_by(|a, b| a.name.cmp(&b.name));
        let mut followed = Vec::with_capacity(pods.len());
        for pod in pods {
            let mut history =
                find(&self.pods, &pod.name).map(|(_, history)| *history).unwrap_or_default();
            let stay = self.bookings.get(&pod.name).map(|booking| booking.stay);
            if self.fresh().is_some() && stay != Some(Stay::Preparing) {
                history.follow(&pod, elapsed);
                workloads.learn(self.workload_of(&pod.name), &pod, now, elapsed);
            }
            followed.push((pod, history));
        }
        (self.pods, self.is_taken_in) = (followed, self.reading.is_some());
        self.bookings.retain(|pod, booking| match booking.stay {
            Stay::Expected(until) => now < until,
            Stay::Preparing | Stay::Bound => true,
            Stay::Left => find(&self.pods, pod).is_some(),
        });
        self.follow_load(elapsed);
    }

    fn follow_load(&mut self, elapsed: f64) {
        let Some(reading) = &self.reading else { return };
        let pods = || self.pods.iter().map(|(pod, _)| pod);
        let held_back: f64 = pods().filter(|pod| pod.crowded).map(PodReading::throttled).sum();
        self.throttled.add(held_back / self.pods.len().max(1) as f64, elapsed, RECENT_S);
        // The node's and the pods' readings cover different moments, so the difference keeps its sign
        // until it has been averaged.
        let cpu = reading.cpu_usage_percent - pods().map(|pod| pod.cpu.percent).sum::<f64>();
        self.outside_cpu.add(cpu, elapsed, RECENT_S);
        for (index, gpu) in reading.gpus.iter().enumerate() {
            let uses = pods().flat_map(|pod| &pod.gpus).filter(|(place, _)| *place == index);
            let outside = gpu.usage_percent - uses.map(|(_, used)| used.percent).sum::<f64>();
            self.outside_gpus.entry(index).or_default().add(outside, elapsed, RECENT_S);
        }
    }

    /// Works out the room anew. Call it after any change.
    pub(super) fn settle(&mut self, workloads: &Workloads) {
        self.room = self.reading.as_ref().map(|reading| {
            let mut room = self.room_without_load(reading);
            let (mut ended, mut staying) = (Vec::new(), Vec::new());
            for (pod, history) in &self.pods {
                let name = &pod.name;
                let booking = self.bookings.get(name);
                let holder = booking.map(|booking| (pod, booking.reported()));
                if booking.is_some_and(|booking| booking.stay == Stay::Left) {
                    ended.extend(holder);
                } else {
                    staying.extend(holder);
                    add_load(&mut room, pod, history, workloads.mix(self.workload_of(name)));
                }
            }
            give_back(&mut room, ended, &staying);
            for Booking { request, .. } in self.unreported() {
                room.admit(request, workloads.mix(&request.workload));
            }
            room
        });
    }

    /// The pods that no report shows yet, in the order that they came.
    fn unreported(&self) -> Vec<&Booking> {
        let mut bookings: Vec<_> = (self.bookings.iter())
            .filter(|(name, booking)| booking.stay != Stay::Left && self.pod(name).is_none())
            .map(|(_, booking)| booking)
            .collect();
        bookings.sort_unstable_by_key(|booking| booking.turn);
        bookings
    }

    fn room_without_load(&self, reading: &NodeReading) -> Room {
        let gpus = reading.gpus.iter().enumerate().map(|(index, gpu)| Gpu {
            slots: gpu.slots,
            free_slots: gpu.free_slots.min(gpu.slots),
            load: self.outside_gpus.get(&index).map_or(0.0, |outside| outside.get().max(0.0)),
        });
        Room {
            state: reading.state,
            prices: reading.prices,
            free_tokens: reading.tokens - reading.reserved_tokens,
            memory_bytes: reading.memory_bytes,
            free_memory_bytes: reading.memory_available_bytes,
            cpu: reading.cpu_percent,
            cpu_load: self.outside_cpu.get().max(0.0),
            gpus: gpus.collect(),
            packing: reading.packing,
            throttled: self.throttled.get(),
        }
    }
}

fn add_load(room: &mut Room, pod: &PodReading, history: &History, known: Option<Mix>) {
    let guess = || Mix::guess(pod.reservation, !pod.gpus.is_empty(), room.prices);
    let mix = history.expected(known.unwrap_or_else(guess)).within(pod.reservation, room.prices);
    room.cpu_load += mix.cpu;
    for (index, _) in &pod.gpus {
        if let Some(gpu) = room.gpus.get_mut(*index) {
            gpu.load += (mix.gpu / pod.gpus.len() as f64).min(100.0);
        }
    }
}
