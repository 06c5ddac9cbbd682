//! Benchmarks of `ration run` with the shim, on the test driver.

use ration_e2e::{Driver, Outcome, ration, workload};

use crate::{against_fixed_splits, interleaved};

pub fn deep_queue() {
    println!(
        "a client that queues GPU work as deep as it can, with 120 tokens, over 10 s (test driver)"
    );
    interleaved(&["--policy adaptive".to_owned()], "% of the GPU", |flags| {
        100.0 * Driver::install().run(&format!("--tokens 120 {flags}"), "queue --seconds 10")["gpu_share"].as_f64().unwrap()
    });
}

pub fn phases() {
    println!("3 rounds of 1.5 s of CPU work and 0.5 s of GPU work, with 100 tokens (test driver)");
    against_fixed_splits(&[40, 50, 60], |flags| {
        let job = "phases --rounds 3 --cpu-ms 1500 --gpu-ms 500";
        Driver::install().run(&format!("--tokens 100 {flags}"), job)["wall_s"].as_f64().unwrap()
    });
}

pub fn greedy_on_both() {
    println!(
        "a pod that is greedy for CPU and GPU at once, with 120 tokens, over 25 s (test driver)"
    );
    interleaved(&["--policy adaptive".to_owned()], "% of its income", |flags| {
        let mut run = ration(&format!("run --standalone --tokens 120 {flags} -- sh -c"));
        run.arg(format!("{} & \"$0\" \"$@\"; wait", workload("spin 25 1").join(" ")));
        let printed = Driver::install().load(run, "queue --seconds 25").succeeds();
        let reports = serde_json::Deserializer::from_str(&printed).into_iter::<serde_json::Value>();
        let tokens = reports.map(Result::unwrap).map(|report| {
            let number = |name: &str| report[name].as_f64().unwrap();
            let of_load =
                || 300.0 * number("gpu_share") + 100.0 * number("cpu_s") / number("wall_s");
            report.as_f64().unwrap_or_else(of_load)
        });
        100.0 * tokens.sum::<f64>() / 120.0
    });
}
