//! What the policies that must not change make of the examples, and of each release's recordings.

use std::fs;
use std::path::Path;

use ration_e2e::*;
use serde_json::Value;

use crate::golden::{entries, of_releases, pin};

const JOBS: [&str; 6] =
    ["drift", "epochs", "etl-then-train", "notebook", "short-phases", "steady-pipeline"];

fn cells(line: &str) -> impl Iterator<Item = f64> {
    line.split(',').map(|cell| cell.parse().unwrap())
}

/// JSON as it is, and CSV as an object for each row, with a column's place in its key.
fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| {
        let mut lines = text.lines();
        let header = lines.next().unwrap().split(',');
        let keys: Vec<_> = header.zip(1..).map(|(name, at)| format!("{at} {name}")).collect();
        lines.map(|line| keys.iter().zip(cells(line)).collect::<Value>()).collect()
    })
}

fn assert_same(place: &str, old: &Value, new: &Value) {
    match (old, new) {
        (Value::Array(old), Value::Array(new)) => {
            assert_eq!(old.len(), new.len(), "{place}: the number of rows");
            for (at, (old, new)) in old.iter().zip(new).enumerate() {
                assert_same(&format!("{place}, row {}", at + 1), old, new);
            }
        }
        (Value::Object(old), Value::Object(new)) => {
            for (key, old) in old {
                let new = new.get(key).unwrap_or_else(|| panic!("{place}: {key} is gone"));
                assert_same(&format!("{place}, {key}"), old, new);
            }
        }
        (Value::Number(old), Value::Number(new)) => {
            let [old, new] = [old, new].map(|number| number.as_f64().unwrap());
            // `simulate` rounds to six decimals, so the last may differ between machines.
            assert!((old - new).abs() <= 2e-6 + 1e-9 * old.abs(), "{place}: {old} is now {new}");
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

fn assert_prints(name: &str, arguments: &str, input: &Path) {
    let (name, printed) = (format!("results/{name}"), ration(arguments).arg(input).succeeds());
    pin(&name, &printed);
    for file in of_releases(&name) {
        assert_same(&name, &parse(&fs::read_to_string(file).unwrap()), &parse(&printed));
    }
}

fn assert_results(name: &str, work: &Path, counters: &Path, tokens: u32) {
    let policies = "static,kuscale,kuscale-dynamic,unlimited";
    let simulate = format!("simulate --tokens {tokens} --policy {policies} -o json");
    assert_prints(&format!("{name}.json"), &simulate, work);
    for policy in ["static", "kuscale"] {
        let replay = format!("replay --tokens {tokens} --policy {policy} --interval 1s -o csv");
        assert_prints(&format!("{name}.{policy}.csv"), &replay, counters);
    }
}

/// `replay` takes counters, so these are the job's at full speed, each second.
fn counters(job: &str) -> String {
    let phases: Vec<Vec<f64>> = job.lines().skip(1).map(|line| cells(line).collect()).collect();
    let length: f64 = phases.iter().map(|phase| phase[0]).sum();
    let row = |time: f64| {
        let (mut start, mut cpu, mut gpu) = (0.0, 0.0, 0.0);
        for phase in &phases {
            let ns_per_percent = 1e7 * (time - start).clamp(0.0, phase[0]);
            cpu += ns_per_percent * phase[1];
            gpu += ns_per_percent * phase[2];
            start += phase[0];
        }
        format!("{time},{cpu:.0},{gpu:.0}\n")
    };
    let rows = (0..).map(f64::from).take_while(|time| *time <= length).map(row);
    std::iter::once("time_s,cpu_total_ns,gpu_total_ns\n".to_owned()).chain(rows).collect()
}

#[test]
fn the_examples_give_the_same_results() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for name in JOBS {
        let job = in_repository(&format!("examples/{name}.csv"));
        fs::write(&file, counters(&fs::read_to_string(&job).unwrap())).unwrap();
        assert_results(name, &job, file.path(), 300);
    }
}

#[test]
fn recordings_read_the_same() {
    for file in of_releases("recordings").iter().flat_map(|dir| entries(dir)) {
        let name = format!("recording-{}", file.file_stem().unwrap().display());
        assert_results(&name, &file, &file, 100);
    }
}
