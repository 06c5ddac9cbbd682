//! The `[accounts.NAME]` settings: whose jobs share a budget.

use std::time::Duration;

use nix::unistd::User as Passwd;
use ration_policy::{Reservation, Terms};
use serde::Deserialize;

use super::Config;
use super::checks::group_id;
use super::values::{name, names, size, time};
use crate::model::{ErrorKind, Result, User, check_name};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AccountConfig {
    tokens: Option<Reservation>,
    #[serde(deserialize_with = "names")]
    users: Vec<String>,
    #[serde(deserialize_with = "name")]
    group: Option<String>,
    per_user: bool,
    pub(crate) login: bool,
    #[serde(deserialize_with = "time")]
    bank: Option<Duration>,
    #[serde(deserialize_with = "size")]
    pub(crate) gpu_memory: Option<u64>,
    #[serde(deserialize_with = "size")]
    pub(crate) max_gpu_memory: Option<u64>,
    pub(crate) max_gpus: Option<u32>,
}

/// A user's number, by their name or that number.
pub(crate) fn user_id(name: &str) -> Result<u32> {
    let by_name = Passwd::from_name(name).ok().flatten().map(|user| user.uid.as_raw());
    let unknown = || ErrorKind::Invalid.because(format!("there is no user named {name:?}"));
    by_name.or(name.parse().ok()).ok_or_else(unknown)
}

impl AccountConfig {
    fn names(&self, user: &User) -> bool {
        self.users.iter().any(|name| *name == user.name || user_id(name) == Ok(user.uid))
    }

    fn takes_in(&self, groups: &[u32]) -> bool {
        self.group
            .as_deref()
            .is_some_and(|name| group_id(name).is_ok_and(|id| groups.contains(&id)))
    }

    /// Each mistake, by its key within the account.
    pub(super) fn mistakes(&self, name: &str) -> Vec<(&'static str, String)> {
        let why = |error: crate::Error| error.to_string();
        let is_for_nobody = self.users.is_empty() && self.group.is_none();
        let bank = self.tokens.zip(self.bank).map(|(it, bank)| Terms { bank, ..Terms::new(it) });
        let is_too_much =
            self.gpu_memory.zip(self.max_gpu_memory).is_some_and(|(it, most)| it > most);
        let found = [
            ("", check_name("an account's name", name, 64, "._-").err().map(why)),
            ("", self.tokens.is_none().then(|| "needs tokens".to_owned())),
            ("", is_for_nobody.then(|| "needs users or a group".to_owned())),
            (".bank", bank.and_then(|terms| terms.check().err()).map(|why| why.to_string())),
            (".gpu_memory", is_too_much.then(|| "is more than max_gpu_memory".to_owned())),
        ];
        found.into_iter().filter_map(|(key, why)| Some((key, why?))).collect()
    }
}

impl Config {
    /// The users and groups of accounts that this host does not know. They keep no agent from starting, since
    /// a person may have left, or the directory may not be up yet.
    pub fn strangers(&self) -> Vec<String> {
        let unknown = self.accounts.iter().flat_map(|(name, account)| {
            let ids = account.users.iter().map(|it| user_id(it));
            let ids = ids.chain(account.group.as_deref().map(group_id));
            ids.filter_map(move |id| Some(format!("accounts.{name}: {}", id.err()?)))
        });
        unknown.collect()
    }

    /// The settings of an account. One of those that `per_user` makes is named `NAME/USER`.
    pub(crate) fn account(&self, name: &str) -> Option<&AccountConfig> {
        let (key, user) = name.split_once('/').map_or((name, None), |(key, it)| (key, Some(it)));
        self.accounts.get(key).filter(|account| account.per_user == user.is_some())
    }

    /// An account's income, and how much of it can be saved.
    pub(crate) fn budget(&self, name: &str) -> Option<(Reservation, Duration)> {
        let account = self.account(name)?;
        Some((account.tokens?, account.bank.unwrap_or(self.defaults.bank)))
    }

    /// The accounts that are there before anyone uses them.
    pub(crate) fn standing_accounts(&self) -> impl Iterator<Item = &str> {
        self.accounts.iter().filter(|(_, it)| !it.per_user).map(|(name, _)| name.as_str())
    }

    /// The accounts of a user who is in these `groups`: first those that name them, then those of a group.
    pub(crate) fn accounts_of(&self, user: &User, groups: &[u32]) -> Vec<String> {
        let (named, others): (Vec<_>, Vec<_>) =
            self.accounts.iter().partition(|(_, it)| it.names(user));
        let by_group = others.into_iter().filter(|(_, it)| it.takes_in(groups));
        let own = |(name, account): (&String, &AccountConfig)| match account.per_user {
            true => format!("{name}/{}", user.name),
            false => name.clone(),
        };
        named.into_iter().chain(by_group).map(own).collect()
    }
}
