//! The agent's settings. An unknown variable is no mistake, so a test beside their reader checks
//! that each is looked up.

use std::fs;

use ration_e2e::*;

use crate::golden::rounds;

#[test]
fn settings_in_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for round in rounds("settings.txt") {
        let lines: Vec<_> = round.iter().map(|(key, value)| format!("{key} = {value}")).collect();
        fs::write(&file, lines.join("\n")).unwrap();
        ration("config check").arg(file.path()).succeeds();
    }
}

#[test]
fn settings_in_variables() {
    for round in rounds("settings.txt") {
        let variables = round.iter().map(|(key, value)| {
            let name = format!("RATION_{}", key.replace('.', "_").to_uppercase());
            (name, value.replace(['"', '[', ']'], ""))
        });
        ration("config check /dev/null").envs(variables).succeeds();
    }
}
