//! The model and the baselines, against results that can be worked out by hand.

use ration_policy::Terms;
use ration_sim::{
    Contender, Host, Job, Machine, Outcome, Phase, Request, Service, Study, Tenant, Work,
};

fn study(work: impl Into<Work>, tokens: f64) -> Study {
    Study::of(work, tokens.try_into().unwrap())
}

fn outcome(study: &Study, contender: Contender) -> Outcome {
    study.run(contender).unwrap()[0]
}

#[track_caller]
fn assert_near(got: Option<f64>, expected: f64, tolerance: f64) {
    assert!((got.unwrap() - expected).abs() <= tolerance, "{got:?} is not near {expected}");
}

#[test]
fn the_ideal_spends_what_it_has_saved_up_to_the_bank() {
    let after = |idle| Job::new([Phase::new(idle, 0.0, 0.0), Phase::new(30.0, 100.0, 100.0)]);
    assert_near(outcome(&study(after(10.0), 100.0), Contender::Ideal).finish, 120.0, 1e-6);
    assert_near(outcome(&study(after(90.0), 100.0), Contender::Ideal).finish, 150.0, 1e-6);
    let full = Study { full_queue: true, ..study(after(0.0), 100.0) };
    assert_near(outcome(&full, Contender::Ideal).finish, 60.0, 1e-6);
}

#[test]
fn the_best_split_of_two_separate_phases_follows_the_roots_of_their_costs() {
    let job = Job::new([Phase::new(40.0, 400.0, 0.0), Phase::new(40.0 / 3.0, 0.0, 100.0)]);
    let best = outcome(&study(job, 150.0), Contender::BestStatic);
    assert_near(best.static_cpu_share, 200.0 / 3.0, 2.0);
    assert_near(best.finish, 240.0, 0.5);
}

#[test]
fn vpa_holds_a_margin_over_the_90th_percentile() {
    let job = Job::new([Phase::new(19.0, 100.0, 0.0), Phase::new(1.0, 230.0, 0.0)]);
    let vpa = outcome(&study(job, 1.0), Contender::Vpa);
    assert_near(vpa.finish, 21.0, 0.11);
    assert_near(vpa.finish.map(|finish| vpa.tokens_paid / finish), 115.0, 1.0);
}

#[test]
fn requests_wait_for_a_thread_and_for_the_next_period() {
    let three_at_once = Service::new(vec![Request { at: 0.0, cost: [0.02, 0.0] }; 3], 2);
    let study = study(three_at_once, 25.0);
    let free = outcome(&study, Contender::Unlimited).latency.unwrap();
    assert_near(Some(free.p50), 0.02, 1e-6);
    assert_near(Some(free.p99), 0.04, 1e-6);
    // 25 ms at the start, 25 ms when the period ends at 50 ms, and the last 10 ms at 150 ms.
    assert_near(outcome(&study, Contender::Static).time(), 0.16, 1e-6);
}

#[test]
fn pods_on_one_gpu_share_it_and_pods_on_two_do_not() {
    let mut pair = study(Job::new([Phase::new(10.0, 10.0, 100.0)]), 400.0);
    pair.pods.push(pair.pods[0].clone());
    for contender in [Contender::Adaptive, Contender::Unlimited] {
        for (gpus, finish) in [(1, 20.0), (2, 10.0)] {
            let outcomes = Study { gpus, ..pair.clone() }.run(contender).unwrap();
            outcomes.iter().for_each(|outcome| assert_near(outcome.finish, finish, 0.4));
        }
    }
}

#[test]
fn weights_share_the_cpu_by_reservation_and_no_limits_share_it_evenly() {
    let mut pair = study(Job::new([Phase::new(10.0, 800.0, 0.0)]), 3.0);
    pair.pods.push((pair.pods[0].0.clone(), Terms::new("1".parse().unwrap())));
    for (contender, first) in [(Contender::Weights, 40.0 / 3.0), (Contender::Unlimited, 20.0)] {
        let outcomes = pair.run(contender).unwrap();
        assert_near(outcomes[0].finish, first, 1e-6);
        assert_near(outcomes[1].finish, 20.0, 1e-6);
    }
}

#[test]
fn a_pod_that_finishes_leaves_its_share_to_one_that_came_later() {
    let greedy = |seconds| {
        Tenant::new(Job::new([Phase::new(seconds, 200.0, 0.0)]), Terms::new("200".parse().unwrap()))
    };
    let mut host = Host::new(Machine::with_cores(2.0));
    host.add(greedy(10.0)).unwrap();
    let mut finishes = Vec::new();
    for tick in 0..300 {
        if tick == 50 {
            host.add(greedy(10.0)).unwrap();
        }
        host.tick();
        finishes.extend(host.take_finished().into_iter().map(|(_, tenant)| tenant.finish()));
    }
    assert_eq!(finishes.len(), 2);
    finishes.into_iter().for_each(|finish| assert_near(finish, 15.0, 0.4));
}
