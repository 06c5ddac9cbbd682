//! A pod's terms, from what is asked for and what the settings give and allow.

use std::time::Duration;

use ration_policy::{Bounds, Percent, PolicyKind, Reservation, Terms};

use super::{Config, Defaults};
use crate::model::{ErrorKind, Result};

/// What a request or a pod's annotations ask for.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct AskedTerms {
    pub(crate) policy: Option<PolicyKind>,
    /// The floor and the ceiling.
    pub(crate) cpu: [Option<Percent>; 2],
    pub(crate) gpu: [Option<Percent>; 2],
    pub(crate) bank: Option<Duration>,
    pub(crate) interval: Option<Duration>,
    pub(crate) static_cpu_share: Option<f64>,
    pub(crate) static_v: Option<f64>,
    pub(crate) borrow: Option<bool>,
}

impl Defaults {
    pub(crate) fn terms(&self, reservation: Reservation) -> Terms {
        Terms {
            policy: self.policy,
            bank: self.bank,
            borrow: self.borrow && self.policy == PolicyKind::Adaptive,
            cpu: Bounds { floor: Percent(self.cpu_floor), ceiling: None },
            gpu: Bounds { floor: Percent(self.gpu_floor), ceiling: None },
            ..Terms::new(reservation)
        }
    }
}

impl Config {
    /// The terms that are asked for, with the defaults for what is left out.
    pub(crate) fn resolve(&self, reservation: Reservation, asked: AskedTerms) -> Result<Terms> {
        let defaults = self.defaults.terms(reservation);
        let bounds = |[floor, ceiling]: [Option<Percent>; 2], Bounds { floor: usual, .. }| {
            let usual = ceiling.map_or(usual, |ceiling| usual.min(ceiling).max(Bounds::LOWEST));
            Bounds { floor: floor.unwrap_or(usual), ceiling }
        };
        let policy = asked.policy.unwrap_or(defaults.policy);
        let terms = Terms {
            reservation,
            policy,
            borrow: asked.borrow.unwrap_or(self.defaults.borrow && policy == PolicyKind::Adaptive),
            cpu: bounds(asked.cpu, defaults.cpu),
            gpu: bounds(asked.gpu, defaults.gpu),
            bank: asked.bank.unwrap_or(defaults.bank),
            interval: asked.interval,
            static_cpu_share: asked.static_cpu_share.unwrap_or(defaults.static_cpu_share),
            static_v: asked.static_v.unwrap_or(defaults.static_v),
        };
        terms.check()?;
        Ok(terms)
    }

    /// Refuses what could mint tokens, unless the settings allow it to tenants.
    pub(crate) fn check_allowed(&self, terms: &Terms, full_queue: bool) -> Result<()> {
        let Self { defaults, allow, .. } = self;
        let kuscale = terms.policy == PolicyKind::Kuscale && defaults.policy != PolicyKind::Kuscale;
        let (what, setting) = if kuscale && !allow.kuscale {
            ("the kuscale policy", "allow.kuscale")
        } else if full_queue && !allow.full_queue {
            ("a full queue at start", "allow.full_queue")
        } else if terms.bank > defaults.bank.max(allow.bank.unwrap_or_default()) {
            ("so large a bank", "allow.bank")
        } else if terms.borrow && !(allow.borrow || defaults.borrow) {
            let why =
                "borrowing goes past the budget, and the agent's allow.borrow does not allow it";
            return Err(ErrorKind::Denied.because(why));
        } else {
            return Ok(());
        };
        Err(ErrorKind::Denied.because(format!(
            "{what} can mint tokens, and the agent's {setting} does not allow it"
        )))
    }

    /// Refuses a user a larger reservation than one pod may have.
    pub(crate) fn check_tokens(&self, asked: Reservation) -> Result<()> {
        let Some(most) = self.allow.tokens.filter(|most| asked > *most) else { return Ok(()) };
        Err(ErrorKind::Denied
            .because(format!("{asked} tokens are more than the agent's allow.tokens of {most}")))
    }

    /// The cap on GPU memory of a job that names none, and the most that a user's may have, in bytes.
    pub(crate) fn gpu_memory(&self, account: Option<&str>) -> [Option<u64>; 2] {
        let account = account.and_then(|name| self.account(name));
        let most = account.and_then(|it| it.max_gpu_memory).or(self.allow.gpu_memory);
        let usual = account.and_then(|it| it.gpu_memory).or(self.defaults.gpu_memory);
        [usual.into_iter().chain(most).min(), most]
    }
}
