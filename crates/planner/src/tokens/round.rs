//! One round: need, share and shape.

use std::time::Duration;

use super::bids::{Bid, fit_nodes};
use super::facts::{Latency, Pod, Situation, Standing};
use super::grant::{Books, Grant, Step};
use super::share::share;
use super::track::Track;

/// A smaller change is not worth a write to an agent's disk.
const LEAST_CHANGE: f64 = 0.05;

/// What keeps a workload below its need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// The plan's total.
    TotalTooSmall,
    /// Its nodes' tokens.
    NodeFull,
    /// Its own bounds, or a pod that the plan cannot set.
    AtMax,
}

/// How a workload stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// Its latency is within its target.
    GoalMet,
    /// It has no goal, and gets what it needs.
    FollowsDemand,
    /// It has too few requests to tell, and gets what it needs.
    FewRequests,
    /// It has missed its goal for lack of tokens, and is getting more.
    CatchingUp,
    /// It misses its goal, and nothing has held it back.
    NotLimitedByTokens,
    /// It needs more than it can have.
    Limited(Limit),
    /// Its latency or its demand is not known.
    NoData,
    /// See [`Standing::Conflict`].
    Conflict,
    /// See [`Standing::NotFound`].
    NotFound,
}

/// What a round makes of one workload.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outcome {
    /// How it stands.
    pub reason: Reason,
    /// What keeps it below its need, whether or not that shows in its latency.
    pub limit: Option<Limit>,
    /// Its need over its demand.
    pub margin: f64,
    /// The tokens that it needs, if that is known.
    pub need: Option<f64>,
    /// The tokens that it is to hold.
    pub share: f64,
    /// The pods that it is to have.
    pub replicas: u32,
}

/// What one plan is to do now.
#[derive(Debug)]
pub struct Round {
    /// In the order of the workloads.
    pub outcomes: Vec<Outcome>,
    /// The total with which every workload would have what it asks.
    pub enough: f64,
    /// The changes that raise nothing, and so may be sent at once.
    pub lowers: Vec<Step>,
    books: Books,
}

impl Round {
    /// What there is room for, given which of the lowers, in their order, are known to be stored.
    pub fn grant(&self, stored: &[bool]) -> Grant {
        self.books.grant(self.lowers.iter().zip(stored).filter(|(_, it)| **it).map(|(it, _)| it))
    }
}

fn shares(bids: &[Bid], total: f64) -> Vec<f64> {
    let asks: Vec<_> =
        bids.iter().map(|bid| (bid.asks_in_all(), bid.workload.entry.weight)).collect();
    share(&asks, total)
}

fn reason(bid: &Bid, limit: Option<Limit>) -> Reason {
    let workload = bid.workload;
    let limited_or = |otherwise| limit.map_or(otherwise, Reason::Limited);
    match (workload.standing, workload.entry.target, workload.latency) {
        (Standing::NotFound, ..) => Reason::NotFound,
        (Standing::Conflict, ..) => Reason::Conflict,
        _ if bid.need.is_none() => Reason::NoData,
        (_, None, _) => limited_or(Reason::FollowsDemand),
        (_, _, Latency::Missing) => limited_or(Reason::CatchingUp),
        (_, _, Latency::FewRequests) => limited_or(Reason::FewRequests),
        (_, Some(target), Latency::Seconds(seconds)) if seconds <= target => Reason::GoalMet,
        _ if !workload.gauge.has_lacked_tokens() => Reason::NotLimitedByTokens,
        _ => limited_or(Reason::CatchingUp),
    }
}

/// What a pod is left at instead of `tokens`, if the change is too small to make.
fn left_at(bid: &Bid, pod: &Pod, tokens: f64) -> Option<f64> {
    let held = pod.held();
    let is_near = (tokens - held).abs() < LEAST_CHANGE * held;
    (is_near && bid.workload.entry.pod_tokens.contains(&held)).then_some(held)
}

/// Decides one plan. `tracks` are its workloads', in their order.
pub fn decide(now: Duration, situation: &Situation, tracks: &mut [Track]) -> Round {
    let (total, workloads) = (situation.total - situation.held_unseen(), &situation.workloads);
    let mut bids: Vec<_> =
        workloads.iter().zip(&mut *tracks).map(|(it, track)| Bid::new(now, it, track)).collect();
    fit_nodes(&mut bids, situation);
    let asked: Vec<f64> = bids.iter().map(|bid| bid.asks_in_all().all()).collect();
    // What is too little for one more pod goes to the other workloads.
    let first = shares(&bids, total);
    bids.iter_mut().zip(first).for_each(|(bid, tokens)| bid.afford(tokens));
    let given = shares(&bids, total);

    let sizes: Vec<Vec<f64>> = (bids.iter().zip(&given))
        .map(|(bid, tokens)| {
            share(&bid.parts(), *tokens).iter().map(|it| (it + 1e-6).floor()).collect()
        })
        .collect();
    let kept = bids.iter().zip(&sizes).flat_map(|(bid, sizes)| {
        let pods = bid.workload.pods.iter().zip(sizes);
        pods.filter_map(|(pod, size)| Some(left_at(bid, pod, *size)? - size))
    });
    let may_keep_more = sizes.iter().flatten().sum::<f64>() + kept.sum::<f64>() <= total;

    let (mut books, mut lowers, mut outcomes) = (Books::open(situation), Vec::new(), Vec::new());
    for (at, (bid, track)) in bids.iter().zip(tracks).enumerate() {
        let Bid { workload, margin, need, additions, .. } = *bid;
        let mut share: f64 = sizes[at][workload.pods.len()..].iter().sum();
        for (pod, &size) in workload.pods.iter().zip(&sizes[at]) {
            let kept = left_at(bid, pod, size).filter(|held| may_keep_more || *held < size);
            let tokens = if bid.may_set(pod) { kept.unwrap_or(size) } else { pod.held() };
            lowers.extend(bid.may_set(pod).then(|| books.set(pod, tokens)).flatten());
            share += tokens;
        }
        let limit = [
            (given[at] + 1e-3 < asked[at], Limit::TotalTooSmall),
            (bid.is_node_full, Limit::NodeFull),
            (bid.is_at_max && additions == 0 && workload.coming() == 0, Limit::AtMax),
        ];
        let limit = limit.into_iter().find_map(|(holds, limit)| holds.then_some(limit));
        if limit.is_some() || bid.is_at_max || need.is_none() || workload.gauge.is_young() {
            track.distrust_latency(now);
        }
        let replicas = match bid.removal(now, situation, track) {
            _ if additions > 0 => workload.count.asked() + additions,
            fewer => bid.retry().or(fewer).unwrap_or(workload.count.wanted),
        };
        books.count(&workload.count, replicas);
        outcomes.push(Outcome { reason: reason(bid, limit), limit, margin, need, share, replicas });
    }
    Round { outcomes, enough: asked.iter().sum(), lowers, books }
}
