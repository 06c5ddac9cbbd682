//! Plays a job's phases with real CPU work, and kernels on the test driver.
//!
//! Each phase is cut into short slices. A slice launches its kernel and does its CPU work, and takes
//! no less than its length, so a limit on either resource slows both.

use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use gpu_probe::{Kernel, Outcome};

use crate::{cpu_seconds, take_core};

const SLICE_S: f64 = 0.01;

/// The rows of `seconds,cpu_percent,gpu_percent`.
fn phases(file: &Path) -> Vec<[f64; 3]> {
    let row = |line: &str| {
        let cells: Vec<f64> = line.split(',').map(|cell| cell.parse().unwrap()).collect();
        cells.try_into().unwrap()
    };
    std::fs::read_to_string(file).unwrap().lines().skip(1).map(row).collect()
}

/// Spins until the whole process has used `goal` seconds, so that launching counts as work too.
fn work_until(goal: f64) {
    while cpu_seconds() < goal {
        std::hint::black_box((0..2000u64).map(std::hint::black_box).sum::<u64>());
    }
}

/// Returns how long the job took.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "small and positive")]
pub fn play(file: &Path) -> Outcome<f64> {
    let phases = phases(file);
    let helpers_for = |cpu: f64| ((cpu / 100.0).ceil() as usize).saturating_sub(1);
    let most_helpers = phases.iter().map(|phase| helpers_for(phase[1])).max().unwrap_or(0);
    let start_helper = |helper: usize| {
        let (sender, goals) = mpsc::channel();
        std::thread::spawn(move || {
            take_core(1 + helper);
            goals.into_iter().for_each(work_until);
        });
        sender
    };
    let helpers: Vec<mpsc::Sender<f64>> = (0..most_helpers).map(start_helper).collect();
    gpu_probe::sleep_on_sync(0)?;
    gpu_probe::open(0)?;
    let (kernel, stream) = (Kernel::load(c"work")?, gpu_probe::stream()?);

    take_core(0);
    let start = Instant::now();
    let (mut due, mut goal) = (start, cpu_seconds());
    for [seconds, cpu, gpu] in phases {
        let slices = if cpu + gpu > 0.0 { (seconds / SLICE_S).ceil() } else { 1.0 };
        let slice = seconds / slices;
        for _ in 0..slices as u64 {
            // One slice that was late can be made up for. Time under a limit cannot.
            due = due.max(Instant::now() - Duration::from_secs_f64(SLICE_S / 2.0));
            due += Duration::from_secs_f64(slice);
            if gpu > 0.0 {
                kernel.launch(stream, [(slice * gpu * 1e7) as u64])?;
            }
            goal += slice * cpu / 100.0;
            helpers[..helpers_for(cpu)].iter().for_each(|helper| _ = helper.send(goal));
            work_until(goal);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    }
    gpu_probe::synchronize()?;
    Ok(start.elapsed().as_secs_f64())
}
