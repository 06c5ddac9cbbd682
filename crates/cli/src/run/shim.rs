//! Whether the command gets the shim, and how it finds it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ration_proto::v1::{self, start_pod_request::Gpu};

use super::launcher::Environment;
use crate::options::GpuArgs;
use crate::output::complain;

#[derive(clap::Args)]
#[command(next_help_heading = "GPU")]
pub struct ShimArgs {
    /// Do not preload the shim: GPU use is then billed from NVML, but not limited
    #[arg(long)]
    no_shim: bool,
    /// Make CUDA sleep, not spin, while it waits for the GPU
    #[arg(long, conflicts_with_all = ["no_shim", "files", "gemini"])]
    block_on_sync: bool,
}

impl ShimArgs {
    pub fn choose_backend(&self, gpu: &GpuArgs, program: &OsStr) -> Result<Option<Gpu>> {
        if let Some(files) = gpu.to_request()? {
            return Ok(Some(Gpu::GpuFiles(files)));
        }
        let musl = !self.no_shim && needs_musl(program);
        if self.no_shim || musl {
            ensure!(
                gpu.gpu_memory.is_none(),
                "--gpu-memory needs the shim, which this command would not have"
            );
            if musl {
                complain(
                    "warning: this program uses musl, which cannot load the shim, so its GPU use is not limited",
                );
            }
            return Ok(None);
        }
        let block_on_sync = self.block_on_sync.then_some(true);
        Ok(Some(Gpu::Shim(v1::Shim { memory_cap_bytes: gpu.gpu_memory, block_on_sync })))
    }
}

/// musl's loader ends a program whose `LD_PRELOAD` it cannot load. Its name is near the file's start.
fn needs_musl(program: &OsStr) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let named_by_path = Path::new(program).components().count() > 1;
    let dirs =
        if named_by_path { vec![PathBuf::new()] } else { std::env::split_paths(&path).collect() };
    let file = dirs.iter().map(|dir| dir.join(program)).find(|path| path.is_file());
    let mut start = Vec::new();
    let _ = file.map(|path| File::open(path)?.take(4096).read_to_end(&mut start));
    start.starts_with(b"\x7fELF") && start.windows(9).any(|bytes| bytes == b"/ld-musl-")
}

/// The variables that load the shim, ahead of whatever the user preloads.
pub fn environment(started: &v1::StartPodResponse) -> Environment {
    if started.shim_library.is_empty() {
        return Vec::new();
    }
    let mut preload = OsString::from(&started.shim_library);
    if let Some(users) = std::env::var_os("LD_PRELOAD").filter(|list| !list.is_empty()) {
        preload.extend([OsString::from(":"), users]);
    }
    let directory =
        (ration_shim_protocol::DIR_VARIABLE.to_owned(), started.shim_directory.clone().into());
    vec![("LD_PRELOAD".to_owned(), preload), directory]
}
