//! Pods get their limits, and are billed what they got.

use std::process::Command;
use std::thread::sleep;
use std::time::Instant;

use fake_cuda::{Steal, gpu_uuid};
use ration_shim_protocol::{Broker, BrokerSettings, PodChannel};
use ration_shim_tests::{Node, Running, eventually, json, ms, output, reading};

use crate::{CLIENT, near};

const TOLERANCE: f64 = 0.02;

/// Measures pods together: each one's true share against its limit, and its metered time against the true.
fn check(node: &Node, what: &str, millis: u64, pods: &[(&PodChannel, &[&Running], f64)]) {
    let sample = || -> Vec<_> {
        let truth = |clients: &[&Running]| {
            clients.iter().map(|client| node.true_time(client).as_secs_f64()).sum::<f64>()
        };
        pods.iter()
            .map(|(pod, clients, _)| (truth(clients), reading(pod, 0).used.as_secs_f64()))
            .collect()
    };
    sleep(ms(400));
    let window = || -> Vec<_> {
        let (before, start) = (sample(), Instant::now());
        sleep(ms(millis));
        let (after, wall) = (sample(), start.elapsed().as_secs_f64());
        before
            .iter()
            .zip(after)
            .map(|(old, new)| ((new.0 - old.0) / wall, (new.1 - old.1) / (new.0 - old.0)))
            .collect()
    };
    let limits: Vec<f64> = pods.iter().map(|(_, _, limit)| *limit).collect();
    judge(what, &limits, || {
        let steal = Steal::from_now();
        (window(), steal.excuses())
    });
}

/// Judges windows, each of which gives every pod's true share and its metered time over the true, and
/// then the share that stolen time excuses.
///
/// A busy host can keep a pod from launching, so a shortfall is measured again. It never gives a pod
/// more than its limit, so every window counts for that.
fn judge(what: &str, limits: &[f64], mut window: impl FnMut() -> (Vec<(f64, f64)>, f64)) {
    for windows_left in (0..3).rev() {
        let (found, excused) = window();
        let pods = || found.iter().zip(limits);
        for ((share, _), limit) in pods() {
            assert!(*share <= limit + TOLERANCE, "{what}: {share:.4} is over the limit of {limit}");
        }
        let is_short = pods().any(|((share, _), limit)| *share < limit - TOLERANCE);
        if is_short {
            println!("{what}: short in {found:?}; stolen time excuses {excused:.3}");
        }
        if !is_short || windows_left == 0 {
            for ((share, metered), limit) in pods() {
                near(&format!("{what}: true share"), *share, *limit, TOLERANCE + excused);
                near(&format!("{what}: metered over true"), *metered, 1.0, 0.03);
            }
            return;
        }
    }
}

#[test]
#[should_panic(expected = "over the limit of 0.3")]
fn a_window_in_which_one_pod_takes_anothers_share_is_not_measured_again() {
    let mut windows = [[0.5, 0.5], [0.3, 0.7]].into_iter();
    judge("made up", &[0.3, 0.7], || {
        (windows.next().unwrap().map(|share| (share, 1.0)).into(), 0.0)
    });
}

fn alone(limit: f64, arguments: &str, millis: u64) {
    let node = Node::start();
    let pod = node.pod("a", limit);
    let client = node.saturate("a", arguments);
    check(&node, &format!("alone at {limit} {arguments}"), millis, &[(&pod, &[&client], limit)]);
}

fn paired(small: &str, large: &str, millis: u64) {
    let node = Node::start();
    let pods = [node.pod("a", 0.3), node.pod("b", 0.7)];
    let clients = [node.saturate("a", small), node.saturate("b", large)];
    let both: [(_, &[_], _); 2] =
        [(&pods[0], &[&clients[0]], 0.3), (&pods[1], &[&clients[1]], 0.7)];
    check(&node, &format!("paired {small} and {large}"), millis, &both);
}

#[test]
fn a_lone_pod_gets_its_limit() {
    for limit in [0.1, 0.3, 0.5, 0.7] {
        alone(limit, "", 2500);
    }
}

#[test]
fn two_saturating_pods_get_30_and_70() {
    paired("--kernel-us 1000", "--kernel-us 1000", 5000);
}

#[test]
fn long_kernels_take_nothing_from_a_pod_of_short_ones() {
    paired("--kernel-us 20", "--kernel-us 50000", 6000);
}

#[test]
fn the_share_holds_from_10_us_to_100_ms() {
    alone(0.3, "--kernel-us 10", 2500);
    alone(0.3, "--kernel-us 100", 2000);
    alone(0.9, "--kernel-us 200", 2000);
    alone(0.3, "--kernel-us 10000", 2500);
    alone(0.5, "--kernel-us 100000", 6000);
}

#[test]
fn every_launch_form_is_limited() {
    for form in ["ex", "graph", "cooperative", "per-thread", "grid"] {
        alone(0.4, &format!("--form {form}"), 1500);
    }
}

#[test]
fn a_client_that_waits_for_each_kernel_is_limited() {
    alone(0.3, "--sync-every 1", 2000);
}

#[test]
fn overlapping_streams_are_billed_once() {
    alone(0.4, "--streams 4", 2500);
    alone(0.4, "--streams 4 --kernel-us 200", 2000);
}

#[test]
fn a_pods_processes_share_one_limit() {
    let node = Node::start();
    let pod = node.pod("a", 0.5);
    let clients = ["--kernel-us 5000", "--kernel-us 3000", "--kernel-us 300"]
        .map(|each| node.saturate("a", each));
    check(&node, "three processes", 3000, &[(&pod, &clients.each_ref(), 0.5)]);
    drop(clients);
    let clients = [(); 2].map(|()| node.saturate("a", "--kernel-us 30"));
    check(&node, "two of short kernels", 2000, &[(&pod, &clients.each_ref(), 0.5)]);
}

#[test]
fn long_kernels_in_two_processes_do_not_keep_each_other_going() {
    let node = Node::start();
    let _pod = node.pod("a", 0.3);
    let clients = [(); 2].map(|()| node.saturate("a", "--kernel-us 40000"));
    near("true share", node.shares(clients.each_ref(), 5000).iter().sum(), 0.3, 0.03);
}

#[test]
fn timing_every_launch_agrees() {
    let node = Node::start();
    let pod = node.pod("a", 0.1);
    let client = Running::start(
        node.load("a", "queue --seconds 60 --kernel-us 40").env("RATION_SHIM_TIME_ALL", "1"),
    );
    check(&node, "every launch timed", 2000, &[(&pod, &[&client], 0.1)]);
}

#[test]
fn host_time_is_not_billed() {
    let node = Node::start();
    let pod = node.pod("a", 0.9);
    let result = json(
        &mut node.load("a", "queue --seconds 2 --kernel-us 500 --sync-every 1 --pause-us 4000"),
    );
    let reading = reading(&pod, 0);
    near(
        "metered over true",
        reading.used.as_secs_f64() / result["gpu_s"].as_f64().unwrap(),
        1.0,
        0.03,
    );
    assert!(reading.throttled.is_zero(), "{reading:?}");
}

#[test]
fn each_tick_shows_the_demand_of_a_throttled_pod() {
    for (limit, kernel_us) in [(0.2, 1000), (0.5, 300_000)] {
        let node = Node::start();
        let pod = node.pod("a", limit);
        let client = node.saturate("a", &format!("--kernel-us {kernel_us}"));
        sleep(ms(200));
        let sample = || (Instant::now(), reading(&pod, 0), node.true_time(&client));
        let (mut last, mut good) = (sample(), 0);
        for _ in 0..20 {
            sleep(ms(100));
            let next = sample();
            let (elapsed, used, throttled) =
                (next.0 - last.0, next.1.used - last.1.used, next.1.throttled - last.1.throttled);
            // Whenever it is not running it is throttled, and a kernel is billed as it goes.
            good += u32::from(
                (used + throttled).abs_diff(elapsed) < ms(5)
                    && used.abs_diff(next.2 - last.2) < ms(5),
            );
            last = next;
        }
        println!("kernels of {kernel_us} us: {good} ticks of 20 are right within 5 ms");
        assert!(good >= 15);
    }
}

#[test]
fn a_throttled_thread_sleeps() {
    let node = Node::start();
    let _pod = node.pod("a", 0.1);
    let result = json(&mut node.load("a", "queue --seconds 2"));
    near("CPU seconds in two seconds", result["cpu_s"].as_f64().unwrap(), 0.0, 0.1);
}

#[test]
fn a_raise_acts_within_100_ms_and_so_does_a_cut_once_its_queue_is_repaid() {
    let node = Node::start();
    let pod = node.pod("a", 0.7);
    let client = node.saturate("a", "");
    let mut shares = [Vec::new(), Vec::new()];
    for _ in 0..3 {
        for (shares, limit) in shares.iter_mut().zip([0.1, 0.7]) {
            pod.set_limit(&gpu_uuid(0), limit, 0.5);
            sleep(ms(if limit < 0.5 { 500 } else { 100 }));
            shares.push(node.shares([&client], 200)[0]);
        }
    }
    shares.iter_mut().for_each(|shares| shares.sort_by(f64::total_cmp));
    near("median share after a cut", shares[0][1], 0.1, 0.03);
    near("median share after a raise", shares[1][1], 0.7, 0.07);
}

#[test]
fn reordered_gpus_are_each_charged_for_their_own_work() {
    let node = Node::start();
    let pod = node.pod("a", 0.5);
    assert_eq!(pod.read(), []);
    let limits = [0.2, 0.6];
    (0..2).for_each(|gpu| pod.set_limit(&gpu_uuid(gpu), limits[gpu], 0.5));
    assert_eq!(pod.read(), []);
    let result =
        json(node.load("a", "queue --seconds 3 --devices 0,1").env("CUDA_VISIBLE_DEVICES", "1,0"));
    for (ordinal, gpu) in [(0, 1), (1, 0)] {
        let device = &result["devices"][ordinal];
        assert_eq!(device["uuid"], gpu_uuid(gpu));
        near("true share", device["gpu_share"].as_f64().unwrap(), limits[gpu], 0.02);
        near(
            "metered over true",
            reading(&pod, gpu).used.as_secs_f64() / device["gpu_s"].as_f64().unwrap(),
            1.0,
            0.03,
        );
    }
}

#[test]
fn a_pod_that_stops_using_the_gpu_is_charged_nothing_more() {
    let node = Node::start();
    let (busy, quiet) = (node.pod("a", 0.6), node.pod("b", 0.4));
    let hog = node.saturate("a", "");
    let sleeper = node.saturate("b", "--sync-every 200 --pause-us 100000000");
    eventually("its work is done", || node.true_time(&sleeper) >= ms(200));
    sleep(ms(100));
    let before = reading(&quiet, 0);
    assert!(!before.lease_wait.is_zero());
    check(&node, "the other pod", 1500, &[(&busy, &[&hog], 0.6)]);
    assert_eq!(reading(&quiet, 0), before);
    assert_eq!(quiet.attached_pids(), [sleeper.pid()]);
}

#[test]
fn a_pod_with_two_gpus_and_its_neighbour_get_their_limits() {
    for (busy_on, kernel_us) in [("0", 1000), ("0,1", 1000), ("0,1", 100), ("0,1", 5000)] {
        let node = Node::start();
        let pods = [node.pod("a", 0.5), node.pod("b", 0.5)];
        let kernels = format!("--kernel-us {kernel_us}");
        let clients = [
            node.saturate("a", &format!("{kernels} --open 1 --devices {busy_on}")),
            node.saturate("b", &kernels),
        ];
        let both: [(_, &[_], _); 2] =
            [(&pods[0], &[&clients[0]], 0.5), (&pods[1], &[&clients[1]], 0.5)];
        check(&node, &format!("busy on {busy_on} {kernels}"), 2500, &both);
    }
}

fn limited(node: &Node, command: &mut Command, what: &str, millis: u64) {
    let pod = node.pod("a", 0.3);
    let client = Running::start(command);
    eventually("the client runs", || !node.true_time(&client).is_zero());
    check(node, what, millis, &[(&pod, &[&client], 0.3)]);
}

#[test]
fn a_client_that_only_copies_keeps_to_its_limit_and_host_copies_are_free() {
    let node = Node::start();
    for form in ["async", "per-thread", "unified", "2d", "set", "set-2d"] {
        limited(&node, &mut node.command("a", CLIENT, &format!("copy {form}")), form, 1000);
    }
    let pod = node.pod("b", 0.3);
    output(&mut node.command("b", CLIENT, "copy from-host"));
    assert!(reading(&pod, 0).used.is_zero());
}

#[test]
fn a_client_that_records_a_timing_event_before_every_launch_keeps_to_its_limit() {
    let node = Node::start();
    limited(&node, &mut node.command("a", CLIENT, "timing"), "timing", 5000);
}

/// The file is what `build-portable.sh` made at that release.
#[test]
fn a_released_shim_stays_limited_under_the_next_agent_and_takes_turns_with_this_one() {
    let mut node = Node::start();
    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/released/d371d57.so");
    let before = node.pod("old", 0.6);
    let old = Running::start(node.load("old", "queue --seconds 120").env("LD_PRELOAD", released));
    eventually("it attaches", || before.attached_pids() == [old.pid()]);
    drop(before);
    node.broker = Some(Broker::start(BrokerSettings::default()).unwrap());
    let pods = [node.pod("old", 0.3), node.pod("new", 0.7)];
    eventually("it attaches again", || pods[0].attached_pids() == [old.pid()]);
    check(&node, "the old shim alone", 1500, &[(&pods[0], &[&old], 0.3)]);
    let new = node.saturate("new", "");
    sleep(ms(400));
    // The old one pays for its events, and for a time slice that a hand-over may put into its last kernel.
    let shares = node.shares([&old, &new], 3000);
    near("the old shim's share", shares[0], 0.28, 0.03);
    near("the new one's", shares[1], 0.69, 0.03);
}

#[test]
fn rare_long_kernels_among_usual_ones_are_billed_once_they_have_been_found() {
    for pattern in ["20 20000 50", "200 2000 10", "60 5000 100", "100 250 2"] {
        let node = Node::start();
        let pod = node.pod("a", 0.7);
        let client = Running::start(&mut node.command("a", CLIENT, &format!("uneven {pattern}")));
        eventually("it has run for a while", || node.true_time(&client) > ms(1500));
        check(&node, pattern, 2000, &[(&pod, &[&client], 0.7)]);
    }
}

#[test]
fn a_neighbour_whose_stream_only_waits_takes_nothing_off_a_pods_bill() {
    let node = Node::start();
    let pods = [node.pod("a", 0.3), node.pod("b", 0.5)];
    let mut neighbour = Running::start(&mut node.command("b", CLIENT, "waiting"));
    neighbour.line();
    let client = node.saturate("a", "--kernel-us 10000");
    check(&node, "beside a waiting pod", 2000, &[(&pods[0], &[&client], 0.3)]);
}
