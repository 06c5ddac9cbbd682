//! The thread that answers shims and publishes leases.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::lease::Bid;
use super::loan::{Bids, Gpu};
use super::pod::Pod;
use super::worker::{Allowance, Inbox};
use crate::clock::{self, MS, SECOND};
use crate::control::Lease;
use crate::message::{self, Reply};
use crate::usage::CLAIM_LIFE;
use crate::{Uuid, VERSION, socket};

/// A process under a tight CPU quota can be slow to say hello.
const HELLO_WITHIN: u64 = 5 * SECOND;
/// 5,000 messages a second.
const MESSAGES_PER_WINDOW: u32 = 100;
/// A pod takes turns again once only one of its GPUs has had work for this long.
const SPANS_GPUS_FOR: u64 = SECOND;
/// A little less than the most that a forecast can say.
const FAR_AHEAD: u64 = 30 * MS;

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
    /// When it last had or wanted work on each.
    active_at: BTreeMap<Uuid, u64>,
}

impl Tenant {
    fn bid(&mut self, all: &mut BTreeMap<Uuid, Bids>) {
        let now = clock::now();
        let fresh = |claim: &AtomicU64| now.abs_diff(claim.load(SeqCst)) < CLAIM_LIFE;
        let mut own = Vec::new();
        for &(uuid, row) in self.gpus.iter().filter(|_| !self.connections.is_empty()) {
            let Some((share, borrows)) = self.pod.standing(uuid) else { continue };
            let account = &self.pod.usage.accounts[row];
            let mut processes = self.connections.iter().map(|it| &account.processes[it.slot]);
            // A process that stops wanting has first started working, so this order misses neither.
            let wanting = processes.clone().any(|process| fresh(&process.wanting_at));
            let working = processes.any(|process| fresh(&process.working_at));
            let is_far_ahead = account.forecast().busy_for >= FAR_AHEAD;
            let bid = Bid { pod: self.id, share, working, wanting, is_far_ahead };
            self.active_at.extend(bid.is_active().then_some((uuid, now)));
            own.push((uuid, bid, borrows));
        }
        // Kernels on several GPUs may wait for each other, so such a pod could hold one lease while it is stuck
        // behind another. It takes no turns, and its bucket alone limits it.
        let takes_turns =
            self.active_at.values().filter(|at| now < **at + SPANS_GPUS_FOR).count() <= 1;
        for (uuid, bid, borrows) in own {
            let bids = all.entry(uuid).or_default();
            match (takes_turns, borrows) {
                (true, true) => bids.borrowers.push(bid),
                (true, false) => bids.payers.push(bid),
                (false, _) => bids.unruled.push((bid, borrows)),
            }
        }
    }

    fn publish(&self, gpus: &BTreeMap<Uuid, Gpu>, bids: &BTreeMap<Uuid, Bids>, now: u64) {
        let control = &self.pod.control;
        for (uuid, _) in &self.gpus {
            let Some((terms, news)) = control.row(*uuid).zip(control.news(*uuid)) else { continue };
            let Some((gpu, bids)) =
                gpus.get(uuid).zip(bids.get(uuid)).filter(|_| !self.connections.is_empty())
            else {
                terms.set_lease(Lease::Closed);
                continue;
            };
            let orders = gpu.orders(self.id, bids);
            news.set_others(orders.others, now);
            if news.set_depth(orders.depth) | terms.set_lease(orders.lease) {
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
    tenants.iter().for_each(|tenant| tenant.publish(gpus, &bids, now));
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
                    active_at: BTreeMap::new(),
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
