//! A job's end, and what happens to jobs while the agent is away.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use ration_e2e::*;

#[test]
fn what_a_command_leaves_behind_stays_in_its_budget_with_or_without_an_agent() {
    needs_root!();
    let _cores = all_cores();
    let lab = Lab::start("", 0);
    for (uid, flags, detach) in [(ANN, "", "nohup"), (0, "--standalone", "setsid")] {
        let mut run = lab.ration(uid, &format!("run --name job --tokens 30 {flags} -- sh -c"));
        let printed = run
            .arg(format!("{detach} workload spin 60 1 >/dev/null 2>&1 & echo $!; exit 3"))
            .output()
            .unwrap();
        let (pid, said) = (
            String::from_utf8(printed.stdout).unwrap(),
            String::from_utf8(printed.stderr).unwrap(),
        );
        assert!(
            printed.status.code() == Some(3) && said.contains("go on, under the budget of job"),
            "{said}"
        );
        let group = Group::of(pid.trim());
        let share = Group::measure([&*group], 3.0)[0];
        // It is still steered, and not just left on its resting limit.
        let signal = |signal| kill(Pid::from_raw(pid.trim().parse().unwrap()), signal).unwrap();
        signal(Signal::SIGSTOP);
        wait_for(20.0, "savings", || group.has_saved(30.0));
        signal(Signal::SIGKILL);
        assert_within(share, 20.0..=40.0);
        wait_for(20.0, "the cgroup's end", || !group.dir().exists());
    }
    let [job] = &lab.json("usage --by job")[..] else { panic!("not one job") };
    assert!(job["exit_status"] == 3 && job["core_hours"].as_f64() > Some(0.5 / 3600.0), "{job}");
}

#[test]
fn a_gpu_job_in_tmux_keeps_its_limit() {
    needs_root!();
    if !have_programs(&["tmux"]) {
        return;
    }
    let _cores = all_cores();
    let lab = Lab::start("", 1);
    let mut run = lab.agent.ration("run --name job --tokens 30 -- tmux -S");
    run.arg(lab.program("tmux.sock")).args(["new", "-d"]).env("SHELL", "/bin/sh");
    lab.driver.load(run, "queue --seconds 6").succeeds();
    wait_for(10.0, "a GPU", || lab.agent.pod("job")["gpus"][0].is_object());
    assert_within(lab.driver.true_share(3.0), 5.0..=13.0);
    wait_for(20.0, "the pod's end", || lab.agent.pods().is_empty());
}

#[test]
fn one_interrupt_ends_a_shells_loop() {
    needs_root!();
    let lab = Lab::start("", 0);
    let mut bash = Command::new("bash");
    bash.args(["-c", "for i in 1 2 3; do ration run --tokens 50 --name job-$i -- sleep 3; done"]);
    let mut shell = Running::start(lab.of_user(ANN, bash).process_group(0).stderr(Stdio::null()));
    wait_for(10.0, "the first job", || {
        let command =
            |pod: &serde_json::Value| fs::read_to_string(format!("/proc/{}/comm", pod["pid"]));
        lab.agent.pods().iter().any(|pod| command(pod).is_ok_and(|it| it == "sleep\n"))
    });
    killpg(Pid::from_raw(shell.0.id().cast_signed()), Signal::SIGINT).unwrap();
    assert_eq!(shell.0.wait().unwrap().signal(), Some(Signal::SIGINT as i32));
    let [job] = &lab.json("usage --by job")[..] else { panic!("the loop went on") };
    assert_eq!(job["exit_status"], 130);
}

#[test]
fn a_command_waits_for_an_agent_that_restarts_and_then_says_that_it_is_down() {
    needs_root!();
    let mut lab = Lab::start("", 0);
    lab.agent.stop(Signal::SIGTERM);
    lab.ration(ANN, "run --tokens 50 -- true").is_refused("the agent is down");
    let mut patient = Running::start(&mut lab.ration(ANN, "run -q --tokens 50 -- true"));
    lab.launch();
    assert!(patient.0.wait().unwrap().success());
}

#[test]
fn the_off_switch_works_with_no_agent_and_settings_that_it_refuses() {
    needs_root!();
    let (mut lab, group) = (Lab::start(crate::ACCOUNTS, 0), Group::create());
    lab.agent.add(&group, "service --tokens 10").succeeds();
    let _job = lab.run(ANN, "job", "-- sleep 60");
    let (jobs, dir) = (lab.group("job"), lab.agent.dir.path().to_owned());
    lab.agent.stop(Signal::SIGKILL);
    lab.agent.ration("remove --all").is_refused("--state-dir");
    let settings = format!(
        "socket = {:?}\nstate_dir = {:?}\nintervl = 5\n[node",
        dir.join("agent.sock"),
        dir.join("state")
    );
    fs::write(dir.join("broken.toml"), settings).unwrap();
    let freed =
        lab.agent.ration("remove --all").env("RATION_CONFIG", dir.join("broken.toml")).succeeds();
    assert_eq!(freed, "service removed\njob removed\n");
    assert!(group.limit().is_infinite() && !jobs.dir().exists());
    lab.launch();
    assert!(lab.agent.pods().is_empty() && lab.json("usage --by job").len() == 2);
}

#[test]
fn a_cgroup_that_a_crash_left_half_removed_goes_with_the_next_command() {
    needs_root!();
    let (lab, group) = (Lab::start("", 0), Group::create());
    // No process has a number this high.
    let left = group.dirs.last().unwrap().with_file_name("ration-run-99999999");
    fs::create_dir_all(&left).unwrap();
    lab.ration(ANN, "run -q --tokens 20 -- true").succeeds();
    assert!(!left.exists());
}

#[test]
fn a_cut_that_is_taken_back_costs_no_savings() {
    needs_root!();
    let (lab, group) = (Lab::start("", 0), Group::create());
    lab.agent.add(&group, "train --tokens 50 --full-queue").succeeds();
    lab.agent.ration("reserve train 1").succeeds();
    assert_within(lab.agent.number("train", "/queue_tokens"), 59.0..=60.0);
    lab.agent.ration("reserve train --reset").succeeds();
    assert_within(lab.agent.number("train", "/queue_tokens"), 2990.0..=3000.0);
}

#[test]
fn help_and_tables_show_only_what_applies() {
    let help = |command: &str| ration(&format!("{command} --help")).succeeds();
    for command in ["demo", "run", "simulate", "agent", "config check"] {
        assert!(!help(command).contains("--kubeconfig"), "{command}");
    }
    assert!(help("get pods").contains("--kubeconfig") && help("run").contains("--server"));
    let usage = ration("reserve").env("RATION_SERVER", "/a").output().unwrap().stderr;
    assert!(!String::from_utf8(usage).unwrap().contains("--server"));

    needs_root!();
    let lab = Lab::start("", 1);
    let _job = lab.run(ANN, "job", "--tokens 20 -- sleep 60");
    assert!(!lab.agent.ration("get pods -o wide").succeeds().contains("0Gi"));
    let nodes = lab.agent.ration("get nodes -o wide").succeeds();
    let under = |title| {
        nodes.lines().nth(1).unwrap()[nodes.find(title).unwrap()..].split(' ').next().unwrap()
    };
    assert_eq!([under("FREE SLOTS"), under("FREE GPU MEMORY")], ["-", "16Gi"]);
}
