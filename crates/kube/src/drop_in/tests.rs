use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

const RATES: Rates = Rates { cpu_price: 1.0, gpu_price: 3.0, gpu_slots: 8, request_factor: 2.0 };

fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn pod(resources: &[Value]) -> Value {
    let containers =
        Vec::from_iter(resources.iter().map(|it| json!({"name": "c", "resources": it})));
    json!({"metadata": {}, "spec": {"containers": containers}})
}

fn converted(resources: Value, gpu_share: Option<f64>) -> Value {
    let spec = RATES.convert(&object(pod(&[resources])), gpu_share).unwrap();
    serde_json::to_value(&spec.containers[0].resources).unwrap()
}

#[test]
fn a_cpu_limit_becomes_its_price_and_a_request_twice_its_price() {
    let limited = json!({"limits": {"cpu": "290m", "memory": "1Gi"}, "requests": {"cpu": "100m"}});
    assert_eq!(
        converted(limited, None),
        json!({"limits": {TOKEN_RESOURCE: "29", "memory": "1Gi"}, "requests": {TOKEN_RESOURCE: "29", "cpu": "100m"}})
    );
    for (kind, cpu, tokens) in [
        ("requests", "1.5", "300"),
        ("limits", "255m", "25"),
        ("limits", "1m", "1"),
        ("limits", "1e307", "1000000000"),
    ] {
        assert_eq!(
            converted(json!({kind: {"cpu": cpu}}), None)["limits"],
            json!({TOKEN_RESOURCE: tokens})
        );
    }
}

#[test]
fn gpus_become_slots_and_tokens_and_only_a_single_one_is_cut() {
    let limits = |gpus, share| {
        let asked = json!({"cpu": "1", NVIDIA_RESOURCE: gpus});
        let after = converted(json!({"limits": asked, "requests": asked}), share);
        assert_eq!(after["requests"].get(NVIDIA_RESOURCE), after["limits"].get(NVIDIA_RESOURCE));
        after["limits"].clone()
    };
    assert_eq!(limits("1", None), json!({TOKEN_RESOURCE: "100", NVIDIA_RESOURCE: "1"}));
    assert_eq!(limits("1", Some(1.0)), json!({TOKEN_RESOURCE: "400", SLOT_RESOURCE: "8"}));
    assert_eq!(limits("1", Some(0.3)), json!({TOKEN_RESOURCE: "190", SLOT_RESOURCE: "3"}));
    assert_eq!(limits("2", Some(0.5)), json!({TOKEN_RESOURCE: "700", SLOT_RESOURCE: "16"}));
}

#[test]
fn a_pod_that_could_only_lose_or_has_declined_is_left_alone() {
    let limited = json!({"limits": {"cpu": "1"}});
    let with = |part: &str, key: &str, value: Value| {
        let mut pod = pod(std::slice::from_ref(&limited));
        pod[part][key] = value;
        pod
    };
    let owner = json!([{"apiVersion": "v", "uid": "u", "controller": true, "kind": "DaemonSet", "name": "d"}]);
    let whole = json!({"cpu": "1", "memory": "1Gi"});
    for (pod, why) in [
        (pod(&[json!({"limits": {"cpu": "1", TOKEN_RESOURCE: "5"}})]), "already"),
        (
            pod(&[json!({"limits": whole, "requests": {"cpu": "1000m", "memory": "1024Mi"}})]),
            "Guaranteed",
        ),
        (pod(&[json!({"requests": {"cpu": "0"}})]), "no CPU request"),
        (pod(&[limited.clone(), json!({})]), "no CPU request"),
        (
            with("spec", "initContainers", json!([{"name": "s", "restartPolicy": "Always"}])),
            "no CPU request",
        ),
        (with("spec", "resources", limited.clone()), "pod-level"),
        (with("spec", "os", json!({"name": "windows"})), "Linux"),
        (with("metadata", "labels", json!({MODE_LABEL: "off"})), "off"),
        (with("metadata", "ownerReferences", owner), "DaemonSet"),
    ] {
        assert!(RATES.convert(&object(pod), None).unwrap_err().contains(why), "{why}");
    }
    assert!(
        RATES
            .convert(&object(with("spec", "initContainers", json!([{"name": "i"}]))), None)
            .is_ok()
    );
}

fn gpu_share(text: &str) -> Result<f64, String> {
    let metadata =
        json!({"labels": {MODE_LABEL: "steer"}, "annotations": {"ration.dev/gpu-share": text}});
    Labelled::of(&object(json!({"metadata": metadata}))).unwrap().gpu_share
}

#[test]
fn a_share_is_a_fraction_or_a_percentage() {
    assert_eq!(["0.25", " .25\n", "25%", "25 %"].map(gpu_share), [const { Ok(0.25) }; 4]);
    for text in ["25", "0", "", "0,25", "NaN", "1/4"] {
        assert!(gpu_share(text).unwrap_err().contains("gpu-share"), "{text}");
    }
}

#[test]
fn fuzz_gpu_share() {
    ration_fuzz::text(&["0.25", "50%"], |text| {
        let [tokens, slots] = RATES.for_gpus(1.0, gpu_share(text).unwrap_or(1.0));
        assert!((1.0..=300.0).contains(&tokens) && (1.0..=8.0).contains(&slots));
    });
}

#[test]
fn rules_about_cpu_limits_and_nvidias_gpus_are_in_the_way() {
    let of = |spec| json!({"metadata": {"namespace": "n", "name": "r"}, "spec": spec});
    let range = |(rule, name): (&str, &str)| {
        Hindrance::of_range(&object(of(
            json!({"limits": [{"type": "Container", rule: {name: "1"}}]}),
        )))
        .is_some()
    };
    let rules =
        [("default", "cpu"), ("max", "cpu"), ("defaultRequest", "cpu"), ("default", "memory")];
    assert_eq!(rules.map(range), [true, true, false, false]);
    let quota = |key: &str| {
        Some(Hindrance::of_quota(&object(of(json!({"hard": {key: "1"}}))))?.is_for_gpus)
    };
    assert_eq!(
        ["limits.cpu", "requests.nvidia.com/gpu", "requests.cpu"].map(quota),
        [Some(false), Some(true), None]
    );
}

#[test]
fn a_node_counts_only_if_the_pod_may_go_there_and_would_fit() {
    let taints = json!([{"key": "gpu", "value": "yes", "effect": "NoSchedule"}, {"key": "dear", "effect": "PreferNoSchedule"}]);
    let node = json!({"metadata": {"name": "n", "labels": {"pool": "a", "rank": "5"}}, "spec": {"taints": taints}, "status": {"capacity": {TOKEN_RESOURCE: "100"}}});
    let seller = Seller::of(&object(node)).unwrap();
    let holds = |key: &str, value: Value| {
        let mut spec = pod(&[json!({"limits": {TOKEN_RESOURCE: "100"}})])["spec"].take();
        spec["tolerations"] = json!([{"key": "gpu", "value": "yes"}]);
        spec[key] = value;
        let spec = object(spec);
        seller.could_hold(&spec, &Requests::of(&spec, &[TOKEN_RESOURCE]))
    };
    let needs = |list: &str, key: &str, operator: &str, value: &str| {
        let terms = json!([{}, {list: [{"key": key, "operator": operator, "values": [value]}]}]);
        holds(
            "affinity",
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}),
        )
    };
    assert!(
        holds("nodeSelector", json!({"pool": "a"})) && !holds("nodeSelector", json!({"pool": "b"}))
    );
    assert!(
        holds("tolerations", json!([{"operator": "Exists"}]))
            && !holds("tolerations", json!([{"key": "gpu"}]))
    );
    assert!(!holds("tolerations", json!([{"operator": "Exists", "effect": "NoExecute"}])));
    for limits in [json!({TOKEN_RESOURCE: "101"}), json!({SLOT_RESOURCE: "1"})] {
        assert!(!holds("containers", json!([{"name": "c", "resources": {"limits": limits}}])));
    }
    let on_labels = [
        ("pool", "In", "a"),
        ("zone", "NotIn", "a"),
        ("rank", "Gt", "4"),
        ("rank", "Lt", "5"),
        ("pool", "DoesNotExist", ""),
    ];
    assert_eq!(
        on_labels.map(|(key, operator, value)| needs("matchExpressions", key, operator, value)),
        [true, true, true, false, false]
    );
    assert_eq!(
        ["n", "m"].map(|name| needs("matchFields", "metadata.name", "In", name)),
        [true, false]
    );
}
