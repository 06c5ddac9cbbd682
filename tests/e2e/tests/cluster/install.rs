//! What a newcomer and their tools do with the chart.

use ration_e2e::*;

use crate::cluster::*;
use crate::collector::laptop;

pub fn the_doctor_finds_nothing_in_the_way_and_the_policies_are_well_typed(cluster: &Cluster) {
    cluster.kubectl("-n ration rollout status deployment/ration-collector --timeout 90s");
    let said = laptop(cluster, "admin", "doctor --cluster").succeeds();
    assert!(
        said.contains("1 of 1 are ready") && said.contains("claims can ask for GPU memory"),
        "{said}"
    );
    assert!(said.lines().all(|line| line.starts_with("ok")), "{said}");
    for policy in cluster.items("validatingadmissionpolicies") {
        assert!(
            policy["status"]["typeChecking"]["expressionWarnings"].is_null(),
            "{}",
            policy["status"]
        );
    }
    let agent = cluster.items("-n ration pods -l app.kubernetes.io/component=agent").remove(0);
    assert_eq!(agent["spec"]["priorityClassName"], "system-node-critical");
}

pub fn helm_test_passes_where_pods_are_held_to_their_tokens(cluster: &Cluster) {
    assert!(
        cluster.helm("test ration --logs").succeeds().contains("ok: with tokens for 20% of a core")
    );
    cluster.kubectl("-n ration delete pod ration-test");
}

/// Argo CD renders the chart with no cluster, and runs its hooks at each sync.
pub fn a_rendering_with_no_cluster_keeps_the_certificates_that_are_there(cluster: &Cluster) {
    let certificates = || {
        let secrets = cluster.items("-n ration secrets --field-selector type=kubernetes.io/tls");
        Vec::from_iter(secrets.into_iter().map(|mut secret| secret["data"].take()))
    };
    let before = certificates();
    let mut render =
        cluster.helm("template ration --kube-version 1.34.0 --show-only templates/tls.yaml");
    let file = cluster.dir.path().join("hook.yaml");
    std::fs::write(&file, render.arg(in_repository("deploy/helm/ration")).succeeds()).unwrap();
    cluster.kubectl(&format!("apply -f {}", file.display()));
    cluster
        .kubectl("-n ration wait --for condition=Complete job/ration-certificates --timeout 60s");
    cluster.kubectl(&format!("delete -f {}", file.display()));
    assert!(before.len() == 4 && certificates() == before);
}
