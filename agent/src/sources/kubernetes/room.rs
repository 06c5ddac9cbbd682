//! Keeping the slots that are on sale together, and a container waiting until its GPU has room.
//!
//! The scheduler counts a node's slots as one sum, so only those of which any number lie together are
//! on sale. Pods that come or go at the same moment can still leave one with scattered slots. A refusal
//! would fail it, so it gets a device whose link leads nowhere until there is room, and kubelet retries.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ration_policy::on_sale;
use ration_proto::deviceplugin::{Device, DeviceSpec};

use super::offer::device;
use super::slots;
use crate::config::Config;
use crate::host::gpu::make_public_dir;
use crate::model::{Monotonic, OnFile, Result};

/// How long kubelet may take to show what it has allocated, and to admit what the scheduler has bound.
const SETTLING: Duration = Duration::from_secs(2);

type Slots = BTreeSet<String>;

pub(super) struct Books {
    per_gpu: u32,
    gates: PathBuf,
    /// Each container's slots, with its pod's UID.
    held: Vec<(String, Slots)>,
    /// Those that kubelet may not show yet.
    recent: Vec<(Monotonic, Slots)>,
    /// When each slot was last held or on sale, or a pod may have been on its way to it.
    counted: BTreeMap<String, Monotonic>,
}

fn link(gate: &Path, target: &str) -> Result<()> {
    let _ = fs::remove_file(gate);
    symlink(target, gate).on("create", gate)
}

impl Books {
    pub(super) fn new(config: &Config) -> Self {
        let (held, recent, counted) = Default::default();
        let gates = config.shim_dir().join("waiting-for-gpu-room");
        Self { per_gpu: config.node.gpu_slots, gates, held, recent, counted }
    }

    pub(super) fn set_held(&mut self, held: Vec<(String, Slots)>) {
        self.recent.retain(|(_, new)| held.iter().all(|(_, shown)| shown != new));
        self.held = held;
    }

    fn containers(&self) -> impl Iterator<Item = &Slots> {
        self.held.iter().map(|(_, ids)| ids).chain(self.recent.iter().map(|(_, ids)| ids))
    }

    fn gate(&self, ids: &Slots) -> PathBuf {
        let all = Vec::from_iter(ids.iter().map(String::as_str)).join(",");
        self.gates.join(format!("{:08x}", crc32fast::hash(all.as_bytes())))
    }

    pub(super) fn waits(&self, ids: &Slots) -> bool {
        let gate = self.gate(ids);
        gate.is_symlink() && !gate.exists()
    }

    fn fits<'a>(&self, ids: &'a Slots, others: impl Iterator<Item = &'a Slots>) -> bool {
        let taken = slots::taken(others.chain([ids]), self.per_gpu);
        slots::taken([ids], self.per_gpu).keys().all(|gpu| taken[gpu] <= self.per_gpu)
    }

    /// Those of the slots that kubelet calls `free` for which their GPUs have room. It may know before
    /// the agent that their last holders have ended.
    pub(super) fn with_room(&mut self, free: &[String], kept: &[String]) -> Vec<String> {
        let free = Vec::from_iter(free.iter().filter(|id| !kept.contains(id)));
        let has_ended = |ids: &Slots| free.iter().any(|id| ids.contains(*id));
        self.held.retain(|(_, ids)| !has_ended(ids));
        self.recent.retain(|(_, ids)| !has_ended(ids));
        let mut taken = slots::taken(self.containers(), self.per_gpu);
        let has_room = |id: &&'_ String| {
            let Some(taken) = taken.get_mut(slots::gpu_of(id)) else { return true };
            *taken += 1;
            *taken <= self.per_gpu
        };
        free.into_iter().filter(has_room).cloned().collect()
    }

    /// Books a new container's slots. If it must wait, returns the device that makes it.
    pub(super) fn admit(&mut self, now: Monotonic, ids: &Slots) -> Result<Option<DeviceSpec>> {
        let (fits, gate) = (self.fits(ids, self.containers()), self.gate(ids));
        self.recent.push((now, ids.clone()));
        if fits {
            return self.waits(ids).then(|| link(&gate, "/dev/null")).transpose().map(|_| None);
        }
        make_public_dir(&self.gates)?;
        link(&gate, "no-room-yet")?;
        let (container_path, host_path) =
            ("/dev/ration-room".to_owned(), gate.display().to_string());
        Ok(Some(DeviceSpec { container_path, host_path, permissions: "r".to_owned() }))
    }

    /// Lets the containers start that now have room. Returns the UIDs of the pods that go on waiting.
    pub(super) fn let_in(&mut self, now: Monotonic) -> Vec<String> {
        self.recent.retain(|(at, _)| now - *at < SETTLING);
        let stays_out = |ids: &Slots| {
            let started = self.containers().filter(|other| !self.waits(other));
            !self.fits(ids, started) || link(&self.gate(ids), "/dev/null").is_err()
        };
        let waiting = self.held.iter().filter(|(_, ids)| self.waits(ids) && stays_out(ids));
        waiting.map(|(uid, _)| uid.clone()).collect()
    }

    /// The slots of these GPUs for kubelet, and their number for the scheduler. Each GPU comes with
    /// whether it works. A slot that goes off sale is first kept from the scheduler, and from kubelet
    /// only when the `asked` slots are all held, since a pod may be on its way to it.
    pub(super) fn offer(
        &mut self,
        now: Monotonic,
        gpus: &[(&str, bool)],
        sells: bool,
        asked: u32,
    ) -> (Vec<Device>, u32) {
        let held: BTreeSet<String> = self.containers().flatten().cloned().collect();
        let taken = slots::taken(self.containers(), self.per_gpu);
        let ids = |gpu| (0..self.per_gpu).map(move |slot| slots::id(gpu, slot));
        let room = |&(gpu, works): &(_, bool)| {
            let free = ids(gpu).filter(|id| works && sells && !held.contains(id)).map(|_| 1).sum();
            self.per_gpu.saturating_sub(taken.get(gpu).copied().unwrap_or(0)).min(free)
        };
        let for_sale = on_sale(&Vec::from_iter(gpus.iter().map(room)), self.per_gpu);
        let (mut devices, mut allocatable) = (Vec::new(), 0);
        self.counted.retain(|_, at| now - *at < SETTLING);
        for (&(gpu, works), mut left) in gpus.iter().zip(for_sale) {
            for id in ids(gpu) {
                let is_held = held.contains(&id);
                let counts = works && (is_held || left > 0);
                left -= u32::from(counts && !is_held);
                allocatable += u32::from(counts);
                let lingers = works && self.counted.contains_key(&id);
                if counts || lingers && asked as usize > held.len() {
                    self.counted.insert(id.clone(), now);
                }
                devices.push(device(id, counts || lingers));
            }
        }
        (devices, allocatable)
    }
}
