//! Benchmarks that need no CUDA driver.

use ration_e2e::GpuFiles;

use crate::{against_fixed_splits, interleaved, run};

fn both_policies() -> [String; 2] {
    ["adaptive", "static"].map(|policy| format!("--policy {policy}"))
}

pub fn greedy() {
    println!("a greedy, jittery process with 25 tokens, over 25 s");
    interleaved(&both_policies(), "% of a core", |flags| {
        run(&format!("--tokens 25 {flags}"), "jitter 25")
    });
}

pub fn burst() {
    println!("1 s of CPU work after 5 s of idling, with 25 tokens");
    let times = interleaved(&both_policies(), "s", |flags| {
        run(&format!("--tokens 25 {flags}"), "burst 5 1")
    });
    println!("  adaptive finishes {:.2} times sooner", times[1] / times[0]);
}

pub fn gpu_files() {
    println!("3 rounds of 1.5 s of CPU work and 0.5 s on a modelled GPU, with 100 tokens");
    against_fixed_splits(&[40, 50, 60], |flags| {
        let files = GpuFiles::create();
        let job = format!("alternate {} 3 1.5 0.5", files.path().display());
        run(&format!("--tokens 100 {flags} {}", files.flag()), &job)
    });
}

pub fn saver() {
    println!("2 s of CPU work after 10 s of light, uneven work, with 30 tokens");
    let times = interleaved(&both_policies(), "s", |flags| {
        run(&format!("--tokens 30 {flags}"), "saver 10 2")
    });
    println!("  adaptive finishes {:.2} times sooner", times[1] / times[0]);
}
