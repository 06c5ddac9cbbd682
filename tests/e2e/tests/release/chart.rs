//! The chart's values, through helm and the schema.

use std::process::Command;

use ration_e2e::*;

use crate::golden::rounds;

fn template(values: &[(String, String)]) -> Command {
    let mut helm = Command::new("helm");
    helm.args(["template", "ration", "--kube-version=1.34.0"]);
    helm.arg(in_repository("deploy/helm/ration")).env("KUBECONFIG", "/nonexistent");
    helm.args(values.iter().map(|(key, value)| format!("--set-json={key}={value}")));
    helm
}

#[test]
fn chart_values() {
    if !have_programs(&["helm"]) {
        return;
    }
    for round in rounds("chart-values.txt") {
        template(&round).succeeds();
    }
    let unknown = template(&[("noSuchValue".into(), "1".into())]).output().unwrap();
    assert!(!unknown.status.success(), "a removed value would be accepted too");
}
