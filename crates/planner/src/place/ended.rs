//! Freeing what pods hold that have ended since their node's last report.
//!
//! The scheduler tries waiting pods the moment that another ends, and may not again for minutes.

use std::cmp::Reverse;

use super::Request;
use super::room::Room;
use crate::reading::PodReading;

/// A pod that a report shows, and what it asked for.
pub(super) type Holder<'a> = (&'a PodReading, &'a Request);

pub(super) fn give_back(room: &mut Room, mut ended: Vec<Holder>, staying: &[Holder]) {
    // For each GPU, the slots that are taken and may be an ended pod's.
    let mut held: Vec<_> = room.gpus.iter().map(|gpu| gpu.slots - gpu.free_slots).collect();
    for (pod, request) in staying {
        if let [(index, _)] = pod.gpus[..]
            && room.gpus.get(index).is_some_and(|gpu| request.gpu_slots <= gpu.slots)
        {
            held[index] = held[index].saturating_sub(request.gpu_slots);
        }
    }
    // Those whose slots can be in the fewest places go first.
    ended.sort_by_key(|(pod, request)| (pod.gpus.is_empty(), Reverse(request.gpu_slots)));
    for (pod, request) in ended {
        // A node books a manifest's tokens even while the pod's income is set lower.
        room.free_tokens += pod.reservation.max(request.tokens);
        room.free_memory_bytes =
            room.free_memory_bytes.saturating_add(pod.memory_bytes.unwrap_or(0));
        free_slots(room, &mut held, pod, request.gpu_slots);
    }
}

/// A report names only the GPUs that a pod has opened. Its other slots are on as few GPUs as will hold
/// them. In doubt the fullest is taken, since a pod that is sent to slots which are not free together
/// fails, while one that is turned away only waits.
fn free_slots(room: &mut Room, held: &mut [u32], pod: &PodReading, mut slots: u32) {
    let is_opened = |index| pod.gpus.iter().any(|(opened, _)| *opened == index);
    while let Some((index, gpu)) = (room.gpus.iter_mut().enumerate())
        .filter(|(index, _)| held[*index].min(slots) > 0)
        .min_by_key(|(index, gpu)| {
            (!is_opened(*index), Reverse(held[*index].min(slots)), gpu.free_slots)
        })
    {
        let freed = held[index].min(slots);
        gpu.free_slots += freed;
        held[index] -= freed;
        slots -= freed;
    }
}
