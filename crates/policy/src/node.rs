//! The node: every pod decides for itself, then each resource is shared out.

use std::time::Duration;

use crate::claims::{Supply, claims};
use crate::ewma::Ewma;
use crate::lane::{AT_LIMIT, RECENT, Resource};
use crate::lending::{left_over, lend};
use crate::membership::PurseId;
use crate::outside::{HostLoad, Leverage};
use crate::pod::{Mode, Pod};
use crate::purse::{Purse, Purses};
use crate::share::{Bid, Kind, Loan, level, share};
use crate::terms::{NodeTerms, Prices};
use crate::units::{Percent, PercentSeconds, Seconds, TokenRate};

/// The least CPU that a node gives out.
const LEAST_CPU: Percent = Percent(1.0);
/// The unexplained use of a host whose load is not known.
const UNKNOWN: Percent = Percent(f64::INFINITY);

/// A lane's resource, pod and index.
type Place = (Resource, usize, usize);

/// A node's capacity and prices.
#[derive(Debug)]
pub struct Node {
    terms: NodeTerms,
    host: Option<HostLoad>,
    /// The host's use of CPU by anything but the pods.
    outside: Ewma<Percent>,
    /// The CPU that pods are known to have used in the last tick.
    explained: PercentSeconds,
    /// The rest of the host's use in that tick.
    unexplained: Percent,
    is_weighted: bool,
    /// Whether any pod is held to its share of the CPU.
    is_contended: bool,
    leverage: Leverage,
    purses: Purses,
    /// Kept between ticks for their memory.
    places: Vec<Place>,
    bids: Vec<Bid>,
}

impl Node {
    /// A node with this much `cpu` to give out, and a tick every 100 ms. Each GPU has 100%.
    pub fn new(cpu: Percent, prices: Prices) -> Self {
        let interval = Duration::from_millis(100);
        Self {
            terms: NodeTerms { cpu: cpu.max(LEAST_CPU), prices, interval },
            host: None,
            outside: Ewma::default(),
            explained: PercentSeconds::ZERO,
            unexplained: UNKNOWN,
            is_weighted: true,
            is_contended: false,
            leverage: Leverage::default(),
            purses: Purses::default(),
            places: Vec::new(),
            bids: Vec::new(),
        }
    }

    /// The node's CPU.
    pub fn cpu(&self) -> Percent {
        self.terms.cpu
    }

    /// Changes the CPU to give out.
    pub fn set_cpu(&mut self, cpu: Percent) {
        self.terms.cpu = cpu.max(LEAST_CPU);
    }

    /// Changes the prices.
    pub fn set_prices(&mut self, prices: Prices) {
        self.terms.prices = prices;
    }

    /// The node's prices.
    pub fn prices(&self) -> Prices {
        self.terms.prices
    }

    /// The planned time between ticks.
    pub fn interval(&self) -> Duration {
        self.terms.interval
    }

    /// Changes the planned time between ticks.
    pub fn set_interval(&mut self, interval: Duration) {
        self.terms.interval = interval;
    }

    /// Says whether the kernel's CPU weights rank the pods, as they do siblings.
    pub fn set_weighted(&mut self, is_weighted: bool) {
        self.is_weighted = is_weighted;
    }

    /// Opens a purse, or changes one. Ids should count up from 0.
    pub fn set_purse(&mut self, id: PurseId, purse: Purse) {
        self.purses.set(id, purse);
    }

    /// A purse as it stands.
    pub fn purse(&self, id: PurseId) -> Option<Purse> {
        self.purses.get(id)
    }

    /// The host's recent use of CPU by anything but the pods.
    pub fn outside(&self) -> Percent {
        self.outside.get().max(Percent::ZERO)
    }

    /// By how much all pods' CPU weights must be raised to hold against that use.
    pub fn leverage(&self) -> f64 {
        self.leverage.factor
    }

    /// Hands in the host's load for the coming tick, if it is known.
    pub fn record(&mut self, host: Option<HostLoad>) {
        self.host = host;
    }

    /// Leaves a pod out of the coming tick, if its CPU counter could tell nothing that matters yet.
    /// Ask only for a pod whose GPUs have been idle. Returns whether it was left out; its next samples
    /// must then cover [`Pod::unread`] too.
    pub fn skip(&self, pod: &mut Pod, elapsed: Duration) -> bool {
        let Some(host) = self.host else { return false };
        // On a short node a pod that wakes has its weight, until its use shows in the host's.
        let sleeps = self.is_weighted
            && pod.cpu().gauge.last_usage == Percent::ZERO
            && self.unexplained < (1.0 - AT_LIMIT) * host.capacity.min(self.terms.cpu);
        (self.has_spare_cpu() || sleeps) && pod.skip(elapsed, host.busy, self.explained)
    }

    fn has_spare_cpu(&self) -> bool {
        let has_room = |host: HostLoad| host.busy < AT_LIMIT * host.capacity.min(self.terms.cpu);
        !self.is_contended && self.host.is_some_and(has_room)
    }

    /// Charges every pod for the `elapsed` time and its recorded samples, and sets the next limits.
    pub fn tick<P: AsRef<Pod> + AsMut<Pod>>(&mut self, elapsed: Duration, pods: &mut [P]) {
        if !elapsed.is_zero() {
            let explained = pods.iter().map(|pod| pod.as_ref().used_this_tick()).sum();
            pods.iter_mut().for_each(|pod| pod.as_mut().charge(elapsed));
            self.purses.settle(elapsed, pods);
            self.purses.deal(pods);
            pods.iter_mut().for_each(|pod| pod.as_mut().steer(elapsed));
            (self.explained, self.unexplained) = (PercentSeconds::ZERO, UNKNOWN);
            if let Some(host @ HostLoad { busy, .. }) = self.host {
                let seconds = Seconds::from(elapsed);
                let by_pods = pods.iter().map(|pod| pod.as_ref().cpu().gauge.last_usage).sum();
                self.outside.add(busy - by_pods, seconds.0, RECENT.0);
                (self.explained, self.unexplained) = (explained, busy - explained / seconds);
                self.leverage.follow(host, self.outside.get(), seconds, pods);
            }
        }
        self.share_out(pods);
    }

    /// Charges pods that leave `elapsed` into a tick.
    pub fn settle<P: AsMut<Pod>>(&mut self, elapsed: Duration, leaving: &mut [P]) {
        if !elapsed.is_zero() {
            leaving.iter_mut().for_each(|pod| pod.as_mut().charge(elapsed));
        }
        self.purses.settle(Duration::ZERO, leaving);
    }

    /// Turns what the pods ask for into limits. Call it after changing a pod between ticks.
    pub fn share<P: AsRef<Pod> + AsMut<Pod>>(&mut self, pods: &mut [P]) {
        self.purses.settle(Duration::ZERO, pods);
        self.purses.deal(pods);
        self.share_out(pods);
    }

    fn share_out<P: AsRef<Pod> + AsMut<Pod>>(&mut self, pods: &mut [P]) {
        let (mut places, mut bids) =
            (std::mem::take(&mut self.places), std::mem::take(&mut self.bids));
        find_lanes(&mut places, pods);
        for places in places.chunk_by(|a, b| a.0 == b.0) {
            let (resource, supply) = (places[0].0, self.supply(places[0].0));
            bids.clear();
            {
                let lane = |&(_, pod, lane): &Place| &pods[pod].as_ref().lanes[lane];
                let claim = claims(places.iter().map(lane), supply);
                let bid = |place: &Place| bid(pods[place.1].as_ref(), place.2, claim(lane(place)));
                bids.extend(places.iter().map(bid));
            }
            let is_cpu = resource == Resource::Cpu;
            let left = bids.iter().any(|bid| bid.loan.is_some()).then(|| {
                let payers = places.iter().zip(&bids).filter(|(_, bid)| bid.loan.is_none());
                let used =
                    payers.map(|(&(_, pod, lane), _)| pods[pod].as_ref().lanes[lane].usage());
                left_over(&bids, used.sum(), supply)
            });
            share(&mut bids, supply.capacity, is_cpu && self.has_spare_cpu());
            match left {
                Some(Some(left)) => lend(&mut bids, left, is_cpu && self.is_weighted),
                Some(None) => bids.iter_mut().for_each(|bid| bid.loan = None),
                None => {}
            }
            for (&(_, pod, lane), bid) in places.iter().zip(&bids) {
                pods[pod].as_mut().take_limit(lane, bid, supply.is_fair);
            }
            if is_cpu {
                if left.is_some() {
                    rank_borrowers(pods);
                }
                let is_cut = |(place, bid): (&Place, &Bid)| {
                    bid.kind == Kind::Open && pods[place.1].as_ref().cpu().grant.cut
                };
                self.is_contended = places.iter().zip(&bids).any(is_cut);
            } else {
                guarantee(places, &bids, pods);
            }
        }
        (self.places, self.bids) = (places, bids);
    }

    /// The limits for when nothing steers: for each pod, one per lane. On an overbooked node they
    /// are cut to fit.
    pub fn resting<P: AsRef<Pod>>(&self, pods: &[P]) -> Vec<Vec<Percent>> {
        let resting = |pod: &Pod| pod.lanes.iter().map(pod.resting()).collect();
        let mut limits: Vec<Vec<Percent>> = pods.iter().map(P::as_ref).map(resting).collect();
        let mut places = Vec::new();
        find_lanes(&mut places, pods);
        for places in places.chunk_by(|a, b| a.0 == b.0) {
            let resting_bid =
                |&(_, pod, lane): &Place| match bid(pods[pod].as_ref(), lane, Percent::ZERO) {
                    paused @ Bid { kind: Kind::Paused, .. } => paused,
                    other => Bid { kind: Kind::Held, limit: limits[pod][lane], ..other },
                };
            let mut bids: Vec<Bid> = places.iter().map(resting_bid).collect();
            share(&mut bids, self.supply(places[0].0).capacity, false);
            for (&(_, pod, lane), bid) in places.iter().zip(bids) {
                limits[pod][lane] = bid.limit;
            }
        }
        limits
    }

    fn supply(&self, resource: Resource) -> Supply {
        if resource != Resource::Cpu {
            return Supply { capacity: Percent::WHOLE, taken: Percent::ZERO, is_fair: true };
        }
        let capacity = self.terms.cpu;
        let left = self.host.map_or(capacity, |host| host.capacity - self.outside.get());
        Supply { capacity, taken: (capacity - left).max(Percent::ZERO), is_fair: self.is_weighted }
    }
}

impl AsRef<NodeTerms> for Node {
    fn as_ref(&self) -> &NodeTerms {
        &self.terms
    }
}

/// Fills `places` with every lane of every pod, grouped by resource.
fn find_lanes<P: AsRef<Pod>>(places: &mut Vec<Place>, pods: &[P]) {
    places.clear();
    for (index, pod) in pods.iter().enumerate() {
        let lanes = pod.as_ref().lanes.iter().enumerate();
        places.extend(lanes.map(|(number, lane)| (lane.resource(), index, number)));
    }
    places.sort_unstable();
}

fn bid(pod: &Pod, lane: usize, claim: Percent) -> Bid {
    let lane = &pod.lanes[lane];
    let kind = match pod.mode() {
        Mode::Paused => Kind::Paused,
        _ if pod.pays_for_use() && lane.terms.enforced => Kind::Open,
        _ => Kind::Held,
    };
    let weight = lane.terms.share_weight.unwrap_or(pod.weight()).0;
    let purse = pod.membership().zip(pod.part()).map(|(it, part)| (it.purse, part.whole.0));
    let loan = pod.due_if_borrowing(lane).map(|due| Loan {
        wanted: claim.min(lane.ceiling()),
        due,
        floor: lane.floor(),
        ceiling: lane.ceiling(),
        is_running: lane.is_lent(),
    });
    Bid { weight, even_weight: weight, purse, kind, limit: lane.asked(), claim, loan }
}

fn rank_borrowers<P: AsRef<Pod> + AsMut<Pod>>(pods: &mut [P]) {
    let borrowers = pods.iter().map(P::as_ref).filter(|pod| pod.cpu().is_lent());
    let lightest = borrowers.map(Pod::cpu_weight).fold(TokenRate(f64::INFINITY), TokenRate::min);
    pods.iter_mut()
        .map(P::as_mut)
        .for_each(|pod| pod.among_borrowers = pod.cpu_weight() / lightest);
}

/// Sets what each pod of one GPU is sure of: a limit that it pays for, or else what its income buys of
/// the rest. That does not follow their use, since each change rewrites a scheduler's file.
fn guarantee<P: AsRef<Pod> + AsMut<Pod>>(places: &[Place], bids: &[Bid], pods: &mut [P]) {
    let bought = |pod: &Pod, lane: usize| {
        (pod.income() / pod.lanes[lane].price()).min(pod.lanes[lane].ceiling())
    };
    let all = places.iter().zip(bids);
    let held: Percent = bids.iter().filter(|bid| bid.kind != Kind::Open).map(|bid| bid.limit).sum();
    let open = all.clone().filter(|(_, bid)| bid.kind == Kind::Open);
    let claims =
        open.map(|(&(_, pod, lane), bid)| (bought(pods[pod].as_ref(), lane).0, bid.even_weight));
    let level = level(claims, (Percent::WHOLE - held).0);
    for (&(_, pod, lane), bid) in all {
        let pod = pods[pod].as_mut();
        let sure = bought(pod, lane).min(Percent(level * bid.even_weight));
        let grant = &mut pod.lanes[lane].grant;
        grant.guaranteed = if bid.kind == Kind::Open { sure.min(grant.limit) } else { grant.limit };
    }
}
