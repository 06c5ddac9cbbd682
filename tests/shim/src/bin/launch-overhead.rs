//! Measures the CPU time that the shim adds to a launch that is not throttled.
//!
//! Kernels are switched to take no real time, so the driver's work is left out, all but the cost of calling it and of
//! its events.

use std::error::Error;

use gpu_probe::{Kernel, cpu_time, driver_calls};
use ration_shim_tests::{Node, json};

const LAUNCHES: u32 = 1_000_000;
const ROUNDS: usize = 7;

/// Prints the CPU time for each launch from the first on, the shim's own thread included, and the launching thread's
/// driver calls for each.
fn measure(nanos: u64) -> Result<(), Box<dyn Error>> {
    gpu_probe::open(0)?;
    let (kernel, stream) = (Kernel::load(c"work")?, gpu_probe::stream()?);
    let before = (cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID), driver_calls()?);
    (0..LAUNCHES).try_for_each(|_| kernel.launch(stream, [nanos]))?;
    let spent = (cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID) - before.0).as_secs_f64() * 1e9;
    println!(
        "{:?}",
        [spent, (driver_calls()? - before.1) as f64].map(|total| total / f64::from(LAUNCHES))
    );
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    if let Some(nanos) = std::env::args().nth(1) {
        return measure(nanos.parse()?);
    }
    let node = Node::start();
    std::fs::write(node.path("gpus/instant"), "")?;
    println!("launch-overhead: CPU added to a launch, with events of 2.5 us (test driver)");
    for (micros, limit) in [(5, 1.0), (5, 0.5), (60, 1.0), (200, 1.0), (1000, 1.0)] {
        let pod = node.pod("a", limit);
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let mut command = node.command("a", std::env::current_exe()?, &format!("{micros}000"));
            let with: [f64; 2] = serde_json::from_value(json(&mut command))?;
            let without: [f64; 2] = serde_json::from_value(json(command.env_remove("LD_PRELOAD")))?;
            rounds.push([with[0] - without[0], with[1] - without[1]]);
        }
        if pod.read().is_empty() {
            return Err("the shim did not attach".into());
        }
        rounds.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let ([least, _], [median, calls], [most, _]) =
            (rounds[0], rounds[ROUNDS / 2], rounds[ROUNDS - 1]);
        println!(
            "  kernels of {micros:4} us at a limit of {limit}: {median:.0} ns ({least:.0} to {most:.0}), {calls:.2} driver calls"
        );
    }
    Ok(())
}
