//! The agent and `ration run` with the real shim, on the test driver.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use fake_cuda::{GPU_MEMORY, RESERVED_MEMORY, Steal};
use nix::sys::signal::Signal;
use ration_e2e::*;
use serde_json::Value;

fn agent_with(driver: &Driver) -> Agent {
    let mut agent = Agent::prepare("");
    agent.launch(|command| _ = driver.serve(command));
    agent
}

/// Starts `cuda-load` through the agent, and waits until the pod has a GPU.
fn start(agent: &Agent, driver: &Driver, name: &str, flags: &str, load: &str) -> Running {
    let mut command = driver.load(agent.ration(&format!("run --name {name} {flags}")), load);
    let running = Running::start(command.stdout(Stdio::piped()).stderr(Stdio::null()));
    wait_for(10.0, "a GPU", || {
        agent.pods().iter().any(|pod| pod["name"] == name && pod["gpus"][0].is_object())
    });
    running
}

/// The true share of the GPU that a started `cuda-load` got, in percent.
fn true_share(mut running: Running) -> f64 {
    let report: Value = serde_json::from_reader(running.0.stdout.take().unwrap()).unwrap();
    100.0 * report["gpu_share"].as_f64().unwrap()
}

#[test]
fn a_deep_queue_gets_what_120_tokens_buy() {
    needs_root!();
    let _cores = all_cores();
    let report = Driver::awkward().run("--tokens 120", "queue --seconds 10");
    assert_within(100.0 * report["gpu_share"].as_f64().unwrap(), 33.0..=41.5);
}

#[test]
fn a_pod_with_savings_is_never_held_back_on_its_gpu() {
    needs_root!();
    let _cores = all_cores();
    let driver = Driver::awkward();
    let agent = agent_with(&driver);
    let _job = start(&agent, &driver, "job", "--tokens 60 --full-queue --", "queue --seconds 60");
    wait_for(10.0, "a burst", || agent.number("job", "/gpus/0/used_seconds") > 1.0);
    let pod = agent.pod("job");
    assert_eq!(pod["paid_tokens"], pod["used_tokens"]);
    // The first launch waits for a lease.
    assert_within(pod["gpus"][0]["throttled_seconds"].as_f64().unwrap(), 0.0..=0.03);
}

#[test]
fn the_shim_is_preloaded_unless_declined_and_a_pod_with_no_cuda_call_pays_for_no_gpu() {
    needs_root!();
    let run = |flags: &str| {
        let mut command = ration(&format!(
            "run --standalone --tokens 100 {flags} -- cat /proc/self/maps /proc/self/status"
        ));
        command.env("LD_PRELOAD", "libm.so.6").output().unwrap()
    };
    let output = run("");
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.contains("libm.so.6") && printed.contains("Threads:\t1\n"), "{printed}");
    assert!(!String::from_utf8(output.stderr).unwrap().contains("GPU"));
    let library =
        printed.split_whitespace().find(|word| word.ends_with("/libgemini_shim_entry.so")).unwrap();
    assert!(!printed.contains("libgemini_shim.so") && !printed.contains("libgcc"), "{printed}");
    assert!(!Path::new(library).parent().unwrap().exists(), "the shim's directory was left behind");
    assert!(!String::from_utf8(run("--no-shim").stdout).unwrap().contains("libgemini"));
    ration("run --standalone --tokens 9 --no-shim --gpu-memory 1G -- true")
        .is_refused("needs the shim");
}

#[test]
fn a_program_that_a_musl_launcher_starts_with_its_own_library_path_is_limited() {
    if !have_root() || !have_programs(&["musl-gcc"]) {
        return;
    }
    let driver = Driver::awkward();
    let source =
        "#include <unistd.h>\nint main(int _, char **words) { execvp(words[1], words + 1); }";
    fs::write(driver.dir().join("a.c"), source).unwrap();
    Command::new("musl-gcc").arg("a.c").current_dir(driver.dir()).succeeds();
    let flags = format!(
        "--tokens 100 --gpu-memory 1GiB -- {0}/a.out env LD_LIBRARY_PATH={0}",
        driver.dir().display()
    );
    let printed = driver.load(ration(&format!("run --standalone {flags}")), "info").succeeds();
    let report: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(report["devices"][0]["memory_total"], 1 << 30);
}

#[test]
fn a_users_own_hook_on_the_driver_runs_and_so_does_the_shim() {
    needs_root!();
    let driver = Driver::awkward();
    let build = r#"echo '#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int cuInit(int flags) { puts("hook"); return ((int (*)(int))dlsym(RTLD_NEXT, "cuInit"))(flags); }' >hook.c
        echo '#include <stdio.h>
        int cuInit(int), cuDeviceTotalMem_v2(long *, int);
        int main(void) { long total; cuInit(0); cuDeviceTotalMem_v2(&total, 0); printf("%ld", total >> 30); }' >main.c
        cc -shared -fPIC hook.c -o hook.so; cc main.c ./libcuda.so.1"#;
    Command::new("sh").args(["-ec", build]).current_dir(driver.dir()).succeeds();
    let mut run = ration("run --standalone --tokens 100 --gpu-memory 1GiB -- ./a.out");
    run.env("LD_PRELOAD", "./hook.so libcuda.so.1").current_dir(driver.dir());
    assert_eq!(driver.serve(&mut run).succeeds(), "hook\n1");
}

#[test]
fn a_memory_cap_is_reported_and_enforced() {
    needs_root!();
    let driver = Driver::awkward();
    let device = |mib: u32| {
        driver.run("--tokens 100 --gpu-memory 1GiB", &format!("info --alloc-mib {mib}"))["devices"]
            [0]
        .clone()
    };
    // Its context takes 300 MiB of that.
    let fits = device(700);
    assert_eq!(
        [&fits["memory_total"], &fits["memory_free"], &fits["alloc_status"]],
        [1 << 30, 24 << 20, 0]
    );
    assert_eq!(device(750)["alloc_status"], 2);
}

#[test]
fn blocking_on_sync_stops_a_waiting_thread_from_burning_cpu() {
    needs_root!();
    let _cores = all_cores();
    let cpu = |flags: &str| {
        let load = "queue --seconds 2 --kernel-us 5000 --sync-every 1 --spin";
        Driver::awkward().run(&format!("--tokens 500 {flags}"), load)["cpu_s"].as_f64().unwrap()
    };
    assert!(cpu("--block-on-sync") < cpu("") / 3.0);
}

#[test]
fn two_pods_share_a_gpu_by_reservation_and_one_that_stops_saves_again() {
    needs_root!();
    let _cores = all_cores();
    let driver = Driver::awkward();
    let agent = agent_with(&driver);
    let steal = Steal::from_now();
    let large = start(&agent, &driver, "large", "--tokens 560 --", "queue --seconds 6");
    let lingers = agent.dir.path().join("lingers");
    fs::write(&lingers, "\"$@\"; exec sleep 60").unwrap();
    let mut small = start(
        &agent,
        &driver,
        "small",
        &format!("--tokens 240 -- sh {}", lingers.display()),
        "queue --seconds 6",
    );
    let (large, excused) = (true_share(large), 100.0 * steal.excuses());
    assert_within(large, 64.0 - excused..=74.0);
    let mut reports =
        serde_json::Deserializer::from_reader(small.0.stdout.take().unwrap()).into_iter::<Value>();
    assert_within(
        100.0 * reports.next().unwrap().unwrap()["gpu_share"].as_f64().unwrap(),
        26.0 - excused..=35.0 + excused,
    );

    let gpu = |field: &str| agent.number("small", &format!("/gpus/0/{field}"));
    wait_for(6.0, "no use, and an open limit", || {
        gpu("usage_percent") < 0.1 && gpu("limit_percent") > 99.9
    });
    assert!(!agent.log().contains("bypasses"));
}

#[test]
fn a_process_that_bypasses_the_shim_is_flagged_and_billed() {
    needs_root!();
    let _cores = all_cores();
    let driver = Driver::awkward();
    let agent = agent_with(&driver);
    let _cheat =
        start(&agent, &driver, "cheat", "--tokens 60 -- env -u LD_PRELOAD", "queue --seconds 60");
    wait_for(5.0, "a finding", || {
        agent.ration("explain cheat").succeeds().contains("bypasses the shim")
    });
    wait_for(5.0, "billing", || agent.number("cheat", "/gpus/0/usage_percent") > 60.0);
    wait_for(5.0, "a debt", || agent.number("cheat", "/queue_tokens") < -300.0);
    wait_for(3.0, "a warning", || agent.log().contains("bypasses the shim"));
}

#[test]
fn the_debt_of_work_that_cannot_be_limited_is_bounded_shown_and_leaves_a_working_cpu() {
    needs_root!();
    let _cores = all_cores();
    let (driver, mut group) = (Driver::awkward(), Group::create());
    let agent = agent_with(&driver);
    agent.add(&group, "svc --tokens 50 --bank 10s").succeeds();
    group.adopt(
        driver
            .load(Command::new("env"), "queue --seconds 60 --kernel-us 20000")
            .stdout(std::process::Stdio::null()),
    );
    wait_for(30.0, "the bound", || agent.number("svc", "/forgiven_tokens") > 200.0);
    assert_within(agent.number("svc", "/queue_tokens"), -500.0..=-480.0);
    assert_eq!((group.limit(), &agent.pod("svc")["cpu"]["reason"]), (12.5, &"debt".into()));
    assert!(agent.ration("get pods").succeeds().contains("debt"));
    let lead = || agent.ration("explain svc").succeeds().lines().next().unwrap().to_owned();
    assert!(
        lead().starts_with("svc is held back by a debt of") && lead().contains("once that stops")
    );

    group.stop_all();
    wait_for(10.0, "half of its income", || {
        group.limit() > 24.0 && lead().contains("repaid within")
    });
    agent.ration("reserve svc 200").succeeds();
    assert!(group.limit() >= 50.0);
}

#[test]
fn while_the_agent_is_dead_the_shim_rests_and_afterwards_it_is_steered_again() {
    needs_root!();
    let _cores = all_cores();
    let driver = Driver::awkward();
    let mut agent = agent_with(&driver);
    let _job = start(&agent, &driver, "job", "--tokens 120 --", "queue --seconds 60");
    sleep(2.5);
    agent.stop(Signal::SIGKILL);
    sleep(1.2);
    // Three quarters of the tokens: a quarter is kept for CPU.
    assert_within(driver.true_share(2.0), 27.0..=33.0);

    agent.launch(|command| _ = driver.serve(command));
    agent.ration("reserve job 210").succeeds();
    wait_for(5.0, "metering", || {
        agent.pod("job")["gpus"][0]["usage_percent"].as_f64() > Some(50.0)
    });
    assert_within(driver.true_share(2.0), 58.0..=75.0);
    agent.ration("remove job").succeeds();
    wait_for(5.0, "no limit", || driver.true_share(1.0) > 88.0);
}

#[test]
fn under_an_agent_that_comes_back_to_observe_the_shim_rests_until_its_pod_is_removed() {
    needs_root!();
    let _cores = all_cores();
    let driver = Driver::awkward();
    let mut agent = agent_with(&driver);
    let _job = start(&agent, &driver, "job", "--tokens 120 --", "queue --seconds 60");
    sleep(2.5);
    agent.stop(Signal::SIGTERM);
    agent.launch(|command| _ = driver.serve(command).arg("--observe"));
    sleep(1.2);
    assert_within(driver.true_share(2.0), 26.0..=34.0);
    agent.ration("remove job").succeeds();
    wait_for(5.0, "no limit", || driver.true_share(0.5) > 80.0);
}

#[test]
fn a_pod_with_no_shim_is_billed_from_nvml_and_gemini_1_is_steered_by_it() {
    needs_root!();
    let _cores = all_cores();
    let driver = Driver::awkward();
    let agent = agent_with(&driver);
    assert!(driver.serve(&mut ration("doctor")).succeeds().contains(&fake_cuda::gpu_uuid(1)));
    let (mut plain, mut gemini) = (Group::create(), Group::create());
    let file = agent.dir.path().join("resource-config.txt");
    fs::write(&file, "0\n").unwrap();
    let flags =
        format!("client --tokens 350 --gemini1-file {} --gpu-files-device 1", file.display());
    Agent::start("").add(&gemini, &flags).is_refused("must come from NVML");
    agent.add(&plain, "plain --tokens 350").succeeds();
    agent.add(&gemini, &flags).succeeds();
    wait_for(8.0, "the whole GPU", || {
        fs::read_to_string(&file).unwrap()
            == format!("1\nclient 1.000 1.000 {}\n", GPU_MEMORY - RESERVED_MEMORY)
    });

    plain.adopt(&mut driver.load(Command::new("env"), "queue --seconds 60 --devices 0"));
    gemini.adopt(&mut driver.load(Command::new("env"), "queue --seconds 60 --devices 1"));
    wait_for(8.0, "the client's bill", || agent.number("client", "/paid_tokens") > 300.0);
    agent.ration("reserve client 60").succeeds();
    wait_for(30.0, "a limit, once its savings are spent", || {
        fs::read_to_string(&file).unwrap().contains("client 0.200 0.")
    });
    wait_for(5.0, "billing", || {
        agent.pod("plain")["gpus"][0]["usage_percent"].as_f64() > Some(60.0)
    });
    assert_eq!(agent.pod("plain")["gpus"][0]["reason"], "unenforced");
}

#[test]
fn a_pod_from_before_nvml_was_installed_is_billed_from_it_and_sized_by_its_gpu() {
    needs_root!();
    let driver = Driver::awkward();
    let (library, aside) = (driver.dir().join("libnvidia-ml.so.1"), driver.dir().join("aside"));
    fs::rename(&library, &aside).unwrap();
    let (agent, mut group) = (agent_with(&driver), Group::create());
    agent.add(&group, "job --tokens 50").succeeds();
    fs::rename(aside, library).unwrap();
    // Five of its 16 GiB need three of a GPU's eight slots.
    group.adopt(&mut driver.load(Command::new("env"), "queue --seconds 60 --alloc-mib 5120"));
    wait_for(30.0, "a debt, and the slots", || {
        let pod = agent.pod("job");
        pod["queue_tokens"].as_f64() < Some(0.0) && pod["needed_gpu_slots"] == 3
    });
}

#[test]
fn a_hung_nvml_does_not_stall_steering() {
    needs_root!();
    let driver = Driver::awkward();
    let agent = agent_with(&driver);
    fs::write(driver.dir().join("hang"), "").unwrap();
    sleep(2.5);
    let group = Group::create();
    agent.add(&group, "job --tokens 50").succeeds();
    wait_for(3.0, "steering", || group.has_saved(50.0));
    wait_for(8.0, "a report", || agent.pod("job")["problems"][0] == "NVML has stopped answering");
}

#[test]
fn a_crash_does_not_give_back_savings_that_a_gpu_has_spent() {
    needs_root!();
    let _cores = all_cores();
    let driver = Driver::awkward();
    let mut agent = agent_with(&driver);
    let _job = start(&agent, &driver, "job", "--tokens 60 --full-queue --", "queue --seconds 60");
    let stored = || fs::read_to_string(agent.dir.path().join("state/state.json")).unwrap();
    wait_for(10.0, "the GPU is on record", || stored().contains(&fake_cuda::gpu_uuid(0)));
    sleep(1.0);
    let before = agent.number("job", "/queue_tokens");
    agent.stop(Signal::SIGKILL);
    agent.launch(|command| _ = driver.serve(command));
    assert_within(agent.number("job", "/queue_tokens"), 0.0..=before);
}
