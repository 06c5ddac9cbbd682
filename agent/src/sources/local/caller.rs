//! Who asks, through the socket or from inside the process.

use procfs::process::Status;

use crate::host::users;
use crate::model::{Asker, ErrorKind, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Caller {
    pub(crate) uid: u32,
    pub(crate) pid: u32,
}

impl Caller {
    /// This process, for an agent that runs inside it.
    pub(crate) fn myself() -> Self {
        Self { uid: nix::unistd::geteuid().as_raw(), pid: std::process::id() }
    }

    /// Root, or whoever runs the agent: they could do anything that it does anyway.
    pub(crate) fn is_operator(self) -> bool {
        self.uid == 0 || self.uid == Self::myself().uid
    }

    pub(crate) fn must_be_operator(self, to: &str) -> Result<()> {
        if self.is_operator() {
            Ok(())
        } else {
            Err(ErrorKind::Denied.because(format!("only root may {to}")))
        }
    }

    pub(crate) fn asker(self) -> Asker {
        let user = users::user(self.uid);
        if self.is_operator() { Asker::Operator(user.name) } else { Asker::User(user) }
    }

    /// The command that `ration run` starts is its child, and nobody else's process can be.
    pub(crate) fn must_be_parent_of(self, pid: u32) -> Result<()> {
        let is_child = users::status(pid).is_some_and(|status| {
            u32::try_from(status.ppid) == Ok(self.pid)
                && (self.is_operator() || status.euid == self.uid)
        });
        let refusal =
            format!("process {pid} is not the caller's own child, as the agent sees processes");
        if is_child { Ok(()) } else { Err(ErrorKind::Denied.because(refusal)) }
    }

    /// A login's shell is the caller's own process, and has started the caller.
    pub(crate) fn must_descend_from(self, pid: u32) -> Result<()> {
        let parent = |pid: &u32| users::status(*pid)?.ppid.try_into().ok();
        let is_ancestor = std::iter::successors(parent(&self.pid), parent).any(|it| it == pid);
        let is_own = |it: Status| self.is_operator() || [it.ruid, it.euid] == [self.uid; 2];
        if pid > 1 && is_ancestor && users::status(pid).is_some_and(is_own) {
            return Ok(());
        }
        Err(ErrorKind::Denied.because(format!("process {pid} is not the caller's own session")))
    }
}
