//! `ration`: one token budget per pod, moved between CPU and GPU as the work changes.

mod client;
mod collector;
mod daemon;
mod demo;
mod doctor;
mod explain;
mod get;
mod hooks;
mod logging;
mod login;
mod logs;
mod manage;
mod options;
mod output;
mod place;
mod plan;
mod plans;
mod plot;
mod replace;
mod replay;
mod run;
mod simulate;
mod size;
mod top;
mod trials;
mod usage;

use std::io;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::client::Server;
use crate::options::{Filter, PodName};

/// One token budget per pod, moved between CPU and GPU as the work changes.
///
/// A token a second buys 1% of a core, and 3 buy 1% of a GPU. What a pod does not spend is saved
/// for its next burst. Start with `ration demo`.
#[derive(Parser)]
#[command(name = "ration", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    server: Server,
}

#[derive(Subcommand)]
enum Command {
    /// Run one workload under a static limit and under Ration, at the same tokens
    Demo,
    /// Say how many tokens to ask for, from usage logs or from Prometheus
    Size(size::Args),
    /// Run a command under a budget
    Run(run::Args),
    /// Put a login session under its user's account; for profile scripts and PAM
    Login(login::Args),
    /// Run the node agent
    Agent(daemon::Args),
    /// Run the cluster's collector
    Collector(collector::Args),
    /// Put a running workload under a budget
    Add(manage::AddArgs),
    /// Free a pod, and give it back its own limits
    Remove(manage::RemoveArgs),
    /// Change a pod's reservation
    Reserve(manage::ReserveArgs),
    /// Give a pod its resting limits, and leave them alone
    Pause(PodName),
    /// Steer a paused pod again
    Resume(PodName),
    /// Show tokens, usage and limits
    #[command(subcommand)]
    Get(get::What),
    /// Watch pods by node, live
    Top(Filter),
    /// Add up what jobs have used, by account, owner, namespace, pod or job
    Usage(usage::Args),
    /// Say why a pod's limits are what they are, how a job went, or what a TokenPlan does
    Explain(PodName),
    /// Rank the nodes for a new pod, with reasons
    Place(place::Args),
    /// Find the best plan for a case that files describe
    #[command(subcommand)]
    Plan(plan::What),
    /// Compare policies on a job, a log or a trace, at one reservation or several
    Simulate(simulate::Args),
    /// Print a policy's decisions for recorded counters
    Replay(replay::Args),
    /// Check that this host or a cluster can run Ration, or the shim on its GPU
    Doctor(doctor::Args),
    /// Print or check the agent's settings
    #[command(subcommand)]
    Config(daemon::ConfigCommand),
    /// Print completions for a shell
    Completion { shell: clap_complete::Shell },
    #[command(name = run::steerer::HEIR_COMMAND, hide = true)]
    Inherit { scratch: std::path::PathBuf },
    #[command(name = demo::workload::COMMAND, hide = true)]
    DemoWorkload(demo::workload::Args),
    #[command(name = ration_agent::GUARD_COMMAND, hide = true)]
    Guard(daemon::GuardArgs),
    /// Writes the man pages into a directory, for packages.
    #[command(name = "__man", hide = true)]
    Man { dir: std::path::PathBuf },
    /// The chart's readiness probe.
    #[command(name = "__ready", hide = true)]
    Ready,
    /// The chart's pre-delete hook.
    #[command(name = "__uninstall", hide = true)]
    Uninstall { selector: String },
    #[command(name = "__certificates", hide = true)]
    Certificates(hooks::certificates::Args),
    #[command(name = "__check", hide = true)]
    Check,
}

/// Every command takes the flags that find a server, but its help shows only those that it has a use for.
fn definition() -> clap::Command {
    let all = Cli::command();
    let flags = Vec::from_iter(all.get_arguments().filter(|it| it.is_global_set()).cloned());
    all.mut_subcommands(|command| {
        let is_idle = |flag: &&clap::Arg| match command.get_name() {
            "get" | "top" | "usage" | "explain" | "place" | "reserve" | "pause" | "resume"
            | "doctor" => false,
            "remove" => Server::is_for_collectors(flag),
            "run" | "add" | "login" => flag.get_id() != "server",
            "size" => flag.get_id() != "namespace",
            _ => true,
        };
        let hidden = Vec::from_iter(flags.iter().filter(is_idle).map(|it| it.clone().hide(true)));
        command.args(hidden)
    })
}

fn dispatch(command: Command, server: &Server) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => return Ok(run::run(args, server)),
        Command::Doctor(args) => return doctor::run(&args, server),
        Command::Inherit { scratch } => run::steerer::inherit(&scratch)?,
        Command::Login(args) => login::run(&args, server)?,
        Command::Ready => daemon::check_ready(server)?,
        Command::Uninstall { selector } => {
            output::warn(&hooks::uninstall::free_all_nodes(&selector)?)
        }
        Command::Certificates(args) => hooks::certificates::run(args)?,
        Command::Check => hooks::check::run()?,
        Command::Collector(args) => collector::run(args)?,
        Command::Top(filter) => top::run(&filter, server)?,
        Command::Usage(args) => usage::run(&args, server)?,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut definition(), "ration", &mut script);
            io::Write::write_all(&mut io::stdout(), &script)?;
        }
        Command::Demo => demo::run()?,
        Command::DemoWorkload(args) => demo::workload::run(&args)?,
        Command::Agent(args) => daemon::run(&args)?,
        Command::Guard(args) => daemon::guard(&args)?,
        Command::Man { dir } => clap_mangen::generate_to(definition(), dir)?,
        Command::Config(command) => daemon::config(&command)?,
        Command::Add(args) => manage::add(args, server)?,
        Command::Remove(args) => manage::remove(args, server)?,
        Command::Reserve(args) => manage::reserve(args, server)?,
        Command::Pause(name) => manage::pause(name, server)?,
        Command::Resume(name) => manage::resume(name, server)?,
        Command::Get(what) => get::run(what, server)?,
        Command::Explain(name) => explain::run(name, server)?,
        Command::Place(args) => place::run(args, server)?,
        Command::Plan(what) => plan::run(&what)?,
        Command::Size(args) => size::run(&args, server.namespace())?,
        Command::Simulate(args) => simulate::run(&args)?,
        Command::Replay(args) => replay::run(&args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    // Each `ration run` starts one, so it does not wait for the flags' definitions to be built.
    if std::env::args_os().nth(1).is_some_and(|word| word == run::witness::COMMAND) {
        return run::witness::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let cli = match definition().try_get_matches().and_then(|it| Cli::from_arg_matches(&it)) {
        Ok(cli) => cli,
        // A wrong value needs its one line, and no usage.
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            let text = error.to_string();
            output::complain(text.lines().next().unwrap_or_default().trim_start_matches("error: "));
            return ExitCode::from(2);
        }
        Err(error) => error.exit(),
    };
    dispatch(cli.command, &cli.server).unwrap_or_else(|error| {
        if output::is_broken_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::complain(format!("{error:#}"));
        ExitCode::FAILURE
    })
}
