//! The agent's settings. `example.toml` describes each.

mod accounts;
mod checks;
mod kubernetes;
mod network;
mod sources;
mod terms;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::{Pid, SysconfVar, sysconf};
use ration_policy::{Bounds, Packing, Percent, PolicyKind, Price, Prices, Reservation, Terms};
use serde::Deserialize;

use self::accounts::AccountConfig;
pub(crate) use self::accounts::user_id;
pub(crate) use self::checks::group_id;
pub(crate) use self::kubernetes::{Injection, KubernetesConfig};
pub(crate) use self::network::{CollectorConfig, MetricsConfig};
pub(crate) use self::terms::AskedTerms;
pub use self::values::parse_size;
use self::values::{size, time};
use crate::model::{ErrorKind, Result};

/// Where the agent listens unless told otherwise.
pub const DEFAULT_SOCKET: &str = "/run/ration/agent.sock";

/// A settings file with every default and a comment on each.
pub const EXAMPLE_CONFIG: &str = include_str!("example.toml");

/// The agent's settings.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "time")]
    pub(crate) interval: Duration,
    /// Where the API is served.
    pub socket: PathBuf,
    pub(crate) socket_group: Option<String>,
    /// Where the state file is kept.
    pub state_dir: PathBuf,
    /// Whether to write no limits.
    pub observe: bool,
    pub(crate) recordings: usize,
    pub(crate) node: NodeConfig,
    prices: PriceConfig,
    pub(crate) defaults: Defaults,
    pub(crate) allow: Allow,
    accounts: BTreeMap<String, AccountConfig>,
    pub(crate) ledger: LedgerConfig,
    pub(crate) shim: ShimConfig,
    pub(crate) kubernetes: KubernetesConfig,
    pub(crate) collector: CollectorConfig,
    pub(crate) metrics: MetricsConfig,
    #[serde(skip)]
    pub(crate) is_stand_in: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NodeConfig {
    pub(crate) name: Option<String>,
    cores: Option<f64>,
    reserved_cores: f64,
    pub(crate) overcommit: f64,
    pub(crate) gpu_slots: u32,
    pub(crate) gpu_packing: Packing,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PriceConfig {
    cpu: f64,
    gpu: f64,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Defaults {
    policy: PolicyKind,
    #[serde(deserialize_with = "time")]
    pub(crate) bank: Duration,
    cpu_floor: f64,
    gpu_floor: f64,
    borrow: bool,
    pub(crate) tokens: Option<Reservation>,
    #[serde(deserialize_with = "size")]
    gpu_memory: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Allow {
    pub(crate) kuscale: bool,
    pub(crate) full_queue: bool,
    pub(crate) pause: bool,
    #[serde(deserialize_with = "time")]
    pub(crate) bank: Option<Duration>,
    borrow: bool,
    #[serde(deserialize_with = "time")]
    pub(crate) until_ready: Duration,
    pub(crate) no_shim: bool,
    pub(crate) others_pods: bool,
    tokens: Option<Reservation>,
    #[serde(deserialize_with = "size")]
    gpu_memory: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LedgerConfig {
    #[serde(deserialize_with = "time")]
    pub(crate) keep: Duration,
    /// In bytes.
    #[serde(deserialize_with = "size")]
    pub(crate) size: u64,
}

impl Default for LedgerConfig {
    fn default() -> Self {
        Self { keep: Duration::from_secs(400 * 86_400), size: 1 << 30 }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ShimConfig {
    pub(crate) install_dir: Option<PathBuf>,
    pub(crate) block_on_sync: bool,
    #[serde(deserialize_with = "time")]
    pub(crate) lease: Duration,
}

impl Default for Allow {
    fn default() -> Self {
        let (kuscale, full_queue, bank, borrow, others_pods, tokens, gpu_memory) =
            Default::default();
        let (pause, no_shim, until_ready) = (true, true, Duration::from_secs(300));
        Self {
            kuscale,
            full_queue,
            pause,
            bank,
            borrow,
            until_ready,
            no_shim,
            others_pods,
            tokens,
            gpu_memory,
        }
    }
}

impl Default for ShimConfig {
    fn default() -> Self {
        Self {
            install_dir: None,
            block_on_sync: false,
            lease: ration_shim_protocol::BrokerSettings::default().lease,
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            interval: Duration::from_millis(100),
            socket: DEFAULT_SOCKET.into(),
            socket_group: None,
            state_dir: "/var/lib/ration".into(),
            observe: false,
            recordings: 256,
            node: NodeConfig::default(),
            prices: PriceConfig::default(),
            defaults: Defaults::default(),
            allow: Allow::default(),
            accounts: BTreeMap::new(),
            ledger: LedgerConfig::default(),
            shim: ShimConfig::default(),
            kubernetes: KubernetesConfig::default(),
            collector: CollectorConfig::default(),
            metrics: MetricsConfig::default(),
            is_stand_in: false,
        }
    }
}

impl Default for NodeConfig {
    fn default() -> Self {
        Self {
            name: None,
            cores: None,
            reserved_cores: 0.0,
            overcommit: 1.0,
            gpu_slots: 8,
            gpu_packing: Packing::Balanced,
        }
    }
}

impl Default for PriceConfig {
    fn default() -> Self {
        Self { cpu: Prices::default().cpu().0, gpu: Prices::default().gpu().0 }
    }
}

impl Default for Defaults {
    fn default() -> Self {
        let floor = Bounds::default().floor.0;
        Self {
            policy: PolicyKind::default(),
            bank: Terms::BANK,
            cpu_floor: floor,
            gpu_floor: floor,
            borrow: false,
            tokens: None,
            gpu_memory: None,
        }
    }
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}

impl Config {
    /// The settings in a file, under those of the environment, under what `flags` sets. Or else a line
    /// for each mistake.
    pub fn load(
        path: Option<&Path>,
        flags: impl FnOnce(&mut Self),
    ) -> std::result::Result<Self, Vec<String>> {
        let text = path.map(sources::read).transpose().map_err(|why| vec![why])?;
        let file = path.map(|path| path.display().to_string()).unwrap_or_default();
        sources::combine(&file, &text.unwrap_or_default(), variable, flags)
    }

    /// Where an agent with these settings listens and keeps its state, whatever mistakes the rest have.
    pub fn places(path: Option<&Path>) -> [PathBuf; 2] {
        let text = path.and_then(|path| sources::read(path).ok()).unwrap_or_default();
        let config = sources::salvage(&text, variable);
        [config.socket, config.state_dir]
    }

    /// For standing in for an agent whose settings are not known, and dropping nothing that it would keep.
    pub(crate) fn stand_in(state_dir: &Path) -> Self {
        let ledger = LedgerConfig { keep: Duration::MAX, size: u64::MAX };
        Self { state_dir: state_dir.to_owned(), ledger, is_stand_in: true, ..Self::default() }
    }

    /// Reports to these collectors instead of those in the file.
    pub fn set_collectors(&mut self, urls: Vec<String>) {
        self.collector.urls = urls;
    }

    /// These settings with those of `new` that a running agent can take, and the others that differ.
    pub(crate) fn reloaded(&self, new: &Self) -> (Self, Vec<&'static str>) {
        let mut next = self.clone();
        (next.interval, next.defaults, next.allow) =
            (new.interval, new.defaults.clone(), new.allow.clone());
        next.node = NodeConfig { name: next.node.name, gpu_slots: next.node.gpu_slots, ..new.node };
        (next.prices, next.accounts) = (new.prices.clone(), new.accounts.clone());
        next.shim.block_on_sync = new.shim.block_on_sync;
        let left = [
            ("socket", next.socket != new.socket),
            ("socket_group", next.socket_group != new.socket_group),
            ("state_dir", next.state_dir != new.state_dir),
            ("observe", next.observe != new.observe),
            ("recordings", next.recordings != new.recordings),
            ("node.name", next.node.name != new.node.name),
            ("node.gpu_slots", next.node.gpu_slots != new.node.gpu_slots),
            ("ledger", next.ledger != new.ledger),
            ("shim", next.shim != new.shim),
            ("kubernetes", next.kubernetes != new.kubernetes),
            ("collector", next.collector != new.collector),
            ("metrics", next.metrics != new.metrics),
        ];
        (next, left.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect())
    }

    /// They were checked when they were loaded.
    pub(crate) fn prices(&self) -> Prices {
        Prices::new(Price(self.prices.cpu), Price(self.prices.gpu)).unwrap_or_default()
    }

    pub(crate) fn node_name(&self) -> Result<String> {
        match self.node.name.clone() {
            Some(name) => Ok(name),
            None if self.kubernetes.enabled => {
                Err(ErrorKind::Invalid.because("kubernetes.enabled needs node.name"))
            }
            None => {
                Ok(nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned())
            }
        }
    }

    /// Where the shim and the pods' directories are.
    pub(crate) fn shim_dir(&self) -> PathBuf {
        let dir = self.shim.install_dir.clone().unwrap_or_else(|| self.state_dir.join("shim"));
        std::path::absolute(&dir).unwrap_or(dir)
    }

    /// The CPU to give out, on a node that is found to have these `cores`.
    pub(crate) fn cpu(&self, cores: f64) -> Percent {
        Percent::WHOLE * (self.node.cores.unwrap_or(cores) - self.node.reserved_cores).max(0.0)
    }

    /// Counted from the affinity mask: the agent's own quota says nothing about the node.
    pub(crate) fn usable_cores() -> f64 {
        let count =
            |set: CpuSet| (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).count();
        let all = || sysconf(SysconfVar::_NPROCESSORS_CONF).ok().flatten().unwrap_or(1) as f64;
        sched_getaffinity(Pid::this()).map_or_else(|_| all(), |set| count(set) as f64)
    }
}
