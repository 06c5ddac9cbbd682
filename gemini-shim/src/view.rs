//! One GPU's part of the pod's pages, at one moment.

use std::sync::Arc;

use ration_shim_protocol::control::{Lease, Share, Terms};
use ration_shim_protocol::link::Link;
use ration_shim_protocol::usage::{Account, Process};
use ration_shim_protocol::{Uuid, clock};

use crate::pod::Pod;

pub struct View<'a> {
    pub link: &'a Arc<Link>,
    pub terms: &'a Terms,
    pub account: &'a Account,
    pub process: &'a Process,
    pub now: u64,
    steered: bool,
}

impl<'a> View<'a> {
    pub fn of(pod: &Pod, uuid: Uuid, link: &'a Arc<Link>) -> Option<Self> {
        let terms = link.control().terms(uuid)?;
        let account = link.usage().account(link.usage().open(uuid)?)?;
        let now = clock::now();
        let process = account.processes.get(link.slot())?;
        Some(Self { link, terms, account, process, now, steered: pod.steered(link, now) })
    }

    pub fn limit(&self) -> Share {
        if self.steered { self.terms.limit() } else { self.terms.resting() }
    }

    pub fn borrows(&self) -> bool {
        self.steered && self.link.control().borrows()
    }

    pub fn is_beside_borrower(&self) -> bool {
        self.steered && self.link.control().is_beside_borrower()
    }

    /// With no agent there are no turns. Pods are then overcharged when they overlap, which is the safe side.
    pub fn lease(&self) -> Lease {
        if self.steered { self.terms.lease() } else { Lease::Standing }
    }
}
