//! The child that waits to be moved into its cgroup, and then becomes the command.
//!
//! It is this program again, so that nothing has to run between fork and exec.

use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::SigSet;
use nix::unistd::{setgid, setuid};

use super::OWN_FAILURE;
use super::sudo::SudoUser;
use crate::output::complain;

/// The hidden subcommand that the child runs.
pub const COMMAND: &str = "__launch";

/// Environment variables to set for the command.
pub type Environment = Vec<(String, OsString)>;

#[derive(clap::Args)]
pub struct Args {
    /// The pipe on which the environment arrives when it is time to start.
    gate: RawFd,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// A waiting child. Dropping this ends it without running the command.
pub struct Launcher {
    child: Child,
    gate: Option<PipeWriter>,
}

impl Launcher {
    pub fn spawn(command: &[OsString]) -> Result<Self> {
        let (theirs, gate) = io::pipe()?;
        fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty()))?;
        let mut launcher = Command::new("/proc/self/exe");
        launcher
            .arg0("ration")
            .args([COMMAND, &theirs.as_raw_fd().to_string(), "--"])
            .args(command);
        Ok(Self { child: launcher.spawn().context("cannot start a process")?, gate: Some(gate) })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Whether a signal has ended it already.
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().is_ok_and(|status| status.is_some())
    }

    /// Lets the command start, and waits for it to end.
    pub fn run(mut self, environment: Environment) -> Result<ExitStatus> {
        if let Some(gate) = self.gate.take() {
            // This fails only if a signal has ended the child, which its status will show.
            let _ = serde_json::to_writer(gate, &environment);
        }
        self.child.wait().context("cannot wait for the command")
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.gate = None;
        let _ = self.child.wait();
    }
}

/// Returns only if the command could not be started, with the exit code that a shell would give.
pub fn become_command(args: &Args) -> ExitCode {
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    let error = match prepare(args.gate, &mut command) {
        Ok(true) => command.exec(),
        Ok(false) => return ExitCode::from(OWN_FAILURE),
        Err(error) => {
            complain(format!("{error:#}"));
            return ExitCode::from(OWN_FAILURE);
        }
    };
    complain(format!("cannot run {}: {error}", args.command[0].display()));
    ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

/// Waits at the gate. Returns whether the command is to run.
fn prepare(gate: RawFd, command: &mut Command) -> Result<bool> {
    SigSet::empty().thread_set_mask()?;
    let message =
        std::fs::read(format!("/proc/self/fd/{gate}")).context("cannot hear from `ration run`")?;
    nix::unistd::close(gate)?;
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
