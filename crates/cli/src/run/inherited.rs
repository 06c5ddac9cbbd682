//! What the caller gave this process, and the command must get: signal dispositions, the signal mask and
//! descriptors. Rust's runtime changes some of them before `main`.

#![allow(unsafe_code, reason = "runs before main, forks, and sets dispositions")]

use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        // The runtime is about to ignore it anyway.
        IGNORED_SIGPIPE.store(set_ignored(libc::SIGPIPE, true), Relaxed);
        for (descriptor, was_closed) in (0..).zip(&WAS_CLOSED) {
            // SAFETY: this only asks.
            was_closed.store(unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0, Relaxed);
        }
    }
    look
};

/// Ignores a signal or gives it its default effect, and returns whether it was ignored.
pub fn set_ignored(signal: i32, ignored: bool) -> bool {
    let disposition = if ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, disposition) == libc::SIG_IGN }
}

/// Like `kill`, for real-time signals too. A negative `target` is a process group.
pub fn send(target: i32, signal: i32) {
    // SAFETY: no memory is involved.
    unsafe { libc::kill(target, signal) };
}

/// Waits for a child to end, and returns its status as the kernel gives it.
pub fn reap(child: Pid) -> std::io::Result<i32> {
    let mut status = 0;
    // SAFETY: `status` can be written.
    let reaped = unsafe { libc::waitpid(child.as_raw(), &raw mut status, 0) };
    if reaped < 0 { Err(std::io::Error::last_os_error()) } else { Ok(status) }
}

/// Has a signal take its default effect on this process, which may be to stop until it is continued.
pub fn suffer(signal: i32) {
    let mut all_others = *SigSet::all().as_ref();
    set_ignored(signal, false);
    // SAFETY: the set is initialised.
    unsafe {
        libc::sigdelset(&raw mut all_others, signal);
        libc::raise(signal);
        let _ = SigSet::from_sigset_t_unchecked(all_others).thread_set_mask();
    }
    let _ = SigSet::all().thread_set_mask();
}

pub struct Inherited {
    mask: SigSet,
    ignored_sigchld: bool,
    /// Those beyond the first three.
    descriptors: Vec<RawFd>,
}

impl Inherited {
    /// Blocks every signal. It must be called before any thread starts or any file is opened.
    pub fn take() -> std::io::Result<Self> {
        let listed = std::fs::read_dir("/proc/self/fd")?.flatten();
        let listed = Vec::from_iter(listed.filter_map(|it| it.file_name().to_str()?.parse().ok()));
        // The listing's own is closed by now.
        let is_open = |it: &RawFd| std::fs::read_link(format!("/proc/self/fd/{it}")).is_ok();
        Ok(Self {
            mask: SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?,
            // While it is ignored, the kernel keeps no child's status.
            ignored_sigchld: set_ignored(libc::SIGCHLD, false),
            descriptors: listed.into_iter().filter(|it| *it > 2).filter(is_open).collect(),
        })
    }

    /// Forks, which must be before any thread starts. The child has the caller's signals back, and exits with
    /// what `work` gives. This process lets go of all but stderr, so that a pipe ends when the command closes it.
    pub fn hand_to_child(self, work: impl FnOnce() -> u8) -> std::io::Result<Pid> {
        let null = std::fs::File::options().read(true).write(true).open("/dev/null");
        // SAFETY: there is no other thread, and nothing in this process owns those descriptors.
        unsafe {
            let nix::unistd::ForkResult::Parent { child } = nix::unistd::fork()? else {
                set_ignored(libc::SIGCHLD, self.ignored_sigchld);
                [libc::SIGSEGV, libc::SIGBUS].into_iter().for_each(drop_handler);
                let _ = self.mask.thread_set_mask();
                libc::_exit(work().into());
            };
            self.descriptors.into_iter().for_each(|descriptor| _ = libc::close(descriptor));
            let _ = null.map(|it| nix::unistd::dup2_stdin(&it).and(nix::unistd::dup2_stdout(&it)));
            Ok(child)
        }
    }
}

/// The runtime's handler for memory faults would swallow one that is sent.
fn drop_handler(signal: i32) {
    set_ignored(signal, set_ignored(signal, false));
}

/// Has `command` undo what the runtime did.
pub fn undo_runtime(command: &mut Command) -> &mut Command {
    let undo = || {
        set_ignored(libc::SIGPIPE, IGNORED_SIGPIPE.load(Relaxed));
        for (descriptor, _) in (0..).zip(&WAS_CLOSED).filter(|(_, it)| it.load(Relaxed)) {
            // SAFETY: it is the runtime's /dev/null, and stays open if the command does not start.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        Ok(())
    };
    // SAFETY: both calls are allowed after a fork.
    unsafe { command.pre_exec(undo) }
}
