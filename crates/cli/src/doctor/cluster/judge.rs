//! What a cluster's objects mean for Ration.

use std::collections::BTreeMap;

use ration_kube::drop_in::{Hindrance, Labelled, MODE_LABEL};
use ration_kube::{NVIDIA_RESOURCE, quantity};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::doctor::verdict::Finding;
use crate::doctor::verdict::Verdict::{self, Fail, Note};

/// The most nodes that one finding names.
const NAMED: usize = 3;

#[derive(Default)]
pub(super) struct Facts {
    pub(super) version: Value,
    /// Ration's, and its DaemonSet there.
    pub(super) namespace: Value,
    pub(super) agents: Vec<Value>,
    pub(super) nodes: Vec<Value>,
    /// The GPU Operator's ClusterPolicy.
    pub(super) operators: Vec<Value>,
    pub(super) nvidias_slices: Vec<Value>,
    pub(super) sells_claims: bool,
    /// Whether claims can ask for amounts, if there are claims.
    pub(super) shares_devices: Option<bool>,
    /// The namespaces with the drop-in mode's label.
    pub(super) labelled: Vec<Value>,
    pub(super) ranges: Vec<Value>,
    pub(super) quotas: Vec<Value>,
    pub(super) webhooks: Vec<Value>,
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn typed<T: DeserializeOwned>(objects: &[Value]) -> impl Iterator<Item = T> {
    objects.iter().filter_map(|object| T::deserialize(object).ok())
}

/// One finding for all the nodes of which the same is said.
pub(super) fn by_text<'a>(
    subject: &'static str,
    said: impl Iterator<Item = (Verdict, String, &'a str)>,
) -> Vec<Finding> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    said.for_each(|(verdict, text, node)| nodes.entry((verdict, text)).or_default().push(node));
    let finding = |((verdict, text), mut nodes): ((Verdict, String), Vec<&str>)| {
        let more = nodes.split_off(nodes.len().min(NAMED)).len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        (verdict, subject, format!("{}{more}: {text}", nodes.join(", ")))
    };
    nodes.into_iter().map(finding).collect()
}

impl Facts {
    pub(super) fn findings(&self) -> Vec<Finding> {
        let single = [
            Some(self.version()),
            self.pod_security(),
            Some(self.agents()),
            self.operator(),
            Some(self.claims()),
        ];
        single.into_iter().flatten().chain(self.nodes()).chain(self.drop_in()).collect()
    }

    fn version(&self) -> Finding {
        let version = text(&self.version, "/gitVersion");
        match version.split('.').nth(1).and_then(|minor| minor.parse().ok()) {
            Some(0..30_u32) => (Fail, "Kubernetes", format!("{version} is older than 1.30")),
            _ => (Verdict::Ok, "Kubernetes", version.to_owned()),
        }
    }

    fn pod_security(&self) -> Option<Finding> {
        const LABEL: &str = "pod-security.kubernetes.io/enforce";
        let level = self.namespace["metadata"]["labels"][LABEL]
            .as_str()
            .filter(|it| *it != "privileged")?;
        Some((
            Fail,
            "Pod Security",
            format!(
                "Ration's namespace enforces {level}, which refuses the agent: label it {LABEL}=privileged"
            ),
        ))
    }

    fn agents(&self) -> Finding {
        let Some(agents) = self.agents.first() else {
            return (
                Note,
                "agents",
                "the chart is not installed in Ration's namespace, which --ration-namespace names"
                    .to_owned(),
            );
        };
        let [ready, wanted] = ["numberReady", "desiredNumberScheduled"]
            .map(|key| agents["status"][key].as_u64().unwrap_or(0));
        match wanted {
            0 => (
                Fail,
                "agents",
                "no node matches agent.nodeSelector and agent.tolerations".to_owned(),
            ),
            _ => (
                if ready < wanted { Fail } else { Verdict::Ok },
                "agents",
                format!("{ready} of {wanted} are ready"),
            ),
        }
    }

    fn operator(&self) -> Option<Finding> {
        let is_nri = self.operators.first()?["spec"]["cdi"]["nriPluginEnabled"] == true;
        let (mode, file, sign) = match is_nri {
            true => (
                "in NRI mode",
                "gpu-operator-nri",
                "/metadata/annotations/nvidia.cdi.k8s.io~1container.agent",
            ),
            false => ("with a runtime class", "gpu-operator", "/spec/runtimeClassName"),
        };
        let verdict = match self.agents.first() {
            Some(agents) if !text(&agents["spec"]["template"], sign).is_empty() => {
                return Some((
                    Verdict::Ok,
                    "GPU Operator",
                    format!("runs {mode}, and the agent is set up for that"),
                ));
            }
            Some(_) if is_nri || self.operators[0]["spec"]["cdi"]["enabled"] == true => Fail,
            _ => Note,
        };
        Some((
            verdict,
            "GPU Operator",
            format!("runs {mode}, so the agent needs -f deploy/platforms/{file}.yaml to see GPUs"),
        ))
    }

    fn claims(&self) -> Finding {
        let lack = match self.shares_devices {
            Some(true) => return (Verdict::Ok, "DRA", "claims can ask for GPU memory".to_owned()),
            Some(false) => {
                "the feature gate DRAConsumableCapacity on the API server, the scheduler and kubelet"
            }
            None => "resource.k8s.io/v1, from Kubernetes 1.34",
        };
        let is_fault = self.sells_claims && self.shares_devices.is_some();
        (
            if is_fault { Fail } else { Note },
            "DRA",
            format!("dra.enabled needs {lack}; slots do not"),
        )
    }

    fn nodes(&self) -> Vec<Finding> {
        let said = self.nodes.iter().flat_map(|node| {
            let (name, runtime) = (
                text(node, "/metadata/name"),
                text(node, "/status/nodeInfo/containerRuntimeVersion"),
            );
            let has_plugin =
                node["status"]["capacity"][NVIDIA_RESOURCE].as_str().and_then(quantity) > Some(0.0);
            let has_driver =
                self.nvidias_slices.iter().any(|slice| slice["spec"]["nodeName"] == name);
            let lacks_cdi = ["containerd://1.5.", "containerd://1.6."]
                .iter()
                .any(|old| runtime.starts_with(old));
            let all = [
                (
                    has_plugin,
                    Note,
                    "NVIDIA's device plugin sells the GPUs, so Ration sells only CPU",
                ),
                (has_driver, Note, "NVIDIA's DRA driver sells the GPUs, so Ration sells only CPU"),
                (
                    lacks_cdi,
                    if self.sells_claims { Fail } else { Note },
                    "containerd before 1.7 has no CDI, which claims and gpuInjection=cdi need",
                ),
            ];
            all.into_iter()
                .filter(|it| it.0)
                .map(move |(_, verdict, text)| (verdict, text.to_owned(), name))
        });
        by_text("nodes", said)
    }

    fn drop_in(&self) -> Vec<Finding> {
        let ranges = typed(&self.ranges).filter_map(|it| Hindrance::of_range(&it));
        let hindrances = Vec::from_iter(
            ranges.chain(typed(&self.quotas).filter_map(|it| Hindrance::of_quota(&it))),
        );
        let has_webhook = self
            .webhooks
            .iter()
            .any(|it| !text(it, "/webhooks/0/clientConfig/caBundle").is_empty());
        let judge = |(object, namespace): (&Value, _)| {
            let (name, mode) =
                (text(object, "/metadata/name"), &object["metadata"]["labels"][MODE_LABEL]);
            let hindrance =
                hindrances.iter().filter(|it| it.namespace == name).min_by_key(|it| it.is_for_gpus);
            let (verdict, said) = match (Labelled::of(&namespace), hindrance) {
                (None, _) if mode == "off" => (Verdict::Ok, "is left alone".to_owned()),
                (None, _) => (Fail, format!("{MODE_LABEL} must be observe or steer, not {mode}")),
                (Some(Labelled { gpu_share: Err(why), .. }), _) => (Fail, why),
                (Some(Labelled { steers, .. }), Some(Hindrance { is_for_gpus, why, .. })) => {
                    let what = if *is_for_gpus { "GPUs" } else { "pods" };
                    (if steers && !is_for_gpus { Fail } else { Note }, format!("its {what} cannot be converted, since {why}"))
                }
                (Some(Labelled { steers: false, .. }), None) => (Verdict::Ok, "is observed".to_owned()),
                _ if has_webhook => (Verdict::Ok, "is steered".to_owned()),
                _ => (Fail, "nothing converts its pods: that takes the collector, dropIn.enabled and the chart's hooks".to_owned()),
            };
            (verdict, "drop-in", format!("{name}: {said}"))
        };
        self.labelled.iter().zip(typed(&self.labelled)).map(judge).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_agent_must_be_set_up_for_the_operators_mode() {
        let said = |cdi: Value, template: Option<Value>| {
            let agents = Vec::from_iter(template.map(|it| json!({"spec": {"template": it}})));
            let (verdict, _, text) = Facts {
                operators: vec![json!({"spec": {"cdi": cdi}})],
                agents,
                ..Facts::default()
            }
            .operator()
            .unwrap();
            (verdict, text.contains("gpu-operator-nri.yaml"))
        };
        let (nri, class) =
            (json!({"nriPluginEnabled": true}), json!({"spec": {"runtimeClassName": "nvidia"}}));
        assert_eq!(said(nri.clone(), None), (Note, true));
        assert_eq!(said(nri, Some(class.clone())), (Fail, true));
        assert_eq!(said(json!({"enabled": true}), Some(json!({}))), (Fail, false));
        assert_eq!(said(json!({"enabled": true}), Some(class)), (Verdict::Ok, false));
    }

    #[test]
    fn a_missing_gate_or_an_old_runtime_is_a_fault_only_where_claims_are_sold() {
        let node = |n| json!({"metadata": {"name": format!("n{n}")}, "status": {"nodeInfo": {"containerRuntimeVersion": "containerd://1.6.20"}}});
        for (sells_claims, verdict) in [(false, Note), (true, Fail)] {
            let facts = Facts {
                sells_claims,
                shares_devices: Some(false),
                nodes: (0..5).map(node).collect(),
                ..Facts::default()
            };
            let (gate, nodes) = (facts.claims(), facts.nodes());
            assert!(gate.0 == verdict && gate.2.contains("DRAConsumableCapacity"));
            assert!(
                nodes.len() == 1
                    && nodes[0].0 == verdict
                    && nodes[0].2.starts_with("n0, n1, n2 and 2 more: containerd")
            );
        }
    }

    #[test]
    fn an_old_cluster_is_refused() {
        let verdict = |version| {
            Facts { version: json!({"gitVersion": version}), ..Facts::default() }.version().0
        };
        assert_eq!(["v1.29.3-eks-1", "v1.30.0+k3s1"].map(verdict), [Fail, Verdict::Ok]);
    }
}
