//! A library that is loaded into a pod's CUDA processes, to meter and limit their use of NVIDIA GPUs.
//!
//! `entry` loads it, or it is preloaded itself, so it links no driver and does nothing before the first CUDA
//! call. `docs/shim.md` explains the design. A launch goes from `hooks` to `launch`. Most go straight on, with a `pass`.
//! The others ask `gate` for leave and give `queue` a pair of events to time; `watcher` bills them as they run.
//!
//! Imports go one way: `hooks`, `launch`, `gate` and `watcher`, `gpu`, `queue` and `ledger`, `pace`, `lane`, `span`,
//! `run`, `bucket`, `view`, then `pod` and `driver`.

#![allow(unsafe_code, reason = "interposes on a C library")]

mod bucket;
mod driver;
mod estimates;
mod gate;
mod gpu;
mod hooks;
mod lane;
mod launch;
mod ledger;
mod pace;
mod pass;
mod pod;
mod queue;
mod run;
mod span;
mod timer;
mod view;
mod watcher;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Unlike `eprintln`, this cannot panic.
fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "gemini-shim: {message}");
}

/// How many launches this process has had metered, to compare with a profiler's count.
#[unsafe(no_mangle)]
pub extern "C" fn gemini_shim_launches() -> u64 {
    pass::launches()
}

/// How many lookups of a hooked function gave a variant that the shim has no wrapper for.
#[unsafe(no_mangle)]
pub extern "C" fn gemini_shim_unhooked() -> u64 {
    hooks::lookup::unhooked()
}
