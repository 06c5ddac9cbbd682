//! Holding reservations against work that Ration does not manage.
//!
//! The kernel gives each outside thread or cgroup beside a pod the weight of a whole core. So all
//! pods' weights are raised together for as long as that leaves one of them short.

use crate::lane::{AT_LIMIT, RECENT};
use crate::pod::{Mode, Pod};
use crate::units::{Percent, Seconds};

/// The CPU time of the whole host over a tick.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct HostLoad {
    /// All that it has, which may be more than the node gives out.
    pub capacity: Percent,
    /// What was not idle. A coarse counter may make this negative, and the next one too high.
    pub busy: Percent,
}

/// Beyond this the host's own services would hardly run beside a pod that spends its savings.
const MOST: f64 = 32.0;
/// Weights are halved again after this long with no pod short.
const CALM: Seconds = Seconds(5.0);
/// Outside use below this part of the host takes too little to matter.
const NOTICEABLE: f64 = 0.05;

#[derive(Debug)]
pub(crate) struct Leverage {
    pub(crate) factor: f64,
    /// For how long a pod has been short, or if negative, none has.
    streak: Seconds,
}

impl Default for Leverage {
    fn default() -> Self {
        Self { factor: 1.0, streak: Seconds::ZERO }
    }
}

/// Whether it runs, and gets less than both its income and its limit allow.
fn is_short(pod: &Pod) -> bool {
    let cpu = pod.cpu();
    let due = (pod.income() / cpu.price()).min(cpu.limit());
    let pays = pod.pays_for_use() && pod.mode() == Mode::Steered && !cpu.is_lent();
    pays && (Percent(0.1)..0.95 * due).contains(&cpu.usage())
}

impl Leverage {
    pub(crate) fn follow<P: AsRef<Pod>>(
        &mut self,
        host: HostLoad,
        outside: Percent,
        elapsed: Seconds,
        pods: &[P],
    ) {
        let is_pressed = host.busy > AT_LIMIT * host.capacity
            && outside > NOTICEABLE * host.capacity
            && pods.iter().map(P::as_ref).any(is_short);
        self.streak = match is_pressed {
            true => self.streak.max(Seconds::ZERO) + elapsed,
            false => self.streak.min(Seconds::ZERO) - elapsed,
        };
        if !(-CALM..RECENT).contains(&self.streak) {
            self.factor = (self.factor * if is_pressed { 2.0 } else { 0.5 }).clamp(1.0, MOST);
            self.streak = Seconds::ZERO;
        }
    }
}
