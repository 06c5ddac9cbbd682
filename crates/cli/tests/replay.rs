//! `ration replay`, from its file to its CSV.

use std::io::Write;
use std::process::{Command, Stdio};

/// The rows that `replay` prints for `recording`, or its complaint.
fn replay(recording: &str, flags: &str) -> Result<Vec<Vec<f64>>, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ration"));
    command.args(["replay", "-", "-o", "csv"]).args(flags.split(' '));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    write!(child.stdin.take().unwrap(), "time_s,cpu_total_ns,gpu_total_ns\n{recording}").unwrap();
    let output = child.wait_with_output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let text = String::from_utf8(output.stdout).unwrap();
    let rows = text.strip_prefix("time_s,cpu_usage,gpu_usage,cpu_limit,gpu_limit,queue\n").unwrap();
    Ok(rows.lines().map(|row| row.split(',').map(|cell| cell.parse().unwrap()).collect()).collect())
}

#[test]
fn kuscale_gives_the_reference_limits() {
    let reference = include_str!("../../policy/tests/data/kuscale-steps.csv");
    let steps: Vec<Vec<&str>> =
        reference.lines().skip(1).map(|line| line.split(',').collect()).collect();
    assert_eq!(steps.len(), 600);
    for case in steps.chunks(30) {
        let number = |step: &[&str], column: usize| step[column].parse::<f64>().unwrap();
        let rows = case
            .iter()
            .map(|step| format!("{},{},{}\n", number(step, 1) * number(step, 4), step[5], step[6]));
        let [_, _, tokens, v, period, ..] = case[0][..] else { panic!("too few columns") };
        let flags =
            format!("--tokens {tokens} --policy kuscale --static-v {v} --interval {period}");
        let decisions = replay(&format!("0,0,0\n{}", rows.collect::<String>()), &flags).unwrap();
        assert_eq!(decisions.len(), 30);
        for (decision, step) in decisions.iter().zip(case) {
            for (got, column) in decision[1..].iter().zip([7, 8, 14, 15, 11]) {
                assert!((got - number(step, column)).abs() < 1e-6, "{decision:?} against {step:?}");
            }
        }
    }
}

#[test]
fn decisions_come_at_the_interval_whatever_the_rows_spacing() {
    let recording: String =
        (0..=40).map(|row| format!("{},{},0\n", f64::from(row) / 10.0, row * 50_000_000)).collect();
    assert_eq!(replay(&recording, "--tokens 100").unwrap().len(), 40);
    let decisions = replay(&recording, "--tokens 100 --policy kuscale").unwrap();
    assert_eq!(
        decisions.iter().map(|row| (row[0], row[1])).collect::<Vec<_>>(),
        [(2.0, 50.0), (4.0, 50.0)]
    );
}

#[test]
fn an_open_limit_reads_as_the_nodes_capacity() {
    let limits =
        |recording| replay(recording, "--tokens 500 --full-queue").unwrap()[0][3..5].to_vec();
    assert_eq!(limits("0,0,0\n1,5e8,0\n"), [800.0, 100.0]);
    assert_eq!(limits("0,0,0\n1,11.5e9,0\n"), [1200.0, 100.0]);
}

#[test]
fn a_counter_that_goes_back_gives_no_spike() {
    let decisions = replay("0,9e9,0\n1,5e8,0\n2,1e9,0\n", "--tokens 100").unwrap();
    assert_eq!(decisions.iter().map(|row| row[1]).collect::<Vec<_>>(), [0.0, 50.0]);
}

#[test]
fn a_bad_recording_is_refused_with_its_line() {
    for (recording, cause) in [
        ("0,0,0\n", "a baseline row and at least one more"),
        ("0,0,0\n1,5,5\n1,6,6\n", "line 4: time_s must rise"),
        ("0,0,0\n1,-5,5\n", "line 3: cpu_total_ns cannot be -5"),
        ("0,0,0\n1,5,1e300\n", "line 3: gpu_total_ns cannot be 1e300"),
    ] {
        let message = replay(recording, "--tokens 100").unwrap_err();
        assert!(message.contains(cause) && message.lines().count() == 1, "{message}");
    }
}
