//! `cargo xtask test`: installing what the tests need, and running them in an order that saves time.
//!
//! The order is only about time. What keeps heavy work away from a measurement is the lock on the cores.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use ration_cores::some_cores;

use crate::stage::{both, stage};
use crate::suite::Suite;
use crate::{as_root, cache, cargo, command, root_command, run};

/// This suite mostly waits, so the compiler and the patient suites run beside it.
const CLUSTER: &str = "cluster";
const PATIENT: [&str; 3] = ["collector", "endurance", "package"];
/// This suite needs what `cargo install --git` has installed.
const INSTALLED: &str = "installed";
const RELEASE: &str = "d371d57";

pub fn test(arguments: &[String]) -> Result<()> {
    let install =
        || stage("the tests' tools", || run(root_command()?.arg("tests/testbed/install.sh")));
    let build = || {
        let _cores = some_cores();
        stage("the build", Suite::build_all)
    };
    let suites = both(install, build)?;
    match arguments {
        [] => test_all(&suites, &[]),
        [flag, beside @ ..] if flag == "--beside" => test_all(&suites, beside),
        _ => run(cargo_test()?.args(arguments)),
    }
}

/// The endurance suite's soaks at their full length, on a release build.
pub fn soak() -> Result<()> {
    let packages = "--release --package ration --package ration-e2e";
    run(&mut cargo(&format!("build --locked {packages}")))?;
    run(cargo_test_of(packages)?
        .args(["--test", "endurance", "--", "--nocapture", "soak_of"])
        .env("SOAK", "1"))
}

/// The cluster suite's long run, which starts from the last release.
pub fn fleet() -> Result<()> {
    let released = cache()?.join("ration").join(RELEASE);
    std::fs::create_dir_all(&released)?;
    run(command("sh").args(["-c", "git archive \"$0\" | tar -xC \"$1\"", RELEASE]).arg(&released))?;
    run(cargo("build --locked --package ration")
        .current_dir(&released)
        .env_remove("CARGO_TARGET_DIR"))?;
    run(root_command()?.arg("tests/testbed/install.sh"))?;
    Suite::build_all()?;
    run(cargo_test()?
        .args(["--test", "cluster", "--", "--ignored", "--nocapture"])
        .env("RELEASED", released))
}

fn cargo_test() -> Result<Command> {
    cargo_test_of("--workspace")
}

fn cargo_test_of(packages: &str) -> Result<Command> {
    let mut test = cargo(&format!("test --locked {packages} --no-fail-fast --config"));
    test.arg(format!("target.'cfg(unix)'.runner = {:?}", as_root()?));
    Ok(test)
}

fn test_all(suites: &[Suite], beside: &[String]) -> Result<()> {
    let run_those = |is_one: &dyn Fn(&str) -> bool, launcher: &[&str]| {
        let those = suites.iter().filter(|suite| is_one(&suite.name));
        all(those.map(|suite| suite.run(launcher)).collect())
    };
    let is_alone = |name: &str| name != CLUSTER && name != INSTALLED && !PATIENT.contains(&name);
    let alone = run_those(&is_alone, &[]);

    let prefix = tempfile::tempdir()?;
    let together = both(
        || run_those(&|name| name == CLUSTER, &[]),
        || {
            both(
                || run_those(&|name| PATIENT.contains(&name), &["nice"]),
                || compile(prefix.path(), beside),
            )
        },
    );
    let setting = format!("INSTALLED_RATION={}", prefix.path().join("bin/ration").display());
    all(vec![alone, together, run_those(&|name| name == INSTALLED, &["env", &setting])])
}

/// All that still needs the compiler, on whatever CPU time the tests leave.
fn compile(prefix: &Path, beside: &[String]) -> Result<()> {
    let _cores = some_cores();
    let idly = || {
        let mut nice = command("nice");
        nice.arg("-n19");
        nice
    };
    let doc_tests = cargo_test()?;
    let mut results = vec![
        stage("cargo install --git", || run(idly().arg("tests/install-from-git.sh").arg(prefix))),
        stage("the doc tests", || {
            run(idly().arg(doc_tests.get_program()).args(doc_tests.get_args()).arg("--doc"))
        }),
    ];
    if !beside.is_empty() {
        results.push(stage(&beside.join(" "), || run(idly().args(beside))));
    }
    all(results)
}

/// Fails with every failure, so that the last lines name them all.
fn all(results: Vec<Result<()>>) -> Result<()> {
    let failures: Vec<String> =
        results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
