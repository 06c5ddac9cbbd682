//! A node that cannot store, steer or free a pod says so, for as long as that lasts.

use ration_policy::Percent;

use super::world::{GPU, StoreFault, World, add, reserve, spec};
use crate::model::{Command, GpuSource, Notice, Problem, Removal, Spec};

fn with_web() -> World {
    let mut world = World::new("", &["web"]);
    world.ask(add(spec("web", 50.0))).unwrap();
    world
}

#[test]
fn a_full_disk_shows_on_a_busy_node_and_on_an_idle_one() {
    for mut world in [with_web(), World::new("", &[])] {
        world.faults = [Some(StoreFault::Lost); 3].into();
        world.tell(Notice::StateInDoubt);
        world.run(4.5);
        assert!(world.problems().starts_with("the disk is full"), "{}", world.problems());
        world.run(5.0);
        assert_eq!(world.problems(), "");
    }
}

#[test]
fn a_disk_that_hangs_shows() {
    let mut world = with_web();
    world.send(reserve("web", 60.0));
    (0..90).for_each(|_| world.tick());
    assert_eq!(world.problems(), "");
    (0..40).for_each(|_| world.tick());
    assert!(world.problems().contains("has not answered"));
    world.run(0.5);
    assert_eq!(world.problems(), "");
}

#[test]
fn a_limit_that_cannot_be_written_or_given_back_shows_on_the_node_and_on_the_pod() {
    let mut world = with_web();
    world.group("web").is_locked = true;
    world.run(2.0);
    assert_eq!(world.problems(), "cannot steer pod \"web\": the cgroup is locked");
    world.ask(Command::Remove(Removal::All)).unwrap();
    assert_eq!(world.problems(), "cannot free pod \"web\" yet: the cgroup is locked");
    assert_eq!(world.pod("web").unwrap().problems[0].to_string(), "the cgroup is locked");
    world.group("web").is_locked = false;
    world.run(2.5);
    assert_eq!(world.problems(), "");
}

#[test]
fn a_users_own_garbled_file_or_debt_leaves_the_node_ready() {
    for owner in [Some(1000), None] {
        let mut world = World::new("", &["web"]);
        let gpu = Some(GpuSource::Files { gpu: GPU.into(), dir: "web".into(), owner });
        world.ask(add(Spec { gpu, ..spec("web", 50.0) })).unwrap();
        world.group("web").gpu_is_garbled = true;
        world.run(2.0);
        assert_eq!(world.problems().is_empty(), owner.is_some());
    }
    let mut world = with_web();
    world.gpus = vec![super::world::gpu()];
    world.group("web").demand[1] = Percent::WHOLE;
    world.run(60.0);
    let pod = world.pod("web").unwrap();
    assert_eq!(
        (pod.problems, pod.ledger.queue.0, &*world.problems()),
        (vec![Problem::Debt], -3000.0, "")
    );
}
