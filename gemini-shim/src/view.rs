//! One GPU's part of the pod's pages, at one moment.

use std::ops::Range;
use std::sync::Arc;

use ration_shim_protocol::control::{Lease, Share, Terms};
use ration_shim_protocol::link::Link;
use ration_shim_protocol::news::{Depth, News};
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
    /// `None` unless the agent steers.
    news: Option<&'a News>,
}

impl<'a> View<'a> {
    pub fn of(pod: &Pod, uuid: Uuid, link: &'a Arc<Link>) -> Option<Self> {
        let terms = link.control().terms(uuid)?;
        let account = link.usage().account(link.usage().open(uuid)?)?;
        let now = clock::now();
        let process = account.processes.get(link.slot())?;
        let steered = pod.steered(link, now);
        let news = link.control().news(uuid).filter(|_| steered);
        Some(Self { link, terms, account, process, now, steered, news })
    }

    pub fn limit(&self) -> Share {
        if self.steered { self.terms.limit() } else { self.terms.resting() }
    }

    pub fn depth(&self) -> Depth {
        self.news.map_or(Depth::Deep, News::depth)
    }

    /// The part of a recent interval that went to other pods.
    pub fn foreign(&self, interval: Range<u64>) -> u64 {
        self.news.map_or(0, |news| news.foreign(interval))
    }

    /// Whether the agent will say how much memory NVML sees this process hold.
    pub fn is_measured(&self) -> bool {
        self.steered && self.link.control().measures()
    }

    /// That figure, if it is from after `since`.
    pub fn measured(&self, since: u64) -> Option<u64> {
        self.news?.memory(self.link.slot(), since)
    }

    /// With no agent there are no turns. Pods are then overcharged when they overlap, which is the safe side.
    pub fn lease(&self) -> Lease {
        if self.steered { self.terms.lease() } else { Lease::Standing }
    }
}
