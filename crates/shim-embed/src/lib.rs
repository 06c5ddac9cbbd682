//! The GPU shim, its entry, its probe and its test driver, optimised, as bytes for the binary to carry.

pub mod entry;

/// `libgemini_shim.so`. Set `RATION_SHIM` to a path when building, to carry that file instead.
pub static SHIM: &[u8] = include_bytes!(env!("EMBED_SHIM"));

/// The executable `gpu-probe`, which runs jobs of known length on any GPU.
pub static PROBE: &[u8] = include_bytes!(env!("EMBED_PROBE"));

/// `libfake_cuda.so`, which loads as `libcuda.so.1` and as `libnvidia-ml.so.1`. For tests and the demo only.
pub static TEST_DRIVER: &[u8] = include_bytes!(env!("EMBED_TEST_DRIVER"));

/// The executable `cuda-load`, a client for the test driver.
pub static TEST_LOAD: &[u8] = include_bytes!(env!("EMBED_TEST_LOAD"));
