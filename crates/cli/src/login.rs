//! `ration login`: puts a session under its user's account, from a profile script or from PAM.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use ration_proto::v1::StartLoginRequest;

use crate::client::Server;
use crate::run::shim::environment;

#[derive(clap::Args)]
pub struct Args {
    /// The session's shell [default: the process that runs this command]
    #[arg(long)]
    pid: Option<u32>,
}

/// Prints the variables that load the shim, for the shell to evaluate.
pub fn run(args: &Args, server: &Server) -> Result<()> {
    let pam = |name| std::env::var(name).ok().filter(|_| args.pid.is_none());
    let stage = pam("PAM_TYPE");
    if stage.as_ref().is_some_and(|stage| stage != "open_session") {
        return Ok(());
    }
    let pid = args.pid.unwrap_or(std::os::unix::process::parent_id());
    let request = StartLoginRequest { pid, user: pam("PAM_USER").unwrap_or_default() };
    let client = server.connect_agent()?;
    let started = client.call(client.agent().start_login(request))?;
    for (name, value) in
        environment(&started).iter().filter(|_| stage.is_none() && started.pod.is_some())
    {
        let pieces = Vec::from_iter(value.as_bytes().split(|byte| *byte == b'\''));
        io::stdout().write_all(
            &[b"export ", name.as_bytes(), b"='", &pieces.join(&b"'\\''"[..]), b"'\n"].concat(),
        )?;
    }
    Ok(())
}
