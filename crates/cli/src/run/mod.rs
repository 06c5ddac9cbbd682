//! `ration run`: a command under a budget, with everything else about it left as it is.

pub mod launcher;
mod record;
mod shim;
mod signals;
mod sudo;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use ration_agent::{ErrorKind, Standalone};
use ration_proto::v1;

use self::launcher::Launcher;
use self::record::Recorder;
use self::shim::ShimArgs;
use self::signals::Signals;
use crate::client::{Server, Unreachable};
use crate::explain::label;
use crate::options::{GpuArgs, TermsArgs};
use crate::output::{amount, complain, warn};

/// The exit code when Ration fails, not the command; as for `env`, `nice` and `timeout`.
const OWN_FAILURE: u8 = 125;

#[derive(clap::Args)]
pub struct Args {
    /// The pod's name [default: the command's, with a number]
    #[arg(long)]
    name: Option<String>,
    /// Steer the command from this process, even if an agent is running
    #[arg(long)]
    standalone: bool,
    /// Book past the node's tokens
    #[arg(long)]
    force: bool,
    /// Save the command's use of CPU and GPU to this file, for `ration simulate`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    terms: TermsArgs,
    #[command(flatten)]
    gpu: GpuArgs,
    #[command(flatten)]
    shim: ShimArgs,
}

/// Who steers the command.
enum Steerer {
    /// The node's agent, which may be restarted while the command runs.
    Node(Box<Server>),
    /// This process. With it goes the reason, if there is an agent that it could not use.
    Own(Standalone, Option<Unreachable>),
}

impl Steerer {
    fn find(server: &Server, standalone: bool) -> Result<Self> {
        let closed = match server.probe() {
            _ if standalone => None,
            Err(error) if !server.is_named() => Some(error).filter(|error| !error.is_absent()),
            _ => return Ok(Self::Node(Box::new(server.clone()))),
        };
        Ok(Self::Own(Standalone::start()?, closed))
    }

    fn start(&self, request: v1::StartPodRequest) -> Result<v1::StartPodResponse> {
        match self {
            Self::Node(server) => server
                .connect_agent()
                .and_then(|client| client.call(client.agent().start_pod(request))),
            // A pod that is alone has nobody to be overbooked against.
            Self::Own(agent, closed) => {
                match (agent.start_pod(&v1::StartPodRequest { force: true, ..request }), closed) {
                    (Err(error), Some(closed)) if error.kind() == ErrorKind::Denied => {
                        bail!("{closed}")
                    }
                    (started, _) => Ok(started?),
                }
            }
        }
    }

    fn remove(&self, name: String) -> Result<v1::RemovePodsResponse> {
        let request = v1::RemovePodsRequest { name, all: false };
        match self {
            Self::Node(server) => server
                .connect_agent()
                .and_then(|client| client.call(client.agent().remove_pods(request))),
            Self::Own(agent, _) => Ok(agent.remove(&request)?),
        }
    }
}

pub fn run(args: Args, server: &Server) -> ExitCode {
    ExitCode::from(supervise(args, server).unwrap_or_else(|error| {
        complain(format!("{error:#}"));
        OWN_FAILURE
    }))
}

fn supervise(args: Args, server: &Server) -> Result<u8> {
    let signals = Signals::block()?;
    let gpu = args.shim.choose_backend(&args.gpu, &args.command[0])?;
    let mut recorder = args.record.as_deref().map(Recorder::create).transpose()?;
    let steerer = Steerer::find(server, args.standalone)?;
    let launcher = Launcher::spawn(&args.command)?;
    let name = args.name.unwrap_or_else(|| default_name(&args.command[0], launcher.pid()));
    signals.forward_to(launcher.pid())?;

    let started = steerer.start(v1::StartPodRequest {
        name: name.clone(),
        terms: Some(args.terms.to_request()),
        pid: launcher.pid(),
        gpu,
        force: args.force,
    })?;
    if started.pod.as_ref().is_some_and(|pod| pod.state == "observed") {
        complain("warning: the agent only observes, so this command is not limited");
    }
    let command = || launcher.run(shim::environment(&started));
    let status = match &mut recorder {
        Some(recorder) => recorder.follow(&steerer, &started, command),
        None => command(),
    };

    // A command that never started has said why, and there is nothing to sum up.
    let quiet =
        args.quiet || status.as_ref().is_ok_and(|status| matches!(status.code(), Some(126 | 127)));
    match steerer.remove(name).context("no summary") {
        Ok(removed) => {
            recorder.iter_mut().for_each(|recorder| recorder.finish(removed.pods.first()));
            warn(&removed.warnings);
            if !removed.not_yet_freed.is_empty() {
                complain("warning: the command's cgroup cannot be freed at present");
            }
            removed.pods.iter().filter(|_| !quiet).flat_map(summary).for_each(complain);
        }
        Err(error) => complain(format!("{error:#}")),
    }
    let status = status?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(OWN_FAILURE))
}

fn default_name(program: &OsString, pid: u32) -> String {
    let program = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    let plain: String = program.chars().filter(char::is_ascii_alphanumeric).take(30).collect();
    format!("{}-{pid}", if plain.is_empty() { "run" } else { &plain })
}

fn summary(pod: &v1::Pod) -> Vec<String> {
    let v1::Pod { reservation, policy, age_seconds, .. } = pod;
    let used = pod.cpu.iter().chain(&pod.gpus).map(|resource| {
        let mean = amount(100.0 * resource.used_seconds / age_seconds.max(1e-3));
        format!("{} {:.2} s ({mean}%)", label(pod, resource), resource.used_seconds)
    });
    let used = used.collect::<Vec<_>>().join(", ");
    let [earned, paid, spent] = [pod.earned_tokens, pod.paid_tokens, pod.used_tokens].map(amount);
    let mut lines = vec![
        format!("{age_seconds:.2} s at {reservation} tokens ({policy}): {used}"),
        format!("tokens earned {earned}, paid {paid}, used {spent}"),
    ];
    lines.extend(pod.problems.iter().map(|problem| format!("warning: {problem}")));
    lines
}
