//! Whether the command gets the shim, and how it finds it.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Result, ensure};
use ration_proto::v1::{self, start_pod_request::Gpu};
use ration_shim_protocol::DIR_VARIABLE;

use super::launcher::Environment;
use crate::options::GpuArgs;
use crate::output::complain;

pub const VISIBLE_GPUS: &str = "CUDA_VISIBLE_DEVICES";

#[derive(clap::Args)]
#[command(next_help_heading = "GPU")]
pub struct ShimArgs {
    /// Give the command this many GPUs, the least loaded first, and book --gpu-memory on each
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=16), conflicts_with_all = ["files", "gemini"])]
    pub gpus: Option<u32>,
    /// Do not preload the shim: GPU use is then billed from NVML, but not limited
    #[arg(long)]
    no_shim: bool,
    /// Make CUDA sleep, not spin, while it waits for the GPU
    #[arg(long, conflicts_with_all = ["no_shim", "files", "gemini"])]
    block_on_sync: bool,
}

impl ShimArgs {
    pub fn choose_backend(&self, gpu: &GpuArgs) -> Result<Option<Gpu>> {
        if let Some(files) = gpu.to_request()? {
            return Ok(Some(Gpu::GpuFiles(files)));
        }
        if self.no_shim {
            ensure!(
                gpu.gpu_memory.is_none(),
                "--gpu-memory needs the shim, which this command would not have"
            );
            return Ok(None);
        }
        let block_on_sync = self.block_on_sync.then_some(true);
        Ok(Some(Gpu::Shim(v1::Shim { memory_cap_bytes: gpu.gpu_memory, block_on_sync })))
    }
}

/// The variables that pick the GPUs, and put the shim between what the user preloads and the driver.
pub fn environment(started: &v1::StartPodResponse) -> Environment {
    let mut variables = Environment::new();
    let mut set = |name: &str, value: OsString| variables.push((name.to_owned(), value));
    if !started.gpus.is_empty() {
        let gpus = Vec::from_iter(started.gpus.iter().map(u32::to_string));
        set(VISIBLE_GPUS, gpus.join(",").into());
        // CUDA numbers the GPUs as nvidia-smi does only when told to.
        set("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into());
    }
    // A command with no shim must not be held by that of the login that it comes from.
    if !started.shim_library.is_empty() || std::env::var_os(DIR_VARIABLE).is_some() {
        set(DIR_VARIABLE, started.shim_directory.clone().into());
    }
    // Each process would complain of a library that it cannot find.
    let dir = Path::new(&started.shim_library).parent();
    if let Some(dir) = dir.filter(|dir| !dir.exists()) {
        let dir = dir.display();
        complain(format!(
            "warning: the agent's {dir} cannot be seen from here, so GPU use is not limited"
        ));
    } else if dir.is_some() {
        let (library, users) =
            (started.shim_library.as_bytes(), std::env::var_os("LD_PRELOAD").unwrap_or_default());
        let others = users
            .as_bytes()
            .split(|byte| b": ".contains(byte))
            .filter(|it| ![library, b""].contains(it));
        let is_driver = |path: &&[u8]| path.windows(10).any(|part| part == b"libcuda.so");
        let (drivers, hooks): (Vec<_>, Vec<_>) = others.partition(is_driver);
        let all = [hooks, vec![library], drivers].concat();
        set("LD_PRELOAD", OsString::from_vec(all.join(&b':')));
    }
    variables
}
