//! `--gpus`, `--gpu-memory` and `--wait`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use nix::sys::signal::Signal;
use ration_e2e::*;

/// Starts a command that has to wait, and returns once it has said so.
fn waiting(lab: &Lab, uid: u32, arguments: &str) -> Running {
    let mut command = lab.ration(uid, &format!("run --wait {arguments}"));
    let mut running = Running::start(command.stderr(Stdio::piped()));
    let mut line = String::new();
    BufReader::new(running.0.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.starts_with("ration: waiting: "), "{line}");
    running
}

#[test]
fn each_job_gets_the_least_loaded_gpu_and_no_other() {
    needs_root!();
    let lab = Lab::start("", 2);
    let _first = lab.run(ANN, "first", "--tokens 300 --gpus 1 -- cuda-load info --seconds 60");
    let _second = lab.run(BOB, "second", "--tokens 200 --gpus 1 -- cuda-load info --seconds 60");
    for (name, index) in [("first", 0), ("second", 1)] {
        wait_for(10.0, "its GPU", || lab.agent.pod(name)["gpus"][0]["index"] == index);
    }
    assert!(lab.agent.ration("explain second").succeeds().contains("GPU 1: limit"));
    let visible = |count| {
        lab.ration(ANN, &format!("run --tokens 50 --gpus {count} -- printenv CUDA_VISIBLE_DEVICES"))
            .succeeds()
    };
    assert_eq!([visible(1), visible(2)], ["1\n", "0,1\n"]);
    let mut narrowed = lab.ration(ANN, "run --tokens 50 --gpus 1 -- printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(narrowed.env("CUDA_VISIBLE_DEVICES", "0").succeeds(), "0\n");
    narrowed.env("CUDA_VISIBLE_DEVICES", "7").is_refused("CUDA_VISIBLE_DEVICES leaves 0");
    let mut astray =
        lab.ration(ANN, "run -q --tokens 50 --gpus 1 -- env CUDA_VISIBLE_DEVICES=0 cuda-load info");
    assert!(!astray.output().unwrap().status.success());
    lab.ration(ANN, "run --tokens 5 --gpus 3 --wait -- true").is_refused("this node has 2");
}

#[test]
fn memory_is_booked_against_what_others_hold() {
    needs_root!();
    let lab = Lab::start("", 1);
    for flags in ["", "--gpus 1 --wait"] {
        lab.ration(ANN, &format!("run --tokens 5 --gpu-memory 100GiB {flags} -- true"))
            .is_refused("more than this node's GPUs have");
    }
    let _notebook =
        lab.run(BOB, "notebook", "--tokens 50 -- cuda-load info --seconds 60 --alloc-mib 15360");
    wait_for(10.0, "its memory", || lab.json("get gpus")[0]["booked_memory_bytes"] == 15u64 << 30);
    lab.ration(ANN, "run --tokens 50 --gpu-memory 4GiB -- true")
        .is_refused(&format!("GPU 0 has 1.0 GiB free; notebook ({BOB}) holds 15.0 GiB; --wait"));
    lab.ration(ANN, "run --tokens 50 -- true").succeeds();
}

/// Whether a job that books nothing can take this many GiB.
fn can_take(lab: &Lab, uid: u32, gibibytes: u32) -> bool {
    let load = format!("run --tokens 20 -- cuda-load info --alloc-mib {}", 1024 * gibibytes);
    lab.ration(uid, &load).succeeds().contains("\"alloc_status\":0")
}

#[test]
fn a_job_that_books_nothing_leaves_others_bookings_alone_and_keeps_to_its_accounts_maximum() {
    needs_root!();
    let lab =
        Lab::start("[accounts.bob]\ntokens = 60\nusers = ['BOB']\nmax_gpu_memory = '6GiB'", 1);
    let booker = lab.run(ANN, "booker", "--tokens 20 --gpu-memory 10GiB -- sleep 60");
    assert!(can_take(&lab, CARL, 6) && !can_take(&lab, CARL, 7));
    let said = lab.shell(CARL, "ration run --tokens 20 -- cuda-load info 2>&1").succeeds();
    assert!(said.contains("its GPU memory is capped at 6.0 GiB"), "{said}");
    // A job that was kept out gets the room when the booking ends.
    let mut late = lab.ration(CARL, "run -q --name late --tokens 20 -- sh -c");
    late.arg("until cuda-load info --alloc-mib 12000 | grep -q 'status\":0'; do sleep 0.1; done");
    let mut late = Running::start(&mut late);
    wait_for(10.0, "both pods", || lab.agent.pods().len() == 2);
    drop(booker);
    wait_for(20.0, "its memory", || late.0.try_wait().unwrap().is_some_and(|it| it.success()));

    let step = "ration run --gpu-memory 6GiB -- ration run -- cuda-load info --alloc-mib 6000";
    assert!(lab.shell(BOB, step).succeeds().contains("\"alloc_status\":0"));
    let _first = lab.run(BOB, "first", "-- cuda-load info --seconds 60 --alloc-mib 4096");
    wait_for(10.0, "its memory", || {
        lab.agent.pod("first")["gpus"][0]["memory_bytes"] == 4u64 << 30
    });
    assert!(can_take(&lab, BOB, 2) && !can_take(&lab, BOB, 3) && can_take(&lab, CARL, 12));
}

#[test]
fn jobs_wait_in_the_order_in_which_they_came() {
    needs_root!();
    let mut lab = Lab::start("", 1);
    let flags = |gibibytes| format!("--tokens 20 --gpus 1 --gpu-memory {gibibytes}GiB");
    let holder = lab.run(ANN, "holder", &format!("{} -- sleep 60", flags(10)));
    let mut impatient = waiting(&lab, CARL, &format!("{} -- true", flags(16)));
    let mut large = waiting(&lab, BOB, &format!("--name large {} -- true", flags(16)));
    let mut small = waiting(&lab, ANN, &format!("--name small {} -- true", flags(2)));
    lab.ration(ANN, &format!("run {} -- true", flags(2)))
        .is_refused(&format!("({CARL}) as process {}", impatient.0.id()));
    lab.ration(ANN, "run --name other --tokens 20 -- true").succeeds();
    impatient.signal(Signal::SIGINT);
    assert_eq!(impatient.0.wait().unwrap().signal(), Some(Signal::SIGINT as i32));

    // The line outlasts the agent.
    small.signal(Signal::SIGSTOP);
    lab.agent.stop(Signal::SIGTERM);
    sleep(6.0);
    lab.launch();
    let behind_large = |lab: &Lab| {
        let mut probe = lab.ration(ANN, &format!("run --name probe {} -- true", flags(2)));
        String::from_utf8(probe.output().unwrap().stderr).unwrap().contains("first large")
    };
    wait_for(10.0, "the line", || behind_large(&lab));
    small.signal(Signal::SIGCONT);
    drop(holder);
    assert!(large.0.wait().unwrap().success() && small.0.wait().unwrap().success());
    let order = Vec::from_iter(lab.json("usage --by job").iter().map(|it| it["job"].to_string()));
    assert_eq!(order.join(" ").replace('"', "").replace(" probe", ""), "holder other large small");
}

#[test]
fn a_job_waits_for_tokens_unless_it_could_never_have_them() {
    needs_root!();
    let lab = Lab::start("node.cores = 1", 0);
    let holder = lab.run(ANN, "holder", "--tokens 80 -- sleep 60");
    let mut next = waiting(&lab, BOB, "--tokens 50 -- true");
    lab.ration(BOB, "run --wait --tokens 101 -- true").is_refused("will never fit");
    drop(holder);
    assert!(next.0.wait().unwrap().success());
}
