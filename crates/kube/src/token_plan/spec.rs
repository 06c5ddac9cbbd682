//! What a team asks for. One object that cannot be read would stop the watch of all, so the schema takes
//! nothing that these types do not.
#![allow(missing_docs, reason = "the derive makes fields that have none")]
#![allow(clippy::duplicated_attributes, reason = "each column has its own type")]

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kind::WorkloadKind;
use super::status::TokenPlanStatus;

/// Latency goals, and the total within which Ration sets the workloads' tokens and replicas.
#[derive(CustomResource, KubeSchema, Debug, Clone, PartialEq, Serialize, Deserialize)]
#[kube(group = "ration.dev", version = "v1alpha1", kind = "TokenPlan", namespaced)]
#[kube(status = "TokenPlanStatus", doc = "Meets latency goals within a team's total of tokens.")]
#[kube(annotation("helm.sh/resource-policy", "keep"))]
#[kube(printcolumn(name = "Tokens", type_ = "integer", json_path = ".spec.tokens"))]
#[kube(printcolumn(name = "Held", type_ = "integer", json_path = ".status.held"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(printcolumn(
    name = "Goals Met",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="GoalsMet")].status"#
))]
#[kube(printcolumn(
    name = "State",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[x_kube(validation = Rule::new("self.workloads.map(w, w.podTokens.min * (has(w.replicas) ? w.replicas.min : 1)).sum() <= self.tokens")
    .message("the guarantees, podTokens.min times replicas.min for each workload, add up to more than tokens"))]
#[serde(rename_all = "camelCase")]
pub struct TokenPlanSpec {
    /// The most that the pods of these workloads hold together.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub tokens: u32,
    /// Change nothing, and only say in the status and in Events what would be done.
    #[serde(default)]
    pub dry_run: bool,
    /// The workloads, all in the plan's namespace.
    #[schemars(length(min = 1, max = 100))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["kind", "name"]))]
    pub workloads: Vec<Workload>,
}

/// One workload's bounds and goal.
#[derive(KubeSchema, Debug, Clone, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("self.kind != 'KnativeService' || !has(self.replicas)")
    .message("Knative owns the count of its services, so leave replicas out"))]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    /// A KnativeService's pods are found by their label serving.knative.dev/service.
    pub kind: WorkloadKind,
    /// Its name.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// Its part when the total is too small for every need.
    #[serde(default = "usual_weight")]
    // The API server would round a minimum down to 0 to compare a whole number with it.
    #[x_kube(validation = Rule::new("self >= 0.001 && self <= 1000.0").message("a weight is from 0.001 to 1000"))]
    pub weight: f64,
    pub pod_tokens: PodTokens,
    pub replicas: Option<Replicas>,
    pub goal: Option<Goal>,
}

/// The bounds of each pod's reservation.
#[derive(KubeSchema, Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("self.min <= self.max").message("min is above max"))]
pub struct PodTokens {
    /// The least. Ask for this in the pods' manifest too.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub min: u32,
    /// The most. Past it, pods are added.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max: u32,
}

/// The bounds of the count. With none, the count is left alone.
#[derive(KubeSchema, Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("self.min <= self.max").message("min is above max"))]
pub struct Replicas {
    /// The fewest pods.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 100_000))]
    pub min: u32,
    /// The most pods.
    #[schemars(range(min = 1, max = 100_000))]
    pub max: u32,
}

/// A latency to stay within. A workload with none is served last.
#[derive(KubeSchema, Debug, Clone, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("has(self.histogram) != has(self.query)").message("give either histogram or query"))]
#[x_kube(validation = Rule::new("!has(self.query) || !has(self.labels) && !has(self.quantile)")
    .message("labels and quantile go with histogram, and a query has its own"))]
pub struct Goal {
    /// The name of a Prometheus histogram. Only its series with the plan's namespace are read.
    #[schemars(length(max = 200), pattern(r"^[a-zA-Z_:][a-zA-Z0-9_:]*$"))]
    pub histogram: Option<String>,
    /// Labels that the histogram's series must have.
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = {"type": "string", "maxLength": 256}))]
    #[x_kube(validation = Rule::new("self.all(name, name.matches('^[a-zA-Z_][a-zA-Z0-9_]{0,99}$'))")
        .message("a label's name is up to 100 letters, digits and _, as Prometheus has it"))]
    pub labels: Option<BTreeMap<String, String>>,
    /// The histogram's quantile. By default 0.95.
    #[x_kube(validation = Rule::new("self > 0.0 && self < 1.0").message("a quantile is between 0 and 1, such as 0.95"))]
    pub quantile: Option<f64>,
    /// PromQL that gives the latency as one number, if the cluster's operator allows that.
    #[schemars(length(min = 1, max = 2000))]
    pub query: Option<String>,
    /// The unit of the histogram or the query.
    #[serde(default)]
    pub unit: Unit,
    /// The latency to stay within, such as 300ms or 2s.
    #[schemars(length(max = 16))]
    #[x_kube(validation = Rule::new("self.matches('^[0-9]{1,6}([.][0-9]{1,3})?(ms|s|m)$') && self.matches('[1-9]')")
        .message("a target is a time above zero with its unit, such as 300ms or 2s"))]
    pub target: String,
}

#[derive(JsonSchema, Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    #[default]
    S,
    Ms,
}

fn usual_weight() -> f64 {
    1.0
}

fn one() -> u32 {
    1
}
