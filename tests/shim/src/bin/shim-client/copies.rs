//! Clients that only copy.

use gpu_probe::{Outcome, cu, open, stream};

/// A millisecond's worth, within a GPU of the test driver.
const BYTES: u64 = 100_000_000;

/// Copies or sets memory by one call, for ever. `from-host` copies twice, and ends.
pub fn saturate(form: &str) -> Outcome {
    const DEVICE: u64 = 2;
    const UNIFIED: u64 = 4;
    open(0)?;
    let (stream, mut to) = (stream()?, 0u64);
    cu!(cuMemAlloc_v2(&raw mut to, 2 * BYTES));
    let from = to + BYTES;
    let rectangle = [0, 0, DEVICE, 0, from, 0, 0, 0, 0, UNIFIED, 0, to, 0, 0, BYTES / 100, 100];
    loop {
        match form {
            "async" => cu!(cuMemcpyDtoDAsync_v2(to, from, BYTES, stream)),
            "per-thread" => cu!(cuMemcpyDtoD_v2_ptds(to, from, BYTES)),
            "unified" => cu!(cuMemcpyAsync(to, from, BYTES, stream)),
            "2d" => cu!(cuMemcpy2DAsync_v2(&rectangle, stream)),
            "set" => cu!(cuMemsetD8Async(to, 0, BYTES, stream)),
            "set-2d" => cu!(cuMemsetD2D32Async(to, BYTES / 100, 0, BYTES / 400, 100u64, stream)),
            _ => {
                let host = (&raw const rectangle).addr();
                cu!(cuMemcpyAsync(to, host, BYTES, stream));
                cu!(cuMemcpyHtoDAsync_v2(to, host, BYTES, stream));
                return gpu_probe::synchronize();
            }
        }
    }
}
