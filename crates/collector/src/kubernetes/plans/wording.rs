//! What a plan's owner is told of each workload.

use std::fmt;
use std::time::Duration;

use ration_kube::token_plan::WorkloadKind;
use ration_planner::tokens::{Limit, Outcome, Reason};

/// Something about a workload that its reason does not say.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Remark {
    Missing,
    NoTokens,
    NoPods,
    /// With the service's name.
    PartOfKnative(String),
    LeftToHpa,
    LeftToKnative,
    ScalingOff,
    /// With its name.
    CappedByLimitRange(String),
    /// With the pod's name.
    SetByOperator(String),
    /// With the node's name.
    OldAgent(String),
    ManifestAboveLeast(f64),
    NoLatency(String),
    /// With the last finite bucket, in seconds.
    TargetPastBuckets(f64),
}

impl Remark {
    /// The reason of its Event, and whether that is a warning.
    pub(super) fn event(&self) -> Option<(&'static str, bool)> {
        Some(match self {
            Self::LeftToHpa => ("LeftToHpa", false),
            Self::LeftToKnative => ("LeftToKnative", false),
            Self::ScalingOff => ("ScalingOff", true),
            Self::CappedByLimitRange(_) => ("CappedByLimitRange", true),
            Self::SetByOperator(_) => ("SetByOperator", false),
            Self::OldAgent(_) => ("OldAgent", true),
            Self::ManifestAboveLeast(_) => ("ManifestAboveMin", true),
            Self::TargetPastBuckets(_) => ("TargetPastBuckets", true),
            _ => return None,
        })
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(out, "It does not exist in this namespace."),
            Self::NoTokens => write!(out, "Its pods ask for no ration.dev/token."),
            Self::NoPods => write!(out, "It is at 0 pods, and a plan leaves that alone."),
            Self::PartOfKnative(name) => {
                write!(out, "Knative owns it: name the KnativeService {name} instead.")
            }
            Self::LeftToHpa => {
                write!(out, "Its count is left to the HorizontalPodAutoscaler that targets it.")
            }
            Self::LeftToKnative => write!(out, "Its count is left to Knative."),
            Self::ScalingOff => write!(
                out,
                "Its count is left alone, since the chart's autoscaling is off or a dry run."
            ),
            Self::CappedByLimitRange(name) => {
                write!(out, "The LimitRange {name} allows a pod less than podTokens.max.")
            }
            Self::SetByOperator(pod) => {
                write!(out, "An operator has set the tokens of {pod}, which still count.")
            }
            Self::OldAgent(node) => {
                write!(out, "The agent on {node} is too old to take a plan's tokens.")
            }
            Self::ManifestAboveLeast(tokens) => write!(
                out,
                "Its manifest asks for {tokens} tokens, and less than that frees nothing: ask for podTokens.min there."
            ),
            Self::NoLatency(why) => write!(out, "It has no latency, since {why}."),
            Self::TargetPastBuckets(last) => write!(
                out,
                "Its histogram's last finite bucket ends at {:?}, so its target can never look missed.",
                Duration::try_from_secs_f64(*last).unwrap_or_default()
            ),
        }
    }
}

pub(super) fn title(kind: WorkloadKind, name: &str) -> String {
    format!("{}/{name}", kind.name())
}

/// A reason's word, and whether it calls for a warning.
pub(super) fn word(reason: Reason) -> (&'static str, bool) {
    match reason {
        Reason::GoalMet => ("GoalMet", false),
        Reason::FollowsDemand => ("FollowsDemand", false),
        Reason::FewRequests => ("FewRequests", false),
        Reason::CatchingUp => ("CatchingUp", true),
        Reason::NotLimitedByTokens => ("NotLimitedByTokens", true),
        Reason::Limited(Limit::TotalTooSmall) => ("TotalTooSmall", true),
        Reason::Limited(Limit::NodeFull) => ("NodeFull", true),
        Reason::Limited(Limit::AtMax) => ("AtMax", true),
        Reason::NoData => ("NoData", true),
        Reason::Conflict => ("Conflict", true),
        Reason::NotFound => ("NotFound", true),
    }
}

/// Rounds up to two digits, so that a message does not change with every round.
fn roughly(tokens: f64) -> f64 {
    let step = 10f64.powf((tokens.max(1.0).log10().floor() - 1.0).max(0.0));
    (tokens / step).ceil() * step
}

/// `enough` is the total that would do.
pub(super) fn message(outcome: &Outcome, enough: f64, remarks: &[Remark]) -> String {
    let has_no_latency = remarks.iter().any(|it| matches!(it, Remark::NoLatency(_)));
    let lead = match outcome.reason {
        Reason::GoalMet => Some("It meets its goal."),
        Reason::FollowsDemand => Some("It has no goal, and its tokens follow its demand."),
        Reason::FewRequests => {
            Some("It has too few requests for a quantile, so its tokens follow its demand.")
        }
        Reason::CatchingUp => {
            Some("It has missed its goal for lack of tokens, and is getting more.")
        }
        Reason::NotLimitedByTokens => {
            Some("It misses its goal although nothing is throttled, so more tokens would not help.")
        }
        Reason::NoData if has_no_latency => Some("It keeps what it has."),
        Reason::NoData => {
            Some("It keeps what it has, since the agent of one of its pods is not heard from.")
        }
        Reason::Conflict => Some(
            "It is left to its ration.dev/autoscale annotation, whose signal resizing would move.",
        ),
        Reason::Limited(_) | Reason::NotFound => None,
    };
    let limit = outcome.limit.map(|limit| match limit {
        Limit::TotalTooSmall => {
            format!("It has less than it needs: a total of {} would do.", roughly(enough))
        }
        Limit::NodeFull => "It has less than it needs, since a node has no more tokens.".to_owned(),
        Limit::AtMax => "It has less than it needs, since its pods may have no more.".to_owned(),
    });
    let all = lead
        .map(str::to_owned)
        .into_iter()
        .chain(limit)
        .chain(remarks.iter().map(Remark::to_string));
    Vec::from_iter(all).join(" ")
}
