//! `ration run` leaves everything about a command as it is, but its budget.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use ration_e2e::*;

fn shell(script: &str) -> Command {
    let mut command = ration("run --standalone --tokens 100 -- sh -c");
    command.arg(script);
    command
}

/// Starts a command, and waits for its first line.
fn started(command: &mut Command) -> (Running, String) {
    let mut running = Running::start(command.stdout(Stdio::piped()).stderr(Stdio::null()));
    let mut line = String::new();
    BufReader::new(running.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (running, line)
}

fn cgroups_of(run: &Running) -> Vec<PathBuf> {
    Group::parents()
        .iter()
        .map(|parent| parent.join(format!("ration-run-{}", run.0.id())))
        .collect()
}

#[test]
fn stdin_stdout_and_the_exit_code_pass_through_and_the_summary_goes_to_stderr() {
    needs_root!();
    let mut command = shell("cat; echo oops >&2; ls /proc/$$/fd; exit 7");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"typed\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    let inherited = Command::new("sh").args(["-c", "ls /proc/$$/fd; exit"]).succeeds();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("typed\n{inherited}"));
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(
        stderr.starts_with("oops\nration: ") && stderr.contains("at 100 tokens (adaptive): CPU"),
        "{stderr}"
    );
}

#[test]
fn a_command_that_cannot_start_gives_the_shells_exit_codes() {
    needs_root!();
    for (program, code) in [("no-such-program", 127), ("/dev/null", 126)] {
        let mut command = ration(&format!("run --standalone --tokens 100 -- {program}"));
        command.is_refused(&format!("cannot run {program}"));
        assert_eq!(command.output().unwrap().status.code(), Some(code));
    }
}

#[test]
fn signals_reach_the_command_and_its_cgroup_is_removed() {
    needs_root!();
    for (signal, script, code) in [
        (Signal::SIGTERM, "echo; exec sleep 60", Err(15)),
        (Signal::SIGINT, "echo; exec sleep 60", Err(2)),
        (Signal::SIGUSR1, "trap 'exit 9' USR1; echo; while :; do sleep 0.1; done", Ok(9)),
    ] {
        let (mut run, _) = started(&mut shell(script));
        assert!(cgroups_of(&run).iter().all(|dir| dir.exists()));
        run.signal(signal);
        let status = run.0.wait().unwrap();
        assert_eq!(status.code().ok_or_else(|| status.signal().unwrap()), code);
        assert!(!cgroups_of(&run).iter().any(|dir| dir.exists()));
    }
}

#[test]
fn a_command_keeps_the_memory_and_process_limits_of_a_v2_cgroup_that_it_has_to_leave() {
    needs_root!();
    let parent = Group::create();
    let mut group = parent.child("busy");
    group.adopt(Command::new("sleep").arg("60"));
    let enter = group.dirs.iter().map(|dir| format!("echo $$ >{}/cgroup.procs; ", dir.display()));
    let mut run = Command::new("sh");
    run.args(["-c", &(enter.collect::<String>() + "exec \"$0\" \"$@\"")]).arg(built("ration"));
    run.args("run --standalone --tokens 50 -- sh -c".split(' ')).arg("echo $$; exec sleep 60");
    let limits = [("memory.max", "268435456\n"), ("pids.max", "77\n")];
    let limits = if group.is_v2() && in_vm() { &limits[..] } else { &[] };
    for dir in [parent.dir().parent().unwrap(), parent.dir()].iter().filter(|_| !limits.is_empty())
    {
        std::fs::write(dir.join("cgroup.subtree_control"), "+memory +pids").unwrap();
    }
    limits.iter().for_each(|(file, most)| std::fs::write(group.dir().join(file), most).unwrap());
    let (_run, pid) = started(run.env_remove("SUDO_UID"));
    let own = Group::of(pid.trim());
    assert_eq!(own.dir().starts_with(group.dir()), !group.is_v2());
    for (file, most) in limits {
        assert_eq!(std::fs::read_to_string(own.dir().join(file)).unwrap(), *most);
    }
}

#[test]
fn budgets_cannot_be_nested() {
    needs_root!();
    let mut outer = ration("run --standalone --quiet --tokens 100 --");
    outer.arg(built("ration")).args("run --standalone --tokens 100 -- true".split(' '));
    outer.is_refused("budgets cannot be nested");
}

#[test]
fn through_an_agent_the_command_is_a_pod_like_any_other() {
    needs_root!();
    let agent = Agent::start("node.cores = 1");
    let (mut run, _) =
        started(agent.ration("run --tokens 80 --name job -- sh -c").arg("echo; exec sleep 60"));
    assert_eq!(agent.pod("job")["cgroup"], cgroups_of(&run)[0].to_str().unwrap());
    agent.ration("run --tokens 30 -- echo started").is_refused("20 of this node's 100 are free");
    run.signal(Signal::SIGTERM);
    assert_eq!(run.0.wait().unwrap().signal(), Some(15));
    assert!(agent.pods().is_empty() && !cgroups_of(&run)[0].exists());
}

#[test]
fn what_a_killed_run_leaves_behind_is_removed_once_its_command_ends() {
    needs_root!();
    let agent = Agent::start("");
    let mut command = agent.ration("run --tokens 50 -- sh -c");
    let (mut run, _) = started(command.arg("echo; read line").stdin(Stdio::piped()));
    run.signal(Signal::SIGKILL);
    run.0.wait().unwrap();
    wait_for(20.0, "the cgroup is removed", || {
        agent.pods().is_empty() && !cgroups_of(&run).iter().any(|dir| dir.exists())
    });

    // With its guard killed too, that falls to the next run.
    let left = Group::named(&format!("ration-run-{}", run.0.id()));
    shell("true").succeeds();
    assert!(!left.dir().exists());
}
