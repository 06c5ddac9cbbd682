//! Workloads for tests and benchmarks. Times are in seconds, and most print one number.
//!
//! - `spin SECONDS THREADS`: uses all the CPU it gets. Prints its percentage of a core.
//! - `jitter SECONDS`: the same on one thread, with short sleeps at random.
//! - `spread THREADS`: spins until it is stopped, with its threads dealt out over the cores.
//! - `burst IDLE CPU`: sleeps, then does that much CPU work. Prints how long the work took.
//! - `cores IDLE_MS`: sleeps. Prints how many threads Rust would then put in a pool.
//! - `metered CPU`: does that much CPU work. Prints what its cgroup has used by the kernel's count.
//! - `alternate DIR ROUNDS CPU GPU`: real CPU work, then GPU work, in turn. The GPU is a model that
//!   obeys and meters through KuScale's files in DIR. Prints how long it all took.
//! - `job FILE`: plays the phases of a job's file, on the test driver. Prints how long that took.
//! - `pulses PERIOD WIDTH THREADS`: spins for WIDTH at each multiple of PERIOD on the monotonic
//!   clock, and sleeps in between, until it is stopped.
//! - `requests PERIOD OFFSET CPU COUNT`: does that much CPU work OFFSET after each multiple of PERIOD on
//!   the monotonic clock. Prints how long after that each was done.
//! - `bursts PERIOD COUNT CPU ROUNDS`: in the last second of each PERIOD, COUNT requests come that each take
//!   that much CPU work. Prints how long after its arrival each was done.
//! - `saver SECONDS CPU`: light, uneven work for that long, then that much CPU work. Prints how long
//!   the latter took.
//! - `trickle PAUSE CPU`: does that much CPU work after each pause, until it is stopped.

mod job;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use ration_e2e::sleep;

fn cpu_seconds() -> f64 {
    Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap()).as_secs_f64()
}

fn now() -> f64 {
    Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()).as_secs_f64()
}

fn work(cpu: f64) {
    let end = cpu_seconds() + cpu;
    while cpu_seconds() < end {
        std::hint::black_box((0..2000u64).map(std::hint::black_box).sum::<u64>());
    }
}

/// Keeps the calling thread on a core of its own. The kernel can leave two threads on the same one
/// for most of a second while another is idle.
fn take_core(index: usize) {
    let parents = sched_getaffinity(Pid::parent()).unwrap();
    let cores: Vec<usize> =
        (0..CpuSet::count()).filter(|core| parents.is_set(*core) == Ok(true)).collect();
    let mut own = CpuSet::new();
    own.set(cores[index % cores.len()]).unwrap();
    sched_setaffinity(Pid::from_raw(0), &own).unwrap();
}

/// Repeats `step` for ever on `threads` threads, which take the cores in turn.
fn on_cores(threads: usize, step: impl Fn() + Copy + Send) -> f64 {
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || {
                take_core(thread);
                loop {
                    step();
                }
            });
        }
    });
    unreachable!("the threads never end")
}

/// Spins on `threads` cores for `width` seconds at each multiple of `period`.
fn pulse(period: f64, width: f64, threads: usize) -> f64 {
    on_cores(threads, || {
        sleep(period - now() % period);
        while now() % period < width {}
    })
}

/// Runs `step` for `seconds`, and returns the process's use in percent of a core.
fn share_while(seconds: f64, threads: usize, step: impl Fn(&mut fastrand::Rng) + Sync) -> f64 {
    let (start, before) = (Instant::now(), cpu_seconds());
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                let mut random = fastrand::Rng::with_seed(7);
                while start.elapsed().as_secs_f64() < seconds {
                    step(&mut random);
                }
            });
        }
    });
    100.0 * (cpu_seconds() - before) / start.elapsed().as_secs_f64()
}

fn gpu_work(dir: &Path, seconds: f64) {
    let read = |name: &str| fs::read_to_string(dir.join(name)).ok()?.trim().parse::<f64>().ok();
    let mut total = read("total_runtime").unwrap_or(0.0) / 1e9;
    let (end, mut last) = (total + seconds, Instant::now());
    while total < end {
        sleep(0.01);
        let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
        total += elapsed * read("gpu_limit").unwrap_or(0.0).min(1000.0) / 1000.0;
        let _ = fs::write(dir.join("total_runtime"), format!("{:.0}\n", total * 1e9));
    }
}

fn timed(job: impl FnOnce()) -> f64 {
    let start = Instant::now();
    job();
    start.elapsed().as_secs_f64()
}

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let number = |at: usize| args[at].parse::<f64>().unwrap();
    let count = |at: usize| args[at].parse::<usize>().unwrap();
    let result = match args[0].as_str() {
        "spin" => share_while(number(1), count(2), |_| work(0.001)),
        "spread" => on_cores(count(1), || work(0.001)),
        "jitter" => share_while(number(1), 1, |random| {
            work(0.002 + 0.03 * random.f64());
            sleep(0.03 * random.f64());
        }),
        "burst" => {
            sleep(number(1));
            timed(|| work(number(2)))
        }
        "cores" => {
            sleep(number(1) / 1000.0);
            std::thread::available_parallelism().unwrap().get() as f64
        }
        "metered" => {
            work(number(1));
            ration_e2e::Group::of("self").used()
        }
        "alternate" => timed(|| {
            for _ in 0..count(2) {
                work(number(3));
                gpu_work(Path::new(&args[1]), number(4));
            }
        }),
        "job" => job::play(Path::new(&args[1])).unwrap(),
        "pulses" => pulse(number(1), number(2), count(3)),
        "requests" => {
            let (period, offset) = (number(1), number(2));
            let first = (now() / period).ceil() * period + offset;
            for due in (0..count(4)).map(|request| first + period * request as f64) {
                sleep((due - now()).max(0.0));
                work(number(3));
                println!("{}", now() - due);
            }
            return;
        }
        "bursts" => {
            let (start, period) = (now(), number(1));
            for request in 0..count(2) * count(4) {
                let (round, place) = (request / count(2) + 1, request % count(2));
                let due = start + period * round as f64 - 1.0 + place as f64 / number(2);
                sleep((due - now()).max(0.0));
                work(number(3));
                println!("{}", now() - due);
            }
            return;
        }
        "saver" => {
            share_while(number(1), 1, |random| {
                work(0.01 * random.f64());
                sleep(0.4 * random.f64());
            });
            timed(|| work(number(2)))
        }
        "trickle" => loop {
            sleep(number(1));
            work(number(2));
        },
        other => panic!("unknown workload {other}"),
    };
    println!("{result}");
}
