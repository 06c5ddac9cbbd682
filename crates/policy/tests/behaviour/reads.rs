//! When a pod is read, and what it earns while it is not.

use ration_policy::{Bounds, Percent, Terms};

use crate::world::{Gpu, World, terms};
use crate::{IDLE, assert_near, full};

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
