//! This process's link to its pod's agent, kept up through the agent's restarts.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, Mutex, OnceLock};

use ration_shim_protocol::clock::SECOND;
use ration_shim_protocol::link::{Knock, Link};
use ration_shim_protocol::{DEFAULT_DIR, DIR_VARIABLE, TERMS_FILE};

use crate::lock;

/// How long the first CUDA call waits for an agent that has a socket but does not answer.
const FIRST_ANSWER: u64 = SECOND;

static POD: OnceLock<Pod> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);
static SOCKET: AtomicI32 = AtomicI32::new(-1);

pub struct Pod {
    dir: PathBuf,
    /// `None` when nothing limits this process.
    link: Mutex<Option<Arc<Link>>>,
    limited: AtomicBool,
    connected: AtomicBool,
    knock: Mutex<Option<Knock>>,
    warned: AtomicBool,
    /// Times every launch, as a reference for the estimates.
    pub time_all: bool,
}

/// Attaches on first use, which must come after the driver has been initialised. CUDA is then unusable in a
/// forked child, whose locks may also be held by threads that it lacks; there this gives `None`.
///
/// `watch` is called once, on attaching, with a way for another thread to wait for the pod.
pub fn get(watch: fn(fn() -> &'static Pod)) -> Option<&'static Pod> {
    let attach = || {
        let pod = start();
        watch(|| POD.wait());
        pod
    };
    (!forked()).then(|| POD.get_or_init(attach))
}

pub fn forked() -> bool {
    FORKED.load(Relaxed)
}

/// The pod's pages or else its saved terms, for a moment and with no lasting effect on this process.
pub fn glimpse() -> Option<Link> {
    let dir = directory();
    let live = Knock::new(&dir).ok().filter(|knock| knock.answered(FIRST_ANSWER / 4));
    live.and_then(|knock| knock.enter().ok()).or_else(|| Link::from_saved_terms(&dir).ok())
}

fn directory() -> PathBuf {
    // SAFETY: no preconditions.
    let setuid = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    let dir = std::env::var_os(DIR_VARIABLE).filter(|dir| !dir.is_empty() && !setuid);
    let dir = dir.map_or_else(|| DEFAULT_DIR.into(), PathBuf::from);
    std::path::absolute(&dir).unwrap_or(dir)
}

fn start() -> Pod {
    let pod = Pod {
        dir: directory(),
        link: Mutex::new(None),
        limited: AtomicBool::new(false),
        connected: AtomicBool::new(false),
        knock: Mutex::new(None),
        warned: AtomicBool::new(false),
        time_all: std::env::var_os("RATION_SHIM_TIME_ALL").is_some_and(|value| value == "1"),
    };
    // SAFETY: the handler makes only calls that are allowed after a fork.
    unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
    pod.keep_up(FIRST_ANSWER);
    pod
}

/// A child that kept the socket open would hide its parent's death from the agent.
extern "C" fn after_fork() {
    FORKED.store(true, Relaxed);
    let socket = SOCKET.swap(-1, Relaxed);
    if socket >= 0 {
        // SAFETY: the socket's owner is never used or dropped in the child.
        unsafe { libc::close(socket) };
    }
}

impl Pod {
    pub fn link(&self) -> Option<Arc<Link>> {
        if !self.limited.load(Relaxed) {
            return None;
        }
        lock(&self.link).clone().filter(|link| !link.control().released())
    }

    /// Whether the agent is setting limits and granting leases.
    pub fn steered(&self, link: &Link, now: u64) -> bool {
        self.connected.load(Relaxed) && link.control().alive(now)
    }

    /// Notices a lost agent and looks for the next, waiting up to `patience` for its answer.
    pub fn keep_up(&self, patience: u64) {
        let old = self.link();
        if self.connected.load(Relaxed) {
            if old.as_ref().is_some_and(|link| link.connected()) {
                return;
            }
            self.connected.store(false, Relaxed);
            SOCKET.store(-1, Relaxed);
        }
        let link = if let Some(link) = self.attach(patience) {
            old.inspect(|old| link.usage().carry_on_from(old.usage()));
            self.connected.store(true, Relaxed);
            Some(Arc::new(link))
        } else if std::fs::metadata(self.dir.join(TERMS_FILE))
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            // The pod was removed while we were not attached to hear of it, or never added.
            None
        } else {
            // The old pages keep the pod's processes on one bucket.
            old.or_else(|| Link::from_saved_terms(&self.dir).ok().map(Arc::new))
        };
        let limited = link.is_some();
        *lock(&self.link) = link;
        self.limited.store(limited, Relaxed);
    }

    fn attach(&self, patience: u64) -> Option<Link> {
        let mut waiting = lock(&self.knock);
        let knock = waiting.take().or_else(|| Knock::new(&self.dir).ok())?;
        SOCKET.store(knock.as_raw_fd(), Relaxed);
        if !knock.answered(patience) {
            *waiting = Some(knock);
            return None;
        }
        // The number is withdrawn while `enter` may close it.
        let socket = SOCKET.swap(-1, Relaxed);
        let entered = knock.enter();
        match &entered {
            Ok(_) => SOCKET.store(socket, Relaxed),
            Err(error)
                if error.kind() == ErrorKind::Unsupported && !self.warned.swap(true, Relaxed) =>
            {
                crate::warn(error)
            }
            Err(_) => {}
        }
        entered.ok()
    }
}
