//! The agent's settings. `example.toml` describes each.

mod sources;

use std::path::{Path, PathBuf};
use std::time::Duration;

use ration_api::Selector;
use ration_policy::{Bounds, Packing, Percent, PolicyKind, Price, Prices, Reservation, Terms};
use serde::Deserialize;

use crate::admission::check_name;
use crate::error::Result;
use crate::socket::group_id;
use crate::{kubernetes, metrics, uplink};

/// Where the agent listens unless told otherwise.
pub const DEFAULT_SOCKET: &str = "/run/ration/agent.sock";

/// A settings file with every default and a comment on each.
pub const EXAMPLE_CONFIG: &str = include_str!("example.toml");

/// The agent's settings.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "crate::time::deserialize")]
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
    pub(crate) shim: ShimConfig,
    pub(crate) kubernetes: kubernetes::Settings,
    pub(crate) collector: uplink::Settings,
    pub(crate) metrics: metrics::Settings,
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
    #[serde(deserialize_with = "crate::time::deserialize")]
    bank: Duration,
    cpu_floor: f64,
    gpu_floor: f64,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Allow {
    pub(crate) kuscale: bool,
    pub(crate) full_queue: bool,
    pub(crate) pause: bool,
    #[serde(deserialize_with = "crate::time::deserialize")]
    pub(crate) bank: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ShimConfig {
    pub(crate) install_dir: Option<PathBuf>,
    pub(crate) block_on_sync: bool,
    #[serde(deserialize_with = "crate::time::deserialize")]
    pub(crate) lease: Duration,
}

impl Default for Allow {
    fn default() -> Self {
        Self { kuscale: false, full_queue: false, pause: true, bank: None }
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
            shim: ShimConfig::default(),
            kubernetes: kubernetes::Settings::default(),
            collector: uplink::Settings::default(),
            metrics: metrics::Settings::default(),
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
            gpu_packing: Packing::Pack,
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
        }
    }
}

impl Defaults {
    pub(crate) fn terms(&self, reservation: Reservation) -> Terms {
        Terms {
            policy: self.policy,
            bank: self.bank,
            cpu: Bounds { floor: Percent(self.cpu_floor), ceiling: None },
            gpu: Bounds { floor: Percent(self.gpu_floor), ceiling: None },
            ..Terms::new(reservation)
        }
    }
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
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        sources::combine(&file, &text.unwrap_or_default(), variable, flags)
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
        next.prices = new.prices.clone();
        next.shim.block_on_sync = new.shim.block_on_sync;
        let left = [
            ("socket", next.socket != new.socket),
            ("socket_group", next.socket_group != new.socket_group),
            ("state_dir", next.state_dir != new.state_dir),
            ("observe", next.observe != new.observe),
            ("recordings", next.recordings != new.recordings),
            ("node.name", next.node.name != new.node.name),
            ("node.gpu_slots", next.node.gpu_slots != new.node.gpu_slots),
            ("shim", next.shim != new.shim),
            ("kubernetes", next.kubernetes != new.kubernetes),
            ("collector", next.collector != new.collector),
            ("metrics", next.metrics != new.metrics),
        ];
        (next, left.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect())
    }

    /// Each value that is out of range, by its key.
    fn mistakes(&self) -> Vec<(&'static str, String)> {
        let NodeConfig { reserved_cores, overcommit, gpu_slots, .. } = self.node;
        let (ms, cores) = (Duration::from_millis, self.cores());
        let price =
            |cpu, gpu| Prices::new(Price(cpu), Price(gpu)).err().map(|error| error.to_string());
        let defaults = |defaults: Defaults| {
            let checked = Reservation::try_from(1.0).and_then(|any| defaults.terms(any).check());
            checked.err().map(|error| error.to_string())
        };
        let Defaults { bank, cpu_floor, gpu_floor, .. } = self.defaults;
        let too_many = !(0.0..cores).contains(&reserved_cores) && cores >= 0.1;
        let name = self.node.name.as_ref();
        let empty =
            |path: &Path| path.as_os_str().is_empty().then(|| "must not be empty".to_owned());
        let found = [
            ("socket", empty(&self.socket)),
            ("state_dir", empty(&self.state_dir)),
            (
                "socket_group",
                self.socket_group
                    .as_deref()
                    .and_then(|name| group_id(name).err())
                    .map(|why| why.to_string()),
            ),
            (
                "kubernetes.observe_selector",
                Selector::parse(&self.kubernetes.observe_selector).err(),
            ),
            ("interval", outside(self.interval, ms(10), ms(10_000))),
            (
                "node.name",
                name.and_then(|name| check_name("it", name, 253, "._-").err())
                    .map(|why| why.to_string()),
            ),
            ("node.cores", outside(cores, 0.1, 10_000.0)),
            (
                "node.reserved_cores",
                too_many.then(|| {
                    format!("must be from 0 to less than the node's {cores}, not {reserved_cores}")
                }),
            ),
            ("node.overcommit", outside(overcommit, 0.01, 100.0)),
            ("node.gpu_slots", outside(gpu_slots, 1, 100)),
            ("shim.lease", outside(self.shim.lease, ms(1), ms(1000))),
            ("prices.cpu", price(self.prices.cpu, 1.0)),
            ("prices.gpu", price(1.0, self.prices.gpu)),
            ("defaults.bank", defaults(Defaults { bank, ..Defaults::default() })),
            ("defaults.cpu_floor", defaults(Defaults { cpu_floor, ..Defaults::default() })),
            ("defaults.gpu_floor", defaults(Defaults { gpu_floor, ..Defaults::default() })),
        ];
        let found = found.into_iter().filter_map(|(key, mistake)| Some((key, mistake?)));
        found
            .chain(self.collector.mistakes())
            .chain(self.metrics.mistake(self.kubernetes.enabled))
            .collect()
    }

    pub(crate) fn prices(&self) -> Result<Prices> {
        Ok(Prices::new(Price(self.prices.cpu), Price(self.prices.gpu))?)
    }

    /// Where the shim and the pods' directories are.
    pub(crate) fn shim_dir(&self) -> PathBuf {
        let dir = self.shim.install_dir.clone().unwrap_or_else(|| self.state_dir.join("shim"));
        std::path::absolute(&dir).unwrap_or(dir)
    }

    /// The CPU to give out, in percent of a core.
    pub(crate) fn cpu(&self, allocatable_cores: Option<f64>) -> f64 {
        let cores = self.node.cores.or(allocatable_cores).unwrap_or_else(|| self.cores());
        100.0 * (cores - self.node.reserved_cores).max(0.0)
    }

    /// Counted from the affinity mask: the agent's own quota says nothing about the node.
    fn cores(&self) -> f64 {
        self.node.cores.unwrap_or_else(|| {
            let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::this()).map(|set| {
                (0..nix::sched::CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).count()
            });
            allowed.map_or(crate::cgroup::host_cores(), |count| count as f64)
        })
    }
}

fn outside<T: PartialOrd + std::fmt::Debug>(value: T, least: T, most: T) -> Option<String> {
    let within = least <= value && value <= most;
    (!within).then(|| format!("must be from {least:?} to {most:?}, not {value:?}"))
}
