//! What agents report, as far as decisions need it.

use ration_policy::{Packing, Percent, Prices, stall};

/// A pod that hardly runs says little about what it wants, so it is taken to run at no less than this
/// fraction of its full speed.
const LEAST_SPEED: f64 = 0.1;

/// Whether a node's readings can be acted on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NodeState {
    /// It reports, and takes pods.
    #[default]
    Ready,
    /// It has stopped reporting.
    Stale,
    /// Its agent has a problem.
    Unready,
    /// Its agent only observes.
    Observing,
}

/// A node's last report. Every number is finite and not negative.
#[derive(Debug, Clone, Default)]
pub struct NodeReading {
    /// Its name.
    pub name: String,
    /// Whether it can be relied on.
    pub state: NodeState,
    /// Its prices.
    pub prices: Prices,
    /// The tokens that it sells.
    pub tokens: f64,
    /// Those that its pods hold.
    pub reserved_tokens: f64,
    /// The CPU that it gives out.
    pub cpu_percent: f64,
    /// The CPU in use, by pods and everything else.
    pub cpu_usage_percent: f64,
    /// All of its memory.
    pub memory_bytes: u64,
    /// The memory that is free or can be freed.
    pub memory_available_bytes: u64,
    /// The healthy GPUs that it sells, in the order of their ids.
    pub gpus: Vec<GpuReading>,
    /// Which GPU a new pod's slots go on.
    pub packing: Packing,
    /// Its pods.
    pub pods: Vec<PodReading>,
}

/// One GPU.
#[derive(Debug, Clone, Copy, Default)]
pub struct GpuReading {
    /// Its slots. With none, any number of pods may use it.
    pub slots: u32,
    /// Those that no pod holds.
    pub free_slots: u32,
    /// Its use by pods and everything else, or zero if that is not known.
    pub usage_percent: f64,
}

/// A pod's use of one resource over about the last second.
#[derive(Debug, Clone, Copy, Default)]
pub struct Use {
    /// How much it used.
    pub percent: f64,
    /// The part of the time that its limit held it back, from 0 to 1.
    pub throttled: f64,
}

/// One pod.
#[derive(Debug, Clone, Default)]
pub struct PodReading {
    /// Its name, with its namespace if it has one.
    pub name: String,
    /// Its income.
    pub reservation: f64,
    /// Its savings.
    pub queue_tokens: f64,
    /// Its use of CPU.
    pub cpu: Use,
    /// Its use of each of its GPUs, with that GPU's place among the node's.
    pub gpus: Vec<(usize, Use)>,
    /// Its working set.
    pub memory_bytes: Option<u64>,
    /// Whether it is the node that holds it back, and not its own budget.
    pub crowded: bool,
}

impl PodReading {
    /// The same pod, with the time that it waits for a CPU counted as time held back. No counter shows
    /// that wait, so a crowded pod is taken to want all that its income buys.
    pub fn with_waiting(mut self, prices: Prices) -> Self {
        let on_gpus: f64 = self.gpus.iter().map(|(_, gpu)| gpu.percent).sum();
        let spent = prices.cost(Percent(self.cpu.percent), Percent(on_gpus)).0;
        self.cpu.throttled = self.cpu.throttled.max(1.0 - spent / self.reservation.max(1.0));
        self
    }

    /// How much the resource that holds the pod back most does so.
    pub fn throttled(&self) -> f64 {
        self.gpus.iter().fold(self.cpu.throttled, |most, (_, gpu)| most.max(gpu.throttled))
    }

    /// Use under a limit is not demand. A stall on one resource lowers the use of all, so all are
    /// scaled by the longest.
    fn speedup(&self) -> f64 {
        1.0 / stall::speed(self.throttled(), LEAST_SPEED)
    }

    /// The CPU that it would use with no limit.
    pub(crate) fn cpu_demand(&self) -> f64 {
        self.cpu.percent * self.speedup()
    }

    /// The price of all that it would use with no limit.
    pub(crate) fn demand_tokens(&self, prices: Prices) -> f64 {
        self.cpu_demand() * prices.cpu().0 + self.gpu_demand() * prices.gpu().0
    }

    /// The GPU time that it would use with no limit, over all its GPUs.
    pub(crate) fn gpu_demand(&self) -> f64 {
        let speedup = self.speedup();
        self.gpus.iter().map(|(_, gpu)| (gpu.percent * speedup).min(100.0)).sum()
    }
}
