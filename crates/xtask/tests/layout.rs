//! Imports go one way: among the crates, among the modules of each, and among the agent's folders.

#[path = "layout/imports.rs"]
mod imports;
#[path = "layout/made_up.rs"]
mod made_up;
#[path = "layout/rules.rs"]
mod rules;

use std::path::{Path, PathBuf};
use std::process::Command;

use imports::Crate;
use serde_json::Value;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The packages that are the product and its tools, as `cargo metadata` describes them.
fn packages() -> Vec<Value> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(root());
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let is_for_tests = |package: &Value| path(&package["manifest_path"]).starts_with("tests");
    list(&metadata["packages"]).iter().filter(|package| !is_for_tests(package)).cloned().collect()
}

fn path(value: &Value) -> PathBuf {
    Path::new(value.as_str().unwrap()).strip_prefix(root()).unwrap().to_owned()
}

#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn crates_depend_on_each_other_along_the_arrows() {
    assert_none(&packages().iter().flat_map(rules::wrong_dependencies).collect::<Vec<_>>());
}

#[test]
fn no_modules_import_each_other_in_a_cycle() {
    let packages = packages();
    let targets = packages.iter().flat_map(|package| list(&package["targets"]));
    let is_shipped =
        |target: &&Value| !["test", "custom-build"].contains(&target["kind"][0].as_str().unwrap());
    let roots: Vec<PathBuf> =
        targets.filter(is_shipped).map(|target| path(&target["src_path"])).collect();
    for known in ["agent/src/lib.rs", "gemini-shim/src/lib.rs", "crates/cli/src/main.rs"] {
        assert!(roots.contains(&known.into()), "{known} is not among {roots:?}");
    }
    let cycles = roots.iter().flat_map(|file| rules::cycles(&Crate::read(root(), file).imports()));
    assert_none(&cycles.collect::<Vec<_>>());
}

#[test]
fn the_agents_folders_import_one_way() {
    assert_none(&rules::against_the_layers(&Crate::read(root(), "agent/src/lib.rs".as_ref())));
}
