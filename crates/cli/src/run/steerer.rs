//! Who steers the command: the node's agent, this process, or after it, an heir.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::SigSet;
use ration_agent::{ErrorKind, Standalone};
use ration_proto::v1;

use crate::client::{Client, Failure, Server, Unreachable};

/// The hidden subcommand that an heir runs.
pub const HEIR_COMMAND: &str = "__inherit";
/// How long an agent may take to restart.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_millis(50);

/// Its socket has had no listener for as long as a restart takes.
#[derive(Debug, thiserror::Error)]
#[error("the agent is down: no agent is listening on {0}, nor has been for {PATIENCE:?}")]
pub struct AgentDown(String);

pub enum Steerer {
    /// The node's agent, which may be restarted while the command runs.
    Node(Box<Server>),
    /// This process. With it goes the agent that it could not use, unless it was told to do without.
    Own(Standalone, Option<(Box<Server>, Unreachable)>),
}

/// Makes a call that is safe to repeat, and waits for an agent that is restarting.
fn patiently<T>(server: &Server, call: impl Fn(&Client) -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        let error = match server.connect_agent().and_then(|client| call(&client)) {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let absent = error.downcast_ref::<Unreachable>();
        let is_lost = Failure::is(&error, None) || error.is::<ration_api::Error>();
        if !is_lost && !absent.is_some_and(Unreachable::may_be_restarting) {
            return Err(error);
        }
        match absent.map(|it| it.socket().display()) {
            _ if start.elapsed() < PATIENCE => std::thread::sleep(RETRY_EVERY),
            Some(socket) => bail!(AgentDown(socket.to_string())),
            None => return Err(error),
        }
    }
}

impl Steerer {
    pub fn find(server: &Server, standalone: bool) -> Result<Self> {
        let unusable = match server.probe() {
            _ if standalone => None,
            Err(error) if !server.is_named() => Some((Box::new(server.clone()), error)),
            _ => return Ok(Self::Node(Box::new(server.clone()))),
        };
        Ok(Self::Own(Standalone::start()?, unusable))
    }

    pub fn start(&mut self, request: &v1::StartPodRequest) -> Result<v1::StartPodResponse> {
        let (agent, unusable) = match self {
            Self::Node(server) => {
                return patiently(server, |client| {
                    client.call(client.agent().start_pod(request.clone()))
                });
            }
            Self::Own(agent, unusable) => (agent, unusable),
        };
        // A pod that is alone has nobody to be overbooked against.
        let refusal = match agent.start_pod(&v1::StartPodRequest { force: true, ..request.clone() })
        {
            Ok(started) => return Ok(started),
            Err(refusal) => refusal,
        };
        let names_no_tokens = request.terms.as_ref().is_some_and(|terms| terms.reservation == 0.0);
        let needs_agent =
            refusal.kind() == ErrorKind::Denied || names_no_tokens || !request.account.is_empty();
        match unusable.take().filter(|_| needs_agent) {
            Some((server, why)) if why.may_be_restarting() => {
                *self = Self::Node(server);
                self.start(request)
            }
            Some((_, why)) if !why.is_absent() => bail!("{why}"),
            _ => Err(refusal.into()),
        }
    }

    /// Processes that outlive the command stay under its budget.
    pub fn finish(self, request: &v1::FinishPodRequest) -> Result<v1::FinishPodResponse> {
        let agent = match self {
            Self::Node(server) => {
                return patiently(&server, |client| {
                    client.call(client.agent().finish_pod(request.clone()))
                });
            }
            Self::Own(agent, _) => agent,
        };
        let finished = agent.finish(request)?;
        if finished.processes > 0 {
            let mut heir = Command::new("/proc/self/exe");
            heir.arg0("ration").arg(HEIR_COMMAND).arg(agent.bequeath()?).current_dir("/");
            heir.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
            heir.spawn().context("the processes that are left stay on their resting limits")?;
        }
        Ok(finished)
    }
}

/// Steers what a command has left behind, until that has ended too.
pub fn inherit(scratch: &Path) -> Result<()> {
    // It outlasts the terminal, as those processes do.
    SigSet::from(nix::sys::signal::Signal::SIGHUP).thread_set_mask()?;
    Ok(Standalone::inherit(scratch)?)
}
