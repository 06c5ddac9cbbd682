//! Shorthand for driving pods with constant demands on the simulator's node.
#![allow(dead_code, reason = "each test file uses a part")]

use ration_policy::{Pod, Terms};
use ration_sim::{Host, Machine, Tenant, TenantId, Work};

pub const TICK: f64 = 0.1;

pub fn terms(tokens: f64) -> Terms {
    Terms::new(tokens.try_into().unwrap())
}

/// What a pod has in the way of a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gpu {
    None,
    /// Reports usage only.
    Blind,
    /// Reports usage and throttled time.
    Metered,
}

pub struct World {
    pub host: Host,
    /// For each pod, whether a stall on one resource stops the other, as in a pipeline.
    pub coupled: Vec<bool>,
}

impl World {
    pub fn new(cpu: f64) -> Self {
        Self::with_period_offset(cpu, 0.4)
    }

    pub fn with_period_offset(cpu: f64, period_offset: f64) -> Self {
        let host = Host::new(Machine { period_offset, ..Machine::with_cores(cpu / 100.0) });
        Self { host, coupled: Vec::new() }
    }

    pub fn with(self, terms: Terms, gpu: Gpu) -> Self {
        self.with_tenant(terms, gpu, |tenant| tenant)
    }

    pub fn with_tenant(
        mut self,
        terms: Terms,
        gpu: Gpu,
        adjust: impl FnOnce(Tenant) -> Tenant,
    ) -> Self {
        let tenant = adjust(Tenant::new(Work::Load { demand: [0.0; 2], coupled: true }, terms));
        let tenant = match gpu {
            Gpu::None => tenant,
            Gpu::Blind => tenant.on_gpu(0).with_blind_gpu(),
            Gpu::Metered => tenant.on_gpu(0),
        };
        self.host.add(tenant).unwrap();
        self.coupled.push(true);
        self
    }

    pub fn tenant(&self, index: usize) -> &Tenant {
        self.host.tenant(TenantId(index))
    }

    pub fn pod(&self, index: usize) -> &Pod {
        self.tenant(index).pod().unwrap()
    }

    pub fn limit(&self, index: usize, lane: usize) -> f64 {
        self.pod(index).lanes()[lane].limit().0
    }

    pub fn change(&mut self, index: usize, change: impl FnOnce(&mut Pod)) {
        self.host.change(TenantId(index), |tenant| change(tenant.pod_mut().unwrap()));
    }

    pub fn reserve(&mut self, index: usize, tokens: f64) {
        let reservation = tokens.try_into().unwrap();
        self.change(index, |pod| {
            pod.set_terms(Terms { reservation, ..pod.terms().clone() }).unwrap()
        });
    }

    pub fn set_demands(&mut self, demands: &[[f64; 2]]) {
        for (index, (&[cpu, gpu], &coupled)) in demands.iter().zip(&self.coupled).enumerate() {
            let demand = [cpu, self.tenant(index).gpu().map_or(0.0, |_| gpu)];
            self.host.set_work(TenantId(index), Work::Load { demand, coupled });
        }
    }

    /// Runs for `seconds` with each pod at a constant demand, and returns what each got.
    pub fn hold(&mut self, seconds: f64, demands: &[[f64; 2]]) -> Vec<[f64; 2]> {
        self.set_demands(demands);
        let used = |world: &Self| -> Vec<[f64; 2]> {
            world.host.tenants().map(|(_, tenant)| tenant.used_seconds()).collect()
        };
        let (before, end) = (used(self), self.host.now() + seconds - TICK / 2.0);
        while self.host.now() < end {
            self.host.tick();
        }
        let mean = |(now, then): ([f64; 2], [f64; 2])| {
            [0, 1].map(|lane| 100.0 * (now[lane] - then[lane]) / seconds)
        };
        used(self).into_iter().zip(before).map(mean).collect()
    }
}
