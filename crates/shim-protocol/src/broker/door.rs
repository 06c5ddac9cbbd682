//! The thread that accepts connections, checks who made them, and keeps the saved terms fresh.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::pod::Pod;
use super::server::Connection;
use super::worker::{Allowance, Inbox, Mailbox};
use crate::clock::{self, SECOND};
use crate::socket;

const SAVE_EVERY: u64 = 2 * SECOND;
/// 1,000 connections a second.
const ACCEPTS_PER_WINDOW: u32 = 20;

pub(super) struct Entrance {
    pod: Arc<Pod>,
    listener: UnixListener,
    admits: Box<dyn Fn(u32) -> bool + Send>,
    allowance: Allowance,
}

impl Entrance {
    pub(super) fn new(
        pod: Arc<Pod>,
        listener: UnixListener,
        admits: Box<dyn Fn(u32) -> bool + Send>,
    ) -> Self {
        Self { pod, listener, admits, allowance: Allowance::new(ACCEPTS_PER_WINDOW) }
    }

    /// A stranger, or one connection too many, is hung up on.
    fn accept(&self) -> io::Result<Option<Connection>> {
        let (stream, _) = self.listener.accept()?;
        stream.set_nonblocking(true)?;
        let pid = socket::peer_pid(&stream)?;
        Ok(if pid != 0 && (self.admits)(pid) {
            Connection::new(self.pod.clone(), stream, pid)
        } else {
            None
        })
    }
}

pub(super) fn run(inbox: &Inbox<Entrance>, server: &Mailbox<Connection>) {
    let mut entrances: Vec<Entrance> = Vec::new();
    let mut next_save = 0;
    loop {
        entrances.extend(inbox.mail());
        entrances.retain(|entrance| !entrance.pod.closed.load(SeqCst));
        let now = clock::now();
        if now >= next_save {
            next_save = now + SAVE_EVERY;
            for entrance in &entrances {
                // The older copy serves until a later round succeeds.
                let _ = entrance.pod.save_terms();
            }
        }
        let muted = |entrance: &Entrance| entrance.allowance.muted_for(now);
        let timeout = entrances.iter().filter_map(muted).min().unwrap_or(next_save - now);
        let fds =
            entrances.iter().map(|e| if muted(e).is_some() { -1 } else { e.listener.as_raw_fd() });
        let Some(ready) = inbox.wait(fds, timeout) else { return };
        for (entrance, _) in entrances.iter_mut().zip(ready).filter(|(_, ready)| *ready) {
            entrance.allowance.spend(clock::now());
            if let Ok(Some(connection)) = entrance.accept() {
                server.send(connection);
            }
        }
    }
}
