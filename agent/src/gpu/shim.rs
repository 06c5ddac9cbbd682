//! The default GPU backend: the shim, preloaded into the pod's processes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ration_shim_protocol::{Broker, PodChannel, PodSettings};

use super::audit::Audit;
use super::nvml::Watch;
use super::shim_files::ShimSource;
use super::{GpuBackend, GpuTerms, GpuTotals, Limit};
use crate::cgroup::Cgroup;
use crate::error::{ErrorKind, Result};

/// The limit on a GPU that has just been opened, until the next tick, unless savings buy more.
const OPENING_PERCENT: f64 = 10.0;
/// How long limits stay in force after the next tick is due.
const GRACE: Duration = Duration::from_millis(900);

pub(super) struct ShimBackend {
    source: ShimSource,
    channel: PodChannel,
    tick: Arc<Mutex<Duration>>,
    nvml: Option<Watch>,
    audits: BTreeMap<String, Audit>,
    limits: BTreeMap<String, Limit>,
    /// The limit on GPUs that are not open yet: the least, and the present one.
    opening_percent: (f64, f64),
}

/// Serves `source`'s directory to the processes that `admits`.
pub(super) fn serve(
    broker: &Broker,
    source: &ShimSource,
    resting_percent: f64,
    admits: Box<dyn Fn(u32) -> bool + Send>,
) -> Result<PodChannel> {
    let gpus = match &source.grants {
        Some(grants) => ration_shim_protocol::Gpus::Only(
            grants.iter().map(|grant| (grant.gpu.clone(), grant.memory_cap_bytes)).collect(),
        ),
        None => ration_shim_protocol::Gpus::Any { memory_cap: source.memory_cap_bytes },
    };
    let settings = PodSettings {
        dir: source.dir.clone(),
        admits,
        gpus,
        block_on_sync: source.block_on_sync,
        limit: resting_percent.min(OPENING_PERCENT) / 100.0,
        resting: resting_percent / 100.0,
    };
    broker.add_pod(settings).map_err(|error| ErrorKind::Failed.because(error))
}

impl ShimBackend {
    pub(super) fn open(
        broker: &Broker,
        source: &ShimSource,
        cgroup: &Cgroup,
        resting_percent: f64,
        tick: Arc<Mutex<Duration>>,
        nvml: Option<Watch>,
    ) -> Result<Self> {
        let cgroup = cgroup.clone();
        let channel = serve(
            broker,
            source,
            resting_percent,
            Box::new(move |pid| cgroup.pids().contains(&pid)),
        )?;
        source.link_aliases();
        Ok(Self {
            source: source.clone(),
            channel,
            tick,
            nvml,
            audits: BTreeMap::new(),
            limits: BTreeMap::new(),
            opening_percent: [resting_percent.min(OPENING_PERCENT); 2].into(),
        })
    }

    /// Adds what NVML has seen and the shim has not, on GPUs that the shim never opened too.
    fn audit(&mut self, totals: &mut Vec<GpuTotals>) {
        let Some(nvml) = &self.nvml else { return };
        nvml.vouch_for(&self.channel.attached_pids());
        for (id, seen) in nvml.tally() {
            let known = totals.iter().position(|gpu| gpu.id == id);
            let reported = known.map_or(Duration::ZERO, |index| totals[index].used);
            let unreported =
                self.audits.entry(id.clone()).or_default().update(Instant::now(), reported, &seen);
            if known.is_none() && unreported.is_zero() {
                continue;
            }
            let index = known.unwrap_or_else(|| {
                totals.push(GpuTotals {
                    throttled: Some(Duration::ZERO),
                    ..GpuTotals::of(&id, Duration::ZERO)
                });
                totals.len() - 1
            });
            let gpu = &mut totals[index];
            gpu.used += unreported;
            gpu.memory_bytes = gpu.memory_bytes.max(Some(seen.memory_bytes));
        }
    }
}

impl GpuBackend for ShimBackend {
    fn name(&self) -> &'static str {
        "shim"
    }

    fn read(&mut self) -> Result<Vec<GpuTotals>> {
        self.channel.heartbeat(*self.tick.lock() + GRACE);
        let readings = self.channel.read().into_iter().map(|gpu| GpuTotals {
            id: gpu.uuid,
            used: gpu.used,
            // Waiting for another pod's turn to end is unmet demand too.
            throttled: Some(gpu.throttled + gpu.lease_wait),
            memory_bytes: Some(gpu.memory_bytes),
        });
        let mut totals = readings.collect();
        self.audit(&mut totals);
        Ok(totals)
    }

    fn terms(&self, id: &str) -> GpuTerms {
        let grant = self.source.grant(id);
        GpuTerms {
            counts_from_zero: true,
            share: grant.and_then(|grant| grant.share),
            memory_cap_bytes: self.source.memory_cap(id),
            ..GpuTerms::default()
        }
    }

    fn set_limit(&mut self, id: &str, limit: Limit) -> Result<bool> {
        let before = self.limits.get(id).copied();
        if before != Some(limit) {
            self.channel.set_limit(id, limit.percent / 100.0, limit.resting_percent / 100.0);
            self.channel.set_share(id, limit.share_percent / 100.0);
            self.limits.insert(id.to_owned(), limit);
        }
        Ok(before.is_none_or(|before| before.percent.to_bits() != limit.percent.to_bits()))
    }

    fn set_opening_limit(&mut self, percent: f64) {
        let (least, present) = &mut self.opening_percent;
        if std::mem::replace(present, percent.max(*least)).to_bits() != present.to_bits() {
            self.channel.set_opening_limit(*present / 100.0);
        }
    }

    fn is_bypassed(&self) -> bool {
        self.audits
            .iter()
            .any(|(id, audit)| !audit.problems(id, self.source.memory_cap(id)).is_empty())
    }

    fn problems(&self) -> Vec<String> {
        let audits = self.audits.iter();
        let mut problems: Vec<String> =
            audits.flat_map(|(id, audit)| audit.problems(id, self.source.memory_cap(id))).collect();
        if self.channel.version_mismatches() > 0 {
            problems.push(
                "a process has a shim that this agent cannot talk to: restart the pod".to_owned(),
            );
        }
        problems
    }

    fn release(self: Box<Self>) -> Result<()> {
        self.source.unlink_aliases();
        self.channel.release();
        Ok(())
    }
}
