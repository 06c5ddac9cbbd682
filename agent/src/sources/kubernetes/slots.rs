//! GPU slots: their names, what they are worth, and packing them onto as few GPUs as possible.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ration_policy::{FreeSlots, Packing};

use crate::model::{Device, Grant};

pub(super) fn id(gpu: &str, slot: u32) -> String {
    format!("{gpu}_{slot}")
}

pub(super) fn gpu_of(id: &str) -> &str {
    id.rsplit_once('_').map_or(id, |(gpu, _)| gpu)
}

fn by_gpu<'a>(
    ids: impl IntoIterator<Item = &'a String>,
) -> BTreeMap<&'a str, BTreeSet<&'a String>> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    ids.into_iter().for_each(|id| _ = groups.entry(gpu_of(id)).or_default().insert(id));
    groups
}

/// The GPU that each of a container's slots stands for. That is its own, unless they lie on more GPUs
/// than their number needs: the strays then join the largest groups.
pub(super) fn places(ids: &BTreeSet<String>, per_gpu: u32) -> Vec<(&str, &str)> {
    let mut groups = Vec::from_iter(by_gpu(ids));
    groups.sort_by_key(|(_, slots)| Reverse(slots.len()));
    let strays = groups.split_off(ids.len().div_ceil(per_gpu as usize).min(groups.len()));
    let mut strays = strays.into_iter().flat_map(|(_, slots)| slots);
    let mut places = Vec::new();
    for (gpu, slots) in groups {
        let joining = strays.by_ref().take((per_gpu as usize).saturating_sub(slots.len()));
        places.extend(slots.into_iter().chain(joining).map(|id| (id.as_str(), gpu)));
    }
    places
}

/// How many slots these containers take on each GPU. Those that one hands on to another count once.
pub(super) fn taken<'a>(
    containers: impl IntoIterator<Item = &'a BTreeSet<String>>,
    per_gpu: u32,
) -> BTreeMap<&'a str, u32> {
    let all = BTreeSet::from_iter(containers.into_iter().flat_map(|ids| places(ids, per_gpu)));
    let mut taken = BTreeMap::new();
    all.into_iter().for_each(|(_, gpu)| *taken.entry(gpu).or_default() += 1);
    taken
}

/// What these containers' slots give on each of their GPUs.
pub(super) fn grants<'a>(
    containers: impl IntoIterator<Item = &'a BTreeSet<String>>,
    per_gpu: u32,
    devices: &[Device],
) -> Vec<Grant> {
    let grant = |(gpu, slots): (&str, u32)| {
        let (held, all) = (u64::from(slots.min(per_gpu)), u64::from(per_gpu));
        let memory =
            devices.iter().find(|device| device.uuid == gpu).map(|device| device.memory_bytes);
        // A whole GPU needs no cap.
        let memory_cap_bytes = memory.filter(|_| held < all).map(|memory| memory / all * held);
        Grant { gpu: gpu.to_owned(), share: Some(held as f64 / all as f64), memory_cap_bytes }
    };
    taken(containers, per_gpu).into_iter().map(grant).collect()
}

/// Chooses `count` of the `free` slots, starting from `kept`. The pod's last container went on the
/// `recent` GPU.
pub(super) fn choose(
    free: &[String],
    kept: &[String],
    count: usize,
    recent: Option<&str>,
    (packing, per_gpu): (Packing, u32),
) -> Vec<String> {
    let number = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let left = Vec::from_iter(by_gpu(free.iter().filter(|id| !kept.contains(id))));
    let gpus = left.iter().map(|(gpu, slots)| FreeSlots {
        count: number(slots.len()),
        begun: kept.iter().any(|id| gpu_of(id) == *gpu),
        recent: recent == Some(gpu),
    });
    let chosen = packing.choose(gpus, number(count.saturating_sub(kept.len())), per_gpu);
    let ids = chosen.into_iter().flat_map(|(gpu, taken)| left[gpu].1.iter().take(taken as usize));
    kept.iter().chain(ids.copied()).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::Packing::{Pack, Spread};
    use super::*;

    fn slots(counts: &[(&str, u32)]) -> Vec<String> {
        counts.iter().flat_map(|&(gpu, count)| (0..count).map(move |slot| id(gpu, slot))).collect()
    }

    fn counts(ids: &[String]) -> Vec<(&str, usize)> {
        by_gpu(ids).into_iter().map(|(gpu, slots)| (gpu, slots.len())).collect()
    }

    #[test]
    fn slots_go_on_the_fewest_gpus_and_the_fullest_or_emptiest() {
        let free = slots(&[("a", 8), ("b", 3), ("c", 5), ("d", 8)]);
        for (packing, count, expected) in [
            (Pack, 2, vec![("b", 2)]),
            (Pack, 4, vec![("c", 4)]),
            (Pack, 8, vec![("a", 8)]),
            (Pack, 12, vec![("a", 8), ("c", 4)]),
            (Pack, 16, vec![("a", 8), ("d", 8)]),
            (Spread, 2, vec![("a", 2)]),
            (Spread, 12, vec![("a", 8), ("d", 4)]),
        ] {
            let chosen = choose(&free, &[], count, None, (packing, 8));
            assert_eq!(counts(&chosen), expected);
        }
    }

    #[test]
    fn a_pods_containers_stay_together() {
        let free = slots(&[("a", 6), ("b", 2)]);
        assert_eq!(counts(&choose(&free, &[], 2, Some("a"), (Pack, 8))), [("a", 2)]);
        assert_eq!(counts(&choose(&free, &[], 2, Some("b"), (Spread, 8))), [("b", 2)]);
        assert_eq!(counts(&choose(&free, &slots(&[("a", 1)]), 3, None, (Pack, 8))), [("a", 3)]);
    }

    #[test]
    fn scattered_slots_stand_for_as_few_gpus_as_their_number_needs() {
        for (held, expected) in [
            (&[("a", 1), ("b", 3)][..], &[("b", 4)][..]),
            (&[("a", 5), ("b", 4), ("c", 3)], &[("a", 8), ("b", 4)]),
            (&[("a", 6), ("b", 6)], &[("a", 6), ("b", 6)]),
        ] {
            let ids = BTreeSet::from_iter(slots(held));
            assert_eq!(Vec::from_iter(taken([&ids, &ids], 8)), expected);
        }
    }
}
