//! Who asks, through the socket or from inside the process.

use crate::model::{ErrorKind, Result};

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

    /// The command that `ration run` starts is its child, and nobody else's process can be.
    pub(crate) fn must_be_parent_of(self, pid: u32) -> Result<()> {
        let status = i32::try_from(pid)
            .ok()
            .and_then(|pid| procfs::process::Process::new(pid).ok()?.status().ok());
        let is_child = status.is_some_and(|status| {
            u32::try_from(status.ppid) == Ok(self.pid)
                && (self.is_operator() || status.euid == self.uid)
        });
        let refusal =
            format!("process {pid} is not the caller's own child, as the agent sees processes");
        if is_child { Ok(()) } else { Err(ErrorKind::Denied.because(refusal)) }
    }
}
