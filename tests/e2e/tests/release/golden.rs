//! Reading what is pinned, and pinning a new release.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ration_e2e::{in_repository, sleep};

pub type Lines = BTreeSet<String>;

/// What is in a directory, in order.
pub fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// This file or directory, of each release that has it.
pub fn of_releases(name: &str) -> Vec<PathBuf> {
    let releases = entries(&in_repository("tests/golden")).into_iter();
    let found: Vec<_> = releases.map(|dir| dir.join(name)).filter(|path| path.exists()).collect();
    assert!(!found.is_empty(), "no release has {name}");
    found
}

/// The lines of a list, from every release.
pub fn pinned(list: &str) -> Lines {
    let texts = of_releases(list).into_iter().map(|file| fs::read_to_string(file).unwrap());
    let lines = texts.flat_map(|text| text.lines().map(str::to_owned).collect::<Vec<_>>());
    // This was only ever run by the same binary, as the child of `ration run`.
    lines.filter(|line| !line.starts_with("ration __launch")).collect()
}

/// Writes a file for the release that `PIN_RELEASE` names, if any. What is pinned is never replaced.
pub fn pin(name: &str, text: &str) {
    let Ok(release) = std::env::var("PIN_RELEASE") else { return };
    let file = in_repository("tests/golden").join(release).join(name);
    if !file.exists() {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
}

/// Asserts that every line of a list is among today's.
#[track_caller]
pub fn assert_holds(list: &str, today: &Lines) {
    pin(list, &today.iter().flat_map(|line| [line, "\n"]).collect::<String>());
    let missing: Vec<_> = pinned(list).difference(today).cloned().collect();
    assert!(missing.is_empty(), "gone from {list}:\n{}", missing.join("\n"));
}

/// The same for what takes a server some time to show.
#[track_caller]
pub fn assert_comes_to_hold(list: &str, mut today: impl FnMut() -> Lines) {
    let (wanted, deadline) = (pinned(list), Instant::now() + Duration::from_secs(20));
    let mut seen = today();
    while !seen.is_superset(&wanted) && Instant::now() < deadline {
        sleep(0.1);
        seen = today();
    }
    assert_holds(list, &seen);
}

/// A list of `key = value`, in as few rounds as try every value. Each round has every key, since
/// some are only accepted together.
pub fn rounds(list: &str) -> Vec<Vec<(String, String)>> {
    let mut values = BTreeMap::<String, Vec<String>>::new();
    for line in pinned(list) {
        let (key, value) = line.split_once(" = ").unwrap();
        values.entry(key.to_owned()).or_default().push(value.to_owned());
    }
    let round = |at: usize| {
        values.iter().map(|(key, all)| (key.clone(), all[at % all.len()].clone())).collect()
    };
    (0..values.values().map(Vec::len).max().unwrap()).map(round).collect()
}
