//! What a tick reads and writes.

use std::time::Duration;

use ration_policy::{Percent, Tokens};

use super::world::{GPU, NO_LIMIT, OWN_WEIGHT, World, add, change, gpu, reserve, spec};
use crate::engine::Input;
use crate::model::{
    Asker, Bandwidth, Change, Command, GpuSource, NewPod, Notice, Removal, Spec, Writes,
};

fn quota(percent: u64) -> Bandwidth {
    Bandwidth { quota_us: Some(1000 * percent), ..NO_LIMIT }
}

fn with_files(name: &str, tokens: f64) -> Command {
    let gpu = Some(GpuSource::Files { gpu: GPU.into(), dir: name.into(), owner: None });
    add(Spec { gpu, ..spec(name, tokens) })
}

fn with_pods(names: &[&str], tokens: f64) -> World {
    let mut world = World::new("", names);
    names.iter().for_each(|name| _ = world.ask(add(spec(name, tokens))).unwrap());
    world
}

impl World {
    fn writes(&self, name: &str) -> Writes {
        self.pod(name).unwrap().steering.unwrap().writes
    }

    fn queue(&self, name: &str) -> Tokens {
        self.pod(name).unwrap().ledger.queue
    }
}

#[test]
fn a_greedy_pod_gets_its_tokens_and_a_saver_the_whole_host() {
    let mut world = with_pods(&["greedy", "saver"], 50.0);
    world.group("greedy").demand[0] = Percent(400.0);
    world.run(60.0);
    let used = world.group("greedy").used[0].as_secs_f64();
    assert!((29.7..30.2).contains(&used), "{used}");
    assert_eq!(world.group("saver").limit, quota(1000), "a quarter above the host's 8 cores");
}

#[test]
fn an_idle_pod_is_read_once_a_second_unless_someone_follows_it() {
    let mut world = with_pods(&["a"], 50.0);
    world.run(10.0);
    let before = world.group("a").reads;
    world.run(10.0);
    assert_eq!(world.group("a").reads - before, 10);
    for _ in 0..10 {
        world.tell(Notice::Watched("a".into()));
        world.tick();
    }
    assert_eq!(world.group("a").reads - before, 20);
}

#[test]
fn an_outside_change_is_undone_and_counted_but_not_on_a_paused_pod() {
    let mut world = with_pods(&["a"], 40.0);
    world.run(10.0);
    let limit = std::mem::replace(&mut world.group("a").limit, quota(5));
    world.run(2.0);
    assert_eq!((world.group("a").limit, world.writes("a").repairs), (limit, 1));
    world.ask(change("a", Change::Pause(true))).unwrap();
    assert_eq!(std::mem::replace(&mut world.group("a").limit, quota(77)), quota(40));
    world.run(10.0);
    assert_eq!((world.group("a").limit, world.writes("a").repairs), (quota(77), 1));
}

#[test]
fn a_frozen_agent_bills_what_was_used_saves_nothing_and_takes_over_from_its_guard() {
    let mut world = with_pods(&["busy", "idle"], 50.0);
    world.run(20.0);
    for name in ["busy", "idle"] {
        world.tell(Notice::Watched(name.into()));
    }
    world.tick();
    let before = [world.queue("busy"), world.queue("idle")];
    world.group("busy").demand[0] = Percent(150.0);
    world.pass(Duration::from_secs(1));
    world.guard();
    assert_eq!((world.group("idle").limit, world.group("idle").weight), (quota(50), OWN_WEIGHT));
    world.pass(Duration::from_millis(3900));
    world.tick();
    let lost = [before[0] - world.queue("busy"), before[1] - world.queue("idle")];
    assert!((lost[0].0 - 100.0).abs() < 1e-6 && lost[1].0.abs() < 1e-6, "{lost:?}");
    assert_eq!((world.group("idle").limit, world.group("idle").weight), (quota(1000), 512));
    assert_eq!(world.writes("idle").repairs, 0);
}

#[test]
fn a_stop_leaves_resting_limits_own_weights_and_nothing_for_the_guard() {
    let mut world = with_pods(&["a"], 40.0);
    world.make("b", NO_LIMIT);
    world.ask(with_files("b", 120.0)).unwrap();
    world.run(10.0);
    let unanswered = world.send(reserve("a", 10.0));
    world.stop();
    let left = ["a", "b"].map(|name| (world.group(name).limit, world.group(name).weight));
    assert_eq!(left, [(quota(40), OWN_WEIGHT), (quota(60), OWN_WEIGHT)]);
    assert!((world.group("b").gpu_limit.0 - 20.0).abs() < 1e-6 && world.plan.is_empty());
    assert!(!world.answers.contains_key(&unanswered) && world.disk.pods[0].spec.reserved.is_none());
}

#[test]
fn weights_follow_tokens_among_neighbours_and_an_outside_one_becomes_the_pods_own() {
    let mut world = with_pods(&["a"], 50.0);
    assert_eq!(world.group("a").weight, OWN_WEIGHT, "alone, it weighs no less than it did");
    world.make("b", NO_LIMIT);
    world.ask(add(spec("b", 150.0))).unwrap();
    assert_eq!([world.group("a").weight, world.group("b").weight], [512, 1536]);
    world.group("a").weight = 9;
    world.ask(reserve("a", 100.0)).unwrap();
    assert_eq!(world.group("a").weight, 1024);
    world.ask(Command::Remove(Removal::Named("b".into(), Asker::root()))).unwrap();
    assert_eq!([world.group("a").weight, world.group("b").weight], [1024, OWN_WEIGHT]);
    world.ask(change("a", Change::Pause(true))).unwrap();
    assert_eq!(world.group("a").weight, 9);
}

#[test]
fn while_a_weight_is_refused_no_decision_relies_on_weights() {
    // Without weights, a greedy pod must leave room for one that seems idle.
    let limits = |neighbour: &str, refuses: bool| {
        let mut world = World::new("interval = '2s'", &["greedy", neighbour]);
        world.group(neighbour).refuses_weights = refuses;
        world.group("greedy").demand[0] = Percent(800.0);
        let greedy = NewPod { full_queue: true, ..spec("greedy", 400.0).into() };
        world.ask(Command::Add(greedy.into())).unwrap();
        world.ask(add(spec(neighbour, 400.0))).unwrap();
        world.run(20.0);
        world.group("greedy").limit
    };
    let under_another_parent = limits("apart/idle", false);
    assert_ne!(limits("idle", false), under_another_parent);
    assert_eq!(limits("idle", true), under_another_parent);
}

#[test]
fn a_fault_rests_its_pod_alone_and_is_reported_once_it_has_lasted() {
    let mut world = with_pods(&["well"], 60.0);
    world.make("sick", NO_LIMIT);
    world.ask(with_files("sick", 60.0)).unwrap();
    world.run(10.0);
    let problems = |world: &World| world.pod("sick").unwrap().problems.len();
    world.group("sick").gpu_is_garbled = true;
    world.run(0.3);
    assert_eq!((problems(&world), world.warnings.len()), (0, 0));
    world.run(5.0);
    assert_eq!(
        (problems(&world), world.warnings.clone()),
        (1, vec!["the counter is garbled".into()])
    );
    assert_eq!([world.group("sick").limit, world.group("well").limit], [quota(30), quota(1000)]);
    world.group("sick").gpu_is_garbled = false;
    world.run(1.0);
    assert!(problems(&world) == 0 && world.limit("sick") > 100.0);
}

#[test]
fn a_failed_write_is_counted_and_tried_again() {
    let mut world = with_pods(&["a"], 40.0);
    world.group("a").is_locked = true;
    world.run(10.0);
    assert!(world.writes("a").failed > 50 && world.warnings == ["the cgroup is locked"]);
    world.group("a").is_locked = false;
    world.tick();
    assert!(world.limit("a") > 100.0 && world.pod("a").unwrap().problems.is_empty());
}

#[test]
fn a_gpu_backend_that_does_not_open_at_first_is_tried_again() {
    let mut world = World::new("", &["a"]);
    world.ask(with_files("a", 60.0)).unwrap();
    world.kill();
    world.group("a").gpu_is_garbled = true;
    world.start();
    world.run(3.0);
    assert!(!world.pod("a").unwrap().problems.is_empty());
    world.group("a").gpu_is_garbled = false;
    world.run(3.0);
    assert!(world.pod("a").unwrap().problems.is_empty());
}

#[test]
fn use_of_a_gpu_that_appears_later_is_billed_and_soon_on_record() {
    let mut world = with_pods(&["a"], 100.0);
    world.run(4.3);
    world.gpus.push(gpu());
    world.run(0.8);
    assert_eq!(world.disk.pods[0].account.usage.len(), 2);
    world.group("a").demand[1] = Percent(20.0);
    world.run(10.0);
    let used = world.pod("a").unwrap().ledger.used;
    assert!((used.0 - 600.0).abs() < 1e-6, "{used}");
}

#[test]
fn new_prices_take_effect_at_once() {
    let mut world = with_pods(&["a"], 100.0);
    world.ask(change("a", Change::Pause(true))).unwrap();
    world.feed(Input::Reload(
        toml::from_str::<crate::Config>("prices.cpu = 4").unwrap().into(),
        8.0,
    ));
    assert_eq!(world.group("a").limit, quota(25));
}
