//! Reservations that a TokenPlan sets.

use ration_policy::Reservation;

use super::commands::on_kubernetes;
use super::world::{World, add, change, reserve};
use crate::model::{Change, Command, ErrorKind, Figure, Planned};

fn plan(uid: &str, [from_revision, revision]: [u64; 2], tokens: Option<f64>) -> Command {
    let figure = tokens.map(|tokens| Figure {
        tokens: Reservation::try_from(tokens).unwrap(),
        plan: "team".into(),
        plan_uid: "uid-team".into(),
    });
    change("a", Change::Plan { uid: uid.into(), from_revision, to: Planned { figure, revision } })
}

fn world() -> World {
    let mut world = World::new("node.cores = 1", &["a"]);
    world.ask(add(on_kubernetes("a", 30.0))).unwrap();
    world
}

fn held(world: &World) -> String {
    let spec = world.pod("a").unwrap().spec;
    format!("{} at {}", spec.income(), spec.planned.revision)
}

#[test]
fn a_plans_figure_outlasts_the_agent_and_the_boot_until_it_is_taken_back() {
    let mut world = world();
    world.ask(plan("uid-a", [0, 1], Some(60.0))).unwrap();
    world.restart();
    assert_eq!(held(&world), "60 at 1");
    world.kill();
    world.disk.reboot(world.now);
    world.start();
    world.ask(add(on_kubernetes("a", 30.0))).unwrap();
    assert_eq!(held(&world), "60 at 1");
    world.ask(plan("uid-a", [1, 5], None)).unwrap();
    assert_eq!(held(&world), "30 at 5");
}

#[test]
fn a_word_that_comes_late_or_for_another_pod_or_past_the_node_changes_nothing() {
    let mut world = world();
    world.ask(plan("uid-a", [0, 2], Some(40.0))).unwrap();
    for (uid, revisions) in [("uid-a", [0, 3]), ("uid-a", [2, 2]), ("uid-earlier", [2, 3])] {
        let refusal = world.ask(plan(uid, revisions, Some(90.0))).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Conflict);
    }
    let refusal = world.ask(plan("uid-a", [2, 3], Some(101.0))).unwrap_err();
    assert_eq!((refusal.kind(), held(&world)), (ErrorKind::Exhausted, "40 at 2".into()));
}

#[test]
fn an_operator_wins_and_no_old_figure_comes_back_after_a_reset() {
    let mut world = world();
    world.ask(plan("uid-a", [0, 1], Some(90.0))).unwrap();
    world.ask(reserve("a", 20.0)).unwrap();
    assert!(world.refusal(plan("uid-a", [2, 3], Some(50.0))).contains("not as the plan saw it"));
    assert_eq!(held(&world), "20 at 2");
    world.ask(change("a", Change::Reserve { reservation: None, force: false })).unwrap();
    assert_eq!(held(&world), "30 at 3");
}
