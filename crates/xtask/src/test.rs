//! `cargo xtask test`: installing what the tests need, and running them in an order that saves time.

use std::process::Command;
use std::thread;

use anyhow::{Context, Result, anyhow};

use crate::{as_root, cargo, run, run_as_root};

/// The cluster's suite mostly waits, so these, which measure no shares, run beside it.
const PATIENT: [&str; 3] = ["collector", "endurance", "package"];
const CLUSTER: &str = "cluster";
/// The one test of that suite that needs the cores to itself.
const QUIET: &str = "on_a_quiet_host";

/// Does both at once, and both to the end.
fn both(one: impl FnOnce() -> Result<()> + Send, other: impl FnOnce() -> Result<()>) -> Result<()> {
    thread::scope(|scope| {
        let one = scope.spawn(one);
        let other = other();
        one.join().map_err(|_| anyhow!("a thread panicked"))?.and(other)
    })
}

/// The same command at a low priority.
fn yielding(command: &Command) -> Command {
    let mut nice = Command::new("nice");
    nice.arg(command.get_program()).args(command.get_args());
    nice
}

/// The names of the workspace's integration tests.
fn suites() -> Result<Vec<String>> {
    let printed = cargo("metadata --no-deps --format-version 1").output()?.stdout;
    let metadata: serde_json::Value = serde_json::from_slice(&printed)?;
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;
    let targets = packages.iter().filter_map(|package| package["targets"].as_array()).flatten();
    let tests = targets.filter(|target| target["kind"][0] == "test");
    Ok(tests.filter_map(|target| Some(target["name"].as_str()?.to_owned())).collect())
}

pub fn test(arguments: &[String]) -> Result<()> {
    both(
        || run_as_root("tests/testbed/install.sh", &[]),
        || run(&mut cargo("build --locked --workspace --all-targets")),
    )?;
    let runner = format!("target.'cfg(unix)'.runner = {:?}", as_root()?);
    let test = |arguments: &[&str]| {
        let mut test = cargo("test --locked --workspace --no-fail-fast --config");
        test.arg(&runner).args(arguments);
        test
    };
    let beside = match arguments {
        [] => None,
        [flag, command @ ..] if flag == "--beside" => command.split_first(),
        _ => return run(test(&[]).args(arguments)),
    };

    let suites = suites()?;
    let alone =
        suites.iter().filter(|suite| *suite != CLUSTER && !PATIENT.contains(&suite.as_str()));
    let first = run(test(&["--lib", "--bins"]).args(alone.flat_map(|suite| ["--test", suite])));
    let quiet = run(&mut test(&["--test", CLUSTER, "--", QUIET]));
    let rest = both(
        || run(&mut test(&["--test", CLUSTER, "--", "--skip", QUIET])),
        || {
            let patient =
                run(&mut yielding(&test(PATIENT.map(|suite| ["--test", suite]).as_flattened())));
            let extra = beside
                .map(|(program, words)| run(&mut yielding(Command::new(program).args(words))));
            patient.and(extra.unwrap_or(Ok(())))
        },
    );
    first.and(quiet).and(rest).and(run(&mut test(&["--doc"])))
}
