//! Which GPUs a pod's slots go on. The device plugin follows this rule, and planners predict it.

use std::cmp::Reverse;

use serde::Deserialize;

/// Which of the GPUs that have room a pod's slots go on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Packing {
    /// One in use that is then at most half full, or else the emptiest.
    #[default]
    Balanced,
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

/// Which GPUs' `free` slots a node puts on sale: those of the empty ones, and of the emptiest other.
/// The scheduler knows only their sum, and any part of that sum then lies together.
pub fn on_sale(free: &[u32], per_gpu: u32) -> Vec<u32> {
    let in_use = free.iter().enumerate().filter(|(_, free)| **free < per_gpu);
    let emptiest = in_use.min_by_key(|(_, free)| Reverse(**free)).map(|(index, _)| index);
    let sold = |(index, &free)| if free >= per_gpu || Some(index) == emptiest { free } else { 0 };
    free.iter().enumerate().map(sold).collect()
}

impl Packing {
    /// Finds `count` slots, or as many as there are, on as few of the `gpus` as possible. Returns the
    /// place of each GPU that is chosen, with how many it gives. The last is the one that this packing
    /// prefers, unless a recent one fits.
    pub fn choose(
        self,
        gpus: impl Iterator<Item = FreeSlots> + Clone,
        count: u32,
        per_gpu: u32,
    ) -> Vec<(usize, u32)> {
        let (mut chosen, mut missing) = (Vec::new(), count);
        while missing > 0 {
            let is_left = |(index, gpu): &(usize, FreeSlots)| {
                gpu.count > 0 && chosen.iter().all(|(taken, _)| taken != index)
            };
            let next = gpus.clone().enumerate().filter(is_left).min_by_key(|(_, gpu)| {
                let fits = gpu.count >= missing;
                let wants_room = !fits || self != Self::Pack;
                let has_a_half =
                    gpu.count < per_gpu && 2 * gpu.count.saturating_sub(missing) >= per_gpu;
                let order = if wants_room { u32::MAX - gpu.count } else { gpu.count };
                (
                    !gpu.begun,
                    !fits,
                    !(fits && gpu.recent),
                    !(has_a_half && self == Self::Balanced),
                    order,
                )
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
    use super::Packing::{Balanced, Pack, Spread};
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
            assert_eq!(packing.choose(gpus.into_iter(), count, 8), expected);
        }
    }

    #[test]
    fn whatever_part_of_the_slots_on_sale_is_asked_for_lies_together() {
        assert_eq!(on_sale(&[3, 8, 5, 5, 0], 8), [0, 8, 5, 0, 0]);
        for code in 0..9 * 9 * 9 {
            let sold = on_sale(&[code % 9, code / 9 % 9, code / 81], 8);
            for (count, packing) in
                (1..=sold.iter().sum()).flat_map(|it| [(it, Balanced), (it, Pack), (it, Spread)])
            {
                let chosen = packing.choose(sold.iter().map(|&free| free.into()), count, 8);
                assert_eq!(chosen.len(), count.div_ceil(8) as usize, "{count} of {sold:?}");
            }
        }
    }

    #[test]
    fn balancing_fills_a_gpu_to_half_before_it_opens_another() {
        let mut free = [8; 2];
        let order = [2; 8].map(|count| {
            let (gpu, taken) = Balanced.choose(free.into_iter().map(FreeSlots::from), count, 8)[0];
            free[gpu] -= taken;
            gpu
        });
        assert_eq!(order, [0, 0, 1, 1, 0, 1, 0, 1]);
        assert_eq!(Balanced.choose([6, 8].into_iter().map(FreeSlots::from), 3, 8), [(1, 3)]);
    }

    #[test]
    fn a_begun_gpu_comes_first_and_a_recent_one_if_it_fits() {
        let choose = |small, count| Spread.choose([6.into(), small].into_iter(), count, 8);
        assert_eq!(choose(FreeSlots { recent: true, ..2.into() }, 2), [(1, 2)]);
        assert_eq!(choose(FreeSlots { recent: true, ..2.into() }, 3), [(0, 3)]);
        assert_eq!(choose(FreeSlots { begun: true, ..2.into() }, 3), [(1, 2), (0, 1)]);
    }
}
