//! Project tasks. Run `cargo xtask` for the list.

mod stage;
mod suite;
mod test;

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::stage::stage;

const USAGE: &str = "usage: cargo xtask TASK
  test [ARG...]     install what the tests need and run them all; ARGs go to `cargo test`
  test --beside COMMAND...
                    the same, and run COMMAND, which may compile, while the cluster's tests wait
  bench [NAME...]   run the benchmarks on the real kernel
  soak              kill the agent and its clients 10,000 times, and run 100,000 short jobs
  fleet             upgrade, roll back, restart and reboot a cluster under running pods
  image             write the container image to target/ration-image.tar
  package           write ration.deb and ration.tar.gz to target/packages";

fn main() -> Result<()> {
    env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."))?;
    let args: Vec<String> = env::args().skip(1).collect();
    match args.split_first() {
        Some((task, rest)) if task == "test" => stage("the tests", || test::test(rest)),
        Some((task, rest)) if task == "bench" => bench(rest),
        Some((task, [])) if task == "soak" => stage("the soak", test::soak),
        Some((task, [])) if task == "fleet" => stage("the long run", test::fleet),
        Some((task, [])) if task == "image" => image(),
        Some((task, [])) if task == "package" => package(),
        _ => bail!("{USAGE}"),
    }
}

fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // `cargo run` sets these for this program. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|own| name.to_string_lossy().starts_with(own))
        {
            command.env_remove(name);
        }
    }
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?} failed ({status})", command.get_program());
    Ok(())
}

fn cargo(arguments: &str) -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(arguments.split(' '));
    cargo
}

/// Where downloaded tools are kept.
fn cache() -> Result<PathBuf> {
    let home = env::home_dir().map(|home| home.join(".cache"));
    env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(home).context("HOME is not set")
}

/// The words that run a program as root, with the tools on its path. Cargo itself stays with the
/// user, so that no build file ends up owned by root.
fn as_root() -> Result<Vec<String>> {
    let is_root = Command::new("id").arg("-u").output()?.stdout == b"0\n";
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path: OsString = env::join_paths(
        [cache()?.join("ration/tools/bin")]
            .into_iter()
            .chain(env::split_paths(&inherited))
            .chain(["/usr/sbin".into()]),
    )?;
    let sudo =
        if is_root { [].as_slice() } else { &["sudo", "--preserve-env", "env", "-u", "SUDO_UID"] };
    let settings = [
        "env".to_owned(),
        // A background job ignores these, and would pass that on to tests of Ctrl-C.
        "--default-signal=INT,QUIT".to_owned(),
        format!("PATH={}", path.display()),
        format!("XDG_CACHE_HOME={}", cache()?.display()),
    ];
    Ok(sudo.iter().map(|&word| word.to_owned()).chain(settings).collect())
}

/// A command that runs its arguments as root.
fn root_command() -> Result<Command> {
    let words = as_root()?;
    let mut root = command(&words[0]);
    root.args(&words[1..]);
    Ok(root)
}

fn target_dir() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or(PathBuf::from("target"), PathBuf::from)
}

fn bench(names: &[String]) -> Result<()> {
    // These need no kernel and no root, and build in seconds.
    let is_modelled = |name: &String| {
        ["ranking", "placement", "packing", "replicas", "plans", "rounds"].contains(&name.as_str())
    };
    if names.is_empty() || names.iter().any(is_modelled) {
        run(cargo("run --locked --release --package ration-models --").args(names))?;
        if !names.is_empty() && names.iter().all(is_modelled) {
            return Ok(());
        }
    }
    stage("the build", || {
        run(&mut cargo("build --locked --release --package ration --package ration-e2e"))
    })?;
    stage("the benchmarks", || {
        run(root_command()?.arg(target_dir().join("release/bench")).args(names))
    })?;
    if names.is_empty() || names.iter().any(|name| name == "launch-overhead") {
        run(&mut cargo(
            "run --locked --release --package ration-shim-tests --bin launch-overhead",
        ))?;
    }
    Ok(())
}

/// A shim that is handed out loads in users' own images, so it is built against an old glibc.
fn build_for_release() -> Result<PathBuf> {
    let shim = target_dir().join("portable/libgemini_shim.so");
    stage("the portable shim", || run(command("gemini-shim/build-portable.sh").arg(&shim)))?;
    stage("the build", || {
        run(cargo("build --locked --release --package ration").env("RATION_SHIM", &shim))
    })?;
    Ok(target_dir().join("release/ration"))
}

fn image() -> Result<()> {
    let image = target_dir().join("ration-image.tar");
    run(command("deploy/pack-image.sh").arg(build_for_release()?).arg(&image))?;
    println!("wrote {}, tagged localhost/ration:dev", image.display());
    Ok(())
}

fn package() -> Result<()> {
    let dir = target_dir().join("packages");
    run(command("deploy/package.sh").arg(build_for_release()?).arg(&dir))?;
    println!("wrote the packages to {}", dir.display());
    Ok(())
}
