//! `ration demo`: the same real workload under a static limit and under Ration, at the same tokens.

mod gpu;
pub mod workload;

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use self::workload::{BATCH_CPU, BATCH_EVERY, BATCHES};
use crate::output::say;

const TOKENS: u32 = 25;

pub fn run() -> Result<()> {
    ration_agent::probe_cgroup().context("the demo needs a cgroup of its own")?;
    saving()?;
    say("")?;
    gpu::run()?;
    say("")?;
    Ok(say("Try your own: ration run --tokens 150 -- COMMAND")?)
}

fn saving() -> Result<()> {
    say("1. CPU alone, on this machine's real kernel.")?;
    say(format!(
        "A service gets {BATCH_CPU:?} of CPU work every {BATCH_EVERY:?}, and has {TOKENS} tokens: {TOKENS}% of a core."
    ))?;
    let service = [
        std::env::current_exe()?.into(),
        workload::COMMAND.into(),
        workload::calibrate()?.to_string().into(),
    ];
    let fixed = serve_batches("static limit", "static", &service)?;
    let rationed = serve_batches("Ration", "adaptive", &service)?;
    say(format!(
        "A batch took {fixed:.2} s under the static limit and {rationed:.2} s under Ration: {}.",
        comparison(fixed, rationed)
    ))?;
    Ok(say("Ration saved its tokens while it waited, and spent them on the work.")?)
}

fn comparison(fixed: f64, rationed: f64) -> String {
    if rationed < fixed {
        format!("{:.1} times sooner", fixed / rationed)
    } else {
        "no sooner, so other work is probably taking this machine's cores".to_owned()
    }
}

/// Returns the mean time for a batch.
fn serve_batches(title: &str, policy: &str, service: &[OsString]) -> Result<f64> {
    let mut times = Vec::new();
    under_budget(title, &["--tokens", &TOKENS.to_string(), "--policy", policy], service, |line| {
        let seconds: f64 = line.parse()?;
        times.push(seconds);
        Ok(format!("batch {} of {BATCHES} took {seconds:.2} s", times.len()))
    })?;
    Ok(times.iter().sum::<f64>() / times.len() as f64)
}

/// Runs `command` through `ration run`, and shows what `report` makes of each line that it prints.
fn under_budget(
    title: &str,
    flags: &[&str],
    command: &[OsString],
    mut report: impl FnMut(&str) -> Result<String>,
) -> Result<()> {
    let mut run = Command::new(std::env::current_exe()?);
    // The workload keeps this process's user, who is sure to be able to run this program.
    run.args(["run", "--standalone", "--quiet"])
        .args(flags)
        .arg("--")
        .args(command)
        .env_remove("SUDO_UID");
    let mut child = run.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;

    let spinner = ProgressBar::new_spinner().with_message(title.to_owned());
    spinner.set_style(ProgressStyle::with_template("  {msg:14}{spinner} running, {elapsed}")?);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let mut lines =
        BufReader::new(child.stdout.take().context("no pipe from the workload")?).lines();
    let shown = lines.try_for_each(|line| {
        let text = report(&line?)?;
        anyhow::Ok(spinner.suspend(|| say(format!("  {title:14}{text}")))?)
    });
    drop(lines);
    let status = child.wait()?;
    spinner.finish_and_clear();
    shown?;
    ensure!(status.success(), "the demo's workload failed ({status})");
    Ok(())
}
