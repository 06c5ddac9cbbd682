//! The default GPU backend: the shim, preloaded into the pod's processes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ration_policy::Percent;
use ration_shim_protocol::{Broker, PodChannel, PodSettings};

use super::GpuBackend;
use super::audit::Audit;
use super::discount::Discount;
use super::nvml::Watch;
use super::shim_files::{link_aliases, unlink_aliases};
use crate::host::cgroup::pids;
use crate::model::{
    Cgroup, ErrorKind, GpuLimit, GpuReading, GpuTerms, GpuTotals, Problem, Result, ShimSource,
};

/// The limit on a GPU that has just been opened, until the next tick, unless the pod's tokens buy more.
const OPENING: Percent = Percent(10.0);
/// How long limits stay in force after the next tick is due.
const GRACE: Duration = Duration::from_millis(900);

pub(super) struct ShimBackend {
    source: ShimSource,
    channel: PodChannel,
    nvml: Watch,
    audits: BTreeMap<String, (Audit, Discount)>,
    /// Each with the discount's scale when it was set.
    limits: BTreeMap<String, (GpuLimit, f64)>,
    /// The limit on GPUs that are not open yet: the least, and the present one.
    opening: [Percent; 2],
    /// The GPUs on which its memory cap may be lower than its own.
    rooms: BTreeMap<String, u64>,
}

/// Serves `source`'s directory to the processes that `admits`.
pub(super) fn serve(
    broker: &Broker,
    source: &ShimSource,
    resting: Percent,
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
        limit: resting.min(OPENING) / Percent::WHOLE,
        resting: resting / Percent::WHOLE,
    };
    broker.add_pod(settings).map_err(|error| ErrorKind::Failed.because(error))
}

impl ShimBackend {
    pub(super) fn open(
        broker: &Broker,
        source: &ShimSource,
        cgroup: &Cgroup,
        resting: Percent,
        nvml: Watch,
    ) -> Result<Self> {
        let cgroup = cgroup.clone();
        let channel =
            serve(broker, source, resting, Box::new(move |pid| pids(&cgroup).contains(&pid)))?;
        link_aliases(source);
        let (audits, limits, rooms) = Default::default();
        Ok(Self {
            source: source.clone(),
            channel,
            nvml,
            audits,
            limits,
            rooms,
            opening: [resting.min(OPENING); 2],
        })
    }

    fn unused(&self, id: String) -> GpuTotals {
        let memory_cap_bytes = self.source.memory_cap(&id);
        let terms = GpuTerms { counts_from_zero: true, memory_cap_bytes, ..GpuTerms::default() };
        GpuTotals { id, throttled: Some(Duration::ZERO), terms, ..GpuTotals::default() }
    }

    /// Adds what NVML has seen and the shim has not, on GPUs that the shim never opened too, and takes off
    /// what was outside work.
    fn audit(&mut self, GpuReading { gpus, problems }: &mut GpuReading) {
        self.nvml.vouch_for(&self.channel.take_recent_pids());
        self.nvml.inform(&self.channel);
        for (id, seen) in self.nvml.tally() {
            let known = gpus.iter().position(|gpu| gpu.id == id);
            let reported = known.map_or(Duration::ZERO, |index| gpus[index].used);
            let (audit, discount) = self.audits.entry(id.clone()).or_default();
            let unreported = audit.update(Instant::now(), reported, &seen);
            let forgiven = discount.update(Instant::now(), reported, &seen);
            problems.extend(audit.findings(&id, self.source.memory_cap(&id)).map(Problem::Bypass));
            if known.is_none() && unreported.is_zero() {
                continue;
            }
            let index = known.unwrap_or(gpus.len());
            gpus.extend(known.is_none().then(|| self.unused(id)));
            gpus[index].used = (gpus[index].used + unreported).saturating_sub(forgiven);
            gpus[index].memory_bytes = gpus[index].memory_bytes.max(Some(seen.memory_bytes));
        }
    }
}

impl GpuBackend for ShimBackend {
    fn read(&mut self, interval: Duration) -> Result<GpuReading> {
        self.channel.heartbeat(interval + GRACE);
        let gpus = self.channel.read().into_iter().map(|gpu| GpuTotals {
            used: gpu.used,
            // Waiting for another pod's turn to end is unmet demand too.
            throttled: Some(gpu.throttled + gpu.lease_wait),
            memory_bytes: Some(gpu.memory_bytes),
            earlier: gpu.earlier,
            lifetime: Some(gpu.used.saturating_add(gpu.earlier)),
            ..self.unused(gpu.uuid)
        });
        let mut reading = GpuReading { gpus: gpus.collect(), problems: Vec::new() };
        self.audit(&mut reading);
        let is_lower =
            |gpu: &GpuTotals, room: &u64| gpu.terms.memory_cap_bytes.is_none_or(|own| *room < own);
        let rooms = reading
            .gpus
            .iter()
            .filter_map(|gpu| self.rooms.get(&gpu.id).filter(|it| is_lower(gpu, it)));
        reading.problems.extend(rooms.copied().min().map(Problem::Crowded));
        reading
            .problems
            .extend((self.channel.version_mismatches() > 0).then_some(Problem::ForeignShim));
        Ok(reading)
    }

    fn set_limit(&mut self, id: &str, new: GpuLimit) -> Result<bool> {
        let before = self.limits.get(id).copied();
        let scale = self.audits.get(id).map_or(1.0, |(_, discount)| discount.scale());
        if before != Some((new, scale)) {
            // The shim's bucket is drained by its own account.
            let [limit, share] = [new.limit, new.share].map(|it| it / Percent::WHOLE / scale);
            self.channel.set_borrows(id, new.is_lent);
            self.channel.set_limit(id, limit, new.resting / Percent::WHOLE);
            self.channel.set_share(id, share);
            self.limits.insert(id.to_owned(), (new, scale));
        }
        Ok(before.is_none_or(|(before, _)| before.limit != new.limit))
    }

    fn set_rooms(&mut self, rooms: BTreeMap<String, u64>) {
        let before = std::mem::replace(&mut self.rooms, rooms);
        for id in before.keys().chain(self.rooms.keys()) {
            let caps = self.source.memory_cap(id).into_iter().chain(self.rooms.get(id).copied());
            self.channel.set_memory_cap(id, caps.min());
        }
    }

    fn set_opening_limit(&mut self, limit: Percent) {
        let [least, present] = &mut self.opening;
        if std::mem::replace(present, limit.max(*least)) != *present {
            self.channel.set_opening_limit(*present / Percent::WHOLE);
        }
    }

    fn release(self: Box<Self>) -> Result<()> {
        unlink_aliases(&self.source);
        self.channel.release();
        Ok(())
    }
}
