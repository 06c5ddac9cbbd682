//! The ways of setting limits that are compared.

use std::str::FromStr;

/// One way of setting limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    /// Pays only for what it uses, from the same queue.
    Ideal,
    /// Ration's default policy.
    Adaptive,
    /// The same, borrowing what is idle once it is out of tokens.
    Borrow,
    /// The tokens split evenly between CPU and GPU.
    Static,
    /// The fixed split of the tokens that does best, found with hindsight.
    BestStatic,
    /// KuScale's law with static weights.
    Kuscale,
    /// KuScale's law with dynamic weights.
    KuscaleDynamic,
    /// Autothrottle's Captain, aiming to be throttled in 2% of periods.
    Captain2,
    /// The same for 10%.
    Captain10,
    /// Fixed limits as Kubernetes' VPA would recommend them after seeing the whole run: 1.15 times
    /// the 90th percentile of the use in each second.
    Vpa,
    /// No limits.
    Unlimited,
    /// No limits, and CPU weights in proportion to the reservations.
    Weights,
}

impl Contender {
    /// All of them, those with a budget first.
    pub const ALL: [Self; 12] = [
        Self::Ideal,
        Self::Adaptive,
        Self::Static,
        Self::BestStatic,
        Self::Kuscale,
        Self::KuscaleDynamic,
        Self::Captain2,
        Self::Captain10,
        Self::Vpa,
        Self::Borrow,
        Self::Unlimited,
        Self::Weights,
    ];

    /// The name as users write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ideal => "ideal",
            Self::Adaptive => "adaptive",
            Self::Borrow => "borrow",
            Self::Static => "static",
            Self::BestStatic => "best-static",
            Self::Kuscale => "kuscale",
            Self::KuscaleDynamic => "kuscale-dynamic",
            Self::Captain2 => "captain-0.02",
            Self::Captain10 => "captain-0.10",
            Self::Vpa => "vpa",
            Self::Unlimited => "unlimited",
            Self::Weights => "weights",
        }
    }

    /// Whether it keeps to the reservation.
    pub fn has_budget(self) -> bool {
        !matches!(
            self,
            Self::Captain2
                | Self::Captain10
                | Self::Vpa
                | Self::Borrow
                | Self::Unlimited
                | Self::Weights
        )
    }
}

impl FromStr for Contender {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|each| each.name() == text).ok_or_else(|| {
            format!("unknown policy {text:?}: use {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}
