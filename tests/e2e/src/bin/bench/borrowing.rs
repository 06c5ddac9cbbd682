//! What a borrower gets, and what it costs a service beside it. The machine must be two cores.

use std::process::{Command, Stdio};

use ration_e2e::{ANN, Agent, BOB, Group, Lab, Outcome, Running, sleep};
use serde_json::Value;

use crate::latency::{collect, report, serve};
use crate::{RUNS, interleaved};

const WEIGHTS: &str = "weights and no limits";
const NO_RATION: &str = "no Ration";

pub fn alone() {
    println!("a greedy job for 5 s, with 62 of the node's 500 tokens");
    let lab = Lab::start("allow.borrow = true", 1);
    let got = |contender: &str, job: &str| match contender {
        NO_RATION => lab.shell(ANN, job).succeeds(),
        WEIGHTS => {
            let (mut group, (printed, pipe)) = (Group::create(), std::io::pipe().unwrap());
            group.set_weight(62.0);
            group.start_printing(job.trim_start_matches("workload "), pipe);
            std::io::read_to_string(printed).unwrap()
        }
        flags => lab.ration(ANN, &format!("run {flags} -- {job}")).succeeds(),
    };
    let contenders = ["--tokens 62 --borrow", "--tokens 62", NO_RATION, WEIGHTS].map(str::to_owned);
    let cpu = interleaved(&contenders, "% of a core", |it| {
        // The agent takes the last contender for outside work, which it must see end.
        sleep(2.0);
        got(it, "workload spin 5 2").trim().parse().unwrap()
    });
    let gpu = interleaved(&contenders[..3], "% of the GPU", |it| {
        let report: Value = serde_json::from_str(&got(it, "cuda-load queue --seconds 5")).unwrap();
        100.0 * report["gpu_share"].as_f64().unwrap()
    });
    println!(
        "  the borrower, over no Ration: {:.3} on the CPU and {:.3} on the GPU",
        cpu[0] / cpu[2],
        gpu[0] / gpu[2]
    );
}

pub fn service_on_cpu() {
    println!(
        "a service with 150 tokens and 5 ms of work every 23 ms, beside a job with 50 and 8 greedy threads"
    );
    const APART: &str = "--borrow, not siblings";
    const WEIGHTS_APART: &str = "weights, not siblings";
    let contenders = ["--borrow", "--borrow=false", WEIGHTS, APART, WEIGHTS_APART, "alone"];
    let (mut latencies, mut batch) = (vec![Vec::new(); contenders.len()], [0.0; 6]);
    for (index, &contender) in contenders.iter().enumerate().cycle().take(RUNS * contenders.len()) {
        let parents = [(); 2].map(|()| Group::create());
        let [mut service, mut job] = [0, 1].map(|it| {
            if [APART, WEIGHTS_APART].contains(&contender) {
                parents[it].child("pod")
            } else {
                Group::create()
            }
        });
        let agent = Agent::start("");
        if let Some(flag) = contender.split(',').find(|it| it.starts_with("--")) {
            agent.add(&service, "service --tokens 150").succeeds();
            agent.add(&job, &format!("job --tokens 50 {flag}")).succeeds();
        } else {
            service.set_weight(150.0);
            job.set_weight(50.0);
        }
        if contender != "alone" {
            job.start("spin 60 8");
        }
        sleep(1.0);
        let answers = serve(&mut service, "0.023 0 0.005 900");
        let [paid, got] = Group::measure([&service, &job], 20.0);
        batch[index] += 100.0 * got / (200.0 - paid) / RUNS as f64;
        latencies[index].extend(collect(answers));
        agent.ration("remove --all").succeeds();
    }
    report(&contenders, latencies);
    for (name, got) in contenders.iter().zip(batch).take(5) {
        println!("  {name:22} the job gets {got:.0}% of what the service leaves");
    }
}

pub fn service_on_gpu() {
    println!("a GPU request of 5 ms every 50 ms, beside a greedy job");
    let lab = Lab::start("allow.borrow = true", 1);
    let start = |uid, flags: &str, load: String| {
        let mut command = lab.ration(uid, &format!("run -q {flags} -- cuda-load"));
        if flags == NO_RATION {
            command = lab.of_user(uid, Command::new(lab.program("cuda-load")));
        }
        command.args(load.split(' '));
        command
    };
    let contenders = [
        ("alone", 0),
        ("--borrow", 1),
        ("--borrow=false", 1),
        (NO_RATION, 1),
        ("--borrow", 50),
        (NO_RATION, 50),
    ];
    let mut results = vec![(Vec::<f64>::new(), 0.0); contenders.len()];
    for (index, (contender, kernel_ms)) in
        contenders.into_iter().enumerate().cycle().take(RUNS * contenders.len())
    {
        let flags =
            |flags: String| if contender == NO_RATION { NO_RATION.to_owned() } else { flags };
        let mut job = start(
            BOB,
            &flags(format!("--tokens 62 {contender}")),
            format!("queue --seconds 60 --kernel-us {kernel_ms}000"),
        );
        let _job = (kernel_ms > 0).then(|| Running::start(job.stdout(Stdio::null())));
        sleep(1.0);
        let requests =
            "queue --seconds 8 --kernel-us 5000 --sync-every 1 --pause-us 45000 --latencies";
        let mut service = start(ANN, &flags("--tokens 150".into()), requests.into());
        let (output, busy) = std::thread::scope(|scope| {
            let busy = scope.spawn(|| lab.driver.true_share(8.0));
            (service.output().unwrap(), busy.join().unwrap())
        });
        let paid = 100.0
            * serde_json::from_slice::<Value>(&output.stdout).unwrap()["gpu_share"]
                .as_f64()
                .unwrap();
        results[index].0.extend(
            String::from_utf8(output.stderr)
                .unwrap()
                .lines()
                .map(|it| 1000.0 * it.parse::<f64>().unwrap()),
        );
        results[index].1 += 100.0 * (busy - paid).max(0.0) / (100.0 - paid) / RUNS as f64;
    }
    for ((name, kernel_ms), (mut times, got)) in contenders.into_iter().zip(results) {
        times.sort_by(f64::total_cmp);
        let [median, p95] = [50, 95].map(|rank| times[times.len() * rank / 100]);
        println!(
            "  {name:15} kernels of {kernel_ms:2} ms: median {median:5.2} ms, p95 {p95:5.2} ms; the job gets {got:.0}% of what is left"
        );
    }
}
