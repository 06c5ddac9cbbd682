//! A second process in the group of `ration run`, which sees two things that `ration run` cannot.
//!
//! A signal that has reached the witness too was sent to the whole group, so the command has had its own. And
//! while `ration run` is stopped for its command's sake, the witness wakes it if that goes on by itself.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getppid};

use super::inherited::send;

/// The hidden subcommand that it runs.
pub const COMMAND: &str = "__witness";
/// What `pkill ration` must not match, or its signal would be taken for the group's.
const NAME: &std::ffi::CStr = c"signal-witness";
const LOOK_EVERY_MS: u16 = 50;
/// A signal that `ration run` has not asked about by then has merged with another there.
const REMEMBERED: Duration = Duration::from_secs(1);

/// It is told a signal to answer for, or a process to watch as a negative number, or 0 to watch none.
pub struct Witness {
    pid: u32,
    line: UnixStream,
}

/// Ends the witness when dropped, since nothing may be there to reap an orphan.
pub struct Dismissal(Child);

impl Drop for Dismissal {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Witness {
    /// Every signal must be blocked already.
    pub fn start() -> Result<(Self, Dismissal)> {
        let (line, theirs) = UnixStream::pair()?;
        let mut witness = Command::new("/proc/self/exe");
        witness.arg0(NAME.to_string_lossy().as_ref()).arg(COMMAND).current_dir("/");
        witness.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let child = witness.spawn().context("cannot start a process")?;
        Ok((Self { pid: child.id(), line }, Dismissal(child)))
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    fn tell(&mut self, word: i32) -> io::Result<()> {
        self.line.write_all(&word.to_ne_bytes())
    }

    pub fn has_seen(&mut self, signal: i32) -> bool {
        let mut answer = [0];
        self.tell(signal).and_then(|()| self.line.read_exact(&mut answer)).is_ok() && answer == [1]
    }

    /// Has this process continued when `command` is, for as long as `stop` lasts.
    pub fn watch(&mut self, command: Pid, stop: impl FnOnce()) {
        if is_stopped(command.as_raw()) && self.tell(-command.as_raw()).is_ok() {
            stop();
            let _ = self.tell(0);
        }
    }
}

fn is_stopped(pid: i32) -> bool {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit(|byte| *byte == b')').next().is_some_and(|rest| rest.starts_with(b" T"))
}

/// Is the witness, until the other end of stdin is closed.
pub fn serve() -> Result<()> {
    nix::sys::prctl::set_name(NAME)?;
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK)?;
    let mut line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (runner, mut seen, mut word) = (getppid(), Vec::new(), [0; 4]);
    while line.read_exact(&mut word).is_ok() {
        match i32::from_ne_bytes(word) {
            0 => {}
            signal @ 1.. => {
                seen.retain(|(_, at): &(i32, Instant)| at.elapsed() < REMEMBERED);
                while let Some(info) = signals.read_signal()? {
                    seen.push((info.ssi_signo.cast_signed(), Instant::now()));
                }
                let place = seen.iter().position(|it| it.0 == signal);
                line.write_all(&[place.map(|at| seen.remove(at)).is_some().into()])?;
            }
            command => {
                while poll(&mut [PollFd::new(line.as_fd(), PollFlags::POLLIN)], LOOK_EVERY_MS)? == 0
                {
                    if !is_stopped(-command) {
                        send(runner.as_raw(), libc::SIGCONT);
                    }
                }
            }
        }
    }
    Ok(())
}
