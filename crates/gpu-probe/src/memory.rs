//! Jobs that show what a program is told of the GPU and its memory.

use std::ffi::CStr;

use gpu_probe::{Outcome, call, cu, export, memory_info, nvml_memory, uuid};

pub fn device() -> Outcome<String> {
    let (mut name, mut version) = ([0u8; 256], 0i32);
    cu!(cuDeviceGetName(name.as_mut_ptr(), 255, 0));
    cu!(cuDriverGetVersion(&raw mut version));
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    let (uuid, cuda) = (uuid(0)?, format!("{}.{}", version / 1000, version % 1000 / 10));
    Ok(format!(r#"{{"name":{name:?},"uuid":"{uuid}","cuda":"{cuda}"}}"#))
}

/// Takes and keeps all that CUDA calls free, and then tries for more. `nvml` has what its two calls said before,
/// or is null.
pub fn fill() -> Outcome<String> {
    /// The driver hands memory out in pages of this size.
    const PAGE: u64 = 2 << 20;
    let (free, total) = memory_info()?;
    let nvml = nvml_memory(&uuid(0)?).map_or("null".into(), |said| {
        format!(
            "[{}]",
            said.map(|(free, total)| format!(r#"{{"free":{free},"total":{total}}}"#)).join(",")
        )
    });
    let allocate = export("cuMemAlloc_v2")?;
    let [fits, more_fits] =
        [free / PAGE * PAGE, 8 * PAGE].map(|bytes| call!(allocate, &mut 0u64, bytes) == 0);
    Ok(format!(
        r#"{{"free":{free},"total":{total},"nvml":{nvml},"fits":{fits},"more_fits":{more_fits}}}"#
    ))
}
