//! Finding the values that are out of range.

use std::path::Path;
use std::time::Duration;

use nix::unistd::Group;
use ration_api::Selector;
use ration_policy::{Price, Prices, Reservation};

use super::{Config, Defaults, NodeConfig};
use crate::model::{ErrorKind, Result, check_name};

impl Config {
    /// Each value that is out of range, by its key.
    pub(super) fn mistakes(&self) -> Vec<(String, String)> {
        let NodeConfig { reserved_cores, overcommit, gpu_slots, .. } = self.node;
        let (ms, cores) =
            (Duration::from_millis, self.node.cores.unwrap_or_else(Self::usable_cores));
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
            ("kubernetes.request_factor", outside(self.kubernetes.request_factor, 1.0, 100.0)),
            (
                "kubernetes.dra",
                (self.kubernetes.dra && self.kubernetes.kuscale_manifests)
                    .then(|| "cannot go with kuscale_manifests".to_owned()),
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
            ("ledger.keep", outside(self.ledger.keep, ms(86_400_000), ms(36_500 * 86_400_000))),
            ("prices.cpu", price(self.prices.cpu, 1.0)),
            ("prices.gpu", price(1.0, self.prices.gpu)),
            ("defaults.bank", defaults(Defaults { bank, ..Defaults::default() })),
            ("defaults.tokens", above(self.defaults.tokens, self.allow.tokens, "allow.tokens")),
            (
                "defaults.gpu_memory",
                above(self.defaults.gpu_memory, self.allow.gpu_memory, "allow.gpu_memory"),
            ),
            ("defaults.cpu_floor", defaults(Defaults { cpu_floor, ..Defaults::default() })),
            ("defaults.gpu_floor", defaults(Defaults { gpu_floor, ..Defaults::default() })),
        ];
        let found = found.into_iter().filter_map(|(key, mistake)| Some((key, mistake?)));
        let accounts = self.accounts.iter().flat_map(|(name, account)| {
            let mistakes = account.mistakes(name).into_iter();
            mistakes.map(move |(key, mistake)| (format!("accounts.{name}{key}"), mistake))
        });
        found
            .chain(self.collector.mistakes())
            .chain(self.metrics.mistake(self.kubernetes.enabled))
            .map(|(key, mistake)| (key.to_owned(), mistake))
            .chain(accounts)
            .collect()
    }
}

fn above<T: PartialOrd>(default: Option<T>, most: Option<T>, key: &str) -> Option<String> {
    (default? > most?).then(|| format!("is more than {key}"))
}

fn outside<T: PartialOrd + std::fmt::Debug>(value: T, least: T, most: T) -> Option<String> {
    let within = least <= value && value <= most;
    (!within).then(|| format!("must be from {least:?} to {most:?}, not {value:?}"))
}

pub(crate) fn group_id(name: &str) -> Result<u32> {
    let by_name = Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw());
    by_name
        .or(name.parse().ok())
        .ok_or_else(|| ErrorKind::Invalid.because(format!("there is no group named {name:?}")))
}
