//! The demo's workload: a service that is handed a batch of arithmetic every few seconds.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::time::{ClockId, clock_gettime};

use crate::output::say;

/// The hidden subcommand that runs it.
pub const COMMAND: &str = "__demo-workload";
pub const BATCHES: u32 = 3;
pub const BATCH_EVERY: Duration = Duration::from_millis(3500);
/// The CPU time that a batch is sized to take.
pub const BATCH_CPU: Duration = Duration::from_millis(600);

#[derive(clap::Args)]
pub struct Args {
    /// The size of a batch.
    rounds: u32,
}

fn count_primes(rounds: u32) -> usize {
    let is_prime = |n: &u32| (2..).take_while(|d| d * d <= *n).all(|d| !n.is_multiple_of(d));
    (0..rounds).map(|_| (2..black_box(5000)).filter(is_prime).count()).sum()
}

/// The number of rounds that take [`BATCH_CPU`] on this machine.
pub fn calibrate() -> Result<u32> {
    let cpu_time = || clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from);
    let (start, mut rounds) = (cpu_time()?, 0);
    while cpu_time()? - start < BATCH_CPU {
        black_box(count_primes(1));
        rounds += 1;
    }
    Ok(rounds)
}

/// Prints the seconds from each batch's arrival to its end.
pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    for batch in 1..=BATCHES {
        let arrival = start + BATCH_EVERY * batch;
        std::thread::sleep(arrival.saturating_duration_since(Instant::now()));
        black_box(count_primes(args.rounds));
        say(arrival.elapsed().as_secs_f64())?;
    }
    Ok(())
}
