//! `helm test`: a pod with tokens for a fifth of a core spins, and sees whether it is held to them.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::time::{ClockId, clock_gettime};

use crate::output::say;

const WINDOW: Duration = Duration::from_secs(2);
/// Enough to spend a full bank of the usual size, which a slow pull of the image would have filled.
const WINDOWS: usize = 20;

fn percent_while_spinning() -> Result<f64> {
    let used = || clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from);
    let (start, before) = (Instant::now(), used()?);
    while start.elapsed() < WINDOW {}
    Ok(100.0 * (used()? - before).div_duration_f64(start.elapsed()))
}

pub fn run() -> Result<()> {
    let mut last = [0.0; 2];
    for _ in 0..WINDOWS {
        last = [last[1], percent_while_spinning()?];
        if last.iter().all(|percent| (15.0..=25.0).contains(percent)) {
            return Ok(say(format!(
                "ok: with tokens for 20% of a core, this pod got {:.0}%",
                last[1]
            ))?);
        }
    }
    bail!(
        "with tokens for 20% of a core, this pod got {:.0}%: run `ration doctor --cluster`",
        last[1]
    )
}
