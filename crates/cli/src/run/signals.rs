//! Standing in for the command: what is sent to `ration run` reaches it once, and when it stops or is killed, so
//! is `ration run`.

use anyhow::Result;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{Pid, getpgid, getpgrp, getpid};

use super::inherited::{send, suffer};
use super::witness::Witness;

/// Every signal must be blocked already.
pub fn stand_in_for(pid: u32, mut witness: Witness) -> Result<()> {
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC)?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        while let Ok(Some(info)) = signals.read_signal() {
            take(&info, Pid::from_raw(pid.cast_signed()), &mut witness);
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
        let has_own_group = || getpgid(Some(command)) == Ok(command);
        if !witness.has_seen(signal) {
            send(command.as_raw(), signal);
        } else if getpgrp() == getpid() && has_own_group() {
            // In our place it would have led this group, and stayed in it.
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
