//! The workspace's test programs. They are run without cargo, which would wait for any other cargo
//! that is compiling.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::stage::stage;
use crate::{cargo, root_command, run};

pub struct Suite {
    /// As `cargo test --test` takes it; empty for unit tests.
    pub name: String,
    /// Its main file, from the workspace's root.
    source: PathBuf,
    program: PathBuf,
    package_dir: PathBuf,
}

impl Suite {
    /// Builds the whole workspace, and returns its suites, with those under `tests` last.
    pub fn build_all() -> Result<Vec<Self>> {
        let mut build = cargo(
            "build --locked --workspace --all-targets --message-format json-render-diagnostics",
        );
        let output = build.stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "cargo failed ({})", output.status);
        let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        let messages: Vec<Value> = messages.collect::<Result<_, _>>()?;
        let root = std::env::current_dir()?;
        let mut suites: Vec<Self> =
            messages.iter().filter_map(|each| Self::of(each, &root)).collect();
        suites.sort_by_key(|suite| (suite.source.starts_with("tests"), suite.source.clone()));
        Ok(suites)
    }

    fn of(message: &Value, root: &Path) -> Option<Self> {
        let target = (message["profile"]["test"] == true).then_some(&message["target"])?;
        let source = Path::new(target["src_path"].as_str()?);
        Some(Self {
            name: target["name"]
                .as_str()
                .filter(|_| target["kind"][0] == "test")
                .unwrap_or_default()
                .to_owned(),
            source: source.strip_prefix(root).unwrap_or(source).to_owned(),
            program: message["executable"].as_str()?.into(),
            package_dir: Path::new(message["manifest_path"].as_str()?).parent()?.to_owned(),
        })
    }

    /// Runs it as root, after the words of `launcher`.
    pub fn run(&self, launcher: &[&str]) -> Result<()> {
        stage(&self.source.display().to_string(), || {
            run(root_command()?.args(launcher).arg(&self.program).current_dir(&self.package_dir))
        })
    }
}
