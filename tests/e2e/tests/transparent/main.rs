//! Programs that never load CUDA do the same with and without Ration.

mod caller;
mod cores;
mod programs;

use std::process::Command;

use ration_e2e::*;
use tempfile::TempDir;

/// A directory in which scripts are run both ways.
struct Bench {
    dir: TempDir,
    agent: Agent,
    _cores: Cores,
}

impl Bench {
    /// None if the test must be skipped. `build` is a script that makes what the others run.
    fn with(programs: &[&str], build: &str) -> Option<Self> {
        (have_root() && have_programs(programs)).then_some(())?;
        let bench = Self {
            _cores: some_cores(),
            dir: public_dir(),
            agent: Agent::start("node.overcommit = 10"),
        };
        bench.shell(&format!("set -e\n{build}"), "").succeeds();
        Some(bench)
    }

    fn shell(&self, script: &str, run: &str) -> Command {
        let mut shell = Command::new("timeout");
        shell.args(["120", "bash", "-c", script]).env("RUN", run).current_dir(&self.dir);
        shell.env("RATION_SERVER", self.agent.socket()).env_remove("SUDO_UID");
        shell
    }

    /// Runs `script` with `$RUN` as `env`, and as `ration run` with an agent and without. All that it prints
    /// and its status must be the same, and what it prints must have `expected` in it.
    #[track_caller]
    fn same(&self, script: &str, expected: &str) {
        let outcome = |run: &str| {
            let output = self.shell(script, run).output().unwrap();
            let [out, err] =
                [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
            (output.status, out, err)
        };
        let plain = outcome("env");
        assert!(format!("{}{}", plain.1, plain.2).contains(expected), "{script}: {plain:?}");
        for flags in ["", "--standalone"] {
            let run = format!("{} run -q --tokens 200 {flags} --", built("ration").display());
            assert_eq!(outcome(&run), plain, "{run} in {script}");
        }
    }
}
