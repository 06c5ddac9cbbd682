//! How pods share a node.

use ration_policy::{Reason, TokenRate};
use ration_sim::Tenant;

use crate::world::{Gpu, World, terms};
use crate::{IDLE, assert_near, fixed, full};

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
