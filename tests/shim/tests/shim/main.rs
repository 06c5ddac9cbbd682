//! The shim and the broker, judged by the test driver's record of true GPU time.

#![allow(unsafe_code, reason = "plays a hostile pod")]

mod agent;
mod hostile;
mod loading;
mod nvidia;
mod nvml;
mod pace;
mod programs;
mod shares;

const CLIENT: &str = env!("CARGO_BIN_EXE_shim-client");

/// Checks a figure, and prints it for `--nocapture`.
#[track_caller]
fn near(what: &str, found: f64, expected: f64, tolerance: f64) {
    println!("{what}: {found:.4}, for {expected}");
    assert!(
        (found - expected).abs() <= tolerance,
        "{what} is {found:.4}, not {expected} within {tolerance}"
    );
}
