//! Accounts and the ledger's entries, across crashes.

use ration_policy::Percent;

use super::world::{World, add, spec};
use crate::model::{Asker, Command, Member, NewPod, Removal, Spec, Wishes};

const SETTINGS: &str = "[accounts.lab]\ntokens = 100\nusers = ['0']";

fn member(name: &str) -> Spec {
    let member = Member { account: "lab".to_owned(), named_tokens: false };
    Spec { member: Some(member), ..spec(name, 100.0) }
}

#[test]
fn an_account_gains_nothing_from_more_jobs_or_from_crashes() {
    let names = ["a", "b", "c", "d"];
    let mut world = World::new(SETTINGS, &names);
    let start = world.now;
    for name in names {
        world.group(name).demand[0] = Percent(200.0);
        world.ask(add(member(name))).unwrap();
        world.run(10.0);
        world.kill();
        world.guard();
        world.pass(std::time::Duration::from_secs(3));
        world.start();
    }
    world.run(10.0);
    let used: f64 = world.groups.values().map(|group| group.used[0].as_secs_f64()).sum();
    let counted = names.map(|name| {
        world.pod(name).unwrap().steering.unwrap().resources[0].0.used.sum().as_secs_f64()
    });
    assert!((counted.iter().sum::<f64>() - used).abs() < 0.5, "{counted:?} of {used}");
    let cores = used / (world.now - start).as_secs_f64();
    assert!((0.95..1.03).contains(&cores), "{cores}");
}

#[test]
fn commands_wait_in_the_order_of_their_start_whichever_asks_first() {
    let mut world = World::new("node.cores = 1", &["holder", "early", "late"]);
    let ask = |world: &mut World, name: &str, since: u32| {
        let wishes = Wishes {
            since: since.into(),
            runner: Some(100 - since),
            waits: true,
            ..Wishes::default()
        };
        world.ask(Command::Add(NewPod { wishes, ..spec(name, 60.0).into() }.into())).is_ok()
    };
    assert!(
        ask(&mut world, "holder", 1) && !ask(&mut world, "late", 3) && !ask(&mut world, "early", 2)
    );
    world.kill();
    world.start();
    world.ask(Command::Remove(Removal::All)).unwrap();
    assert!(!ask(&mut world, "late", 3) && !ask(&mut world, "early", 2));
    world.run(1.0);
    assert!(!ask(&mut world, "late", 3) && ask(&mut world, "early", 2));
}

#[test]
fn a_job_is_in_the_ledger_before_the_state_forgets_it() {
    for effects in 0..30 {
        let mut world = World::new(SETTINGS, &["a"]);
        world.group("a").demand[0] = Percent(50.0);
        world.ask(add(member("a"))).unwrap();
        world.run(10.0);
        world.fuse = Some(effects);
        world.send(Command::Remove(Removal::Named("a".to_owned(), Asker::root())));
        world.settle();
        world.kill();
        world.start();
        world.run(1.0);
        let end = world.ledger.iter().find(|entry| entry.has_ended);
        assert_eq!(end.is_some(), world.pod("a").is_none(), "after {effects} effects");
        let paid = end.map(|entry| entry.record.account.ledger.paid.0);
        assert!(paid.is_none_or(|paid| (490.0..560.0).contains(&paid)), "{paid:?}");
    }
}
