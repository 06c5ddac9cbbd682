//! GPU limits through KuScale's and Gemini's files.

use std::fs;
use std::process::Command;

use ration_e2e::*;

#[test]
fn the_budget_follows_a_job_from_cpu_to_gpu_and_is_kept() {
    needs_root!();
    let _cores = all_cores();
    let (agent, mut group, files) = (Agent::start(""), Group::create(), GpuFiles::create());
    agent.add(&group, &format!("job --tokens 60 {}", files.flag())).succeeds();
    group.start(&format!("alternate {} 1 1.5 100", files.path().display()));
    wait_for(5.0, "the tokens go to CPU", || group.limit() > 45.0 && files.limit() < 5.0);
    wait_for(10.0, "the tokens go to the GPU", || files.limit() > 15.0);
    sleep(3.0);
    let pod = agent.pod("job");
    let earned = pod["earned_tokens"].as_f64().unwrap();
    let used = 100.0 * group.used() + 300.0 * pod["gpus"][0]["used_seconds"].as_f64().unwrap();
    assert_within(used / earned, 0.75..=1.08);

    agent.ration("remove job").succeeds();
    assert_eq!((files.read("gpu_limit"), files.read("gpu_request")), (1000.0, 0.0));
}

#[test]
fn a_pod_with_savings_has_an_open_limit_and_requests_what_its_income_buys() {
    needs_root!();
    let (agent, group, files) = (Agent::start(""), Group::create(), GpuFiles::create());
    agent.add(&group, &format!("job --tokens 60 --full-queue {}", files.flag())).succeeds();
    assert_eq!((files.read("gpu_limit"), files.read("gpu_request")), (1000.0, 200.0));
    files.write("total_runtime", "500000000");
    wait_for(5.0, "the bill", || (agent.number("job", "/paid_tokens") - 150.0).abs() < 1e-6);
}

#[test]
fn pods_on_one_gpu_share_it_by_their_reservations() {
    needs_root!();
    let agent = Agent::start("");
    let pods = [("large", 900), ("small", 300)].map(|(name, tokens)| {
        let (mut group, files) = (Group::create(), GpuFiles::create());
        agent.add(&group, &format!("{name} --tokens {tokens} --force {}", files.flag())).succeeds();
        group.start(&format!("alternate {} 1 0 100", files.path().display()));
        (group, files)
    });
    wait_for(5.0, "75% and 25%", || {
        (pods[0].1.limit() - 75.0).abs() < 1.5 && (pods[1].1.limit() - 25.0).abs() < 1.0
    });
    assert_eq!((pods[0].1.read("gpu_request"), pods[1].1.read("gpu_request")), (750.0, 250.0));
    agent
        .add(&Group::create(), &format!("third --tokens 5 {}", pods[0].1.flag()))
        .is_refused("already managed");
}

/// The module's files are stood in for by plain ones, in a mount namespace of the test's own.
#[test]
fn under_the_modules_directory_no_limit_is_below_10_percent() {
    needs_root!();
    let script = r#"
        mount -t tmpfs tmpfs /sys/kernel && mkdir -p /sys/kernel/gpu/IDs/1 /sys/kernel/gpu/gemini
        cd /sys/kernel/gpu/IDs/1 && echo 0 >total_runtime && touch gpu_limit gpu_request ../../gemini/resource_conf
        "$0" run --standalone --tokens 30 --gpu-files . -- true 2>&1
        "$0" run --standalone --tokens 40 --bank 0s --gpu-files . -- sh -c 'timeout 2 yes >/dev/null; cat gpu_limit ../../gemini/resource_conf'"#;
    let mut command = Command::new("unshare");
    let printed = command
        .args(["--mount", "sh", "-c", script])
        .arg(built("ration"))
        .env_remove("SUDO_UID")
        .succeeds();
    let lines: Vec<&str> = printed.lines().collect();
    assert!(
        lines[0].contains("cannot go below 10%, so the pod needs more than 30 tokens"),
        "{printed}"
    );
    assert_eq!(lines[1..], ["100", "0"]);
}

#[test]
fn gemini_files_carry_every_pods_limit_are_repaired_and_keep_other_clients() {
    needs_root!();
    let agent = Agent::start("");
    for (flag, theirs, limited, freed) in [
        (
            "--gemini1-file",
            "1\ntheirs 0.1 0.2 64\n",
            "ns/a 0.100 0.100 2000000000\n",
            "ns/a 0.000 1.000 2000000000\n",
        ),
        (
            "--gemini2-file",
            "[theirs]\nMaxUtil=0.2\n",
            "[ns/a]\nMemoryLimit=2000000000\nMaxUtil=0.100\nMinUtil=0.100\n",
            "[ns/a]\nMemoryLimit=2000000000\nMaxUtil=1.000\nMinUtil=0.000\n",
        ),
    ] {
        let dir = public_dir();
        let file = dir.path().join("config");
        let text = || fs::read_to_string(&file).unwrap();
        let (groups, usage) = ([Group::create(), Group::create()], GpuFiles::create());
        let flags =
            format!("--tokens 60 --policy static {flag} {} {}", file.display(), usage.flag());
        fs::write(&file, "what is this").unwrap();
        agent.add(&groups[0], &format!("a {flags}")).is_refused("is not a gemini");
        fs::write(&file, theirs).unwrap();
        agent
            .add(&groups[0], &format!("a {flags} --gemini-client ns/a --gpu-memory 2G"))
            .succeeds();
        agent.add(&groups[1], &format!("second {flags}")).succeeds();
        wait_for(3.0, "both limits", || text().contains(limited) && text().contains("second"));

        fs::write(&file, theirs).unwrap();
        wait_for(5.0, "the repair", || text().contains(limited));
        agent.ration("remove --all").succeeds();
        assert!(
            text().contains(freed) && text().contains(theirs.trim_start_matches("1\n")),
            "{}",
            text()
        );
    }
}
