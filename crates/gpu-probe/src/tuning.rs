//! Picks the fastest of eight kernels from one timing of each, as cuDNN's and XLA's autotuners do.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gpu_probe::{Handle, Outcome, cu, event, synchronize};

use crate::rig::Rig;

const CANDIDATES: [u32; 8] = [1400, 1100, 1700, 1000, 1300, 1600, 1200, 1500];
/// XLA keeps the GPU spinning until the timed work is queued, but no longer than this.
const LONGEST_SPIN: Duration = Duration::from_millis(100);

/// A candidate's time in microseconds, and whether the spin ran out.
fn time(rig: &Rig, [start, end]: [Handle; 2], micros: u32, spins: bool) -> Outcome<(f64, bool)> {
    if spins {
        rig.flag.store(0, SeqCst);
        rig.await_flag.launch(
            rig.stream,
            [LONGEST_SPIN.as_nanos().try_into().unwrap_or(0), rig.flag_on_device],
        )?;
    }
    let (began, mut millis) = (Instant::now(), 0f32);
    cu!(cuEventRecord(start, rig.stream));
    rig.launch(1, micros)?;
    cu!(cuEventRecord(end, rig.stream));
    rig.flag.store(1, SeqCst);
    let ran_out = spins && began.elapsed() >= LONGEST_SPIN;
    synchronize()?;
    cu!(cuEventElapsedTime(&raw mut millis, start, end));
    Ok((f64::from(millis) * 1000.0, ran_out))
}

/// Counts the contests that a slower kernel won, and the spins that ran out.
pub fn contests(rig: &Rig, count: u32, spins: bool) -> Outcome<String> {
    let (events, start) = ([event()?, event()?], Instant::now());
    let (mut wrong, mut ran_out) = (0, 0);
    for _ in 0..count {
        let mut best = (f64::INFINITY, 0);
        for micros in CANDIDATES {
            let (took, is_late) = time(rig, events, micros, spins)?;
            ran_out += u32::from(is_late);
            if took < best.0 {
                best = (took, micros);
            }
        }
        wrong += u32::from(CANDIDATES.iter().any(|&micros| micros < best.1));
    }
    let gpu = f64::from(count * CANDIDATES.iter().sum::<u32>()) / 1e6;
    let share = gpu / start.elapsed().as_secs_f64();
    Ok(format!(r#"{{"wrong":{wrong},"ran_out":{ran_out},"share":{share}}}"#))
}
