//! The node as a whole: what it sells, and what it reports.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ration_api::NodeView;
use ration_policy::Reservation;
use ration_proto::v1;

use super::Agent;
use crate::error::{ErrorKind, Result};
use crate::record::Record;
use crate::{cgroup, readings};

/// Ended pods are remembered, for accounting, for this long and up to this many.
const ENDED_KEPT: (Duration, usize) = (Duration::from_secs(24 * 3600), 100);

/// What the node has to give out.
#[derive(Clone)]
pub(super) struct Capacity {
    /// In percent of a core.
    pub(super) cpu: f64,
    /// The GPUs, where they are not simply all that NVML lists.
    pub(super) gpus: Option<Vec<String>>,
}

fn booked(records: &[Record]) -> f64 {
    records.iter().fold(0.0, |sum, record| sum + record.booked())
}

fn unix_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

impl Agent {
    pub(super) fn set_cpu(&self, cpu: f64) -> Result<()> {
        let before = std::mem::replace(&mut self.capacity.lock().cpu, cpu);
        if before.to_bits() != cpu.to_bits() {
            self.steering.call(move |engine| engine.set_cpu(cpu))?;
        }
        Ok(())
    }

    /// The GPUs that the node sells. A pod names those that its shim opens, so they add none.
    fn sold_gpus(&self, records: &[Record]) -> BTreeSet<String> {
        let listed = || {
            self.gpus
                .devices()
                .into_iter()
                .filter(|gpu| gpu.healthy && !gpu.mig)
                .map(|gpu| gpu.uuid)
                .collect()
        };
        let own = self.capacity.lock().gpus.clone().unwrap_or_else(listed);
        own.into_iter()
            .chain(records.iter().filter_map(|record| Some(record.gpu.as_ref()?.gpu()?.to_owned())))
            .collect()
    }

    /// The tokens that the node sells, with these pods on it.
    pub(crate) fn tokens(&self, records: &[Record]) -> f64 {
        let gpus = 100.0 * self.sold_gpus(records).len() as f64;
        (self.capacity.lock().cpu * self.prices().cpu().0 + gpus * self.prices().gpu().0)
            * self.config().node.overcommit
    }

    /// Refuses if `records`, among which one pod asks for `asked`, do not fit the node.
    pub(super) fn check_room(&self, records: &[Record], asked: Reservation) -> Result<()> {
        let tokens = self.tokens(records);
        if booked(records) <= tokens + 1e-9 {
            return Ok(());
        }
        let free = (tokens - (booked(records) - asked.get())).max(0.0);
        Err(ErrorKind::Exhausted.because(format!(
            "{asked} tokens do not fit: {free:.0} of this node's {tokens:.0} are free (--force books past them)"
        )))
    }

    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a small count")]
    fn describe_gpus(&self, records: &[Record]) -> Vec<v1::Gpu> {
        let (devices, sold) = (self.gpus.devices(), self.sold_gpus(records));
        let ids: BTreeSet<&String> =
            devices.iter().map(|device| &device.uuid).chain(&sold).collect();
        let describe = |id: &String| {
            let (device, load) =
                (devices.iter().find(|device| device.uuid == *id), self.gpus.load(id));
            let slots = if self.config().kubernetes.sells_slots() && sold.contains(id) {
                self.config().node.gpu_slots
            } else {
                0
            };
            let held: f64 = records
                .iter()
                .filter_map(|record| record.gpu.as_ref()?.shim()?.grant(id)?.share)
                .sum();
            v1::Gpu {
                id: id.clone(),
                healthy: device.is_none_or(|device| device.healthy),
                sold: sold.contains(id),
                usage_percent: load.and_then(|load| load.usage_percent),
                memory_bytes: device.map(|device| device.memory_bytes),
                memory_free_bytes: load.map(|load| load.memory_free_bytes),
                slots,
                free_slots: (f64::from(slots) * (1.0 - held)).round() as u32,
            }
        };
        ids.into_iter().map(describe).collect()
    }

    pub(crate) fn view(&self) -> Result<NodeView> {
        let (records, pods) = self.steering.call(|engine| (engine.records(), engine.snapshot()))?;
        let (memory_bytes, memory_available_bytes) = readings::memory();
        let cpu_percent = self.capacity.lock().cpu;
        let node = v1::Node {
            name: self.node_name.clone(),
            cpu_percent,
            gpus: self.describe_gpus(&records),
            tokens: self.tokens(&records),
            reserved_tokens: booked(&records),
            pods: records.len().try_into().unwrap_or(u32::MAX),
            observe_only: self.config().observe,
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            problems: self.problems.lock().values().cloned().chain(self.guard.problem()).collect(),
            cpu_usage_percent: self.host_cpu.lock().usage_percent(),
            memory_bytes,
            memory_available_bytes,
            stale: false,
            report_age_seconds: 0.0,
            cpu_price: self.prices().cpu().0,
            gpu_price: self.prices().gpu().0,
            spreads_slots: self.config().node.gpu_packing == ration_policy::Packing::Spread,
        };
        let with_memory = |pod: &v1::Pod| v1::Pod {
            memory_bytes: cgroup::working_set(pod.cgroup.as_ref()),
            ..pod.clone()
        };
        self.note_ended(&[]);
        Ok(NodeView {
            node: node.into(),
            pods: pods.iter().map(with_memory).collect(),
            ended: Arc::clone(&self.ended.lock()),
            age: Duration::ZERO,
            stale: false,
        })
    }

    /// Remembers these pods' last totals, and forgets the oldest.
    pub(super) fn note_ended(&self, pods: &[v1::Pod]) {
        let now = unix_now();
        let is_recent =
            |pod: &&v1::Pod| pod.end_time_unix_seconds > Some(now - ENDED_KEPT.0.as_secs_f64());
        let mut ended = self.ended.lock();
        if pods.is_empty() && ended.iter().all(|pod| is_recent(&pod)) {
            return;
        }
        let new = pods.iter().map(|pod| v1::Pod {
            state: "ended".to_owned(),
            end_time_unix_seconds: Some(now),
            ..pod.clone()
        });
        *ended = new.chain(ended.iter().filter(is_recent).cloned()).take(ENDED_KEPT.1).collect();
    }
}
