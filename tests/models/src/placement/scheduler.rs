//! A model of kube-scheduler: it filters by what pods ask for, and spreads by `requests.cpu`.

use std::collections::HashMap;

use fastrand::Rng;
use ration_planner::{Cluster, Request, priorities};

use super::machine::Node;

/// The scheduler stops looking once it has found this many nodes that fit, in a cluster of 200.
const NODES_SCORED: usize = 100;
/// The chart's `placement.weight`, times the 10 by which the scheduler scales an extender's scores.
const EXTENDER_POINTS: f64 = 20.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Every pod asks for one core.
    EqualRequests,
    /// Every pod asks for CPU in proportion to its tokens, which is the best that requests can say.
    TokenRequests,
    /// As `EqualRequests`, with Ration's extender.
    Extended,
}

pub struct Scheduler {
    kind: Kind,
    /// Where the last search ended.
    next: usize,
    random: Rng,
}

impl Scheduler {
    pub fn new(kind: Kind, seed: u64) -> Self {
        Self { kind, next: 0, random: Rng::with_seed(seed) }
    }

    /// The `LeastAllocated` score, with memory asked for in the same proportion as CPU.
    fn spreading(&self, node: &Node, tokens: f64) -> f64 {
        let allocated = match self.kind {
            Kind::TokenRequests => (node.reserved_tokens() + tokens) / node.tokens(),
            _ => (node.residents.len() + 1) as f64 / node.cores(),
        };
        (100.0 * (1.0 - allocated)).floor()
    }

    fn feasible(&mut self, nodes: &[Node], request: &Request) -> Vec<usize> {
        let order = (self.next..nodes.len()).chain(0..self.next);
        let found: Vec<_> =
            order.filter(|at| nodes[*at].fits(request)).take(NODES_SCORED).collect();
        self.next = found.last().map_or(self.next, |last| (last + 1) % nodes.len());
        found
    }

    pub fn choose(
        &mut self,
        nodes: &[Node],
        cluster: &Cluster,
        request: &Request,
    ) -> Option<usize> {
        let feasible = self.feasible(nodes, request);
        let mut ranking =
            cluster.rank_among(request, feasible.iter().map(|at| nodes[*at].name.as_str()));
        ranking.retain(|verdict| verdict.outcome.is_ok());
        let priorities: HashMap<_, _> = priorities(&ranking).collect();
        let scored = feasible.into_iter().filter_map(|at| {
            let extender = match self.kind {
                Kind::Extended => f64::from(*priorities.get(nodes[at].name.as_str())?),
                _ => 0.0,
            };
            let points = self.spreading(&nodes[at], request.tokens) + EXTENDER_POINTS * extender;
            // Points are whole, so the fraction only breaks ties.
            Some((at, points + self.random.f64() / 2.0))
        });
        scored.max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(at, _)| at)
    }
}
