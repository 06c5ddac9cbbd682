//! Jobs that show how fast work gets through.

use std::thread::sleep;
use std::time::{Duration, Instant};

use gpu_probe::{Outcome, cu, synchronize};

use crate::rig::Rig;

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

/// Queues work without pause for a while, and returns how many times it did and how long all of it took.
fn saturate(length: Duration, queue: impl Fn() -> Outcome) -> Outcome<(f64, f64)> {
    let (start, mut count) = (Instant::now(), 0.0);
    while start.elapsed() < length {
        queue()?;
        count += 1.0;
    }
    synchronize()?;
    Ok((count, start.elapsed().as_secs_f64()))
}

pub fn steady(rig: &Rig, micros: u32, length: u32) -> Outcome<String> {
    let (count, wall) = saturate(millis(length), || rig.launch(1, micros))?;
    let gpu = count * f64::from(micros) / 1e6;
    Ok(format!(r#"{{"gpu":{gpu},"wall":{wall},"share":{}}}"#, gpu / wall))
}

/// Copies within the GPU, and gives the bytes copied in a second.
pub fn copies(rig: &Rig, length: u32) -> Outcome<String> {
    const BYTES: u64 = 128 << 20;
    let mut block = 0u64;
    cu!(cuMemAlloc_v2(&raw mut block, 2 * BYTES));
    let (count, wall) = saturate(millis(length), || {
        cu!(cuMemcpyDtoDAsync_v2(block + BYTES, block, BYTES, rig.stream));
        Ok(())
    })?;
    cu!(cuMemFree_v2(block));
    Ok(format!(r#"{{"rate":{}}}"#, count * BYTES as f64 / wall))
}

/// Queues kernels, works on the host, waits for the GPU and pauses, each round. Gives the rounds' median and 95th
/// percentile without the pause, the median time of a launch, and the GPU time of all.
fn rounds(
    rig: &Rig,
    kernels: u32,
    micros: u32,
    [host, pause]: [u32; 2],
    count: u32,
) -> Outcome<String> {
    let (mut times, mut launches) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let start = Instant::now();
        rig.launch(kernels, micros)?;
        launches.push(start.elapsed().as_secs_f64() / f64::from(kernels));
        sleep(millis(host));
        synchronize()?;
        times.push(start.elapsed().as_secs_f64());
        sleep(millis(pause));
    }
    [&mut times, &mut launches].into_iter().for_each(|all| all.sort_by(f64::total_cmp));
    let rank = |all: &[f64], percent: usize| all[all.len() * percent / 100];
    let gpu = f64::from(count) * f64::from(kernels) * f64::from(micros) / 1e6;
    let (median, p95, launch) = (rank(&times, 50), rank(&times, 95), rank(&launches, 50));
    Ok(format!(r#"{{"median":{median},"p95":{p95},"launch":{launch},"gpu":{gpu}}}"#))
}

/// As in training, where the host prepares the next batch while the GPU works on this one.
pub fn steps(rig: &Rig, kernels: u32, micros: u32, host: u32, count: u32) -> Outcome<String> {
    rounds(rig, kernels, micros, [host, 0], count)
}

pub fn requests(rig: &Rig, kernels: u32, micros: u32, pause: u32, count: u32) -> Outcome<String> {
    rounds(rig, kernels, micros, [0, pause], count)
}
