//! Names that operators match on, and that only a cluster or a Prometheus would show.

use std::fs;
use std::path::Path;

use ration_e2e::in_repository;

use crate::golden::{assert_holds, entries, pinned};

/// All the code under `path`, without its tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return entries(path).iter().map(|entry| code(entry)).collect();
    }
    fs::read_to_string(path).unwrap().split("#[cfg(test)]").next().unwrap().to_owned()
}

#[test]
fn event_reasons() {
    let mut today = pinned("events.txt");
    today.retain(|line| {
        let (sender, reason) = line.split_once(": ").unwrap();
        let dir = if sender == "collector" { "crates/collector" } else { sender };
        code(&in_repository(dir).join("src")).contains(&format!("\"{reason}\""))
    });
    assert_holds("events.txt", &today);
}

#[test]
fn alerts() {
    let rules = fs::read_to_string(in_repository("deploy/monitoring/alerts.yaml")).unwrap();
    let names = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    assert_holds("alerts.txt", &names.map(str::to_owned).collect());
}
