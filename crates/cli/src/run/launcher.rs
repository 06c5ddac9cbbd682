//! The child that waits to be moved into its cgroup, and then becomes the command.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, setgid, setuid};

use super::OWN_FAILURE;
use super::inherited::{Inherited, reap, undo_runtime};
use super::sudo::SudoUser;
use crate::output::complain;

/// Environment variables to set for the command.
pub type Environment = Vec<(String, OsString)>;

/// A waiting child. Dropping this ends it without running the command.
pub struct Launcher {
    pid: Pid,
    /// The environment goes out when it is time to start. A byte comes back if the command could not.
    gate: UnixStream,
}

impl Launcher {
    pub fn spawn(command: &[OsString], inherited: Inherited) -> Result<Self> {
        let (theirs, gate) = UnixStream::pair()?;
        let mut gate = Some(gate);
        let pid = inherited.hand_to_child(|| {
            gate = None;
            let code = become_command(command, &theirs);
            let _ = (&theirs).write_all(&[code]);
            code
        });
        let failure = "cannot start a process";
        Ok(Self { pid: pid.context(failure)?, gate: gate.context(failure)? })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw().cast_unsigned()
    }

    /// Whether a signal has ended it already.
    pub fn has_ended(&self) -> bool {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(self.pid), flags) != Ok(WaitStatus::StillAlive)
    }

    /// Lets the command start, and returns whether it has.
    pub fn release(&mut self, environment: &Environment) -> bool {
        let message = serde_json::to_vec(environment).unwrap_or_default();
        let sent = self.gate.write_all(&message).and_then(|()| self.gate.shutdown(Shutdown::Write));
        matches!(sent.and_then(|()| self.gate.read(&mut [0])), Ok(0))
    }

    pub fn wait(&self) -> Result<ExitStatus> {
        reap(self.pid).map(ExitStatus::from_raw).context("cannot wait for the command")
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.gate.shutdown(Shutdown::Both);
        let _ = self.wait();
    }
}

/// Returns only if the command could not be started, with the exit code that a shell would give.
fn become_command(words: &[OsString], gate: &UnixStream) -> u8 {
    let mut command = Command::new(&words[0]);
    let error = match prepare(gate, command.args(&words[1..])) {
        Ok(true) => undo_runtime(&mut command).exec(),
        Ok(false) => return OWN_FAILURE,
        Err(error) => {
            complain(format!("{error:#}"));
            return OWN_FAILURE;
        }
    };
    complain(format!("cannot run {}: {error}", words[0].display()));
    if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}

/// Waits at the gate. Returns whether the command is to run.
fn prepare(mut gate: &UnixStream, command: &mut Command) -> Result<bool> {
    let mut message = Vec::new();
    gate.read_to_end(&mut message).context("cannot hear from `ration run`")?;
    if message.is_empty() {
        return Ok(false);
    }
    command.envs(serde_json::from_slice::<Environment>(&message)?);
    return_from_sudo(command).context("cannot become the user who called sudo")?;
    Ok(true)
}

/// Root is needed for the cgroup alone, so under sudo the command runs as the user who typed it.
fn return_from_sudo(command: &mut Command) -> Result<()> {
    let Some(caller) = SudoUser::find()? else { return Ok(()) };
    let gid = caller.gid.or(caller.entry.as_ref().map(|user| user.gid));
    let gid = gid.context("SUDO_GID is not set")?;
    caller.join_groups(gid)?;
    if let Some(user) = &caller.entry {
        command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    }
    setgid(gid)?;
    setuid(caller.uid)?;
    for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_COMMAND", "SUDO_HOME"] {
        command.env_remove(name);
    }
    Ok(())
}
