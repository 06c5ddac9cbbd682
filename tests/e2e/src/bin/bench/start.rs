//! How long things take to start.

use std::process::Command;
use std::time::Instant;

use ration_e2e::*;

use crate::interleaved;

fn milliseconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    command.succeeds();
    1e3 * start.elapsed().as_secs_f64()
}

/// `program` under `ration run` with these flags, or with the word `none` by itself.
fn under(agent: &Agent, flags: &str, program: &str) -> Command {
    let mut command = if flags == "none" {
        Command::new("env")
    } else {
        agent.ration(&format!("run -q {flags} --"))
    };
    command.args(program.split(' ')).current_dir(&agent.dir);
    command
}

pub fn run_true() {
    let agent = Agent::start("");
    for (pause, how) in [(0.0, "one after another"), (0.2, "each after a pause")] {
        println!("the mean of 30 runs of `true`, {how}");
        let times = interleaved(&["none", "--tokens 100"].map(String::from), "ms", |flags| {
            let time = |_| {
                sleep(pause);
                milliseconds(&mut under(&agent, flags, "true"))
            };
            (0..30).map(time).sum::<f64>() / 30.0
        });
        println!("  `ration run` adds {:.1} ms", times[1] - times[0]);
    }
}

pub fn jvm() {
    println!("a JVM that compiles and runs a small program");
    let agent = Agent::start("");
    let source = "class Start { public static void main(String[] words) {} }";
    std::fs::write(agent.dir.path().join("Start.java"), source).unwrap();
    let contenders = ["none", "--tokens 15 --borrow", "--tokens 15"].map(String::from);
    let times = interleaved(&contenders, "s", |flags| {
        milliseconds(&mut under(&agent, flags, "java Start.java")) / 1e3
    });
    println!("  borrowing, it takes {:.2} times as long as with no limit", times[1] / times[0]);
}
