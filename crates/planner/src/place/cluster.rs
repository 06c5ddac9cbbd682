//! Every node's room, kept up to date by reports and by what the scheduler does between them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::Request;
use super::mix::Workloads;
use super::node::{Booking, Node, Stay};
use super::verdict::Verdict;
use crate::reading::NodeReading;
use crate::replicas::Signals;
use crate::tokens::Pulse;

/// How long the scheduler may take to bind a pod to the node that it has chosen.
const BINDING: Duration = Duration::from_secs(5);
/// A reading covers about a second, so it stands for no more than this many after a gap.
const LONGEST_READING_S: f64 = 2.0;

/// What is known of the whole cluster.
#[derive(Debug, Default)]
pub struct Cluster {
    nodes: BTreeMap<String, Node>,
    /// The node of each pod that is expected or bound.
    homes: HashMap<String, String>,
    workloads: Workloads,
    observed: Duration,
    /// How many bookings have been made.
    turns: u64,
}

impl Cluster {
    /// Takes in the last report of every node that is still listed.
    pub fn observe(&mut self, now: Duration, readings: Vec<NodeReading>) {
        readings.into_iter().for_each(|reading| self.take_in(now, reading));
        self.end_turn(now);
    }

    fn elapsed(&self, now: Duration) -> f64 {
        now.saturating_sub(self.observed).as_secs_f64().min(LONGEST_READING_S)
    }

    /// The same for one node, so that a large cluster's readings are never all held at once. Then call
    /// [`Self::end_turn`].
    pub fn take_in(&mut self, now: Duration, reading: NodeReading) {
        let elapsed = self.elapsed(now);
        let node = self.nodes.entry(reading.name.clone()).or_default();
        node.observe(Some(reading), &mut self.workloads, now, elapsed);
    }

    /// Takes the nodes that the turn has not had for gone.
    pub fn end_turn(&mut self, now: Duration) {
        let elapsed = self.elapsed(now);
        for node in self.nodes.values_mut() {
            if !std::mem::take(&mut node.is_taken_in) {
                node.observe(None, &mut self.workloads, now, elapsed);
            }
        }
        self.observed = now;
        self.workloads.prune(now);
        self.nodes.retain(|_, node| !node.is_forgotten());
        self.nodes.values_mut().for_each(|node| node.settle(&self.workloads));
        self.homes.retain(|pod, home| {
            self.nodes.get(home).is_some_and(|node| node.bookings.contains_key(pod))
        });
    }

    /// Whether any node's report is fresh. If none is, the fault is more likely on this side.
    pub fn hears_any_node(&self) -> bool {
        self.nodes.values().any(|node| node.fresh().is_some())
    }

    /// Every node that has reported: the best first, and those that are out last.
    pub fn rank(&self, request: &Request) -> Vec<Verdict<'_>> {
        self.sorted(request, self.nodes.iter())
    }

    /// The same, of these nodes alone.
    pub fn rank_among<'a>(
        &self,
        request: &Request,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Vec<Verdict<'_>> {
        self.sorted(request, names.into_iter().filter_map(|name| self.nodes.get_key_value(name)))
    }

    fn sorted<'a>(
        &self,
        request: &Request,
        nodes: impl Iterator<Item = (&'a String, &'a Node)>,
    ) -> Vec<Verdict<'a>> {
        let known = self.workloads.mix(&request.workload);
        let judge = |(name, node): (&'a String, &'a Node)| {
            Some(Verdict { node: name, outcome: node.room.as_ref()?.assess(request, known) })
        };
        let mut ranking: Vec<_> = nodes.filter_map(judge).collect();
        ranking.sort_unstable_by(|a, b| b.score().total_cmp(&a.score()).then(a.node.cmp(b.node)));
        ranking
    }

    /// Counts a pod on the node that the scheduler will most likely choose. The scheduler goes on to
    /// the next pod before it has bound this one.
    pub fn expect(&mut self, now: Duration, pod: &str, node: &str, request: Request) {
        self.book(pod, node, request, Stay::Expected(now + BINDING));
    }

    /// Counts a pod on its node whenever no report shows it there, until it is released.
    pub fn bind(&mut self, pod: &str, node: &str, request: Request) {
        self.book(pod, node, request, Stay::Bound);
    }

    /// The same for a pod that has yet to start. It may be idle for minutes while its image is pulled,
    /// so nothing is learnt from it.
    pub fn prepare(&mut self, pod: &str, node: &str, request: Request) {
        self.book(pod, node, request, Stay::Preparing);
    }

    /// Whether any of these nodes counts a pod that the scheduler may yet put elsewhere.
    pub fn is_guessing(&self, nodes: &[String]) -> bool {
        let nodes = nodes.iter().filter_map(|name| self.nodes.get(name));
        let mut bookings = nodes.flat_map(|node| node.bookings.values());
        bookings.any(|booking| matches!(booking.stay, Stay::Expected(_)))
    }

    fn book(&mut self, pod: &str, home: &str, request: Request, stay: Stay) {
        let before = self.nodes.get(home).and_then(|node| node.bookings.get(pod));
        let here = before.filter(|booking| booking.stay != Stay::Left);
        let turn = here.map_or(self.turns, |kept| kept.turn);
        let predecessor =
            before.filter(|_| matches!(stay, Stay::Expected(_))).map(Booking::reported);
        let booking = Booking { request, predecessor: predecessor.cloned(), stay, turn };
        self.turns += 1;
        self.release(pod);
        self.homes.insert(pod.to_owned(), home.to_owned());
        let node = self.nodes.entry(home.to_owned()).or_default();
        node.bookings.insert(pod.to_owned(), booking);
        node.settle(&self.workloads);
    }

    /// Stops counting a pod, even while reports still show it.
    pub fn release(&mut self, pod: &str) {
        let Some(node) = self.homes.remove(pod).and_then(|home| self.nodes.get_mut(&home)) else {
            return;
        };
        if let Some(booking) = node.bookings.get_mut(pod) {
            booking.stay = Stay::Left;
        }
        node.settle(&self.workloads);
    }

    /// The workload of a pod, running or not, if its mix is known.
    pub fn known_workload<'a>(&'a self, pod: &'a str) -> Option<&'a str> {
        let home = self.homes.get(pod).and_then(|home| self.nodes.get(home));
        Some(home.map_or(pod, |node| node.workload_of(pod)))
            .filter(|workload| self.workloads.mix(workload).is_some())
    }

    /// A pod's last second, if a fresh report of that node shows it.
    pub fn pulse(&self, node: &str, pod: &str) -> Option<Pulse> {
        let node = self.nodes.get(node)?;
        Some(Pulse::of(node.pod(pod)?, node.fresh()?.prices))
    }

    /// A bound pod's signals, if a fresh report shows it. `memory_bytes` is what it may use.
    pub fn signals(&self, pod: &str, memory_bytes: Option<u64>) -> Option<Signals> {
        let node = self.nodes.get(self.homes.get(pod)?)?;
        Signals::of(node.pod(pod)?, node.fresh()?.prices, memory_bytes)
    }
}
