//! What a node has left, and how well a pod would do there.

use ration_policy::{Packing, Percent, Prices, TokenRate, on_sale};

use super::Request;
use super::mix::Mix;
use super::verdict::{Fit, Rejection};
use crate::reading::NodeState;

/// Memory that must stay free: the larger of these bytes and one part in this many. Kubelet starts
/// to evict pods at 100 MiB.
const MEMORY_KEPT: (u64, u64) = (128 << 20, 50);
/// What pods that are held back all the time add to a node's cost. A full resource adds 1.
const THROTTLING_COST: f64 = 0.25;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Gpu {
    pub(super) slots: u32,
    pub(super) free_slots: u32,
    pub(super) load: f64,
}

/// Loads are what is wanted on average, so they can be more than there is.
#[derive(Debug, Clone, Default)]
pub(super) struct Room {
    pub(super) state: NodeState,
    pub(super) prices: Prices,
    pub(super) free_tokens: f64,
    pub(super) memory_bytes: u64,
    pub(super) free_memory_bytes: u64,
    pub(super) cpu: f64,
    pub(super) cpu_load: f64,
    pub(super) gpus: Vec<Gpu>,
    pub(super) packing: Packing,
    /// The part of the time that the node has lately held its pods back.
    pub(super) throttled: f64,
}

impl Room {
    /// The GPUs that would give `slots`, with how many each gives. The device plugin decides that,
    /// by their free slots, however busy they are.
    fn choose_gpus(&self, slots: u32) -> Result<Vec<(usize, u32)>, Rejection> {
        if slots == 0 {
            return Ok(Vec::new());
        }
        let per_gpu = self.gpus.iter().map(|gpu| gpu.slots).max().ok_or(Rejection::NoGpu)?;
        if per_gpu == 0 {
            let idlest =
                self.gpus.iter().enumerate().min_by(|(_, a), (_, b)| a.load.total_cmp(&b.load));
            return Ok(idlest.map(|(index, _)| (index, 0)).into_iter().collect());
        }
        let free = on_sale(&Vec::from_iter(self.gpus.iter().map(|gpu| gpu.free_slots)), per_gpu);
        let chosen = self.packing.choose(free.iter().map(|&free| free.into()), slots, per_gpu);
        let found = chosen.iter().map(|(_, slots)| slots).sum();
        if found < slots { Err(Rejection::Slots { found }) } else { Ok(chosen) }
    }

    /// Any free slots, up to this many, with the GPU of each.
    fn any_slots(&self, mut missing: u32) -> Vec<(usize, u32)> {
        let take = |(index, gpu): (usize, &Gpu)| {
            let taken = gpu.free_slots.min(missing);
            missing -= taken;
            (taken > 0).then_some((index, taken))
        };
        self.gpus.iter().enumerate().filter_map(take).collect()
    }

    fn mix_of(&self, request: &Request, known: Option<Mix>) -> Mix {
        let guess = || Mix::guess(request.tokens, request.gpu_slots > 0, self.prices);
        known.unwrap_or_else(guess).within(request.tokens, self.prices)
    }

    /// Counts a pod that no report shows yet. It has been sold its slots, whether or not they now
    /// seem to be free together.
    pub(super) fn admit(&mut self, request: &Request, known: Option<Mix>) {
        let mix = self.mix_of(request, known);
        self.free_tokens -= request.tokens;
        self.free_memory_bytes = self.free_memory_bytes.saturating_sub(request.memory_bytes);
        self.cpu_load += mix.cpu;
        let slots = request.gpu_slots;
        let chosen = self.choose_gpus(slots).unwrap_or_else(|_| self.any_slots(slots));
        for &(index, slots) in &chosen {
            self.gpus[index].free_slots -= slots;
            self.gpus[index].load += (mix.gpu / chosen.len() as f64).min(100.0);
        }
    }

    fn filter(&self, request: &Request) -> Result<(), Rejection> {
        let kept = MEMORY_KEPT.0.max(self.memory_bytes / MEMORY_KEPT.1);
        let spare_bytes = self.free_memory_bytes.saturating_sub(kept);
        match self.state {
            NodeState::Stale => Err(Rejection::Stale),
            NodeState::Unready => Err(Rejection::Unready),
            NodeState::Observing => Err(Rejection::Observing),
            NodeState::Ready if request.tokens > self.free_tokens + 1e-6 => {
                Err(Rejection::Tokens { free: self.free_tokens.max(0.0) })
            }
            NodeState::Ready if request.memory_bytes.max(1) > spare_bytes => {
                Err(Rejection::Memory { spare_bytes })
            }
            NodeState::Ready => Ok(()),
        }
    }

    /// Each resource costs the square of how full it would be, weighted by the part of its tokens that
    /// the pod spends there. So a pod goes where its neighbours want what it does not.
    pub(super) fn assess(&self, request: &Request, known: Option<Mix>) -> Result<Fit, Rejection> {
        self.filter(request)?;
        let chosen = self.choose_gpus(request.gpu_slots)?;
        let mix = self.mix_of(request, known);
        // The busiest of its GPUs sets a pod's pace.
        let gpu_load = chosen.iter().map(|(index, _)| self.gpus[*index].load).reduce(f64::max);
        let on_each = (mix.gpu / chosen.len().max(1) as f64).min(100.0);
        let cpu_fill = (self.cpu_load + mix.cpu) / self.cpu.max(1.0);
        // Going by the next GPU alone would pile pods on one node for as long as that is a fresh one.
        let all_gpus = self.gpus.iter().map(|gpu| gpu.load).sum::<f64>() + mix.gpu;
        let on_all = all_gpus / self.gpus.len().max(1) as f64;
        let gpu_fill = gpu_load.map_or(0.0, |load| f64::midpoint(load + on_each, on_all) / 100.0);

        // A pod that has been idle so far may yet want either.
        let on_cpu = Percent(mix.cpu + 1.0) * self.prices.cpu();
        let on_gpu =
            gpu_load.map_or(TokenRate::ZERO, |_| Percent(mix.gpu + 1.0) * self.prices.gpu());
        let gpu_share = on_gpu / (on_cpu + on_gpu);
        let crowding = (1.0 - gpu_share) * cpu_fill.powi(2) + gpu_share * gpu_fill.powi(2);
        Ok(Fit {
            score: 100.0 / (1.0 + crowding + THROTTLING_COST * self.throttled),
            cpu_headroom_percent: (self.cpu - self.cpu_load).max(0.0),
            gpu_headroom_percent: gpu_load.map(|load| (100.0 - load).max(0.0)),
            throttled: self.throttled,
            gpu_share: known.map(|_| gpu_share),
        })
    }
}
