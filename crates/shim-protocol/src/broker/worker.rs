//! A thread that waits on descriptors and on mail, and the allowance that keeps one pod from hogging it.

use std::io::{self, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use crate::clock::MS;
use crate::socket;

struct Bell {
    ring: UnixStream,
    hear: UnixStream,
    stop: AtomicBool,
}

/// Stops its thread on drop.
pub(super) struct Worker<T> {
    mailbox: Mailbox<T>,
    thread: Option<JoinHandle<()>>,
}

pub(super) struct Mailbox<T>(mpsc::Sender<T>, Arc<Bell>);

pub(super) struct Inbox<T>(mpsc::Receiver<T>, Arc<Bell>);

impl<T: Send + 'static> Worker<T> {
    pub(super) fn spawn(
        name: &str,
        run: impl FnOnce(Inbox<T>) + Send + 'static,
    ) -> io::Result<Self> {
        let (ring, hear) = UnixStream::pair()?;
        hear.set_nonblocking(true)?;
        let bell = Arc::new(Bell { ring, hear, stop: AtomicBool::new(false) });
        let (sender, receiver) = mpsc::channel();
        let inbox = Inbox(receiver, bell.clone());
        let thread = thread::Builder::new().name(name.into()).spawn(move || run(inbox))?;
        Ok(Self { mailbox: Mailbox(sender, bell), thread: Some(thread) })
    }

    pub(super) fn mailbox(&self) -> Mailbox<T> {
        Mailbox(self.mailbox.0.clone(), self.mailbox.1.clone())
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        self.mailbox.1.stop.store(true, SeqCst);
        self.mailbox.wake();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl<T> Mailbox<T> {
    /// Mail to a stopped thread is dropped.
    pub(super) fn send(&self, mail: T) {
        let _ = self.0.send(mail);
        self.wake();
    }

    pub(super) fn wake(&self) {
        // This fails only when the buffer is full, and then the bell already rings.
        let _ = socket::send(&self.1.ring, &[0]);
    }
}

impl<T> Inbox<T> {
    /// Waits up to `nanos` for mail or input. Says which of `fds` are ready, or `None` when it is time to stop.
    pub(super) fn wait(&self, fds: impl Iterator<Item = RawFd>, nanos: u64) -> Option<Vec<bool>> {
        let mut ready = socket::poll(fds.chain([self.1.hear.as_raw_fd()]), nanos);
        if ready.pop() == Some(true) {
            let _ = (&self.1.hear).read(&mut [0; 256]);
        }
        (!self.1.stop.load(SeqCst)).then_some(ready)
    }

    pub(super) fn mail(&self) -> impl Iterator<Item = T> {
        self.0.try_iter()
    }
}

/// Counts a pod's calls on a thread. One that has made too many is not listened to for the rest of the window.
pub(super) struct Allowance {
    per_window: u32,
    spent: u32,
    window_end: u64,
}

impl Allowance {
    const WINDOW: u64 = 20 * MS;

    pub(super) fn new(per_window: u32) -> Self {
        Self { per_window, spent: 0, window_end: 0 }
    }

    pub(super) fn spend(&mut self, now: u64) {
        if now >= self.window_end {
            (self.spent, self.window_end) = (0, now + Self::WINDOW);
        }
        self.spent += 1;
    }

    /// How much longer the pod is ignored.
    pub(super) fn muted_for(&self, now: u64) -> Option<u64> {
        (self.spent >= self.per_window && now < self.window_end).then(|| self.window_end - now)
    }
}
