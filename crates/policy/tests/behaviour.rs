//! What each policy does for typical workloads, on the model of a node.

mod world;

use std::time::Duration;

use ration_policy::{
    Bounds, Ledger, Mode, Node, Percent, Pod, PolicyKind, Price, Prices, Reason, Sample, Terms,
    TokenRate, Tokens,
};
use ration_sim::{Host, Job, Machine, Phase, Tenant};
use world::{Gpu, World, terms};

const IDLE: [f64; 2] = [0.0, 0.0];

#[track_caller]
fn assert_near(got: f64, expected: f64, tolerance: f64) {
    assert!((got - expected).abs() <= tolerance, "{got} is not within {tolerance} of {expected}");
}

fn fixed(tokens: f64, static_cpu_share: f64) -> Terms {
    Terms { policy: PolicyKind::Static, static_cpu_share, ..terms(tokens) }
}

fn full(tenant: Tenant) -> Tenant {
    tenant.with_full_queue(true)
}

/// The example in `docs/tokens.md`.
#[test]
fn one_tick_gives_the_limits_in_the_manual() {
    let mut node = Node::new(Percent(800.0), Prices::default());
    let mut pods = [Pod::new(terms(200.0), &node).unwrap()];
    pods[0].add_gpu(0, None);
    pods[0].set_ledger(Ledger { queue: Tokens(30.0), ..Ledger::default() });
    for (lane, used) in [6, 8].into_iter().enumerate() {
        let used = Duration::from_millis(10 * used);
        pods[0].record(lane, Sample { used, throttled: None });
    }
    node.tick(Duration::from_millis(100), &mut pods);
    assert_near(pods[0].ledger().queue.0, 20.0, 1e-9);
    assert_near(pods[0].cpu().limit().0, 83.8, 0.05);
    assert_near(pods[0].gpus()[0].limit().0, 72.1, 0.05);
}

#[test]
fn an_idle_pod_pays_nothing_and_its_limits_open() {
    let mut world = World::new(800.0).with(terms(300.0), Gpu::Metered);
    world.hold(5.0, &[IDLE]);
    assert_near(world.pod(0).ledger().paid.0, 0.0, 0.0);
    for (lane, capacity) in world.pod(0).lanes().iter().zip([800.0, 100.0]) {
        assert_near(lane.limit().0, capacity, 0.0);
        assert_eq!(lane.reason(), Reason::Open);
    }
    let writes = world.tenant(0).writes();
    world.hold(30.0, &[[50.0, 20.0]]);
    assert_eq!(world.tenant(0).writes(), writes);
}

#[test]
fn a_step_in_demand_with_tokens_saved_is_never_throttled() {
    for (offset, step) in [0.04, 0.4, 0.9].into_iter().flat_map(|at| [(at, 100.0), (at, 800.0)]) {
        let mut world = World::with_period_offset(800.0, offset)
            .with(terms(50.0), Gpu::Metered)
            .with(terms(50.0), Gpu::None)
            .with(fixed(700.0, 50.0), Gpu::None);
        world.hold(30.0, &[[10.0, 0.0], IDLE, IDLE]);
        let got = world.hold(0.5, &[[step, 100.0], IDLE, IDLE]);
        assert_near(got[0][0], step, 1e-6);
        assert_near(got[0][1], 100.0, 1e-6);
        assert_eq!(world.tenant(0).throttled_periods(), 0);
    }
}

#[test]
fn a_greedy_pod_with_no_gpu_holds_the_limit_that_its_income_buys() {
    let mut world = World::new(200.0).with(terms(25.0), Gpu::None);
    assert_near(world.hold(60.0, &[[100.0, 0.0]])[0][0], 25.0, 0.1);
    assert_eq!(world.tenant(0).writes(), 1);
}

#[test]
fn a_greedy_pod_gets_its_income_on_one_resource_or_two() {
    for (cpu, tokens, bank) in [(200.0, 25.0, 60), (6400.0, 25.0, 60), (800.0, 150.0, 0)] {
        for (demand, coupled) in [
            ([cpu, 0.0], true),
            ([0.0, 100.0], true),
            ([2.0, 100.0], true),
            ([100.0, 100.0], true),
            ([cpu, 100.0], false),
        ] {
            for gpu in [Gpu::Blind, Gpu::Metered] {
                let terms = Terms { bank: Duration::from_secs(bank), ..terms(tokens) };
                let mut world = World::new(cpu).with(terms, gpu);
                world.coupled[0] = coupled;
                world.hold(60.0, &[demand]);
                let (got, writes) =
                    (world.tenant(0).tokens_used() / 60.0, world.tenant(0).writes());
                // With no bank, what an idle resource is offered is lost.
                let least = if bank == 0 { 0.95 } else { 0.99 };
                assert!(
                    (least..1.005).contains(&(got / tokens)),
                    "{got} of {tokens} on {demand:?}"
                );
                assert!(bank == 0 || writes < 90, "{writes} writes on {demand:?}");
            }
        }
    }
}

#[test]
fn a_steady_pipeline_stays_balanced_even_if_its_gpu_reports_no_stall() {
    let pipeline = || Tenant::new(Job::new([Phase::new(40.0, 150.0, 60.0)]), terms(200.0));
    for tenant in [pipeline(), pipeline().with_blind_gpu()] {
        let mut host = Host::new(Machine::with_cores(8.0));
        let id = host.add(tenant).unwrap();
        let ideal = 40.0 * (150.0 + 3.0 * 60.0) / 200.0;
        while host.now() < 1.04 * ideal {
            host.tick();
        }
        assert!(host.tenant(id).finish().is_some());
    }
}

#[test]
fn light_and_uneven_use_saves_all_that_it_does_not_spend() {
    let mut world = World::new(800.0).with(terms(30.0), Gpu::None);
    for _ in 0..10 {
        world.hold(0.1, &[[20.0, 0.0]]);
        world.hold(0.9, &[IDLE]);
    }
    assert_near(world.hold(2.0, &[[100.0, 0.0]])[0][0], 100.0, 1e-6);
}

#[test]
fn raising_a_reservation_leaves_a_burst_alone_and_lifts_a_limit_at_once() {
    let mut world =
        World::new(800.0).with_tenant(terms(50.0), Gpu::None, full).with(terms(50.0), Gpu::None);
    world.hold(1.0, &[[400.0, 0.0]; 2]);
    (0..2).for_each(|pod| world.reserve(pod, 55.0));
    assert_near(world.limit(0, 0), 800.0, 0.0);
    assert_near(world.limit(1, 0), 55.0, 1e-6);
}

/// Makes a `change` to a pod that runs at 400% under each policy, and checks that its CPU limit covers
/// that, then and for the next second. Only `adaptive` spends savings, so the others get more income.
#[track_caller]
fn assert_no_cut(gpu: Gpu, change: impl Fn(&mut World)) {
    for policy in [PolicyKind::Adaptive, PolicyKind::Kuscale, PolicyKind::Static] {
        let tokens = if policy == PolicyKind::Adaptive { 50.0 } else { 450.0 };
        let terms = Terms { policy, static_cpu_share: 90.0, ..terms(tokens) };
        let mut world = World::new(800.0).with_tenant(terms, gpu, full);
        world.hold(if policy == PolicyKind::Adaptive { 1.0 } else { 60.0 }, &[[400.0, 0.0]]);
        let before = world.limit(0, 0);
        change(&mut world);
        for tick in 0..10 {
            let after = world.limit(0, 0);
            assert!(after >= 400.0, "{policy:?}: {before} became {after} by tick {tick}");
            world.hold(0.1, &[[400.0, 0.0]]);
        }
    }
}

#[test]
fn better_terms_do_not_cut_a_burst() {
    let improvements: [fn(&mut Terms); 3] =
        [|_| (), |terms| terms.bank *= 2, |terms| terms.cpu.ceiling = Some(Percent(1600.0))];
    for improve in improvements {
        assert_no_cut(Gpu::Metered, |world| {
            let mut terms = world.pod(0).terms().clone();
            terms.reservation = (1.2 * terms.reservation.get()).try_into().unwrap();
            improve(&mut terms);
            world.change(0, |pod| pod.set_terms(terms).unwrap());
        });
    }
}

#[test]
fn more_cores_or_lower_prices_do_not_cut_a_burst() {
    let cheaper = Prices::new(Price(0.5), Price(2.0)).unwrap();
    for (cores, prices) in [(16.0, Prices::default()), (8.0, cheaper)] {
        assert_no_cut(Gpu::Metered, |world| world.host.refit(cores, prices));
    }
}

#[test]
fn opening_a_gpu_does_not_cut_a_burst() {
    assert_no_cut(Gpu::None, |world| world.change(0, |pod| _ = pod.add_gpu(0, None)));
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

#[test]
fn a_pod_is_read_as_often_as_its_savings_require() {
    let reads = |tokens: f64, full_queue: bool, demand: f64| {
        let mut world = World::new(800.0)
            .with_tenant(terms(tokens), Gpu::None, |pod| pod.with_full_queue(full_queue));
        let is_read = |_: &u32| {
            world.hold(0.1, &[[demand, 0.0]]);
            world.pod(0).unread().is_zero()
        };
        (0..100).filter(is_read).count()
    };
    assert_eq!(reads(50.0, true, 0.0), 10);
    assert_eq!(reads(50.0, true, 100.0), 10);
    assert_eq!(reads(50.0, false, 100.0), 100);
}

#[test]
fn what_busy_neighbours_account_for_is_no_reason_to_read_an_idle_pod() {
    for tokens in [100.0, 200.0] {
        let mut world = World::new(200.0)
            .with_tenant(terms(2.0), Gpu::None, full)
            .with(terms(tokens), Gpu::None);
        world.hold(1.0, &[IDLE, [200.0, 0.0]]);
        let is_read = |_: &u32| {
            world.hold(0.1, &[IDLE, [200.0, 0.0]]);
            world.pod(0).unread().is_zero()
        };
        assert_eq!((0..100).filter(is_read).count(), 10);
    }
}

#[test]
fn time_in_which_a_pod_was_not_read_earns_the_income_of_that_time() {
    let mut world = World::new(800.0).with_tenant(terms(10.0), Gpu::None, full);
    world.hold(0.8, &[IDLE]);
    assert!(!world.pod(0).unread().is_zero());
    world.reserve(0, 500.0);
    world.hold(0.1, &[IDLE]);
    assert_near(world.pod(0).ledger().earned.0, 8.0 + 50.0, 1e-6);
    assert_near(world.pod(0).ledger().queue.0, 600.0 + 50.0, 1e-6);
}

#[test]
fn the_income_of_unread_time_can_be_stored_as_far_as_the_bank_has_room() {
    for (full_queue, saved) in [(false, 8.0), (true, 0.0)] {
        let cpu = Bounds { floor: Percent(1.0), ceiling: Some(Percent(10.0)) };
        let mut world =
            World::new(800.0).with_tenant(Terms { cpu, ..terms(10.0) }, Gpu::None, |pod| {
                pod.with_full_queue(full_queue)
            });
        // It is read at the first tick only.
        world.hold(0.9, &[IDLE]);
        let (read, stored) = (world.pod(0).ledger(), world.pod(0).ledger_with_unread_income());
        assert_near(stored.earned.0 - read.earned.0, 8.0, 1e-6);
        assert_near(stored.queue.0 - read.queue.0, saved, 1e-6);
    }
}

#[test]
fn a_smaller_bank_leaves_no_debt_for_use_that_the_old_income_paid_for() {
    let mut world = World::new(3200.0).with_tenant(terms(800.0), Gpu::None, full);
    world.hold(0.9, &[[800.0, 0.0]]);
    assert!(!world.pod(0).unread().is_zero());
    world.reserve(0, 10.0);
    world.hold(0.1, &[IDLE]);
    assert_near(world.pod(0).ledger().queue.0, 550.0, 50.0);
}

#[test]
fn a_neighbour_that_has_just_stopped_holds_nobody_back() {
    for (first, second) in [([160.0, 0.0], [120.0, 0.0]), ([0.0, 80.0], [0.0, 90.0])] {
        let mut world = World::new(200.0)
            .with_tenant(terms(150.0), Gpu::Metered, full)
            .with_tenant(terms(50.0), Gpu::Metered, full);
        world.hold(2.5, &[first, IDLE]);
        let got = world.hold(1.0, &[IDLE, second]);
        (0..2).for_each(|lane| assert_near(got[1][lane], second[lane], 1e-6));
    }
}

#[test]
fn unrelated_resources_recover_from_a_skewed_split() {
    let mut world = World::new(800.0).with(terms(200.0), Gpu::Metered);
    world.coupled[0] = false;
    world.hold(10.0, &[[8.0, 100.0]]);
    assert!(world.limit(0, 0) < 20.0);
    world.hold(5.0, &[[100.0, 100.0]]);
    assert!(world.limit(0, 0) > 35.0 && world.limit(0, 1) > 35.0);
}

#[test]
fn savings_and_threads_take_nothing_from_a_neighbours_share() {
    for weights in [None, Some([100.0, 100.0]), Some([200.0, 800.0]), Some([0.2, 100.0])] {
        let weigh = |pod: Tenant, at: usize| match weights {
            Some(weights) => pod.with_cpu_weight(weights[at]),
            None => pod,
        };
        let mut world = World::new(200.0)
            .with_tenant(terms(150.0), Gpu::None, |pod| weigh(pod, 0))
            .with_tenant(terms(50.0), Gpu::None, |pod| weigh(full(pod), 1));
        let alone = world.hold(1.0, &[IDLE, [800.0, 0.0]])[1][0];
        assert_near(alone, 200.0, if weights.is_some() { 5.0 } else { 1e-6 });
        let both = [[200.0, 0.0], [800.0, 0.0]];
        world.hold(0.4, &both);
        assert_near(world.hold(5.0, &both)[0][0], 150.0, 2.0);
        assert_eq!(world.pod(1).cpu().reason(), Reason::NodeShare);
    }
}

/// It cannot catch up while the other is throttled, so it gets half of what it wants.
#[test]
fn a_single_thread_that_the_kernel_starves_keeps_a_greedy_pod_to_its_share() {
    let mut world = World::new(200.0)
        .with_tenant(terms(150.0), Gpu::None, |pod| pod.with_cpu_weight(0.2))
        .with_tenant(terms(50.0), Gpu::None, |pod| full(pod).with_cpu_weight(100.0));
    let demands = [[100.0, 0.0], [800.0, 0.0]];
    world.hold(5.0, &demands);
    let got = world.hold(5.0, &demands);
    assert_near(got[0][0], 50.0, 3.0);
    assert_near(got[1][0], 100.0, 5.0);
}

#[test]
fn a_light_pod_keeps_open_limits_beside_a_greedy_one_that_gets_the_rest() {
    let mut world =
        World::new(200.0).with(terms(150.0), Gpu::None).with_tenant(terms(50.0), Gpu::None, full);
    let demands = [[20.0, 0.0], [800.0, 0.0]];
    world.hold(2.0, &demands);
    let got = world.hold(10.0, &demands);
    assert_near(got[0][0], 20.0, 1e-6);
    assert_near(got[1][0], 177.0, 3.0);
    assert_eq!(world.pod(0).cpu().reason(), Reason::Open);
}

#[test]
fn a_gpus_guarantee_is_what_the_income_buys_as_far_as_that_fits() {
    let mut world = World::new(800.0).with(terms(60.0), Gpu::Blind);
    world.hold(5.0, &[IDLE]);
    assert_near(world.limit(0, 1), 100.0, 0.0);
    assert_near(world.pod(0).gpus()[0].guaranteed().0, 20.0, 1e-6);
    world = world.with(terms(540.0), Gpu::Blind);
    world.hold(5.0, &[IDLE; 2]);
    assert_near(world.pod(0).gpus()[0].guaranteed().0, 10.0, 1e-6);
    assert_near(world.pod(1).gpus()[0].guaranteed().0, 90.0, 1e-6);
    world = world.with(fixed(300.0, 10.0), Gpu::Blind);
    world.hold(1.0, &[IDLE; 3]);
    assert_near(world.pod(2).gpus()[0].guaranteed().0, 90.0, 1e-6);
    assert_near(world.pod(1).gpus()[0].guaranteed().0, 9.0, 1e-6);
}

#[test]
fn pods_that_want_more_than_the_node_share_it_by_reservation_and_pay_for_what_they_get() {
    let mut world = World::new(200.0).with(terms(300.0), Gpu::None).with(terms(100.0), Gpu::None);
    world.hold(10.0, &[[200.0, 0.0]; 2]);
    assert_near(world.tenant(0).tokens_used() / 10.0, 150.0, 3.0);
    assert_near(world.tenant(1).tokens_used() / 10.0, 50.0, 2.0);
    assert_near(world.pod(0).ledger().paid.0 / 10.0, 150.0, 3.0);
}

#[test]
fn a_share_weight_replaces_the_reservation_on_a_gpu() {
    let mut world =
        World::new(200.0).with(fixed(900.0, 1.0), Gpu::None).with(fixed(400.0, 1.0), Gpu::None);
    world.change(0, |pod| _ = pod.add_gpu(0, Some(TokenRate(2.0))));
    world.change(1, |pod| _ = pod.add_gpu(0, Some(TokenRate(6.0))));
    assert_near(world.limit(0, 1), 25.0, 1e-6);
    assert_near(world.limit(1, 1), 75.0, 1e-6);
}

#[test]
fn floors_and_ceilings_hold_and_floors_shrink_to_fit_the_budget() {
    let bounded = Terms {
        cpu: Bounds { floor: Percent(20.0), ceiling: Some(Percent(70.0)) },
        ..terms(100.0)
    };
    let greedy_floors =
        Terms { cpu: Bounds { floor: Percent(97.0), ceiling: None }, ..terms(50.0) };
    let mut world = World::new(800.0).with(bounded, Gpu::None).with(greedy_floors, Gpu::Metered);
    world.change(0, |pod| pod.set_ledger(Ledger { queue: Tokens(-300.0), ..Ledger::default() }));
    world.hold(0.5, &[IDLE; 2]);
    assert_near(world.limit(0, 0), 20.0, 1e-6);
    let floors = world.pod(1).lanes().iter().map(|lane| (lane.price() * lane.floor()).0);
    assert_near(floors.sum(), 50.0, 1e-6);
    assert_near(world.pod(1).ledger().paid.0, 0.0, 0.0);
    world.hold(5.0, &[IDLE; 2]);
    world.hold(1.0, &[[400.0, 0.0], IDLE]);
    assert_near(world.limit(0, 0), 70.0, 1e-6);
    assert_eq!(world.pod(0).cpu().reason(), Reason::Ceiling);
}

#[test]
fn a_debt_is_repaid_through_lower_limits() {
    for terms in [terms(50.0), fixed(50.0, 50.0)] {
        let mut world = World::new(200.0).with(terms, Gpu::None);
        world
            .change(0, |pod| pod.set_ledger(Ledger { queue: Tokens(-200.0), ..Ledger::default() }));
        world.hold(1.0, &[[100.0, 0.0]]);
        assert_eq!(world.pod(0).cpu().reason(), Reason::Debt);
        world.hold(19.0, &[[100.0, 0.0]]);
        assert_near(world.tenant(0).tokens_used(), 50.0 * 20.0 - 200.0, 15.0);
        assert_near(world.limit(0, 0), 50.0, 5.0);
    }
}

#[test]
fn a_paused_pod_rests_by_its_long_run_use_with_a_quarter_for_each_resource() {
    let mut world = World::new(800.0).with(terms(200.0), Gpu::Metered);
    world.hold(10.0, &[[100.0, 0.0]]);
    world.change(0, |pod| pod.set_mode(Mode::Paused));
    world.hold(0.2, &[IDLE]);
    let writes = world.tenant(0).writes();
    world.hold(10.0, &[[0.0, 100.0]]);
    assert_near(world.limit(0, 0), 150.0, 1e-6);
    assert_near(world.limit(0, 1), 50.0 / 3.0, 1e-6);
    assert_eq!(world.tenant(0).writes(), writes);
}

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
