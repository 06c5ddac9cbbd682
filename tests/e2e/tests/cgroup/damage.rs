//! A state that is damaged, deleted or on a full disk.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::Stdio;

use nix::sys::signal::Signal;
use ration_e2e::*;

/// A stopped agent with the pods `a` and `b`, whose own limits are 150%, and its two state files.
fn stopped() -> (Agent, [Group; 2], [PathBuf; 2]) {
    let mut agent = Agent::start("");
    let groups = ["a", "b"].map(|name| {
        let group = Group::create();
        group.set_quota(150_000);
        agent.add(&group, &format!("{name} --tokens 20")).succeeds();
        group
    });
    agent.stop(Signal::SIGTERM);
    let files = ["state.json", "state.copy.json"].map(|it| agent.dir.path().join("state").join(it));
    (agent, groups, files)
}

fn quotas(groups: &[Group; 2]) -> [i64; 2] {
    groups.each_ref().map(|group| group.bandwidth()[0])
}

#[test]
fn the_copy_makes_up_for_a_file_that_has_lost_its_end_or_its_all() {
    needs_root!();
    for lost in [3, 2000, usize::MAX] {
        let (mut agent, groups, [file, _]) = stopped();
        let bytes = fs::read(&file).unwrap();
        fs::write(&file, &bytes[..bytes.len().saturating_sub(lost)]).unwrap();
        agent.launch(|_| ());
        agent.ration("__ready").succeeds();
        assert!(agent.log().contains("recovered 2 pod(s)"));
        agent.ration("remove --all").succeeds();
        assert_eq!(quotas(&groups), [150_000; 2]);
    }
}

#[test]
fn with_both_files_lost_the_node_is_unready_until_that_is_seen_and_own_limits_come_back() {
    needs_root!();
    let (mut agent, groups, files) = stopped();
    files.iter().for_each(|file| fs::write(file, [0; 100]).unwrap());
    for _ in 0..2 {
        agent.launch(|_| ());
        assert!(
            agent
                .ration("get nodes")
                .succeeds()
                .contains("is unready: cannot steer pod \"lost-state\"")
        );
        agent.stop(Signal::SIGKILL);
    }
    agent.launch(|_| ());
    assert!(agent.ration("explain a").succeeds().starts_with("a is not steered"));
    let removed = agent.ration("remove --all").output().unwrap();
    assert!(!removed.status.success() && String::from_utf8_lossy(&removed.stderr).contains("lost"));
    agent.ration("__ready").succeeds();
    assert_eq!(quotas(&groups), [150_000; 2]);
}

#[test]
fn with_no_state_at_all_its_own_agent_finds_a_limited_cgroup_and_another_does_not_mistake_the_limit()
 {
    needs_root!();
    let ((mut agent, groups, [file, _]), other) = (stopped(), Agent::start(""));
    fs::remove_dir_all(file.parent().unwrap()).unwrap();
    for own in [150_000, 80_000] {
        other.add(&groups[0], "a --tokens 30").succeeds();
        other.ration("remove a").succeeds();
        assert_eq!(groups[0].bandwidth()[0], own);
        groups[0].set_quota(80_000);
    }
    agent.launch(|_| ());
    agent.ration("__ready").is_refused("cannot steer pod \"b\"");
    assert_eq!(agent.ration("remove --all").succeeds(), "b removed\n");
    assert_eq!(quotas(&groups), [80_000, 150_000]);
}

#[test]
fn a_pod_that_cannot_be_used_is_shown_and_can_be_freed_while_the_others_go_on() {
    needs_root!();
    for (old, new) in [
        ("\"reservation\": 20.0", "\"reservation\": 0"),
        ("\"adaptive\"", "\"later\""),
        ("\"cpu_floor\": 1.0", "\"cpu_floor\": -5"),
        ("150000", "150001"),
    ] {
        let (mut agent, groups, files) = stopped();
        let edited = fs::read_to_string(&files[0]).unwrap().replacen(old, new, 1);
        files.iter().for_each(|file| fs::write(file, &edited).unwrap());
        agent.launch(|_| ());
        agent.ration("__ready").is_refused("cannot steer pod \"a\"");
        assert!(agent.ration("explain a").succeeds().starts_with("a is not steered"));
        agent.ration("reserve a 5").is_refused("cannot be used");
        wait_for(5.0, "steering", || groups[1].has_saved(20.0));
        agent.ration("remove --all").succeeds();
        agent.ration("__ready").succeeds();
        assert_eq!(quotas(&groups), [150_000; 2], "{new}");
    }
}

#[test]
fn a_deleted_state_directory_is_written_again_with_its_ledger_and_shim() {
    needs_root!();
    let (driver, (mut agent, groups, [file, _])) = (Driver::install(), stopped());
    agent.launch(|_| ());
    agent.ration("run --name earlier --tokens 50 -- true").succeeds();
    let mut shell = agent.ration("run -q --name job --tokens 100 --gpu-memory 1GiB -- sh -c");
    shell.arg("echo; read _; exec \"$0\" \"$@\"");
    let mut job =
        Running::start(driver.load(shell, "info").stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut printed = BufReader::new(job.0.stdout.take().unwrap());
    printed.read_line(&mut String::new()).unwrap();
    let dir = file.parent().unwrap();
    let socket = dir.join(format!("shim/run-{}/socket", agent.pod("job")["pid"]));
    wait_for(5.0, "the deletion", || fs::remove_dir_all(dir).is_ok());
    wait_for(20.0, "all is back", || {
        let is_back = [&file, &dir.join("usage.db"), &socket].iter().all(|it| it.exists());
        is_back && agent.ration("__ready").output().unwrap().status.success()
    });
    fs::remove_dir_all(dir.join("shim/entry")).unwrap();
    wait_for(10.0, "the entry is back", || {
        fs::read_dir(dir.join("shim/entry")).is_ok_and(|it| it.count() == 9)
    });
    job.0.stdin.take().unwrap().write_all(b"\n").unwrap();
    let report: serde_json::Value = serde_json::from_reader(printed).unwrap();
    assert_eq!(report["devices"][0]["memory_total"], 1 << 30);
    job.0.wait().unwrap();

    agent.stop(Signal::SIGKILL);
    agent.launch(|_| ());
    assert!(agent.ration("usage --by job").succeeds().contains("earlier"));
    agent.ration("remove --all").succeeds();
    assert_eq!(quotas(&groups), [150_000; 2]);
}

#[test]
fn a_full_disk_makes_even_an_idle_node_unready_and_does_not_undo_the_off_switch() {
    needs_root!();
    let mut agent = Agent::prepare("");
    let state = agent.dir.path().join("state").display().to_string();
    agent.launch_under(&format!("mkdir {state}; mount -t tmpfs -o size=1m tmpfs {state}"));
    let filler = format!("/proc/{}/root{state}/filler", agent.pid());
    let said = || agent.ration("get nodes").succeeds();
    fs::write(&filler, vec![0; 2 << 20]).unwrap_err();
    wait_for(10.0, "the cause", || {
        said().contains("is unready: cannot store") && said().contains("No space")
    });
    fs::remove_file(&filler).unwrap();
    wait_for(10.0, "readiness", || !said().contains("unready"));

    let group = Group::create();
    agent.add(&group, "job --tokens 20").succeeds();
    wait_for(10.0, "a full disk", || {
        let more = fs::File::options().create(true).append(true).open(&filler);
        more.unwrap().write_all(&vec![0; 2 << 20]).is_err() && said().contains("unready")
    });
    agent.ration("remove --all").succeeds();
    let stored = fs::read(filler.replace("filler", "state.json")).unwrap();
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&stored).unwrap()["pods"],
        serde_json::json!([])
    );
    assert!(group.limit().is_infinite() && said().contains("unready"));
}
