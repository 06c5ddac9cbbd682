//! `ration agent` and `ration config`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use ration_agent::{Config, EXAMPLE_CONFIG};

use crate::client::Server;
use crate::logging::start_logging;
use crate::output::{complain, say};

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file of settings; `ration config example` prints one [default: /etc/ration/agent.toml, if it exists]
    #[arg(long, value_name = "FILE", env = "RATION_CONFIG")]
    config: Option<PathBuf>,
    /// Where to serve the API [default: /run/ration/agent.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Where to keep the state [default: /var/lib/ration]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A collector to report to; may be repeated
    #[arg(long, value_name = "URL")]
    collector: Vec<String>,
    /// Measure and decide, but write no limit
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    observe: Option<bool>,
}

#[derive(clap::Args)]
pub struct GuardArgs {
    #[arg(long)]
    child: bool,
    plan: PathBuf,
}

#[derive(clap::Subcommand)]
pub enum ConfigCommand {
    /// Print every setting with its default
    Example,
    /// Check a settings file, and report every mistake
    Check {
        /// The file [default: the one that the agent would read]
        #[arg(env = "RATION_CONFIG")]
        file: Option<PathBuf>,
    },
}

fn usual_file() -> Option<&'static Path> {
    Some(Path::new("/etc/ration/agent.toml")).filter(|file| file.exists())
}

/// The socket and the state directory of an agent that is started with no flags.
pub fn places() -> [PathBuf; 2] {
    let named = std::env::var_os("RATION_CONFIG").map(PathBuf::from);
    Config::places(named.as_deref().or(usual_file()))
}

impl Args {
    fn load(&self) -> Result<Config, Vec<String>> {
        Config::load(self.config.as_deref().or(usual_file()), |config| {
            config.socket = self.socket.as_ref().unwrap_or(&config.socket).clone();
            config.state_dir = self.state_dir.as_ref().unwrap_or(&config.state_dir).clone();
            config.observe = self.observe.unwrap_or(config.observe);
            if !self.collector.is_empty() {
                config.set_collectors(self.collector.clone());
            }
        })
    }
}

/// Gives each mistake a line, the last as the command's error.
fn report(mut mistakes: Vec<String>) -> anyhow::Error {
    let last = mistakes.pop().unwrap_or_default();
    mistakes.iter().for_each(complain);
    anyhow!(last)
}

pub fn run(args: &Args) -> Result<()> {
    let config = args.load().map_err(report)?;
    let _log = start_logging()?;
    Ok(ration_agent::serve(config, &|| args.load())?)
}

pub fn guard(args: &GuardArgs) -> Result<()> {
    let _log = start_logging()?;
    Ok(ration_agent::guard(&args.plan, args.child)?)
}

pub fn config(command: &ConfigCommand) -> Result<()> {
    match command {
        ConfigCommand::Example => io::stdout().write_all(EXAMPLE_CONFIG.as_bytes())?,
        ConfigCommand::Check { file } => {
            let file = file.as_deref().or(usual_file());
            let strangers = Config::load(file, |_| ()).map_err(report)?.strangers();
            if !strangers.is_empty() {
                return Err(report(strangers));
            }
            say(file.map_or("there is no file, so the defaults apply".to_owned(), |file| {
                format!("{} is valid", file.display())
            }))?;
        }
    }
    Ok(())
}

/// Fails, with the reasons, unless the agent answers and has no problem of its own.
pub fn check_ready(server: &Server) -> Result<()> {
    let problems = server.connect_agent()?.nodes()?.pop().unwrap_or_default().problems;
    anyhow::ensure!(problems.is_empty(), "{}", problems.join("; "));
    Ok(())
}
