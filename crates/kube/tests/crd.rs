//! The chart's definition of `TokenPlan` is the one that its types give.

use kube::CustomResourceExt;
use ration_kube::token_plan::TokenPlan;

const FILE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/helm/ration/files/tokenplan.yaml");
const HEAD: &str = "# Generated from crates/kube/src/token_plan by `RATION_WRITE_CRD=1 cargo test --workspace --test crd`.\n";

#[test]
fn the_charts_definition_is_up_to_date() {
    let crd = serde_json::to_value(TokenPlan::crd()).unwrap();
    if std::env::var_os("RATION_WRITE_CRD").is_some() {
        std::fs::write(FILE, HEAD.to_owned() + &serde_saphyr::to_string(&crd).unwrap()).unwrap();
    }
    let stored: serde_json::Value =
        serde_saphyr::from_str(&std::fs::read_to_string(FILE).unwrap()).unwrap();
    assert!(stored == crd, "{FILE} is out of date: its first line says how to write it again");
}
