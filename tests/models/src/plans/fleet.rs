//! One modelled service: its pods, each on a node of its own, and requests dealt to them in turn.

use std::collections::BTreeMap;

use anyhow::Result;
use ration_policy::{Reservation, Terms};
use ration_sim::{Host, Machine, Request, Service, Steering, Tenant, TenantId, Work};

use super::traffic::{Traffic, quantile};

const CORES: usize = 16;
/// The seconds from a pod's creation until it is ready.
const START_UP: usize = 10;
/// The first seconds are not scored, so that no way of sizing is judged by how it starts.
const WARM_UP: usize = 180;
const TICKS: usize = 10;
pub const FEWEST_REQUESTS: usize = 20;
pub const MOST_PODS: usize = 64;

pub struct Replica {
    pub uid: String,
    pub host: Host,
    pub id: TenantId,
    born: usize,
    pub is_leaving: bool,
    answered: usize,
}

impl Replica {
    pub fn tenant(&self) -> &Tenant {
        self.host.tenant(self.id)
    }

    pub fn is_ready(&self, second: usize) -> bool {
        !self.is_leaving && (self.born == 0 || second >= self.born + START_UP)
    }

    /// Its reservation, or where it has none its limit.
    fn held(&self) -> f64 {
        let tenant = self.tenant();
        let limit = || tenant.limits().unwrap_or_default()[0];
        tenant.pod().map_or_else(limit, |pod| pod.terms().reservation.get())
    }

    fn in_flight(&self) -> usize {
        self.service().map_or(0, |it| it.requests().len() - it.latencies().len())
    }

    fn service(&self) -> Option<&Service> {
        if let Work::Service(service) = &self.tenant().work { Some(service) } else { None }
    }
}

#[derive(Default)]
pub struct Fleet {
    pub second: usize,
    pub pods: Vec<Replica>,
    made: usize,
    /// For each second: the latencies of its answers, the cores in use, and the mean requests in flight.
    pub answers: Vec<Vec<f64>>,
    pub cores: Vec<f64>,
    pub in_flight: Vec<f64>,
}

impl Fleet {
    pub fn count(&self) -> usize {
        self.pods.iter().filter(|pod| !pod.is_leaving).count()
    }

    /// A pod that is removed first answers what it has.
    pub fn scale(&mut self, count: usize, steering: Steering, tokens: f64) -> Result<()> {
        let count = count.clamp(1, MOST_PODS);
        let staying = self.pods.iter_mut().filter(|pod| !pod.is_leaving);
        staying.skip(count).for_each(|pod| pod.is_leaving = true);
        for _ in self.count()..count {
            let mut host = Host::new(Machine::with_cores(CORES as f64));
            let terms = Terms::new(Reservation::try_from(tokens)?);
            let id = host.add(Tenant::new(Service::open(CORES), terms).steered_by(steering))?;
            let (uid, born) = (self.made.to_string(), self.second);
            self.pods.push(Replica { uid, host, id, born, is_leaving: false, answered: 0 });
            self.made += 1;
        }
        Ok(())
    }

    fn used_seconds(&self) -> f64 {
        self.pods.iter().map(|pod| pod.tenant().used_seconds()[0]).sum()
    }

    /// Runs for a second, and returns the tokens held in it.
    fn serve(&mut self, requests: &[Request], dealt: &mut usize) -> f64 {
        let ready: Vec<_> =
            (0..self.pods.len()).filter(|at| self.pods[*at].is_ready(self.second)).collect();
        let (before, mut held, mut in_flight) = (self.used_seconds(), 0.0, 0);
        for tick in 1..=TICKS {
            let end = self.second as f64 + tick as f64 / TICKS as f64;
            while let Some(&Request { at, cost }) = requests.get(*dealt).filter(|it| it.at < end) {
                let pod = &mut self.pods[ready[*dealt % ready.len()]];
                pod.host.send(pod.id, Request { at: at - pod.born as f64, cost });
                *dealt += 1;
            }
            for pod in &mut self.pods {
                held += pod.held();
                pod.host.tick();
                in_flight += pod.in_flight();
            }
        }
        let mut answers = Vec::new();
        for pod in &mut self.pods {
            let latencies = pod.service().map_or([].as_slice(), Service::latencies);
            answers.extend(&latencies[pod.answered..]);
            pod.answered = latencies.len();
        }
        self.answers.push(answers);
        self.cores.push(self.used_seconds() - before);
        self.in_flight.push(in_flight as f64 / TICKS as f64);
        self.pods.retain(|pod| !pod.is_leaving || pod.in_flight() > 0);
        self.second += 1;
        held / TICKS as f64
    }
}

/// A way to size a service.
pub trait Sizer {
    /// Is called before each second, and has to make a pod before the first.
    fn step(&mut self, fleet: &mut Fleet) -> Result<()>;
}

#[derive(Debug, Clone, Copy)]
pub struct Score {
    /// The minutes with enough requests to judge, and those of them whose requests missed the goal.
    pub windows: usize,
    pub missed: usize,
    /// Held on average.
    pub tokens: f64,
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "seconds in a day")]
pub fn replay(traffic: &Traffic, mut sizer: impl Sizer) -> Result<Score> {
    let end = traffic.requests.last().map_or(0, |last| last.at as usize + 1);
    let (mut fleet, mut dealt, mut held) = (Fleet::default(), 0, Vec::new());
    while fleet.second < end || fleet.pods.iter().any(|pod| pod.in_flight() > 0) {
        sizer.step(&mut fleet)?;
        held.push(fleet.serve(&traffic.requests, &mut dealt));
    }
    let mut minutes = BTreeMap::<usize, Vec<f64>>::new();
    for (second, answers) in fleet.answers.iter().enumerate() {
        for latency in answers {
            let arrival = (second as f64 + 0.5 - latency) as usize;
            minutes.entry(arrival / 60).or_default().push(*latency);
        }
    }
    let judged = minutes.split_off(&(WARM_UP / 60)).into_values();
    let judged: Vec<_> = judged.filter(|all| all.len() >= FEWEST_REQUESTS).map(quantile).collect();
    let scored = held.get(WARM_UP..end).unwrap_or_default();
    Ok(Score {
        windows: judged.len(),
        missed: judged.iter().filter(|latency| **latency > traffic.target).count(),
        tokens: scored.iter().sum::<f64>() / scored.len().max(1) as f64,
    })
}
