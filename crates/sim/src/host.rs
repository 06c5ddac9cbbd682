//! The modelled node: pods arrive, run a tick at a time, and leave.

use std::collections::BTreeMap;
use std::time::Duration;

use ration_policy::{HostLoad, InvalidTerms, Node, Percent, Pod, Prices, Purse, PurseId};

use crate::enforcers::PERIOD;
use crate::hardware::run_together;
use crate::service::Request;
use crate::tenant::Tenant;
use crate::work::Work;

/// A node's hardware and settings. It has as many GPUs as its pods name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Machine {
    /// Its cores.
    pub cores: f64,
    /// Its prices.
    pub prices: Prices,
    /// The time between the agent's ticks.
    pub tick: Duration,
    /// Where CFS periods end between two ticks, from 0 to 1. A real kernel picks this at random.
    pub period_offset: f64,
}

impl Machine {
    /// A node with the agent's default settings.
    pub fn with_cores(cores: f64) -> Self {
        let tick = Duration::from_millis(100);
        Self { cores, prices: Prices::default(), tick, period_offset: 0.5 }
    }

    /// The same node ticking once a second, which takes a fraction of the time to simulate. A
    /// change of phase can then cost a job a second, so it suits phases of half a minute or more.
    pub fn fast(self) -> Self {
        Self { tick: Duration::from_secs(1), ..self }
    }
}

/// Names a pod on its host. They count up from 0 in the order of arrival.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(pub usize);

/// A node and its pods.
#[derive(Debug)]
pub struct Host {
    machine: Machine,
    node: Node,
    tenants: BTreeMap<TenantId, Tenant>,
    arrivals: usize,
    now: Duration,
}

impl Host {
    /// A node with no pods.
    pub fn new(machine: Machine) -> Self {
        let mut node = Node::new(machine.cores * Percent::WHOLE, machine.prices);
        node.set_interval(machine.tick);
        Self { machine, node, tenants: BTreeMap::new(), arrivals: 0, now: Duration::ZERO }
    }

    /// The time since the host was made.
    pub fn now(&self) -> f64 {
        self.now.as_secs_f64()
    }

    /// The policy's view of the node.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Opens a purse for pods to share.
    pub fn set_purse(&mut self, id: PurseId, purse: Purse) {
        self.node.set_purse(id, purse);
    }

    /// Starts a pod, whether or not the node has the tokens for it.
    pub fn add(&mut self, mut tenant: Tenant) -> Result<TenantId, InvalidTerms> {
        tenant.start(&self.node, PERIOD * self.machine.period_offset.clamp(0.001, 0.999))?;
        let id = TenantId(self.arrivals);
        self.arrivals += 1;
        self.tenants.insert(id, tenant);
        self.reshare();
        Ok(id)
    }

    /// Takes a pod off the node, finished or not.
    pub fn remove(&mut self, id: TenantId) -> Option<Tenant> {
        self.tenants.remove(&id).inspect(|_| self.reshare())
    }

    /// Takes the pods that have finished off the node. Until then they stay, holding nothing.
    pub fn take_finished(&mut self) -> Vec<(TenantId, Tenant)> {
        self.tenants.extract_if(.., |_, tenant| tenant.finish().is_some()).collect()
    }

    /// Every pod, in the order of arrival.
    pub fn tenants(&self) -> impl Iterator<Item = (TenantId, &Tenant)> {
        self.tenants.iter().map(|(id, tenant)| (*id, tenant))
    }

    /// One pod. Panics if it has been taken off.
    pub fn tenant(&self, id: TenantId) -> &Tenant {
        &self.tenants[&id]
    }

    /// Changes a pod, if it is still here, and shares the node out again.
    pub fn change(&mut self, id: TenantId, change: impl FnOnce(&mut Tenant)) {
        if let Some(tenant) = self.tenants.get_mut(&id) {
            change(tenant);
            self.reshare();
        }
    }

    /// Gives a pod that is still here other work. It keeps its GPU, or its lack of one.
    pub fn set_work(&mut self, id: TenantId, work: Work) {
        if let Some(tenant) = self.tenants.get_mut(&id) {
            tenant.work = work;
        }
    }

    /// Gives a pod's service a request, which must arrive no earlier than its others.
    pub fn send(&mut self, id: TenantId, request: Request) {
        if let Some(Work::Service(service)) = self.tenants.get_mut(&id).map(|it| &mut it.work) {
            service.push(request);
        }
    }

    /// Changes the node's cores and prices under its pods.
    pub fn refit(&mut self, cores: f64, prices: Prices) {
        self.node.set_cpu(cores * Percent::WHOLE);
        self.node.set_prices(prices);
        running(&mut self.tenants).for_each(|tenant| tenant.follow(&self.node));
        self.reshare();
    }

    fn reshare(&mut self) {
        self.node
            .set_weighted(running(&mut self.tenants).all(|tenant| tenant.cpu_weight.is_none()));
        self.node.share(&mut steered(&mut self.tenants));
    }

    /// Runs every pod until the next tick, and lets their controllers decide.
    pub fn tick(&mut self) {
        self.tick_after(self.machine.tick);
    }

    /// The same for a tick that comes early or late.
    pub fn tick_after(&mut self, elapsed: Duration) {
        let (capacity, seconds) = (self.node.cpu(), elapsed.as_secs_f64());
        let mut tenants: Vec<_> = running(&mut self.tenants).collect();
        let busy = Percent(run_together(&mut tenants, capacity.0, seconds));
        self.node.record(Some(HostLoad { capacity, busy }));
        tenants.into_iter().for_each(|tenant| tenant.end_tick(&self.node, elapsed));
        self.node.tick(elapsed, &mut steered(&mut self.tenants));
        self.now += elapsed;
    }
}

fn running(tenants: &mut BTreeMap<TenantId, Tenant>) -> impl Iterator<Item = &mut Tenant> {
    tenants.values_mut().filter(|tenant| tenant.finish().is_none())
}

fn steered(tenants: &mut BTreeMap<TenantId, Tenant>) -> Vec<&mut Pod> {
    running(tenants).filter_map(Tenant::pod_mut).collect()
}
