//! GPU usage and limits, behind one trait.

mod audit;
mod discount;
mod files;
mod gemini;
mod gemini_format;
mod health;
mod nvml;
mod observed;
mod samples;
mod shim;
mod shim_files;
mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::time::Duration;

pub(super) use nvml::Watch;
pub use nvml::{NvmlMeter, describe_gpus};
use ration_policy::Percent;
use ration_shim_protocol::{Broker, BrokerSettings};
pub(crate) use shim_files::{
    LIBRARY, clear_shim, is_in_place, is_installed, is_loadable, link_aliases, make_public_dir,
    sweep_shims,
};
pub use shim_files::{install_file, install_library, preload_in};

use self::files::{ClientDir, FileBackend};
use self::gemini::{GeminiBackend, GeminiFiles, Usage};
use self::nvml::Monitor;
use self::observed::Observed;
use self::shim::ShimBackend;
use crate::model::{
    Cgroup, Device, ErrorKind, GpuLimit, GpuReading, GpuSource, Outsider, Result, ShimSource,
};

/// Meters and limits one pod's GPUs. It is called from the tick, so nothing in it may wait.
pub(crate) trait GpuBackend: Send {
    /// Limits stay in force for `interval`, and a little longer.
    fn read(&mut self, interval: Duration) -> Result<GpuReading>;

    /// Returns whether anything had to be written.
    fn set_limit(&mut self, id: &str, limit: GpuLimit) -> Result<bool>;

    /// Lets the pod use this much of a GPU from when it opens one until the next tick, if it can open any.
    fn set_opening_limit(&mut self, _limit: Percent) {}

    /// Lowers its memory cap on these GPUs alone, if it has a way to.
    fn set_rooms(&mut self, _rooms: BTreeMap<String, u64>) {}

    /// Whether someone else has changed the limit, in which case it is written again.
    fn was_changed(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Lifts the time limit, as the pod leaves Ration. This is not called from the tick.
    fn release(self: Box<Self>) -> Result<()>;
}

/// Writes a limit with no backend open, as the guard does.
pub(super) fn write_once(source: &GpuSource, limit: Percent) -> Result<()> {
    match source {
        GpuSource::Shim(_) => Ok(()),
        GpuSource::Files { gpu, dir, owner } => {
            let mut backend =
                FileBackend::open(gpu, ClientDir::open(dir, *owner)?, source.lowest())?;
            backend.set_limit(gpu, GpuLimit::fixed(limit)).map(drop)
        }
        GpuSource::Gemini { format, file, client, memory_cap_bytes, .. } => {
            gemini::write_once(file, *format, client, limit, *memory_cap_bytes)
        }
    }
}

/// What the node's pods share for their GPUs.
pub(crate) struct Gpus {
    nvml: Monitor,
    gemini_files: GeminiFiles,
    /// Started for the first pod with a shim.
    broker: OnceLock<std::io::Result<Broker>>,
    lease: Duration,
}

impl Gpus {
    pub(crate) fn new(lease: Duration) -> Self {
        let (nvml, gemini_files, broker) = Default::default();
        Self { nvml, gemini_files, broker, lease }
    }

    /// The node's GPUs, in NVML's order. None are known without NVML.
    pub(crate) fn devices(&self) -> Vec<Device> {
        self.nvml.devices().unwrap_or_default()
    }

    /// Has these GPUs, and no others, count as unhealthy because containers cannot be given them.
    pub(crate) fn withhold(&self, uuids: BTreeSet<String>) {
        self.nvml.withhold(uuids);
    }

    /// How busy a GPU is, if NVML knows.
    pub(crate) fn load(&self, uuid: &str) -> Option<nvml::Load> {
        self.nvml.load(uuid)
    }

    /// The processes on GPUs that are in no pod, as of the last second.
    pub(crate) fn outsiders(&self) -> Vec<Outsider> {
        self.nvml.outsiders()
    }

    pub(super) fn watch(&self, cgroup: &Cgroup) -> Watch {
        self.nvml.watch(cgroup)
    }

    fn broker(&self) -> Result<&Broker> {
        let broker =
            self.broker.get_or_init(|| Broker::start(BrokerSettings { lease: self.lease }));
        broker
            .as_ref()
            .map_err(|error| ErrorKind::Failed.because(format!("cannot serve GPU shims: {error}")))
    }

    /// Leaves terms in a directory that no agent serves, which hold any shim that finds them.
    pub(crate) fn post_terms(&self, source: &ShimSource, limit: Percent) -> Result<()> {
        drop(shim::serve(self.broker()?, source, limit, Box::new(|_| false))?);
        let _ = std::fs::remove_file(source.dir.join(ration_shim_protocol::SOCKET_FILE));
        Ok(())
    }

    /// The id of the GPU that a user means by an index or a UUID.
    pub(crate) fn identify(&self, named: &str) -> Result<String> {
        let named = if named.is_empty() { "0" } else { named };
        let inventory: Vec<String> = self.devices().into_iter().map(|device| device.uuid).collect();
        let by_index = named.parse().ok().and_then(|index: usize| inventory.get(index));
        match by_index.or(inventory.iter().find(|uuid| *uuid == named)) {
            Some(uuid) => Ok(uuid.clone()),
            None if inventory.is_empty() => Ok(named.to_owned()),
            None => Err(ErrorKind::NotFound.because(format!(
                "there is no GPU {named:?}: this node has {}",
                inventory.join(", ")
            ))),
        }
    }

    /// Opens a pod's backend, and sets no limit yet. With no source that is NVML, whenever the node comes
    /// to have it. `resting` holds a shim that starts while the agent is away.
    pub(super) fn open(
        &self,
        source: Option<&GpuSource>,
        cgroup: &Cgroup,
        resting: Percent,
    ) -> Result<Box<dyn GpuBackend>> {
        let Some(source) = source else { return Ok(Box::new(Observed(self.nvml.watch(cgroup)))) };
        Ok(match source {
            GpuSource::Shim(source) => {
                let nvml = self.nvml.watch(cgroup);
                Box::new(ShimBackend::open(self.broker()?, source, cgroup, resting, nvml)?)
            }
            GpuSource::Files { gpu, dir, owner } => {
                Box::new(FileBackend::open(gpu, ClientDir::open(dir, *owner)?, source.lowest())?)
            }
            GpuSource::Gemini { gpu, format, file, client, memory_cap_bytes, usage_dir } => {
                let usage = match usage_dir {
                    Some(dir) => Usage::Directory(ClientDir::open(dir, None)?),
                    None => Usage::Nvml(self.nvml.must_watch(cgroup)?),
                };
                let devices = self.devices();
                let whole =
                    devices.iter().find(|device| device.uuid == *gpu).map(|gpu| gpu.memory_bytes);
                let file = self.gemini_files.open(file, *format)?;
                Box::new(GeminiBackend::new(gpu, file, client, *memory_cap_bytes, whole, usage))
            }
        })
    }
}

/// A limit in the thousandths of a GPU that both KuScale and Gemini can express.
#[allow(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "saturates, then is clamped"
)]
fn thousandths(Percent(percent): Percent) -> u32 {
    ((percent * 10.0 + 1e-6) as u32).clamp(1, 1000)
}
