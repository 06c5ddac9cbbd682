//! When nothing steers, pods are on their resting limits.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use ration_e2e::*;

/// The promise is 2 s. Under emulation, starting the guard's code alone can take longer.
fn promised() -> f64 {
    if in_vm() { 6.0 } else { 2.0 }
}

#[test]
fn a_killed_or_frozen_agent_leaves_every_pod_resting() {
    needs_root!();
    let _cores = all_cores();
    let mut agent = Agent::start("");
    let (job, client, freed, files) =
        (Group::create(), Group::create(), Group::create(), GpuFiles::create());
    let (usage, gemini) = (GpuFiles::create(), agent.dir.path().join("gemini.cfg"));
    fs::write(&gemini, "").unwrap();
    agent.add(&job, &format!("job --tokens 120 {}", files.flag())).succeeds();
    agent
        .add(
            &client,
            &format!("client --tokens 60 {} --gemini2-file {}", usage.flag(), gemini.display()),
        )
        .succeeds();
    agent.add(&freed, "freed --tokens 10").succeeds();
    let gemini_has = |share: &str| fs::read_to_string(&gemini).unwrap().contains(share);
    let steered = || job.has_saved(120.0) && files.limit() > 99.0 && gemini_has("MaxUtil=1.000");
    let resting = || {
        [job.limit(), files.limit(), client.limit()].map(f64::round).map(|limit| limit.to_string())
            == ["60", "20", "30"]
            && gemini_has("MaxUtil=0.100")
    };

    wait_for(6.0, "open limits", steered);
    agent.signal(Signal::SIGSTOP);
    wait_for(promised(), "resting limits", resting);
    agent.signal(Signal::SIGCONT);
    wait_for(6.0, "open limits again", steered);
    assert_eq!(agent.pod("job")["repairs"], 0);

    let first = agent.guard().unwrap();
    kill(Pid::from_raw(first.cast_signed()), Signal::SIGKILL).unwrap();
    wait_for(5.0, "a new guard", || agent.guard().is_some_and(|guard| guard != first));
    let second = agent.guard().unwrap();
    let line = fs::read_to_string(format!("/proc/{second}/cmdline")).unwrap();
    fs::remove_file(line.split_terminator('\0').next_back().unwrap()).unwrap();
    wait_for(5.0, "a new plan", || agent.guard().is_some_and(|guard| guard != second));
    let second = agent.guard().unwrap();
    agent.ration("remove freed").succeeds();
    agent.stop(Signal::SIGKILL);
    wait_for(promised(), "resting limits", resting);
    wait_for(5.0, "the guard ends", || {
        fs::read(format!("/proc/{second}/cmdline")).unwrap_or_default().is_empty()
    });
    assert!(freed.limit().is_infinite());
}

/// Every other thread of the agent goes on.
#[test]
fn a_hung_steering_thread_leaves_every_pod_resting() {
    needs_root!();
    let _cores = all_cores();
    let (agent, groups) = (Agent::start(""), [Group::create(), Group::create()]);
    agent.add(&groups[0], "one --tokens 40").succeeds();
    agent.add(&groups[1], "other --tokens 40").succeeds();
    let steered = || groups.iter().all(|group| group.has_saved(40.0));
    wait_for(6.0, "savings", steered);

    let stopped = Stopped::thread(agent.pid(), "steering");
    wait_for(promised(), "resting limits", || {
        groups.iter().all(|group| group.bandwidth()[0] == 40_000)
    });
    drop(stopped);
    wait_for(6.0, "steering again", steered);
}

/// One thread of a process, held until this is dropped.
struct Stopped(Pid);

impl Stopped {
    fn thread(process: u32, name: &str) -> Self {
        let mut threads = fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
        let found = threads.find(|thread| {
            fs::read_to_string(thread.path().join("comm")).is_ok_and(|comm| comm.trim() == name)
        });
        let id = found.unwrap_or_else(|| panic!("no thread is named {name}")).file_name();
        let thread = Pid::from_raw(id.to_str().unwrap().parse().unwrap());
        ptrace::seize(thread, ptrace::Options::empty()).unwrap();
        ptrace::interrupt(thread).unwrap();
        waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap();
        Self(thread)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = ptrace::detach(self.0, None);
    }
}

#[test]
fn time_that_the_agent_misses_gives_no_debt_and_no_savings() {
    needs_root!();
    let _cores = all_cores();
    let (agent, mut busy, idle) = (Agent::start(""), Group::create(), Group::create());
    agent.add(&busy, "busy --tokens 10 --bank 500s --full-queue --cpu-ceiling 80").succeeds();
    agent.add(&idle, "idle --tokens 100").succeeds();
    busy.start("spin 60 1");
    wait_for(5.0, "a burst", || busy.limit() > 70.0);
    let unused = || {
        let pod = agent.pod("busy");
        pod["paid_tokens"].as_f64().unwrap() - pod["used_tokens"].as_f64().unwrap()
    };
    let account = || {
        let pod = agent.pod("idle");
        ["queue_tokens", "age_seconds"].map(|field| pod[field].as_f64().unwrap())
    };
    let ([saved, age], wasted) = (account(), unused());
    agent.signal(Signal::SIGSTOP);
    sleep(5.0);
    agent.signal(Signal::SIGCONT);
    // Paying for the limit that it was last given would have wasted 250.
    assert_within(unused() - wasted, -1.0..=1.0);
    let [queue, now] = account();
    assert_within(queue - saved, -50.0..=100.0 * (now - age - 4.5));
}

#[test]
fn a_killed_run_leaves_its_command_resting_and_nothing_behind() {
    needs_root!();
    let _cores = all_cores();
    let temp = public_dir();
    let mut command = ration("run --standalone --tokens 50 -- sh -c");
    command.arg("read line").stdin(Stdio::piped()).env("TMPDIR", temp.path());
    let mut run = Running::start(&mut command);
    let (stdin, name) = (run.0.stdin.take(), format!("ration-run-{}", run.0.id()));
    let group = Group::existing(Group::parents().iter().map(|dir| dir.join(&name)).collect());
    wait_for(8.0, "savings", || group.dir().exists() && group.has_saved(50.0));
    run.signal(Signal::SIGKILL);
    run.0.wait().unwrap();
    wait_for(promised(), "the resting limit", || group.bandwidth()[0] == 50_000);
    drop(stdin);
    wait_for(5.0, "the clean-up", || {
        !group.dirs.iter().any(|dir| dir.exists()) && fs::read_dir(&temp).unwrap().count() == 0
    });
}

/// Only the VM's clock may be set, and only the VM suspended.
#[test]
#[ignore = "changes the whole machine, so it runs only in the VM"]
fn clock_jumps_and_a_suspend_change_nothing() {
    assert!(in_vm());
    let (agent, group) = (Agent::start(""), Group::create());
    agent.add(&group, "job --tokens 50 --bank 1h").succeeds();
    let start = Instant::now();
    wait_for(6.0, "savings", || group.has_saved(50.0));
    let suspend = "echo +4 >/sys/class/rtc/rtc0/wakealarm && echo mem >/sys/power/state";
    // The guest's monotonic clock can run on for many seconds while its processes are frozen.
    let mut in_events = 0.0;
    for event in ["date -s @4000000000", "date -s @1000000", suspend] {
        let began = Instant::now();
        Command::new("sh").args(["-c", event]).succeeds();
        in_events += began.elapsed().as_secs_f64();
        sleep(1.5);
        assert!(group.has_saved(50.0), "{event}");
    }
    let queue = agent.number("job", "/queue_tokens");
    let awake = start.elapsed().as_secs_f64() - in_events;
    assert_within(queue, 50.0 * (awake - 3.0)..=50.0 * (awake + 2.0));
    assert!(!agent.log().contains("ERROR") && agent.log().lines().count() < 5);
}
