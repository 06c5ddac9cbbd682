//! The agent where a real GPU is awkward: memory that is not there, NVML's faults, and `ration doctor --gpu`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use fake_cuda::{CONTEXT_MEMORY, GPU_MEMORY, RESERVED_MEMORY, gpu_uuid};
use ration_e2e::*;
use serde_json::{Value, json};

fn node(gpus: u32) -> (Driver, Agent) {
    let (driver, mut agent) = (Driver::awkward(), Agent::prepare(""));
    fs::write(driver.dir().join("gpus"), gpus.to_string()).unwrap();
    agent.launch(|command| _ = driver.serve(command));
    (driver, agent)
}

/// Starts `gpu-probe` in a pod, where it waits for jobs.
fn probe(driver: &Driver, agent: &Agent, flags: &str) -> Running {
    let mut command = driver.probe(agent.ration(&format!("run -q {flags}")), &[]);
    Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
}

fn send(probe: &mut Running, job: &str) {
    writeln!(probe.0.stdin.as_mut().unwrap(), "{job}").unwrap();
}

fn answer(probe: &mut Running) -> Value {
    let mut line = String::new();
    BufReader::new(probe.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    serde_json::from_str(&line).unwrap()
}

fn gpus(agent: &Agent) -> Value {
    let nodes: Value = serde_json::from_str(&agent.ration("get nodes -o json").succeeds()).unwrap();
    nodes[0]["gpus"].clone()
}

#[test]
fn eight_pods_that_divide_a_card_can_each_fill_what_they_are_told_is_free() {
    needs_root!();
    let (driver, agent) = node(1);
    let cap = (GPU_MEMORY - RESERVED_MEMORY) / 8;
    let run = |bytes| format!("--tokens 20 --gpus 1 --gpu-memory {bytes} --");
    agent
        .ration(&format!("run {} true", run(GPU_MEMORY)))
        .is_refused("more than this node's GPUs have");
    let mut pods = Vec::from_iter((0..8).map(|_| probe(&driver, &agent, &run(cap))));
    pods.iter_mut().for_each(|pod| send(pod, "fill"));
    let told = json!({"free": cap - CONTEXT_MEMORY, "total": cap});
    for found in pods.iter_mut().map(answer) {
        assert_eq!(
            found,
            json!({"free": told["free"], "total": cap, "nvml": [told, told], "fits": true, "more_fits": false})
        );
    }
    wait_for(5.0, "a full card", || gpus(&agent)[0]["memory_free_bytes"] == 0);
}

#[test]
fn ration_sees_whole_gpus_even_from_inside_a_pod() {
    needs_root!();
    let mut run = ration("run --standalone --tokens 100 --gpu-memory 1GiB --");
    let printed =
        Driver::awkward().serve(run.arg(built("ration")).arg("doctor")).output().unwrap().stdout;
    let printed = String::from_utf8_lossy(&printed);
    assert!(printed.contains("16384 MiB"), "{printed}");
}

#[test]
fn bursts_that_bypass_the_shim_are_billed_from_the_first() {
    needs_root!();
    let _cores = all_cores();
    let (driver, agent) = node(2);
    // Each has a GPU to itself, as NVML's figures are whole percent.
    for pair in [[("400ms", 300, 10), ("4s", 3900, 3)], [("once", 0, 1), ("2s", 1900, 4)]] {
        let start = |gpu: usize| {
            let (name, pause, count) = pair[gpu];
            let flags = format!(
                "--name {name} --tokens 100 -- env -u LD_PRELOAD CUDA_VISIBLE_DEVICES={gpu}"
            );
            let mut probe = probe(&driver, &agent, &flags);
            send(&mut probe, &format!("requests 100 1000 {pause} {count}"));
            (name, probe)
        };
        for (name, mut probe) in [0, 1].map(start) {
            let truth = answer(&mut probe)["gpu"].as_f64().unwrap();
            let billed = || agent.number(name, "/gpus/0/used_seconds") / truth;
            wait_for(10.0, name, || agent.pod(name)["gpus"][0].is_object() && billed() > 0.8);
            sleep(1.0);
            println!("{name}: billed {:.3} of {truth} s", billed());
            assert_within(billed(), 0.8..=1.2);
        }
    }
}

fn wait_for_health(agent: &Agent, health: [bool; 2]) {
    wait_for(30.0, &format!("{health:?}"), || {
        [0, 1].map(|gpu| gpus(agent)[gpu]["healthy"] == true) == health
    });
}

#[test]
fn a_critical_xid_withdraws_a_gpu_until_the_driver_has_been_loaded_again() {
    needs_root!();
    let (driver, agent) = node(2);
    let switch = |name: &str| driver.dir().join(name);
    wait_for_health(&agent, [true, true]);
    fs::write(switch("xid"), "0 31").unwrap();
    wait_for(10.0, "the event is sent", || !switch("xid").exists());
    fs::write(switch("xid"), "1 48").unwrap();
    wait_for_health(&agent, [true, false]);
    assert!(agent.log().contains(&format!("{} has had Xid 48", gpu_uuid(1))));
    let doctor = agent.ration("doctor").output().unwrap();
    assert!(
        !doctor.status.success()
            && String::from_utf8_lossy(&doctor.stdout).contains("is unhealthy")
    );

    fs::write(switch("unloaded"), "").unwrap();
    wait_for_health(&agent, [false, false]);
    fs::remove_file(switch("unloaded")).unwrap();
    wait_for_health(&agent, [true, true]);
}

#[test]
fn the_doctor_checks_the_shim_on_a_gpu_without_root() {
    let _cores = all_cores();
    let driver = Driver::awkward();
    let mut doctor = ration("doctor --gpu -o json");
    if nix::unistd::geteuid().is_root() {
        Command::new("sh")
            .args(["-c", "cp \"$0\" . && chmod 777 ."])
            .arg(built("ration"))
            .current_dir(driver.dir())
            .succeeds();
        doctor = ration_at(&driver.dir().join("ration"), "doctor --gpu -o json");
        std::os::unix::process::CommandExt::uid(&mut doctor, ANN);
    }
    let ran = driver.serve(&mut doctor).output().unwrap();
    let report: Value = serde_json::from_slice(&ran.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    assert!(
        report["gpu"].as_str().unwrap().contains("simulated") && checks.len() == 20,
        "{report:#}"
    );
    assert!(checks.iter().all(|check| check["found"].is_number()), "{report:#}");
    // Those that a host's lost time can spoil are judged by the benchmarks, and by the shim's own tests.
    let is_exact = |check: &&Value| {
        ["cap_", "nvml_", "billed"].iter().any(|it| check["name"].as_str().unwrap().starts_with(it))
    };
    assert!(checks.iter().filter(is_exact).all(|check| check["verdict"] == "ok"), "{report:#}");
    assert_eq!(ran.status.success(), checks.iter().all(|check| check["verdict"] == "ok"));
}

#[test]
fn the_doctor_says_what_it_could_not_check_and_why() {
    let driver = Driver::awkward();
    driver
        .serve(&mut ration("doctor --gpu"))
        .env("CUDA_VISIBLE_DEVICES", "")
        .is_refused("no GPU to check: cuInit failed");
    let mut doctor =
        Running::start(driver.serve(&mut ration("doctor --gpu")).stdout(Stdio::piped()));
    let record = fake_cuda::Record::open(driver.dir()).unwrap();
    wait_for(30.0, "its first check", || !record.gpu_time(0).is_zero());
    // From here on no context fits.
    fs::write(driver.dir().join("context"), "16000").unwrap();
    let printed = std::io::read_to_string(doctor.0.stdout.take().unwrap()).unwrap();
    let row = printed.lines().find(|line| line.contains("Checking the memory cap")).unwrap();
    assert!(row.starts_with("FAIL") && row.ends_with("failed with CUDA error 2"), "{printed}");
    assert_eq!(doctor.0.wait().unwrap().code(), Some(1));
}

/// With the files that `pack.sh` would carry, and the checks that measure no speed.
#[test]
fn the_hardware_suite_runs_the_agent() {
    if !have_root() || !have_programs(&["python3"]) {
        return;
    }
    let driver = Driver::install();
    let gather = r#"cp "$0" "$1"/*.py "$2" . && ln -s . test-driver"#;
    let sources = ["tests/hardware", "crates/gpu-probe/src/kernels.ptx"].map(in_repository);
    Command::new("sh")
        .args(["-c", gather])
        .arg(built("ration"))
        .args(sources)
        .current_dir(driver.dir())
        .succeeds();
    let mut suite = Command::new("python3");
    suite.arg(driver.dir().join("suite.py")).arg("--test-driver");
    let checks = ["address_matching", "capture", "memory_shown", "full_card"];
    let printed = suite.args(checks.map(|it| format!("--only={it}"))).succeeds();
    assert!(checks.iter().all(|check| printed.contains(&format!("pass  {check}:"))), "{printed}");
}
