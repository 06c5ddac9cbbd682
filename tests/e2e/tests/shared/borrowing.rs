//! A borrower takes what is idle, and gives it back.

use std::process::Stdio;

use nix::sys::signal::Signal;
use ration_e2e::*;

fn is_borrowing(lab: &Lab, resource: &str) -> bool {
    lab.agent
        .pod("batch")
        .pointer(&format!("/{resource}/reason"))
        .is_some_and(|it| it == "borrowed")
}

#[test]
fn a_borrower_takes_the_idle_cpu_gives_it_back_and_gets_its_own_weight_back() {
    needs_root!();
    let _cores = all_cores();
    let mut lab = Lab::start("", 0);
    let (mut batch, mut payer) = (Group::create(), Group::create());
    batch.set_weight(70.0);
    let cores = 100.0 * std::thread::available_parallelism().unwrap().get() as f64;
    lab.agent.add(&batch, "batch --tokens 20 --borrow").succeeds();
    lab.agent.add(&payer, &format!("payer --tokens {} --full-queue", cores - 20.0)).succeeds();
    batch.start(&format!("spread {}", cores / 100.0));
    wait_for(20.0, "a loan", || is_borrowing(&lab, "cpu") && batch.is_idle());
    assert_within(Group::measure([&batch], 2.0)[0], 0.7 * cores..=1.05 * cores);
    let pod = lab.agent.pod("batch");
    let [paid, used, borrowed, earned] = ["paid", "used", "borrowed", "earned"]
        .map(|it| pod[format!("{it}_tokens")].as_f64().unwrap());
    assert!((paid + borrowed - used).abs() < 1e-6 && paid <= earned + 10.0, "{pod}");
    assert!(lab.agent.ration("get pods").succeeds().contains("borrowing"));

    payer.start(&format!("spread {}", cores / 100.0));
    wait_for(20.0, "the loan's end", || !is_borrowing(&lab, "cpu") && !batch.is_idle());
    // Before Linux 6.6, its last turn in the idle class counts as one hundreds of times as long.
    let used = batch.used();
    wait_for(60.0, "its next turn", || batch.used() > used + 0.2);
    let [kept, taken] = Group::measure([&batch, &payer], 3.0);
    assert_within(kept, 14.0..=28.0);
    assert_within(taken, 0.7 * cores..=cores);

    // Nothing lends while the agent is away, and no crash makes the idle class the cgroup's own.
    payer.stop_all();
    wait_for(20.0, "another loan", || batch.is_idle());
    lab.agent.stop(Signal::SIGKILL);
    wait_for(20.0, "its resting limit", || batch.limit() <= 20.0);
    lab.launch();
    wait_for(20.0, "a third loan", || batch.is_idle());
    assert!(lab.agent.number("batch", "/queue_tokens") > -20.0);
    lab.agent.ration("remove --all").succeeds();
    assert!(!batch.is_idle() && batch.limit().is_infinite());
    assert_within(batch.weight(), 70.0..=70.0);
}

#[test]
fn a_borrower_takes_the_idle_gpu_and_a_payer_keeps_its_share_and_its_bill() {
    needs_root!();
    let _cores = all_cores();
    let lab = Lab::start("allow.borrow = true", 1);
    let _batch = lab.run(BOB, "batch", "--tokens 30 --borrow -- cuda-load queue --seconds 60");
    wait_for(10.0, "a loan", || is_borrowing(&lab, "gpus/0"));
    let pid = |name| lab.agent.pod(name)["pid"].as_u64().unwrap();
    assert_within(lab.gpu_shares(&[pid("batch")], 2.0)[0], 85.0..=101.0);

    let _payer = lab.run(ANN, "payer", "--tokens 150 -- cuda-load queue --seconds 60");
    sleep(2.0);
    let shares = lab.gpu_shares(&[pid("payer"), pid("batch")], 4.0);
    assert_within(shares[0], 43.0..=52.0);
    assert_within(shares[1], 30.0..=57.0);
    assert!(lab.agent.number("batch", "/gpus/0/borrowed_seconds") > 2.0);
    assert_within(lab.agent.number("payer", "/borrowed_tokens"), 0.0..=0.0);
}

#[test]
fn work_that_goes_around_the_shim_is_never_free() {
    needs_root!();
    let _cores = some_cores();
    let lab = Lab::start("defaults.borrow = true", 1);
    let _batch = lab.run(
        BOB,
        "batch",
        "--tokens 30 -- env -u LD_PRELOAD cuda-load queue --seconds 60 --kernel-us 20000",
    );
    wait_for(20.0, "a debt", || lab.agent.number("batch", "/queue_tokens") < -200.0);
    assert!(!is_borrowing(&lab, "gpus/0"));
    lab.ration(ANN, "run --tokens 5 --policy static -- true").stderr(Stdio::null()).succeeds();
    lab.ration(ANN, "run --tokens 5 --policy static --borrow -- true")
        .is_refused("only the adaptive policy can borrow");
}
