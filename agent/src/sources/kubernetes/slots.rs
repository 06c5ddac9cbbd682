//! GPU slots: their names, what they are worth, and packing them onto as few GPUs as possible.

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

/// What these slots give on each of their GPUs.
pub(super) fn grants<'a>(
    ids: impl IntoIterator<Item = &'a String>,
    per_gpu: u32,
    devices: &[Device],
) -> Vec<Grant> {
    let grant = |(gpu, slots): (&str, BTreeSet<_>)| {
        let (held, all) = (slots.len() as u64, u64::from(per_gpu));
        let memory =
            devices.iter().find(|device| device.uuid == gpu).map(|device| device.memory_bytes);
        // A whole GPU needs no cap.
        let memory_cap_bytes = memory.filter(|_| held < all).map(|memory| memory / all * held);
        Grant { gpu: gpu.to_owned(), share: Some(held as f64 / all as f64), memory_cap_bytes }
    };
    by_gpu(ids).into_iter().map(grant).collect()
}

/// Refuses slots that lie on more GPUs than their number needs.
pub(super) fn check_packed(ids: &[String], per_gpu: u32) -> Result<(), String> {
    let (spread, needed) = (by_gpu(ids).len(), ids.len().div_ceil(per_gpu as usize));
    if spread <= needed {
        return Ok(());
    }
    Err(format!(
        "{} GPU slots belong on {needed} GPU(s), but this node's free slots would scatter them over {spread} (an init container's slots are reused first, so give it none or as many)",
        ids.len()
    ))
}

/// Chooses `count` of the `free` slots, starting from `kept`. The pod's last container went on the
/// `recent` GPU.
pub(super) fn choose(
    free: &[String],
    kept: &[String],
    count: usize,
    recent: Option<&str>,
    packing: Packing,
) -> Vec<String> {
    let number = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let left = Vec::from_iter(by_gpu(free.iter().filter(|id| !kept.contains(id))));
    let gpus = left.iter().map(|(gpu, slots)| FreeSlots {
        count: number(slots.len()),
        begun: kept.iter().any(|id| gpu_of(id) == *gpu),
        recent: recent == Some(gpu),
    });
    let chosen = packing.choose(gpus, number(count.saturating_sub(kept.len())));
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
            let chosen = choose(&free, &[], count, None, packing);
            assert_eq!((counts(&chosen), check_packed(&chosen, 8)), (expected, Ok(())));
        }
    }

    #[test]
    fn a_pods_containers_stay_together() {
        let free = slots(&[("a", 6), ("b", 2)]);
        assert_eq!(counts(&choose(&free, &[], 2, Some("a"), Pack)), [("a", 2)]);
        assert_eq!(counts(&choose(&free, &[], 2, Some("b"), Spread)), [("b", 2)]);
        assert_eq!(counts(&choose(&free, &slots(&[("a", 1)]), 3, None, Pack)), [("a", 3)]);
    }

    #[test]
    fn scattered_slots_are_refused() {
        let chosen = choose(&slots(&[("a", 3), ("b", 3)]), &[], 4, None, Pack);
        assert!(check_packed(&chosen, 8).unwrap_err().contains("scatter them over 2"));
    }
}
