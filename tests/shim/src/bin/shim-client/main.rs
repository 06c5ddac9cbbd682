//! CUDA programs for the tests to run under the shim. Each checks what it can see for itself.

#![allow(unsafe_code, reason = "calls a C library")]

mod copies;
mod launches;
mod memory;

fn main() -> gpu_probe::Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |index: usize| arguments[index].parse::<u64>().expect("a number");
    match arguments.first().map(String::as_str) {
        Some("routes") => launches::routes(),
        Some("capture") => launches::capture(),
        Some("barrier") => launches::barrier(number(1), number(2)),
        Some("host-waits") => launches::blocked_behind_a_barrier(),
        Some("contexts") => launches::contexts(),
        Some("spin") => launches::spin(),
        Some("fork") => launches::fork(),
        Some("lengthen") => launches::lengthen(),
        Some("uneven") => launches::uneven(number(1), number(2), number(3)),
        Some("run-ahead") => launches::run_ahead(number(1), number(2)),
        Some("hand-off") => launches::hand_off(),
        Some("waiting") => launches::waiting(),
        Some("timing") => launches::timing(),
        Some("copy") => copies::saturate(&arguments[1]),
        Some("nvml-then-fork") => memory::nvml_then_fork(&arguments[1]),
        Some("every-allocator") => memory::every_allocator(),
        Some("host-memory") => memory::host_memory(),
        Some("async-cycles") => memory::async_cycles(),
        Some("mapped") => memory::mapped(),
        other => Err(format!("no scenario {other:?}")),
    }
}
