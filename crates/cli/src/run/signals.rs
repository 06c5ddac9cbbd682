//! Standing in for the command: what is sent to `ration run` reaches it once, and when it stops or is killed, so
//! is `ration run`.

use std::os::fd::AsFd;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::Pid;

use super::inherited::{send, suffer};
use super::terminal::{Terminal, has_left_our_place};
use super::witness::Witness;

const LONGEST_WAIT_MS: u16 = 500;

/// Every signal must be blocked already.
pub fn stand_in_for(pid: u32, mut witness: Witness) -> Result<()> {
    let signals =
        SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        let (command, terminal) = (Pid::from_raw(pid.cast_signed()), Terminal::of_job());
        // Nothing announces a new process group, and most are made at the start.
        let mut wait_ms = 10;
        loop {
            let wait = terminal.as_ref().map(|_| wait_ms);
            let _ = poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], wait);
            wait_ms = LONGEST_WAIT_MS.min(wait_ms + 5);
            terminal.iter().for_each(|terminal| terminal.follow(command));
            if let Ok(Some(info)) = signals.read_signal() {
                take(&info, command, &mut witness);
            }
        }
    })?;
    Ok(())
}

fn take(info: &siginfo, command: Pid, witness: &mut Witness) {
    let (signal, sender) = (info.ssi_signo.cast_signed(), info.ssi_pid);
    if signal == libc::SIGCHLD {
        if info.ssi_code == libc::CLD_STOPPED && sender == command.as_raw().cast_unsigned() {
            witness.watch(command, || suffer(info.ssi_status));
        }
    } else if ![std::process::id(), witness.pid()].contains(&sender) {
        if !witness.has_seen(signal) {
            send(command.as_raw(), signal);
        } else if has_left_our_place(command) {
            send(-command.as_raw(), signal);
        }
    }
}

/// Ends this process as the command was ended, so that a shell stops its loop on Ctrl-C.
pub fn die_of(signal: i32) {
    // The command has left its own core, if any.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = nix::sys::prctl::set_dumpable(false);
    suffer(signal);
}
