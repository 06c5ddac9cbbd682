//! Runs small jobs on the first GPU, for `ration doctor --gpu`, the hardware suite and the benchmarks.
//!
//! Each argument is a job, such as `"steady 1000 4"`. With none, each line of input is. Each job is answered with
//! one line of JSON, whose times are seconds.

#![allow(unsafe_code, reason = "calls a C library")]

mod memory;
mod pace;
mod rig;
mod tuning;
mod waits;

use std::io::Write;
use std::process::ExitCode;

use gpu_probe::Outcome;
use rig::Rig;

fn answer(rig: &Rig, job: &str) -> Outcome<String> {
    let mut words = job.split_whitespace();
    let name = words.next().unwrap_or_default();
    let numbers: Result<Vec<u32>, _> = words.map(str::parse).collect();
    match (name, numbers.as_deref()) {
        ("device", Ok([])) => memory::device(),
        ("fill", Ok([])) => memory::fill(),
        ("steady", Ok(&[micros, millis])) => pace::steady(rig, micros, millis),
        ("copies", Ok(&[millis])) => pace::copies(rig, millis),
        ("step", Ok(&[kernels @ 1..=u32::MAX, micros, host_millis, rounds @ 1..=u32::MAX])) => {
            pace::steps(rig, kernels, micros, host_millis, rounds)
        }
        ("requests", Ok(&[kernels @ 1..=u32::MAX, micros, pause_millis, count @ 1..=u32::MAX])) => {
            pace::requests(rig, kernels, micros, pause_millis, count)
        }
        ("wait-value", Ok(&[kernels])) => waits::behind_a_value(rig, kernels),
        ("host-function", Ok(&[kernels])) => waits::behind_a_function(rig, kernels),
        ("tune", Ok(&[contests])) => tuning::contests(rig, contests, false),
        ("tune-spinning", Ok(&[contests])) => tuning::contests(rig, contests, true),
        _ => Err(format!("cannot make sense of the job {job:?}")),
    }
}

fn run() -> Outcome {
    let rig = Rig::open()?;
    let serve = |job: String| {
        writeln!(std::io::stdout(), "{}", answer(&rig, &job)?).map_err(|error| error.to_string())
    };
    match std::env::args().len() {
        ..=1 => std::io::stdin().lines().map_while(Result::ok).try_for_each(serve),
        _ => std::env::args().skip(1).try_for_each(serve),
    }
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
