//! The thread that answers shims and publishes leases.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::lease::Bid;
use super::loan::{Bids, Gpu, Orders};
use super::pod::Pod;
use super::worker::{Allowance, Inbox};
use crate::clock::{self, SECOND};
use crate::control::{BESIDE_BORROWER, BORROWS, Lease};
use crate::message::{self, Reply};
use crate::usage::CLAIM_LIFE;
use crate::{Uuid, VERSION, socket};

/// A process under a tight CPU quota can be slow to say hello.
const HELLO_WITHIN: u64 = 5 * SECOND;
/// 5,000 messages a second.
const MESSAGES_PER_WINDOW: u32 = 100;

/// Holds one of its pod's slots.
pub(super) struct Connection {
    pod: Arc<Pod>,
    stream: UnixStream,
    pid: u32,
    slot: usize,
    /// `None` once it has been welcomed.
    hello_due: Option<u64>,
}

impl Connection {
    /// `None` if the pod has no slot left.
    pub(super) fn new(pod: Arc<Pod>, stream: UnixStream, pid: u32) -> Option<Self> {
        let slot = pod.take_slot()?;
        Some(Self { pod, stream, pid, slot, hello_due: Some(clock::now() + HELLO_WITHIN) })
    }

    /// Takes in what has arrived, and says whether to keep the connection.
    fn receive(&mut self) -> bool {
        let mut buffer = [0; 256];
        match self.stream.read(&mut buffer) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                true
            }
            Ok(0) | Err(_) => {
                self.pod.write_off(self.slot);
                false
            }
            Ok(length) => self.hello_due.take().is_none() || self.greet(&buffer[..length]),
        }
    }

    fn greet(&self, hello: &[u8]) -> bool {
        match (message::parse_hello(hello), u32::try_from(self.slot)) {
            (Some(VERSION), Ok(slot)) => {
                self.pod.attach(self.slot, self.pid);
                socket::send_with_files(
                    &self.stream,
                    &Reply::Welcome { slot }.encode(),
                    self.pod.files.each_ref(),
                )
                .is_ok()
            }
            (Some(_), _) => {
                self.pod.version_mismatches.fetch_add(1, SeqCst);
                let _ =
                    socket::send(&self.stream, &Reply::WrongVersion { agent: VERSION }.encode());
                false
            }
            (None, _) => false,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.pod.free_slot(self.slot);
    }
}

/// A pod that has had a connection.
struct Tenant {
    id: u64,
    pod: Arc<Pod>,
    connections: Vec<Connection>,
    allowance: Allowance,
    /// Each with its row in the usage page.
    gpus: Vec<(Uuid, usize)>,
    /// Whether its last bid was a borrower's.
    borrows: bool,
}

impl Tenant {
    /// Kernels on several GPUs may wait for each other, so such a pod could hold one lease while it is stuck
    /// behind another. It takes no turns, and its bucket alone limits it.
    fn takes_turns(&self) -> bool {
        self.gpus.len() == 1
    }

    fn bid(&mut self, all: &mut BTreeMap<Uuid, Bids>) {
        let now = clock::now();
        let fresh = |claim: &AtomicU64| now.abs_diff(claim.load(SeqCst)) < CLAIM_LIFE;
        for &(uuid, row) in self.gpus.iter().filter(|_| !self.connections.is_empty()) {
            let Some((share, borrows)) = self.pod.standing(uuid) else { continue };
            let mut processes =
                self.connections.iter().map(|c| &self.pod.usage.accounts[row].processes[c.slot]);
            // A process that stops wanting has first started working, so this order misses neither.
            let wanting = processes.clone().any(|process| fresh(&process.wanting_at));
            let working = processes.any(|process| fresh(&process.working_at));
            let (bid, bids) =
                (Bid { pod: self.id, share, working, wanting }, all.entry(uuid).or_default());
            self.borrows = borrows;
            match (self.takes_turns(), borrows) {
                (true, true) => bids.borrowers.push(bid),
                (true, false) => bids.payers.push(bid),
                (false, false) => bids.unruled = bids.unruled.max(Some(working)),
                (false, true) => {}
            }
        }
    }

    fn publish(&self, gpus: &BTreeMap<Uuid, Gpu>) {
        let plain = |lease| Orders { lease, borrows: false, is_beside_borrower: false };
        for (uuid, _) in &self.gpus {
            let orders = match gpus.get(uuid) {
                _ if !self.takes_turns() => plain(Lease::Standing),
                Some(gpu) => gpu.orders(self.id, self.borrows),
                None => plain(Lease::Closed),
            };
            let control = &self.pod.control;
            control.set_flag(BORROWS, orders.borrows);
            control.set_flag(BESIDE_BORROWER, orders.is_beside_borrower);
            if control.row(*uuid).is_some_and(|terms| terms.set_lease(orders.lease)) {
                control.announce();
            }
        }
    }
}

/// Steps every GPU's turns, and returns how soon to do so again.
fn grant(tenants: &mut [Tenant], gpus: &mut BTreeMap<Uuid, Gpu>, length: u64) -> Option<u64> {
    let mut bids = BTreeMap::new();
    tenants.iter_mut().for_each(|tenant| tenant.bid(&mut bids));
    gpus.retain(|uuid, _| bids.contains_key(uuid));
    let now = clock::now();
    let next = bids
        .iter()
        .filter_map(|(uuid, bids)| gpus.entry(*uuid).or_default().step(now, length, bids))
        .min();
    tenants.iter().for_each(|tenant| tenant.publish(gpus));
    next
}

pub(super) fn run(inbox: &Inbox<Connection>, length: u64) {
    clock::wake_promptly();
    let mut tenants: Vec<Tenant> = Vec::new();
    let mut gpus = BTreeMap::new();
    let mut next_id = 0;
    loop {
        for connection in inbox.mail() {
            if let Some(tenant) =
                tenants.iter_mut().find(|tenant| Arc::ptr_eq(&tenant.pod, &connection.pod))
            {
                tenant.connections.push(connection);
            } else {
                next_id += 1;
                let (pod, allowance) =
                    (connection.pod.clone(), Allowance::new(MESSAGES_PER_WINDOW));
                tenants.push(Tenant {
                    id: next_id,
                    pod,
                    connections: vec![connection],
                    allowance,
                    gpus: Vec::new(),
                    borrows: false,
                });
            }
        }
        tenants.retain(|tenant| !tenant.pod.closed.load(SeqCst));
        let step = grant(&mut tenants, &mut gpus, length);

        let now = clock::now();
        let timeout =
            tenants.iter().filter_map(|tenant| tenant.allowance.muted_for(now)).chain(step).min();
        let fds = tenants.iter().flat_map(|tenant| {
            let muted = tenant.allowance.muted_for(now).is_some();
            tenant
                .connections
                .iter()
                .map(move |connection| if muted { -1 } else { connection.stream.as_raw_fd() })
        });
        let Some(ready) = inbox.wait(fds, timeout.unwrap_or(SECOND)) else { return };

        let (now, mut ready) = (clock::now(), ready.into_iter());
        for tenant in &mut tenants {
            let mut heard = false;
            tenant.connections.retain_mut(|connection| {
                if ready.next() != Some(true) {
                    return connection.hello_due.is_none_or(|due| now < due);
                }
                heard = true;
                tenant.allowance.spend(now);
                connection.receive()
            });
            if heard {
                tenant.gpus = tenant.pod.opened();
            }
        }
    }
}
