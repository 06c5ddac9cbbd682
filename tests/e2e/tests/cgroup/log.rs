//! A log that nobody reads holds nothing up.

use std::fs::{self, File};
use std::io::{PipeReader, Write};
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;
use nix::sys::signal::Signal;
use ration_e2e::*;

/// An agent whose stderr is a pipe, and that pipe's other end.
fn agent_with_a_pipe() -> (Agent, PipeReader) {
    let (mut agent, (reader, writer)) = (Agent::prepare(""), std::io::pipe().unwrap());
    agent.launch(|command| _ = command.stderr(writer));
    (agent, reader)
}

fn fill_log(agent: &Agent) {
    // Opened anew, so that the agent's own descriptor still blocks.
    let mut options = File::options();
    options.write(true).custom_flags(OFlag::O_NONBLOCK.bits());
    let mut pipe = options.open(format!("/proc/{}/fd/2", agent.pid())).unwrap();
    while pipe.write(b"\n").is_ok() {}
}

#[test]
fn with_the_log_full_and_a_gpu_file_garbled_other_pods_limits_follow_their_use() {
    needs_root!();
    let _cores = all_cores();
    let (mut agent, log) = agent_with_a_pipe();
    let (sick, parent, files) = (Group::create(), Group::create(), GpuFiles::create());
    // Its parent keeps the usual weight, so it gets its few percent on a busy host too.
    let mut well = parent.child("pod");
    agent.add(&sick, &format!("sick --tokens 10 {}", files.flag())).succeeds();
    agent.add(&well, "well --tokens 5 --bank 2s").succeeds();
    wait_for(6.0, "savings", || sick.has_saved(10.0) && well.has_saved(5.0));

    fill_log(&agent);
    files.write("total_runtime", "garbled");
    // A fault is logged once it has lasted for half a second.
    sleep(1.0);
    well.start("spin 60 1");
    wait_for(10.0, "its savings are spent", || well.limit() < 7.0);
    well.stop_all();
    wait_for(20.0, "it saves again", || well.has_saved(5.0));

    let reading = std::thread::spawn(|| std::io::read_to_string(log).unwrap());
    assert!(agent.stop(Signal::SIGTERM));
    let log = reading.join().unwrap().replace("\n\n", "");
    assert!(log.contains("total_runtime") && log.contains("agent stopped"), "{log}");
}

#[test]
fn with_the_log_full_the_agent_and_its_guard_still_end() {
    needs_root!();
    let ((agent, _log), group) = (agent_with_a_pipe(), Group::create());
    agent.add(&group, "job --tokens 20").succeeds();
    let processes = [agent.pid(), agent.guard().unwrap()];
    fill_log(&agent);
    agent.signal(Signal::SIGTERM);
    let has_ended = |pid| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
    wait_for(10.0, "both end", || processes.into_iter().all(has_ended));
    assert_eq!(group.bandwidth()[0], 20_000);
}

#[test]
fn the_guard_outlasts_the_signals_that_end_an_agent() {
    needs_root!();
    let (agent, group) = (Agent::start(""), Group::create());
    agent.add(&group, "job --tokens 20").succeeds();
    let guard = agent.guard().unwrap();
    let name = || fs::read_to_string(format!("/proc/{guard}/comm")).unwrap();
    wait_for(5.0, "the guard has started", || name().trim() == "resting-guard");
    wait_for(6.0, "savings", || group.has_saved(20.0));
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(guard.cast_signed()), signal).unwrap();
    }
    agent.signal(Signal::SIGSTOP);
    wait_for(6.0, "the resting limit", || group.bandwidth()[0] == 20_000);
    agent.signal(Signal::SIGCONT);
    assert_eq!(agent.guard(), Some(guard));
}
