//! Running `ration` on the examples.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples")
}

/// What `ration` prints in `examples/`, or its complaint.
pub fn ration(line: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ration"));
    command.current_dir(examples());
    let output = command.args(line.split_whitespace()).output().unwrap();
    let [printed, said] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success() || printed.is_empty());
    if output.status.success() { Ok(printed) } else { Err(said) }
}

pub fn json(line: &str) -> Value {
    serde_json::from_str(&ration(&format!("{line} -o json")).unwrap()).unwrap()
}
