//! A simulated NVIDIA driver, for tests and the demo only. It loads as `libcuda.so.1` and `libnvidia-ml.so.1`.
//!
//! Any module and function name loads, and a launch's first parameter is its length on the GPU, as a `u64` of
//! nanoseconds. The function `barrier` takes two more, an id and a number of parties, and spins until that many
//! have started. `await_flag` takes the address of a `u32` in host memory, and ends early once that is not zero.
//!
//! Processes that share a directory share the GPUs: `FAKE_CUDA_DIR`, or else `/dev/shm/fake-cuda-UID`. These files
//! in it are switches. The first four are read when the library starts.
//!
//! | File | Effect |
//! |---|---|
//! | `reserved` | Holds the MiB of each GPU that the driver keeps for itself. |
//! | `context` | Holds the MiB that each context takes. |
//! | `event` | Holds the nanoseconds that recording a timing event takes, of the host and then of the GPU. |
//! | `instant` | Kernels take no real time, to measure what launches them. Events still show their lengths. |
//! | `gpus` | Holds the number of GPUs, up to 8. The default is 2. |
//! | `mig` | NVML reports MIG mode, and no utilisation. |
//! | `junk` | NVML adds samples with impossible times, figures and pids. |
//! | `xid` | Holds a GPU's index and an Xid, which NVML sends as an event. It then removes the file. |
//! | `lost` | Holds the index of a GPU that NVML reports as lost. |
//! | `unloaded` | NVML cannot start, and one that has met this fails until it is started again. |
//! | `hang` | NVML calls do not return until it is removed. |

#![allow(unsafe_code, reason = "implements a C library")]
#![allow(clippy::cast_possible_truncation, reason = "indices and C integers, on 64-bit hosts only")]

mod api;
mod instant;
mod machine;
mod nvml;
mod process;
mod record;
mod shared;
mod steal;

pub use record::{ProcessTime, Record};
pub use steal::Steal;

/// The memory of each GPU, in bytes.
pub const GPU_MEMORY: u64 = 16 << 30;

/// What [`make_awkward`] reserves of each GPU, in bytes.
pub const RESERVED_MEMORY: u64 = 640 << 20;
/// What it makes each context take.
pub const CONTEXT_MEMORY: u64 = 300 << 20;

/// Turns on the switches that make the machine in `dir` behave as real ones have been seen to.
pub fn make_awkward(dir: &std::path::Path) -> std::io::Result<()> {
    std::fs::create_dir_all(dir)?;
    [
        ("reserved", RESERVED_MEMORY >> 20),
        ("context", CONTEXT_MEMORY >> 20),
        ("event", 2500),
        ("junk", 1),
    ]
    .iter()
    .try_for_each(|(name, value)| std::fs::write(dir.join(name), value.to_string()))
}

/// A GPU's UUID, as NVML prints it.
pub fn gpu_uuid(index: usize) -> String {
    format!("GPU-fa4ec0da-0000-4000-8000-{index:012x}")
}

fn gpu_uuid_bytes(index: usize) -> [u8; 16] {
    (0xfa4e_c0da_0000_4000_8000_u128 << 48 | index as u128).to_be_bytes()
}

const GPU_NAME: &str = "Ration test GPU (simulated)";

/// Copies as much of `text` as fits, with a final zero.
///
/// # Safety
/// `buffer` is null or has room for `size` bytes.
unsafe fn write_text(text: &str, buffer: *mut u8, size: usize) {
    if let Some(room) = size.checked_sub(1).filter(|_| !buffer.is_null()) {
        let length = text.len().min(room);
        // SAFETY: the caller's promise.
        unsafe {
            buffer.copy_from(text.as_ptr(), length);
            buffer.add(length).write(0);
        }
    }
}
