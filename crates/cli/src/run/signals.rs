//! Passing signals on to the command, so that `ration run` outlives it and can clean up.

use anyhow::Result;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpid, getsid};

const PASSED_ON: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
];

pub struct Signals(SignalFd);

impl Signals {
    /// Must be called before any thread starts. The signals are blocked, not handled, so the command
    /// inherits the dispositions that this process was given, as under `nohup`.
    pub fn block() -> Result<Self> {
        let signals = SigSet::from_iter(PASSED_ON);
        signals.thread_block()?;
        Ok(Self(SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?))
    }

    pub fn forward_to(self, pid: u32) -> Result<()> {
        let command = Pid::from_raw(pid.try_into()?);
        let leads_session = getsid(None) == Ok(getpid());
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            while let Ok(Some(info)) = self.0.read_signal() {
                let Ok(signal) = Signal::try_from(info.ssi_signo.cast_signed()) else { continue };
                // The terminal signals the whole foreground group, so the command has had its own.
                // A hang-up is the exception: it goes to the session's leader alone.
                let from_terminal = info.ssi_code == libc::SI_KERNEL;
                if !from_terminal || (signal == Signal::SIGHUP && leads_session) {
                    let _ = kill(command, signal);
                }
            }
        })?;
        Ok(())
    }
}

/// Ends this process as the command was ended, so that a shell stops its loop on Ctrl-C. Returns if this
/// process ignores that signal.
pub fn die_of(signal: i32) {
    let Ok(signal) = Signal::try_from(signal) else { return };
    // The command has left its own core, if any.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = nix::sys::prctl::set_dumpable(false);
    let _ = SigSet::from(signal).thread_unblock();
    // The runtime's handler for memory faults steps aside the first time.
    let _ = (raise(signal), raise(signal));
}
