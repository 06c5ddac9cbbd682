//! The main job, for a `ration` that was installed outside the checkout.

use std::path::Path;

use serde_json::Value;

use crate::{Driver, Outcome, assert_within, ration_at, workload};

/// Asserts that `ration run` holds a command to its tokens on the CPU, and on a GPU through the shim
/// that it carries. The caller holds all cores.
pub fn assert_holds_to_tokens(ration: &Path) {
    let run = |tokens: u32| {
        let mut run = ration_at(ration, &format!("run --standalone --tokens {tokens} --"));
        run.current_dir("/");
        run
    };
    let share = run(40).args(workload("spin 4 1")).succeeds();
    assert_within(share.trim().parse().unwrap(), 30.0..=45.0);
    let report = Driver::install().load(run(120), "queue --seconds 4").succeeds();
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_within(100.0 * report["gpu_share"].as_f64().unwrap(), 28.0..=45.0);
}
