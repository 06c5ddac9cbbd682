//! The terminal of a command that makes a process group of its own, as `timeout` does.
//!
//! Without Ration it would have led the job's group already, and so kept the terminal.

use std::fs::{self, File};

use nix::unistd::{Pid, getpgid, getpgrp, getpid, tcgetpgrp, tcsetpgrp};

use super::inherited::send;

pub struct Terminal(File);

/// Whether the command has left a group that it would have led, and so could not have left.
pub fn has_left_our_place(command: Pid) -> bool {
    getpgrp() == getpid() && getpgid(Some(command)) == Ok(command)
}

/// Whether this process and its witness are all of their group. The rest of a pipeline may need the terminal.
fn is_alone() -> bool {
    let names = fs::read_dir("/proc").into_iter().flatten().flatten().map(|it| it.file_name());
    let pids = names.filter_map(|name| name.to_str()?.parse().ok().map(Pid::from_raw));
    pids.filter(|pid| getpgid(Some(*pid)) == Ok(getpgrp())).count() <= 2
}

impl Terminal {
    /// None unless this process leads a job on one.
    pub fn of_job() -> Option<Self> {
        (getpgrp() == getpid()).then(|| File::open("/dev/tty").ok().map(Self)).flatten()
    }

    /// Hands the terminal on while the job is in the foreground, and wakes whatever has stopped for want of it.
    pub fn follow(&self, command: Pid) {
        let is_due = has_left_our_place(command) && tcgetpgrp(&self.0) == Ok(getpgrp());
        if is_due && is_alone() && tcsetpgrp(&self.0, command).is_ok() {
            send(-command.as_raw(), libc::SIGCONT);
        }
    }
}
