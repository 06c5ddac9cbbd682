//! The limits of a pod by itself.

use std::time::Duration;

use ration_policy::{
    Bounds, Ledger, Mode, Node, Percent, Pod, PolicyKind, Price, Prices, Reason, Sample, Terms,
    Tokens,
};
use ration_sim::{Host, Job, Machine, Phase, Tenant};

use crate::world::{Gpu, World, terms};
use crate::{IDLE, assert_near, fixed, full};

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
fn unrelated_resources_recover_from_a_skewed_split() {
    let mut world = World::new(800.0).with(terms(200.0), Gpu::Metered);
    world.coupled[0] = false;
    assert!(world.hold(10.0, &[[8.0, 100.0]])[0][1] > 60.0);
    world.hold(5.0, &[[100.0, 100.0]]);
    assert!(world.limit(0, 0) > 35.0 && world.limit(0, 1) > 35.0);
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
    assert_near(world.pod(0).cpu().floor().0, 20.0, 1e-6);
    assert_near(world.limit(0, 0), 50.0, 1e-6);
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
