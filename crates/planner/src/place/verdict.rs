//! What a ranking says of each node, and the same in words.

use std::fmt;

/// The highest score that kube-scheduler takes from an extender.
const TOP_PRIORITY: u8 = 10;

/// Why a node cannot take a pod.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Rejection {
    /// It has stopped reporting.
    #[error("it has stopped reporting")]
    Stale,
    /// Its agent has a problem.
    #[error("its agent is not ready")]
    Unready,
    /// Its agent steers nothing.
    #[error("its agent only observes")]
    Observing,
    /// Too few of its tokens are free.
    #[error("only {:.0} tokens are free", free.floor())]
    Tokens {
        /// How many are.
        free: f64,
    },
    /// Too little of its memory is free.
    #[error("only {} MiB of memory can be spared", spare_bytes >> 20)]
    Memory {
        /// What is free, less what has to stay so.
        spare_bytes: u64,
    },
    /// It sells no healthy GPU.
    #[error("it has no GPU to sell")]
    NoGpu,
    /// Its free slots are too few, or too scattered.
    #[error("only {found} GPU slots are free together")]
    Slots {
        /// The most that as few GPUs as the pod needs can give.
        found: u32,
    },
}

impl Rejection {
    /// One word for programs, and a phrase that is the same for every node.
    pub fn kind(self) -> (&'static str, &'static str) {
        match self {
            Self::Stale => ("stale", "had stopped reporting to Ration"),
            Self::Unready => ("unready", "had a Ration agent that is not ready"),
            Self::Observing => ("observing", "had a Ration agent that only observes"),
            Self::Tokens { .. } => ("tokens", "had too few free tokens"),
            Self::Memory { .. } => ("memory", "had too little memory really free"),
            Self::NoGpu | Self::Slots { .. } => ("gpu-slots", "had too few free slots on one GPU"),
        }
    }
}

/// How well a node would suit a pod. Headroom is what is expected to be unused before the pod comes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fit {
    /// From 0 to 100. At 50 the pod would just fill what it uses.
    pub score: f64,
    /// In percent of a core.
    pub cpu_headroom_percent: f64,
    /// On the busiest of the GPUs that the pod would get, if it asks for any.
    pub gpu_headroom_percent: Option<f64>,
    /// The part of the time that the node has lately held its pods back, from 0 to 1.
    pub throttled: f64,
    /// The part of its tokens that the workload spends on GPUs, if that is known.
    pub gpu_share: Option<f64>,
}

impl fmt::Display for Fit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.1} cores", self.cpu_headroom_percent / 100.0)?;
        if let Some(headroom) = self.gpu_headroom_percent {
            write!(out, " and {headroom:.0}% of the GPU")?;
        }
        write!(out, " to spare, pods held back {:.0}% of the time", 100.0 * self.throttled)?;
        match self.gpu_share.filter(|_| self.gpu_headroom_percent.is_some()) {
            Some(share) => write!(out, ", for a workload that spends {:.0}% on GPU", 100.0 * share),
            None => Ok(()),
        }
    }
}

/// One node's place in a ranking.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Verdict<'a> {
    /// The node's name.
    pub node: &'a str,
    /// How well it suits the pod, or why it is out.
    pub outcome: Result<Fit, Rejection>,
}

impl Verdict<'_> {
    /// Below any fit's, for a node that is out.
    pub(super) fn score(&self) -> f64 {
        self.outcome.map_or(-1.0, |fit| fit.score)
    }
}

/// A ranking in kube-scheduler's eleven steps. The best node alone gets the top one, because the
/// scheduler breaks ties at random.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "from 0 to 9")]
pub fn priorities<'a>(ranking: &[Verdict<'a>]) -> impl Iterator<Item = (&'a str, u8)> {
    let best = ranking.first().map_or(1.0, Verdict::score);
    ranking.iter().enumerate().map(move |(place, verdict)| {
        let priority = match verdict.outcome {
            Err(_) => 0,
            Ok(_) if place == 0 => TOP_PRIORITY,
            Ok(fit) => (f64::from(TOP_PRIORITY - 1) * fit.score / best).round() as u8,
        };
        (verdict.node, priority)
    })
}
