//! Timing the stages of a task, and running them side by side.

use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};

/// Does `work`, and says how long it took.
pub fn stage<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let result = work();
    let verdict = if result.is_ok() { "ok" } else { "FAILED" };
    eprintln!("xtask: {name} ... {verdict} ({:.1} s)", start.elapsed().as_secs_f64());
    result.with_context(|| format!("{name} failed"))
}

/// Does both at once, and both to the end.
pub fn both<T>(
    one: impl FnOnce() -> Result<()> + Send,
    other: impl FnOnce() -> Result<T>,
) -> Result<T> {
    thread::scope(|scope| {
        let one = scope.spawn(one);
        let other = other();
        one.join().map_err(|_| anyhow!("a thread panicked"))?.and(other)
    })
}
