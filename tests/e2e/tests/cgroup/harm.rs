//! No command that fails changes a file, none touches what it does not own, and nothing is left behind.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ration_e2e::*;

/// Every file below `dir`, with what is in it.
fn listing(dir: &Path) -> String {
    let list = "find . | sort; find . -type f -exec md5sum {} + | sort";
    Command::new("sh").args(["-c", list]).current_dir(dir).succeeds()
}

/// Starts a shell that runs until its stdin is closed.
fn waiting(mut run: Command) -> Running {
    let run = run.args(["--", "sh", "-c", "echo; read _"]).stdin(Stdio::piped());
    let mut running = Running::start(run.stdout(Stdio::piped()).stderr(Stdio::piped()));
    BufReader::new(running.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    running
}

#[test]
fn no_command_that_fails_changes_a_file() {
    needs_root!();
    let (agent, dir, group) = (Agent::start(""), public_dir(), Group::create());
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = format!("metrics.listen = '{}'", taken.local_addr().unwrap());
    fs::create_dir(dir.path().join("mine")).unwrap();
    for (name, text) in [
        ("t.csv", "precious"),
        ("chart.svg", "precious"),
        ("job.csv", "seconds,cpu_percent,gpu_percent\n1,100,0\n"),
        ("gemini.txt", "1\nother 0.1 0.2 1000\n"),
        ("busy.toml", &busy),
        ("bad.toml", "intervl = 1"),
        ("good.toml", ""),
        ("mine/state.json", "{}"),
        ("total_runtime", "0"),
        ("gpu_limit", "777"),
        ("gpu_request", "777"),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let before = (listing(dir.path()), group.bandwidth());
    let (socket, cgroup) = (agent.socket().display().to_string(), group.dir().display());
    let runs = [
        "--tokens 99999 -- true",
        "--tokens 9 --name a/b -- true",
        "--tokens 9 -- ./absent",
        "--standalone --tokens 9 -- ./t.csv",
        "--standalone -- true",
    ];
    let recordings = runs
        .iter()
        .flat_map(|rest| ["t.csv", "new.csv"].map(|it| format!("run --record {it} {rest}")));
    let others = [
        "run --tokens 99999 --gpu-files . -- true".to_owned(),
        format!("add x --tokens 99999 --gpu-files . --cgroup {cgroup}"),
        format!("add x --tokens 99999 --gpu-files . --gemini1-file gemini.txt --cgroup {cgroup}"),
        format!("add x --tokens 50 --gpu-files . --gemini1-file t.csv --cgroup {cgroup}"),
        "simulate t.csv --plot chart.svg".into(),
        "simulate job.csv --tokens 100 --plot chart.svg".into(),
        "simulate job.csv --plot new.svg".into(),
        format!("agent --config good.toml --state-dir state --socket {socket}"),
        "agent --config good.toml --state-dir state --socket t.csv".into(),
        "agent --config busy.toml --state-dir state --socket run/a.sock".into(),
        "agent --config bad.toml --state-dir state --socket run/a.sock".into(),
        "remove --all --server absent.sock --state-dir .".into(),
        "remove --all --server absent.sock --state-dir mine".into(),
        "agent --config good.toml --state-dir mine --socket a.sock".into(),
        "remove --all --server absent.sock --state-dir state".into(),
    ];
    for line in recordings.chain(others) {
        // Those with nothing else wrong fail when they print.
        let full = fs::File::create("/dev/full").unwrap();
        let ran = agent.ration(&line).current_dir(&dir).stdout(full).output().unwrap();
        assert!(ran.status.code().is_some_and(|code| ![0, 2].contains(&code)), "{line}: {ran:?}");
        assert_eq!((listing(dir.path()), group.bandwidth()), before, "{line}");
    }
}

#[test]
fn a_chart_that_does_not_fit_on_the_disk_leaves_the_old_one() {
    needs_root!();
    let script = "mount -t tmpfs -o size=8k tmpfs \"$1\"; cd \"$1\"; echo old >c.svg; ! \"$0\" simulate \"$2\" --plot c.svg; cat *; ls -A";
    let (dir, mut shell) = (public_dir(), Command::new("unshare"));
    shell.args(["-m", "sh", "-ec", script]).args([&built("ration"), dir.path()]);
    assert_eq!(shell.arg(in_repository("examples/epochs.csv")).succeeds(), "old\nc.svg\n");
}

#[test]
fn a_run_touches_only_its_own_pod_and_its_own_recording() {
    needs_root!();
    let (agent, dir) = (Agent::start(""), public_dir());
    let record = format!("--record {}/t.csv", dir.path().display());
    let mut first = waiting(agent.ration(&format!("run --name train --tokens 30 {record}")));
    agent.ration(&format!("run --tokens 30 {record} -- true")).is_refused("another command");
    agent.ration("remove train").succeeds();
    let _second = waiting(agent.ration("run --name train --tokens 40"));
    first.0.wait().unwrap();
    let said = std::io::read_to_string(first.0.stderr.take().unwrap()).unwrap();
    assert_eq!(said, "ration: no summary: train was removed before its command ended\n");
    let pod = agent.pod("train");
    assert!(pod["reservation"] == 40.0 && pod["exit_status"].is_null());
    assert!(Group::of(&pod["pid"].to_string()).limit().is_finite());
}

#[test]
fn a_pod_whose_cpu_directory_alone_is_removed_ends() {
    needs_root!();
    let agent = Agent::start("");
    let (idle, paused) = (Group::create(), Group::create());
    agent.add(&idle, "idle --tokens 10").succeeds();
    agent.add(&paused, "paused --tokens 10").succeeds();
    agent.ration("pause paused").succeeds();
    [&idle, &paused].iter().for_each(|group| fs::remove_dir(group.dir()).unwrap());
    wait_for(10.0, "their end", || agent.pods().is_empty());
    fs::create_dir(idle.dir()).unwrap();
    agent.add(&idle, "idle --tokens 10").succeeds();
}

#[test]
fn what_a_run_with_no_agent_leaves_when_it_is_killed_with_its_guard_is_kept_while_in_use_and_then_swept()
 {
    needs_root!();
    let dir = public_dir();
    let run = || {
        let mut run = ration("run --standalone -q --tokens 50");
        run.env("TMPDIR", dir.path());
        run
    };
    let mut killed = waiting(run());
    let (runner, input) = (killed.0.id(), killed.0.stdin.take());
    let found = Command::new("pgrep").args(["-P", &runner.to_string(), "-f", "__guard"]).succeeds();
    let line = || fs::read_to_string(format!("/proc/{}/cmdline", found.trim())).unwrap_or_default();
    let plan = line().split('\0').nth(3).unwrap().to_owned();
    killed.signal(Signal::SIGSTOP);
    kill(Pid::from_raw(found.trim().parse().unwrap()), Signal::SIGKILL).unwrap();
    killed.signal(Signal::SIGKILL);
    killed.0.wait().unwrap();

    let is_swept = |scratches: usize| {
        run().arg("true").succeeds();
        !Path::new(&plan).parent().unwrap().exists()
            && fs::read_dir(&dir).unwrap().count() == scratches
    };
    wait_for(10.0, "the plan alone is swept", || is_swept(1));
    drop(input);
    let cgroups =
        Vec::from_iter(Group::parents().iter().map(|it| it.join(format!("ration-run-{runner}"))));
    wait_for(10.0, "all is swept", || is_swept(0) && !cgroups.iter().any(|it| it.exists()));
}
