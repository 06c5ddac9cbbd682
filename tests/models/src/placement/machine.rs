//! A modelled node, with what kubelet and the device plugin do on it.

use anyhow::Result;
use ration_planner::{GpuReading, NodeReading, Request};
use ration_policy::{Packing, Percent, Reservation, Terms, on_sale};
use ration_sim::{Host, Machine, Tenant, TenantId};

use super::Arrival;
use crate::model::{report, run_for_a_second};

pub const SLOTS_PER_GPU: u32 = 8;
const CORES_PER_GPU: f64 = 8.0;

/// A job that is running.
pub struct Resident<'a> {
    pub arrival: Arrival<'a>,
    id: TenantId,
    gpu: usize,
    pub started: f64,
    /// Seconds held back: by anything, and by the node's other pods.
    pub throttled: f64,
    pub crowded: f64,
}

pub struct Node<'a> {
    pub name: String,
    host: Host,
    free_slots: Vec<u32>,
    packing: Packing,
    pub residents: Vec<Resident<'a>>,
}

impl<'a> Node<'a> {
    pub fn new(number: usize, gpus: usize, packing: Packing) -> Self {
        Self {
            name: format!("node-{number:03}"),
            host: Host::new(Machine::with_cores(CORES_PER_GPU * gpus as f64)),
            free_slots: vec![SLOTS_PER_GPU; gpus],
            packing,
            residents: Vec::new(),
        }
    }

    pub fn cores(&self) -> f64 {
        self.host.node().cpu() / Percent::WHOLE
    }

    pub fn tokens(&self) -> f64 {
        let node = self.host.node();
        node.prices().cost(node.cpu(), self.free_slots.len() as f64 * Percent::WHOLE).0
    }

    pub fn reserved_tokens(&self) -> f64 {
        self.residents.iter().map(|resident| resident.arrival.workload.tokens).sum()
    }

    /// The GPU that the device plugin would give a pod.
    fn next_gpu(&self, slots: u32) -> Option<usize> {
        let free = on_sale(&self.free_slots, SLOTS_PER_GPU).into_iter().map(Into::into);
        match self.packing.choose(free, slots, SLOTS_PER_GPU)[..] {
            [(gpu, found)] if found == slots => Some(gpu),
            _ => None,
        }
    }

    pub fn fits(&self, request: &Request) -> bool {
        self.reserved_tokens() + request.tokens <= self.tokens()
            && self.next_gpu(request.gpu_slots).is_some()
    }

    pub fn start(&mut self, arrival: Arrival<'a>, now: f64) -> Result<()> {
        let gpu = self
            .next_gpu(arrival.workload.slots)
            .ok_or_else(|| anyhow::anyhow!("{} has no slots", self.name))?;
        self.free_slots[gpu] -= arrival.workload.slots;
        let terms = Terms::new(Reservation::try_from(arrival.workload.tokens)?);
        let id = self.host.add(Tenant::new(arrival.workload.job.clone(), terms).on_gpu(gpu))?;
        self.residents.push(Resident {
            arrival,
            id,
            gpu,
            started: now,
            throttled: 0.0,
            crowded: 0.0,
        });
        Ok(())
    }

    /// Runs for a second, and returns the jobs that have ended, with how long each ran.
    pub fn advance(&mut self) -> Vec<(Resident<'a>, f64)> {
        run_for_a_second(&mut self.host);
        let mut ended = Vec::new();
        for (id, tenant) in self.host.take_finished() {
            for resident in self.residents.extract_if(.., |resident| resident.id == id) {
                self.free_slots[resident.gpu] += resident.arrival.workload.slots;
                ended.push((resident, tenant.finish().unwrap_or_default()));
            }
        }
        ended
    }

    /// What the agent would report. It is taken once a second, so it also counts throttling.
    pub fn report(&mut self) -> NodeReading {
        let pods = self.residents.iter_mut().filter_map(|resident| {
            let pod = report(resident.arrival.name(), self.host.tenant(resident.id).pod()?);
            resident.throttled += pod.throttled();
            resident.crowded += if pod.crowded { pod.throttled() } else { 0.0 };
            Some(pod)
        });
        let pods: Vec<_> = pods.collect();
        let gpu = |(index, free_slots): (usize, &u32)| {
            let uses = pods.iter().flat_map(|pod| &pod.gpus).filter(|(gpu, _)| *gpu == index);
            let usage_percent = uses.map(|(_, used)| used.percent).sum();
            GpuReading { slots: SLOTS_PER_GPU, free_slots: *free_slots, usage_percent }
        };
        NodeReading {
            name: self.name.clone(),
            tokens: self.tokens(),
            reserved_tokens: self.reserved_tokens(),
            cpu_percent: self.host.node().cpu().0,
            cpu_usage_percent: pods.iter().map(|pod| pod.cpu.percent).sum(),
            memory_available_bytes: 64 << 30,
            gpus: self.free_slots.iter().enumerate().map(gpu).collect(),
            packing: self.packing,
            pods,
            ..Default::default()
        }
    }
}
