//! Whose a pod is, what it runs, and who may change it.

use std::collections::BTreeMap;
use std::time::Duration;

/// A pod as the ledger knows it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Job {
    /// When it started, in nanoseconds of Unix time. No two jobs have the same.
    pub(crate) id: i64,
    pub(crate) owner: User,
    pub(crate) command: String,
    pub(crate) pid: Option<u32>,
    /// Those of a pod outside Kubernetes.
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) is_login: bool,
    /// Set once its command has ended, though other processes may go on.
    pub(crate) exit_status: Option<i32>,
}

impl Job {
    /// In Unix time.
    pub(crate) fn start(&self) -> Duration {
        Duration::from_nanos(self.id.try_into().unwrap_or(0))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct User {
    pub(crate) uid: u32,
    /// The number, for a user who has no name.
    pub(crate) name: String,
}

impl Default for User {
    fn default() -> Self {
        Self { uid: 0, name: "root".to_owned() }
    }
}

/// Who asks for a change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Asker {
    /// Root, or whoever a collector has let through, in words.
    Operator(String),
    User(User),
}

impl Asker {
    pub(crate) fn root() -> Self {
        Self::Operator(User::default().name)
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Operator(name) | Self::User(User { name, .. }) => name,
        }
    }
}

/// What has been done to a pod since it came.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Changes {
    /// In words.
    pub(crate) last: String,
    /// Whether an operator set the reservation that it has, and paused it. No user may undo either.
    pub(crate) reserved_by_root: bool,
    pub(crate) paused_by_root: bool,
}

/// How a pod draws on an account.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Member {
    pub(crate) account: String,
    /// Whether it came with a reservation of its own. If not, its terms follow the account's.
    pub(crate) named_tokens: bool,
}

/// The GPUs on which a pod was given room when it came.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Booking {
    pub(crate) gpus: Vec<String>,
    /// Whether it was sent there. If not, they are a guess, until it opens one.
    pub(crate) is_picked: bool,
}
