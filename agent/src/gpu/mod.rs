//! GPU usage and limits, behind one trait.

mod audit;
mod files;
mod gemini;
mod gemini_format;
mod nvml;
mod observed;
mod shim;
mod shim_files;
mod tally;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use nvml::Device;
pub use nvml::describe_gpus;
use parking_lot::Mutex;
use ration_shim_protocol::{Broker, BrokerSettings};
use serde::{Deserialize, Serialize};
pub(crate) use shim_files::{Grant, LIBRARY, ShimSource, install_library, make_public_dir};
pub use shim_files::{install_file, loadable_temp_dir};

use self::files::{ClientDir, FileBackend};
use self::gemini::{GeminiBackend, GeminiFiles, Usage};
pub(crate) use self::gemini_format::Format;
use self::nvml::Monitor;
use self::observed::Observed;
use self::shim::ShimBackend;
use crate::cgroup::Cgroup;
use crate::config::Config;
use crate::error::{ErrorKind, Result};

/// A pod's running totals on one GPU.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct GpuTotals {
    pub(crate) id: String,
    pub(crate) used: Duration,
    pub(crate) throttled: Option<Duration>,
    pub(crate) memory_bytes: Option<u64>,
}

impl GpuTotals {
    fn of(id: &str, used: Duration) -> Self {
        Self { id: id.to_owned(), used, throttled: None, memory_bytes: None }
    }
}

/// What a backend can do on one GPU.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct GpuTerms {
    pub(crate) enforced: bool,
    /// The lowest limit that can be enforced.
    pub(crate) lowest_percent: f64,
    /// Whether the totals began when the backend was opened, so that the first reading is use too.
    pub(crate) counts_from_zero: bool,
    /// How late the totals may show use.
    pub(crate) lag: Duration,
    /// The fraction of the GPU's slots that the pod holds, if it has slots.
    pub(crate) share: Option<f64>,
    pub(crate) memory_cap_bytes: Option<u64>,
}

impl Default for GpuTerms {
    fn default() -> Self {
        Self {
            enforced: true,
            lowest_percent: 0.1,
            counts_from_zero: false,
            lag: Duration::ZERO,
            share: None,
            memory_cap_bytes: None,
        }
    }
}

/// A time limit on one GPU.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Limit {
    pub(crate) percent: f64,
    /// What to fall back to if the agent falls silent, for a backend that can.
    pub(crate) resting_percent: f64,
    /// What the pod is sure of. It seldom changes.
    pub(crate) guaranteed_percent: f64,
    /// What is set aside for it at present, which follows its use.
    pub(crate) share_percent: f64,
}

impl Limit {
    /// A limit that is all the pod's own, and stays if the agent falls silent.
    pub(crate) fn fixed(percent: f64) -> Self {
        Self {
            percent,
            resting_percent: percent,
            guaranteed_percent: percent,
            share_percent: percent,
        }
    }
}

/// Meters and limits one pod's GPUs. It is called from the tick, so nothing in it may wait.
pub(crate) trait GpuBackend: Send {
    /// The name under which the API shows this backend.
    fn name(&self) -> &'static str;

    /// The GPUs that the pod has now. It has a limit on each from the first time that it is listed.
    fn read(&mut self) -> Result<Vec<GpuTotals>>;

    fn terms(&self, id: &str) -> GpuTerms;

    /// Returns whether anything had to be written.
    fn set_limit(&mut self, id: &str, limit: Limit) -> Result<bool>;

    /// Lets the pod use this much of a GPU from when it opens one until the next tick, if it can open any.
    fn set_opening_limit(&mut self, _percent: f64) {}

    /// Whether someone else has changed the limit, in which case it is written again.
    fn was_changed(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Whether the pod uses a GPU in a way that this backend does not meter.
    fn is_bypassed(&self) -> bool {
        false
    }

    /// What is wrong beyond a failed read or write.
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }

    /// Lifts the time limit, as the pod leaves Ration. This is not called from the tick.
    fn release(self: Box<Self>) -> Result<()>;
}

/// Where a pod's GPU is metered and limited.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "backend", rename_all = "lowercase")]
pub(crate) enum GpuSource {
    /// The shim, inside the pod's processes.
    Shim(ShimSource),
    /// A client's directory in KuScale's layout.
    Files {
        gpu: String,
        dir: PathBuf,
        /// The user who must own the files, unless an operator named them.
        owner: Option<u32>,
    },
    /// A client in a Gemini scheduler's file.
    Gemini {
        gpu: String,
        format: Format,
        file: PathBuf,
        client: String,
        memory_cap_bytes: Option<u64>,
        /// A directory with `total_runtime`. Without one, usage comes from NVML.
        usage_dir: Option<PathBuf>,
    },
}

impl GpuSource {
    /// The GPU, if it is fixed in advance.
    pub(crate) fn gpu(&self) -> Option<&str> {
        match self {
            Self::Files { gpu, .. } | Self::Gemini { gpu, .. } => Some(gpu),
            Self::Shim(_) => None,
        }
    }

    pub(crate) fn shim(&self) -> Option<&ShimSource> {
        if let Self::Shim(source) = self { Some(source) } else { None }
    }

    /// The limit that the pod cannot go below, where that is worth a thought.
    pub(crate) fn lowest_percent(&self) -> f64 {
        match self {
            Self::Files { dir, .. } if dir.starts_with(files::MODULE_ROOT) => {
                files::MODULE_LOWEST_PERCENT
            }
            _ => 0.0,
        }
    }

    /// Whether its usage counter goes on while no agent runs.
    pub(crate) fn counts_by_itself(&self) -> bool {
        matches!(self, Self::Files { .. } | Self::Gemini { usage_dir: Some(_), .. })
    }

    /// Writes a limit with no backend open, as the guard does.
    pub(crate) fn write_once(&self, percent: f64) -> Result<()> {
        match self {
            Self::Shim(_) => Ok(()),
            Self::Files { gpu, dir, owner } => {
                let mut backend = FileBackend::open(gpu, ClientDir::open(dir, *owner)?)?;
                backend.set_limit(gpu, Limit::fixed(percent)).map(drop)
            }
            Self::Gemini { format, file, client, memory_cap_bytes, .. } => {
                gemini::write_once(file, *format, client, percent, *memory_cap_bytes)
            }
        }
    }

    /// Whether both would write the same limit.
    pub(crate) fn collides_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Files { dir, .. }, Self::Files { dir: other, .. }) => dir == other,
            (Self::Gemini { file, client, .. }, Self::Gemini { file: f, client: c, .. }) => {
                (file, client) == (f, c)
            }
            _ => false,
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
    /// The time between ticks, which a reload can change.
    tick: Arc<Mutex<Duration>>,
}

impl Gpus {
    pub(crate) fn new(config: &Config) -> Self {
        let (nvml, gemini_files, broker) = Default::default();
        Self {
            nvml,
            gemini_files,
            broker,
            lease: config.shim.lease,
            tick: Arc::new(config.interval.into()),
        }
    }

    pub(crate) fn set_tick(&self, tick: Duration) {
        *self.tick.lock() = tick;
    }

    /// The node's GPUs, in NVML's order. None are known without NVML.
    pub(crate) fn devices(&self) -> Vec<Device> {
        self.nvml.devices().unwrap_or_default()
    }

    /// How busy a GPU is, if NVML knows.
    pub(crate) fn load(&self, uuid: &str) -> Option<nvml::Load> {
        self.nvml.load(uuid)
    }

    fn broker(&self) -> Result<&Broker> {
        let broker =
            self.broker.get_or_init(|| Broker::start(BrokerSettings { lease: self.lease }));
        broker
            .as_ref()
            .map_err(|error| ErrorKind::Failed.because(format!("cannot serve GPU shims: {error}")))
    }

    /// Leaves terms in a directory that no agent serves, which hold any shim that finds them.
    pub(crate) fn post_terms(&self, source: &ShimSource, percent: f64) -> Result<()> {
        drop(shim::serve(self.broker()?, source, percent, Box::new(|_| false))?);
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

    /// Opens a pod's backend, and sets no limit yet. With no source, that is NVML if the node has it.
    /// `resting_percent` holds a shim that starts while the agent is away.
    pub(crate) fn open(
        &self,
        source: Option<&GpuSource>,
        cgroup: &Cgroup,
        resting_percent: f64,
    ) -> Result<Option<Box<dyn GpuBackend>>> {
        let Some(source) = source else {
            return Ok(self.nvml.watch(cgroup).ok().map(|watch| Box::new(Observed(watch)) as _));
        };
        Ok(Some(match source {
            GpuSource::Shim(source) => {
                let nvml = self.nvml.watch(cgroup).ok();
                Box::new(ShimBackend::open(
                    self.broker()?,
                    source,
                    cgroup,
                    resting_percent,
                    Arc::clone(&self.tick),
                    nvml,
                )?)
            }
            GpuSource::Files { gpu, dir, owner } => {
                Box::new(FileBackend::open(gpu, ClientDir::open(dir, *owner)?)?)
            }
            GpuSource::Gemini { gpu, format, file, client, memory_cap_bytes, usage_dir } => {
                let usage = match usage_dir {
                    Some(dir) => Usage::Directory(ClientDir::open(dir, None)?),
                    None => Usage::Nvml(self.nvml.watch(cgroup)?),
                };
                let devices = self.devices();
                let whole =
                    devices.iter().find(|device| device.uuid == *gpu).map(|gpu| gpu.memory_bytes);
                let file = self.gemini_files.open(file, *format)?;
                Box::new(GeminiBackend::new(gpu, file, client, *memory_cap_bytes, whole, usage))
            }
        }))
    }
}

/// A limit in the thousandths of a GPU that both KuScale and Gemini can express.
#[allow(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "saturates, then is clamped"
)]
fn thousandths(percent: f64) -> u32 {
    ((percent * 10.0 + 1e-6) as u32).clamp(1, 1000)
}
