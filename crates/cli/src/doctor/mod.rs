//! `ration doctor`: checks of this host, of a cluster, and of the shim on its GPU.

mod checks;
mod cluster;
mod gpu;
mod host;
mod rig;
mod verdict;

use std::process::ExitCode;

use anyhow::Result;

use self::verdict::Verdict;
use crate::client::Server;

#[derive(clap::Args)]
pub struct Args {
    /// Check the shim on the first GPU instead, with real kernels. It takes a minute, and needs no root
    ///
    /// The GPU should be otherwise idle. CUDA_VISIBLE_DEVICES picks another.
    #[arg(long)]
    gpu: bool,
    /// Check the kubeconfig's cluster instead, before or after the chart is installed. It changes nothing
    #[arg(long, conflicts_with = "gpu")]
    cluster: bool,
    /// With --gpu: the format. The JSON is for a bug report
    #[arg(short, long, value_enum, default_value = "table", requires = "gpu")]
    output: gpu::Format,
}

pub fn run(args: &Args, server: &Server) -> Result<ExitCode> {
    if args.gpu {
        return gpu::run(args.output);
    }
    if args.cluster || server.kubernetes.is_explicit() {
        return verdict::show(&cluster::check(server)?);
    }
    let mut findings = host::check(server);
    // With no agent here, other commands would go to the cluster too. Its faults are not this host's.
    if !server.is_named() && server.probe().is_err() {
        let theirs = cluster::check(server).unwrap_or_default().into_iter();
        findings.extend(
            theirs.map(|(verdict, subject, text)| (verdict.min(Verdict::Note), subject, text)),
        );
    }
    verdict::show(&findings)
}
