//! `ration size` on files: its report, JSON and chart, and that the simulator bears it out.

mod common;

use std::fs;

use common::{json, ration};
use serde_json::{Value, json};

#[test]
fn the_manual_shows_what_it_prints() {
    let line = "size logs/pidstat.txt logs/nvidia-smi-query.csv";
    let shown = format!("$ ration {line}\n{}```", ration(line).unwrap());
    assert!(include_str!("../../../docs/size.md").contains(&shown), "{shown}");
}

#[test]
fn the_json_has_the_figures_and_null_for_what_is_unknown() {
    let fields = |it: &Value| {
        json!(
            ["duration_s", "mean_cpu_percent", "mean_gpu_percent", "tokens"].map(|name| &it[name])
        )
    };
    assert_eq!(fields(&json("size logs/grafana.csv")), json!([150.0, 120.0, 40.0, 250]));
    let docker = json("size logs/docker-stats.csv");
    assert_eq!(fields(&docker["workloads"][1]), json!([80.0, 70.0, null, 93]));
    assert_eq!(
        (&docker["workloads"][0]["tokens"], &docker["total_tokens"]),
        (&json!(5), &json!(98))
    );
}

#[test]
fn the_simulator_bears_out_each_size_and_its_fixed_limits() {
    for files in [
        "epochs.csv",
        "notebook.csv",
        "logs/elapsed-log.csv",
        "logs/grafana.csv",
        "logs/pidstat.txt logs/nvidia-smi-query.csv",
    ] {
        for size in json(&format!("size {files}"))["sizes"].as_array().unwrap() {
            for (policy, tokens) in [("adaptive", "tokens"), ("best-static", "fixed_tokens")] {
                let simulated =
                    json(&format!("simulate {files} --policy {policy} --tokens {}", size[tokens]));
                let ratio =
                    simulated[0]["finish_s"].as_f64().unwrap() / size["finish_s"].as_f64().unwrap();
                assert!((0.97..1.03).contains(&ratio), "{files}, {policy}, {size}: {ratio}");
            }
        }
    }
}

#[test]
fn the_goal_and_the_bank_change_the_answer() {
    let tokens =
        |flags: &str| json(&format!("size notebook.csv {flags}"))["tokens"].as_u64().unwrap();
    assert!(tokens("--slowdown 50") < tokens("") && tokens("") < tokens("--slowdown 0"));
    assert!(tokens("") < tokens("--bank 1s"));
    assert!(ration("size notebook.csv --bank 1s").unwrap().contains("--bank 1s -- COMMAND"));
    assert_eq!(json("size notebook.csv --service")["finish_s"], Value::Null);
}

#[test]
fn coarse_samples_are_called_so() {
    let said = |line: &str| ration(&format!("size logs/{line}")).unwrap();
    assert!(!said("pidstat.txt").contains("coarse"));
    assert!(said("grafana.csv").contains("samples of 15 s are too coarse"));
    assert!(said("nvidia-smi-dmon.txt --step 5m").contains("may need more tokens"));
}

#[test]
fn a_name_stays_text_in_the_report_and_the_chart() {
    let dir = tempfile::tempdir().unwrap();
    let [log, chart] =
        ["log.json", "chart.svg"].map(|it| dir.path().join(it).display().to_string());
    fs::write(&log, r#"{"Name":"<b>&\u001b[2J","CPUPerc":"50%"}"#.to_owned() + "\n").unwrap();
    let printed = ration(&format!("size {log} --step 1s --plot {chart}")).unwrap();
    let chart = fs::read_to_string(chart).unwrap();
    assert!(printed.starts_with(r"<b>&\u{1b}[2J: 1 s"), "{printed}");
    assert!(chart.contains("&lt;b&gt;&amp;") && !chart.contains('\x1b') && !chart.contains("NaN"));
    fs::write(&log, r#"{"Name":"a\u009b2J","CPUPerc":"50%"}"#.to_owned() + "\n").unwrap();
    assert!(ration(&format!("size {log} --step 1s -o json")).unwrap().contains(r"a\u009b2J"));
}

#[test]
fn mistakes_are_refused_in_one_line() {
    for (line, cause) in [
        ("logs/prometheus-range.json", "--unit cores"),
        ("logs/pidstat.txt ./logs/pidstat.txt", "given twice"),
        ("logs/none.txt", "logs/none.txt: No such file"),
        ("logs", "Is a directory"),
        ("epochs.csv --unit furlongs", "the units are cores"),
        ("epochs.csv --slowdown -1", "a percentage"),
        ("epochs.csv --step 0", "a step is from"),
        ("epochs.csv --bank 2d", "at most a day"),
        ("epochs.csv --plot chart.png", "must end in .svg"),
        ("epochs.csv -n shop", "-n is for --prometheus"),
        ("--prometheus http://127.0.0.1:1", "needs -n"),
        ("--prometheus http://127.0.0.1:1/word@127.0.0.1:1 -n shop", "write / as %2F"),
        ("--prometheus localhost:9090 -n shop", "needs a URL"),
        ("--prometheus http://127.0.0.1:1 -n a\"b", "a namespace has"),
        ("--prometheus http://127.0.0.1:1 -n shop --where a}=b", "a label's name"),
        ("--prometheus http://127.0.0.1:1 -n shop --since 90d", "--since is from"),
    ] {
        let message = ration(&format!("size {line}")).unwrap_err();
        assert!(message.contains(cause) && message.lines().count() == 1, "{line}: {message}");
    }
}
