//! What a pod pays and needs, also when it cannot be read or limited.

use std::time::Duration;

use ration_policy::{Ledger, Mode, Node, Percent, Pod, Prices, Reason, Sample, Tokens};

use crate::world::{Gpu, World, terms};
use crate::{IDLE, assert_near, fixed};

/// Gives a pod with a GPU 200 tokens, and then the samples that `sample` makes, tick after tick.
fn fed(ticks: u32, prepare: fn(&mut Pod), sample: impl Fn(&Pod, usize) -> Option<f64>) -> Pod {
    let mut node = Node::new(Percent(800.0), Prices::default());
    let mut pods = [Pod::new(terms(200.0), &node).unwrap()];
    pods[0].add_gpu(0, None);
    prepare(&mut pods[0]);
    node.share(&mut pods);
    for _ in 0..ticks {
        for lane in 0..2 {
            if let Some(percent) = sample(&pods[0], lane) {
                let used = Duration::from_secs_f64(percent / 1000.0);
                pods[0].record(lane, Sample { used, throttled: None });
            }
        }
        node.tick(Duration::from_millis(100), &mut pods);
    }
    let [pod] = pods;
    pod
}

#[test]
fn a_pod_whose_counter_cannot_be_read_rests() {
    let pod = fed(30, |_| (), |_, lane| (lane == 0).then_some(0.0));
    assert_near(pod.cpu().limit().0 + 3.0 * pod.gpus()[0].limit().0, 200.0, 1e-6);
    assert_eq!(pod.cpu().reason(), Reason::Resting);
}

#[test]
fn an_observed_pod_runs_up_no_debt() {
    let pod = fed(100, |pod| pod.set_mode(Mode::Observed), |_, lane| Some([400.0, 0.0][lane]));
    assert_near(pod.cpu().demand().0, 400.0, 1e-6);
    assert_near(pod.ledger().paid.0, 2000.0, 20.0);
    assert_near(pod.ledger().queue.0, 10.0, 10.0);
}

#[test]
fn a_debt_stops_at_one_bank_and_leaves_a_working_share_of_the_cpu() {
    let unlimited: fn(&mut Pod) = |pod| pod.set_enforced(1, false);
    let fixed_too: fn(&mut Pod) = |pod| {
        pod.set_terms(fixed(200.0, 50.0)).unwrap();
        pod.set_enforced(1, false)
    };
    // The first has a limit on its GPU, and goes around it.
    for prepare in [|_: &mut Pod| (), unlimited, fixed_too] {
        let pod = fed(36_000, prepare, |pod, lane| Some([pod.cpu().limit().0, 100.0][lane]));
        let Ledger { queue, earned, paid, forgiven, .. } = pod.ledger();
        assert_near(queue.0, -12_000.0, 1e-6);
        assert_near((earned - paid + forgiven).0, queue.0, 1.0);
        assert_near(forgiven.0, 150.0 * 3600.0 - 12_000.0, 500.0);
        assert_eq!((pod.cpu().limit(), pod.cpu().reason()), (Percent(50.0), Reason::Debt));
    }
}

#[test]
fn the_deepest_debt_is_repaid_in_two_banks_time_on_half_of_the_income() {
    let mut world = World::new(800.0).with(terms(200.0), Gpu::Metered);
    world.change(0, |pod| pod.set_ledger(Ledger { queue: Tokens(-1e9), ..Ledger::default() }));
    assert_near(world.hold(115.0, &[[800.0, 0.0]])[0][0], 100.0, 2.0);
    world.hold(7.0, &[[800.0, 0.0]]);
    assert_near(world.hold(10.0, &[[800.0, 0.0]])[0][0], 200.0, 6.0);
}

#[test]
fn a_pod_that_has_been_idle_has_at_least_the_quota_that_its_tokens_buy() {
    for (gpu, bank) in [Gpu::None, Gpu::Metered].into_iter().flat_map(|it| [(it, 0), (it, 60)]) {
        for before in [IDLE, [800.0, 0.0], [0.0, 100.0], [800.0, 100.0], [170.0, 10.0]] {
            let terms = ration_policy::Terms { bank: Duration::from_secs(bank), ..terms(200.0) };
            let mut world = World::new(800.0).with(terms, gpu);
            assert!(world.limit(0, 0) >= 200.0, "at its start, with {gpu:?}");
            world.hold(20.0, &[before]);
            // With no bank, only the average of its GPU use shows that it has stopped.
            world.hold(if bank == 0 { 4.0 } else { 0.6 }, &[IDLE]);
            for _ in 0..700 {
                assert!(
                    world.limit(0, 0) >= 200.0,
                    "{gpu:?}, {bank}, {before:?}: {}",
                    world.limit(0, 0)
                );
                world.hold(0.1, &[IDLE]);
            }
        }
    }
}

#[test]
fn a_pod_that_spends_all_on_its_gpu_still_has_that_quota() {
    let mut world = World::new(800.0).with(terms(200.0), Gpu::Metered);
    let [cpu, gpu] = world.hold(60.0, &[[10.0, 100.0]])[0];
    assert_near(cpu + 3.0 * gpu, 200.0, 2.0);
    for _ in 0..100 {
        world.hold(0.1, &[[10.0, 100.0]]);
        assert!(world.limit(0, 0) >= 200.0, "{}", world.limit(0, 0));
    }
}

/// A pod after 10 s of constant CPU use and a saturated GPU.
fn with_cpu_use(percent: f64, prepare: fn(&mut Pod)) -> Pod {
    fed(100, prepare, |pod, lane| Some([percent, pod.gpus()[0].limit().0][lane]))
}

#[test]
fn use_that_cannot_be_limited_is_paid_for_and_the_rest_goes_to_the_gpu() {
    let pod = with_cpu_use(140.0, |pod| pod.set_enforced(0, false));
    assert_near(pod.gpus()[0].limit().0, 20.0, 2.0);
    assert_near(pod.ledger().used.0, 2000.0, 40.0);
    assert_eq!(pod.cpu().reason(), Reason::Unenforced);
}

#[test]
fn use_that_cannot_be_limited_leaves_the_rest_a_quarter_of_the_tokens_to_rest_on() {
    let node = Node::new(Percent(800.0), Prices::default());
    let mut pods = [with_cpu_use(400.0, |pod| pod.set_enforced(0, false))];
    assert_near(node.resting(&pods)[0][1].0, 200.0 / 4.0 / 3.0, 0.01);
    pods[0].set_mode(Mode::Paused);
    assert_near(pods[0].gpus()[0].asked().0, 200.0 / 4.0 / 3.0, 0.01);
}

#[test]
fn a_starved_pod_pays_only_for_the_cpu_that_it_gets_even_under_a_fixed_limit() {
    let unused = |pod: Pod| pod.ledger().paid.0 - pod.ledger().used.0;
    fn fix(pod: &mut Pod) {
        pod.set_terms(fixed(200.0, 50.0)).unwrap();
    }
    assert!(unused(with_cpu_use(1.0, fix)) > 900.0);
    let starved = with_cpu_use(1.0, |pod| {
        fix(pod);
        pod.set_starved(true);
    });
    assert_near(unused(starved), 0.0, 0.01);
}

#[test]
fn the_tokens_needed_are_those_of_the_busiest_minute() {
    // The seconds of idling, of work that costs 110 and of idling again, and the tokens needed.
    for (before, busy, after, needed) in [
        (0.0, 120.0, 120.0, 110.0),
        (120.0, 60.0, 120.0, 110.0),
        (121.0, 60.0, 120.0, 110.0),
        (120.0, 30.0, 120.0, 55.0),
        (0.0, 30.0, 120.0, 55.0),
        (120.0, 31.0, 0.0, 57.0),
        // A pod that is younger than a minute needs its mean so far.
        (0.0, 1.0, 0.0, 110.0),
        (10.0, 10.0, 0.0, 55.0),
    ] {
        let mut world = World::new(800.0).with(terms(500.0), Gpu::Metered);
        for (seconds, demand) in [(before, IDLE), (busy, [50.0, 20.0]), (after, IDLE)] {
            world.hold(seconds, &[demand]);
        }
        assert_near(world.pod(0).needed_tokens().0, needed, 2.0);
    }
}

#[test]
fn an_absence_and_a_forfeit_are_billed_at_each_lanes_price_and_move_the_limits() {
    let mut pod = fed(0, |_| (), |_, _| None);
    pod.set_ledger(Ledger { queue: Tokens(1000.0), ..Ledger::default() });
    let second = Duration::from_secs(1);
    pod.bill_absence(second, [(0, 2 * second), (1, second)]);
    assert_eq!((pod.ledger().queue, pod.cpu().reason()), (Tokens(700.0), Reason::Open));
    pod.forfeit(second, 2);
    assert_eq!((pod.ledger().queue, pod.cpu().reason()), (Tokens(100.0), Reason::Demand));
    assert_eq!(pod.ledger().paid, Tokens(1100.0));
}
