//! Which GPUs a pod's slots go on. The device plugin follows this rule, and planners predict it.

use serde::Deserialize;

/// Which of the GPUs that have room a pod's slots go on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Packing {
    /// The fullest, which leaves whole GPUs for those who need them.
    Pack,
    /// The emptiest, which gives each pod the most time.
    Spread,
}

/// One GPU, as a place for slots.
#[derive(Debug, Clone, Copy)]
pub struct FreeSlots {
    /// How many it has free.
    pub count: u32,
    /// Whether some of the slots that are being asked for are on it already.
    pub begun: bool,
    /// Whether the pod's last container went there. A pod's containers belong together.
    pub recent: bool,
}

impl From<u32> for FreeSlots {
    fn from(count: u32) -> Self {
        Self { count, begun: false, recent: false }
    }
}

impl Packing {
    /// Finds `count` slots, or as many as there are, on as few of the `gpus` as possible. Returns the
    /// place of each GPU that is chosen, with how many it gives. The last is the one that this packing
    /// prefers, unless a recent one fits.
    pub fn choose(
        self,
        gpus: impl Iterator<Item = FreeSlots> + Clone,
        count: u32,
    ) -> Vec<(usize, u32)> {
        let (mut chosen, mut missing) = (Vec::new(), count);
        while missing > 0 {
            let is_left = |(index, gpu): &(usize, FreeSlots)| {
                gpu.count > 0 && chosen.iter().all(|(taken, _)| taken != index)
            };
            let next = gpus.clone().enumerate().filter(is_left).min_by_key(|(_, gpu)| {
                let fits = gpu.count >= missing;
                let wants_room = !fits || self == Self::Spread;
                let order = if wants_room { u32::MAX - gpu.count } else { gpu.count };
                (!gpu.begun, !fits, !(fits && gpu.recent), order)
            });
            let Some((index, gpu)) = next else { break };
            chosen.push((index, gpu.count.min(missing)));
            missing = missing.saturating_sub(gpu.count);
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::Packing::{Pack, Spread};
    use super::*;

    #[test]
    fn slots_go_on_the_fewest_gpus_and_the_fullest_or_emptiest() {
        for (packing, count, expected) in [
            (Pack, 0, vec![]),
            (Pack, 2, vec![(1, 2)]),
            (Pack, 4, vec![(2, 4)]),
            (Pack, 8, vec![(0, 8)]),
            (Pack, 12, vec![(0, 8), (2, 4)]),
            (Pack, 16, vec![(0, 8), (3, 8)]),
            (Pack, 30, vec![(0, 8), (3, 8), (2, 5), (1, 3)]),
            (Spread, 2, vec![(0, 2)]),
            (Spread, 12, vec![(0, 8), (3, 4)]),
        ] {
            let gpus = [8, 3, 5, 8, 0].map(FreeSlots::from);
            assert_eq!(packing.choose(gpus.into_iter(), count), expected);
        }
    }

    #[test]
    fn a_begun_gpu_comes_first_and_a_recent_one_if_it_fits() {
        let choose = |small, count| Spread.choose([6.into(), small].into_iter(), count);
        assert_eq!(choose(FreeSlots { recent: true, ..2.into() }, 2), [(1, 2)]);
        assert_eq!(choose(FreeSlots { recent: true, ..2.into() }, 3), [(0, 3)]);
        assert_eq!(choose(FreeSlots { begun: true, ..2.into() }, 3), [(1, 2), (0, 1)]);
    }
}
