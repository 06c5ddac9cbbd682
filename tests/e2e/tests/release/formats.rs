//! The keys of JSON, and the columns of CSV.

use std::fs;

use ration_e2e::*;
use serde_json::Value;

use crate::golden::{Lines, assert_comes_to_hold, assert_holds};
use crate::node::with_collector;

fn add_keys(path: &str, value: &Value, lines: &mut Lines) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| add_keys(&format!("{path}[]"), item, lines));
            "array"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| add_keys(&format!("{path}.{key}"), field, lines));
            "object"
        }
    };
    lines.insert(format!("{path}: {kind}"));
}

/// With their places, since scripts cut columns by number.
fn columns(what: &str, csv: &str) -> Lines {
    let header = csv.lines().next().unwrap().split(',');
    header.zip(1..).map(|(name, at)| format!("{what}: {at} {name}")).collect()
}

#[test]
fn json_of_get_and_place() {
    with_collector(|collector| {
        assert_comes_to_hold("json-queries.txt", || {
            let mut lines = Lines::new();
            for (command, flags) in
                [("get pods", "-A"), ("get nodes", ""), ("place", "--tokens 100 --gpu-slots 1")]
            {
                // `place` fails until the collector has weighed the nodes.
                let output = collector.ration(&format!("{command} {flags} -o json")).output();
                let json = serde_json::from_slice(&output.unwrap().stdout).unwrap_or_default();
                add_keys(command, &json, &mut lines);
            }
            lines
        });
    });
}

#[test]
fn json_of_simulate() {
    let (dir, mut lines) = (public_dir(), Lines::new());
    for (text, flags) in [
        ("seconds,cpu_percent,gpu_percent\n1,200,50\n", ""),
        ("t_ms,input_tokens\n0,1000\n500,3000\n", ""),
        ("t_s,busy\n0,10\n1,30\n", "--rate busy"),
    ] {
        fs::write(dir.path().join("work.csv"), text).unwrap();
        let mut simulate = ration(&format!("simulate work.csv --tokens 100 -o json {flags}"));
        let printed = simulate.current_dir(&dir).succeeds();
        add_keys("simulate", &serde_json::from_str(&printed).unwrap(), &mut lines);
    }
    assert_holds("json-simulate.txt", &lines);
}

#[test]
fn columns_of_usage() {
    with_collector(|collector| {
        let of = |command| columns(command, &collector.ration(command).arg("-ocsv").succeeds());
        assert_holds("columns-usage.txt", &(&of("usage") | &of("usage --by pod")));
    });
}

#[test]
fn columns_of_recordings() {
    needs_root!();
    let (agent, group) = (Agent::start("observe = true"), Group::create());
    agent.add(&group, "job --tokens 10").succeeds();
    ration("run --standalone --tokens 50 --record run.csv -- true")
        .current_dir(&agent.dir)
        .succeeds();
    let read = |file| fs::read_to_string(agent.dir.path().join(file)).unwrap_or_default();
    wait_for(20.0, "a recording", || read("state/recordings/job.csv").contains('\n'));
    let observed = columns("agent --observe", &read("state/recordings/job.csv"));
    let run = columns("run --record", &read("run.csv"));
    assert_holds("columns-recordings.txt", &(&observed | &run));
}
