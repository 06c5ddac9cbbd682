//! A pod that lives on a part of a purse.

use std::time::Duration;

use super::Pod;
use crate::membership::Membership;
use crate::units::{Percent, TokenRate, Tokens};

pub(super) const TRACE: Percent = Percent(1e-3);

/// What a purse gives one of its pods for a tick.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Part {
    pub(crate) income: TokenRate,
    pub(crate) queue: Tokens,
    /// The purse's whole income, and that over the number of its pods that are using the CPU.
    pub(crate) whole: TokenRate,
    pub(crate) cpu_weight: TokenRate,
    /// The part of that income which goes to this pod, by its recent use.
    pub(crate) drawn: TokenRate,
    /// What a login's CPU may cost whatever the purse owes.
    pub(crate) for_shell: TokenRate,
}

#[derive(Debug)]
pub(super) struct Member {
    membership: Membership,
    /// None until the node has seen the pod.
    part: Option<Part>,
    /// Charges that the purse has yet to take over, and the absence in which they were run up.
    owed: (Tokens, Duration),
}

impl Pod {
    /// Has the pod draw on a purse of the node's, or on nothing but its own reservation.
    pub fn set_membership(&mut self, membership: Option<Membership>) {
        if self.membership() != membership {
            let owed = self.take_owed();
            self.member = membership.map(|membership| Member { membership, part: None, owed });
            self.account.set_terms(&self.terms);
            self.start_over();
        }
    }

    pub(crate) fn membership(&self) -> Option<Membership> {
        self.member.as_ref().map(|member| member.membership)
    }

    pub(crate) fn part(&self) -> Option<Part> {
        self.member.as_ref()?.part
    }

    pub(crate) fn take_part(&mut self, part: Part) {
        let Some(member) = &mut self.member else { return };
        if !member.membership.has_own_income {
            self.account.live_on(part.income, part.queue);
        }
        let bounds = |part: Part| (part.income, part.for_shell);
        if member.part.replace(part).map(bounds) != Some(bounds(part)) {
            self.start_over();
        }
    }

    pub(super) fn owe(&mut self, charge: Tokens, away: Duration) {
        if let Some(Member { owed, .. }) = &mut self.member {
            *owed = (owed.0 + charge, owed.1 + away);
        }
    }

    pub(crate) fn take_owed(&mut self) -> (Tokens, Duration) {
        self.member.as_mut().map(|member| std::mem::take(&mut member.owed)).unwrap_or_default()
    }

    /// The income that its limits follow: its own, or its part of a purse's if that is less.
    pub fn income(&self) -> TokenRate {
        self.part().map_or(self.account.income(), |part| part.income.min(self.account.income()))
    }

    /// The same for its savings.
    pub(crate) fn queue(&self) -> Tokens {
        self.part().map_or(self.account.queue(), |part| part.queue.min(self.account.queue()))
    }

    /// Its weight in the sharing of the node, if all the pods of its purse are busy.
    pub(crate) fn weight(&self) -> TokenRate {
        self.part().map_or(self.terms.reservation.rate(), |part| part.income)
    }

    pub(crate) fn cpu_weight(&self) -> TokenRate {
        self.part().map_or(self.terms.reservation.rate(), |part| part.cpu_weight)
    }

    /// The income that goes to it at present, while the others of its purse use what they do.
    pub(super) fn drawn_income(&self) -> TokenRate {
        let own = self.terms.reservation.rate();
        self.part().map_or(own, |part| part.drawn.min(own))
    }

    /// It is never quite nothing, so that it can be divided by.
    pub(crate) fn recent_cost(&self) -> TokenRate {
        self.cost(|lane| lane.usage() + TRACE)
    }
}
