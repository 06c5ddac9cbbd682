//! `ration doctor`: checks of this host, and of the shim on its GPU.

mod checks;
mod gpu;
mod host;
mod rig;
mod verdict;

use std::process::ExitCode;

use anyhow::Result;

use crate::client::Server;

#[derive(clap::Args)]
pub struct Args {
    /// Check the shim on the first GPU instead, with real kernels. It takes a minute, and needs no root
    ///
    /// The GPU should be otherwise idle. CUDA_VISIBLE_DEVICES picks another.
    #[arg(long)]
    gpu: bool,
    /// With --gpu: the format. The JSON is for a bug report
    #[arg(short, long, value_enum, default_value = "table", requires = "gpu")]
    output: gpu::Format,
}

pub fn run(args: &Args, server: &Server) -> Result<ExitCode> {
    if args.gpu { gpu::run(args.output) } else { host::run(server) }
}
