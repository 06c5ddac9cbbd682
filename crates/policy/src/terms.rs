//! What a pod is entitled to, and the checks that keep nonsense out of the arithmetic.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{Percent, Price, TokenRate, Tokens};

/// A value that cannot be part of a pod's terms. The message names the value and the rule.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidTerms(String);

fn within(what: &str, value: f64, low: f64, high: f64) -> Result<f64, InvalidTerms> {
    if (low..=high).contains(&value) {
        return Ok(value);
    }
    let shown = if value.abs() < 1e15 { format!("{value}") } else { format!("{value:e}") };
    Err(InvalidTerms(format!("{what} must be a number from {low} to {high}, not {shown}")))
}

/// An income in tokens per second.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Reservation(f64);

impl Reservation {
    /// The bare number, as users write it.
    pub fn get(self) -> f64 {
        self.0
    }

    /// The income.
    pub fn rate(self) -> TokenRate {
        TokenRate(self.0)
    }
}

impl TryFrom<f64> for Reservation {
    type Error = InvalidTerms;

    fn try_from(tokens: f64) -> Result<Self, InvalidTerms> {
        within("a reservation", tokens, 1.0, 1e6).map(Self)
    }
}

impl From<Reservation> for f64 {
    fn from(reservation: Reservation) -> f64 {
        reservation.0
    }
}

impl FromStr for Reservation {
    type Err = InvalidTerms;

    fn from_str(text: &str) -> Result<Self, InvalidTerms> {
        let tokens: f64 = text.trim().parse().map_err(|_| {
            InvalidTerms(format!("a reservation must be a number of tokens, not {text:?}"))
        })?;
        tokens.try_into()
    }
}

impl fmt::Display for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What 1% of each resource costs, in tokens per second.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Prices {
    cpu: Price,
    gpu: Price,
}

impl Prices {
    /// Checks both prices.
    pub fn new(cpu: Price, gpu: Price) -> Result<Self, InvalidTerms> {
        Ok(Self {
            cpu: Price(within("the CPU price", cpu.0, 0.01, 1000.0)?),
            gpu: Price(within("the GPU price", gpu.0, 0.01, 1000.0)?),
        })
    }

    /// The price of 1% of a core.
    pub fn cpu(self) -> Price {
        self.cpu
    }

    /// The price of 1% of a GPU.
    pub fn gpu(self) -> Price {
        self.gpu
    }

    /// What this much of both costs.
    pub fn cost(self, cpu: Percent, gpu: Percent) -> TokenRate {
        cpu * self.cpu + gpu * self.gpu
    }
}

impl Default for Prices {
    fn default() -> Self {
        Self { cpu: Price(1.0), gpu: Price(3.0) }
    }
}

/// What a node's pods need to know of it.
#[derive(Debug, Clone, Copy)]
pub struct NodeTerms {
    pub(crate) cpu: Percent,
    pub(crate) prices: Prices,
    /// The planned time between ticks.
    pub(crate) interval: Duration,
}

/// The range in which one resource's limit moves.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bounds {
    /// The limit that is there however few tokens the pod has.
    pub floor: Percent,
    /// The highest limit, if lower than what the node has.
    pub ceiling: Option<Percent>,
}

impl Bounds {
    /// The lowest floor, ceiling or limit.
    pub const LOWEST: Percent = Percent(0.1);

    fn check(self, resource: &str, most: f64) -> Result<(), InvalidTerms> {
        let floor = within(&format!("the {resource} floor"), self.floor.0, Self::LOWEST.0, most)?;
        let Some(Percent(ceiling)) = self.ceiling else { return Ok(()) };
        if within(&format!("the {resource} ceiling"), ceiling, Self::LOWEST.0, most)? < floor {
            return Err(InvalidTerms(format!(
                "the {resource} ceiling ({ceiling}%) is below the {resource} floor ({floor}%)"
            )));
        }
        Ok(())
    }
}

impl Default for Bounds {
    fn default() -> Self {
        Self { floor: Percent(1.0), ceiling: None }
    }
}

/// The name of a policy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PolicyKind {
    /// Bills use, saves what is left, and limits a pod only when tokens or the node run short.
    #[default]
    Adaptive,
    /// KuScale's control law.
    Kuscale,
    /// A fixed split of the reservation.
    Static,
}

impl PolicyKind {
    /// The name as users write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Adaptive => "adaptive",
            Self::Kuscale => "kuscale",
            Self::Static => "static",
        }
    }
}

impl FromStr for PolicyKind {
    type Err = InvalidTerms;

    fn from_str(text: &str) -> Result<Self, InvalidTerms> {
        [Self::Adaptive, Self::Kuscale, Self::Static]
            .into_iter()
            .find(|kind| kind.name() == text)
            .ok_or_else(|| {
                InvalidTerms(format!("unknown policy {text:?}: use adaptive, kuscale or static"))
            })
    }
}

/// Everything that decides how one pod is steered.
#[derive(Debug, Clone, PartialEq)]
pub struct Terms {
    /// The income.
    pub reservation: Reservation,
    /// The policy that sets the limits.
    pub policy: PolicyKind,
    /// Bounds on the CPU limit.
    pub cpu: Bounds,
    /// Bounds on the limit of each GPU.
    pub gpu: Bounds,
    /// How much income the queue can hold.
    pub bank: Duration,
    /// The time between decisions. By default every tick, or 2 s for `kuscale`.
    pub interval: Option<Duration>,
    /// For `static`: the percentage of the reservation that goes to CPU in a pod with a GPU.
    pub static_cpu_share: f64,
    /// For `kuscale`: the static weight V, or 0 for dynamic weights.
    pub static_v: f64,
    /// Whether, out of tokens, it may use for free what paying work leaves.
    pub borrow: bool,
}

impl Terms {
    /// The default bank.
    pub const BANK: Duration = Duration::from_secs(60);

    /// The default terms for a reservation.
    pub fn new(reservation: Reservation) -> Self {
        Self {
            reservation,
            policy: PolicyKind::default(),
            cpu: Bounds::default(),
            gpu: Bounds::default(),
            bank: Self::BANK,
            interval: None,
            static_cpu_share: 50.0,
            static_v: 10.0,
            borrow: false,
        }
    }

    /// Finds the first value that is out of range.
    pub fn check(&self) -> Result<(), InvalidTerms> {
        self.cpu.check("CPU", 1e6)?;
        self.gpu.check("GPU", 100.0)?;
        within("the bank, in seconds,", self.bank.as_secs_f64(), 0.0, 86_400.0)?;
        if let Some(interval) = self.interval {
            within("the interval, in seconds,", interval.as_secs_f64(), 0.01, 3600.0)?;
        }
        within("the static CPU share", self.static_cpu_share, 0.0, 100.0)?;
        if self.static_v != 0.0 {
            within("the static weight V, unless 0,", self.static_v, 0.001, 1e6)?;
        }
        if self.borrow && !self.pays_for_use() {
            let policy = self.policy.name();
            return Err(InvalidTerms(format!("only the adaptive policy can borrow, not {policy}")));
        }
        Ok(())
    }

    /// The time between decisions, if they are not made on every tick.
    pub fn decision_interval(&self) -> Option<Duration> {
        self.interval.or((self.policy == PolicyKind::Kuscale).then_some(Duration::from_secs(2)))
    }

    /// The size of the bank.
    pub fn bank_tokens(&self) -> Tokens {
        self.reservation.rate() * self.bank
    }

    pub(crate) fn pays_for_use(&self) -> bool {
        self.policy == PolicyKind::Adaptive
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absurd_reservations_are_refused_by_value() {
        for text in ["-5", "0", "NaN", "inf", "1e300", "1000001", "ten", ""] {
            let message = text.parse::<Reservation>().unwrap_err().to_string();
            assert!(message.contains(text) && message.len() < 80, "{message}");
        }
        assert_eq!("2.5".parse::<Reservation>().unwrap().to_string(), "2.5");
    }

    #[test]
    fn inverted_and_non_finite_bounds_are_refused() {
        let with_cpu = |floor, ceiling: Option<f64>| Terms {
            cpu: Bounds { floor: Percent(floor), ceiling: ceiling.map(Percent) },
            ..Terms::new("10".parse().unwrap())
        };
        assert!(with_cpu(5.0, Some(4.0)).check().unwrap_err().to_string().contains("below"));
        assert!(with_cpu(f64::NAN, None).check().is_err());
        assert!(with_cpu(1.0, Some(f64::NAN)).check().is_err());
        assert_eq!(with_cpu(4.0, Some(4.0)).check(), Ok(()));
    }
}
