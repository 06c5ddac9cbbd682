//! What each policy does for typical workloads, on the model of a node.

mod billing;
mod limits;
mod reads;
mod sharing;
#[path = "../world/mod.rs"]
mod world;

use ration_policy::{PolicyKind, Terms};
use ration_sim::Tenant;
use world::terms;

const IDLE: [f64; 2] = [0.0, 0.0];

#[track_caller]
fn assert_near(got: f64, expected: f64, tolerance: f64) {
    assert!((got - expected).abs() <= tolerance, "{got} is not within {tolerance} of {expected}");
}

fn fixed(tokens: f64, static_cpu_share: f64) -> Terms {
    Terms { policy: PolicyKind::Static, static_cpu_share, ..terms(tokens) }
}

fn full(tenant: Tenant) -> Tenant {
    tenant.with_full_queue(true)
}
