//! Adding, changing and removing pods, and what survives the agent.

use std::collections::BTreeSet;
use std::time::Duration;

use ration_policy::{Mode, Percent, TokenRate, Tokens};

use super::world::StoreFault::{Lost, Unsynced};
use super::world::{GPU, NO_LIMIT, OWN_WEIGHT, World, add, cgroup, change, gpu, reserve, spec};
use crate::engine::Input;
use crate::model::{
    Asker, Bandwidth, Change, Command, Created, ErrorKind, GpuSource, KubernetesPod, NewPod,
    NodeFacts, Notice, Origin, Remains, Removal, ShimSource, Spec,
};

const OWN: Bandwidth = Bandwidth { quota_us: Some(70_000), period_us: 50_000, burst_us: 2000 };

fn remove(name: &str) -> Command {
    Command::Remove(Removal::Named(name.into(), Asker::root()))
}

pub(super) fn on_kubernetes(name: &str, tokens: f64) -> Spec {
    let pod = KubernetesPod { uid: format!("uid-{name}"), ..KubernetesPod::default() };
    Spec { origin: Origin::Kubernetes(pod), ..spec(name, tokens) }
}

impl World {
    pub(super) fn refusal(&mut self, command: Command) -> String {
        self.ask(command).unwrap_err().to_string()
    }

    fn revise(&mut self, name: &str, edit: impl FnOnce(&mut KubernetesPod)) -> Command {
        let spec = self.pod(name).unwrap().spec;
        let mut pod = spec.kubernetes().unwrap().clone();
        edit(&mut pod);
        change(name, Change::Revise(spec.terms.clone(), pod))
    }

    fn mode(&self, name: &str) -> Option<Mode> {
        Some(self.pod(name)?.steering?.mode)
    }

    pub(super) fn restart(&mut self) {
        self.kill();
        self.start();
    }
}

#[test]
fn a_change_takes_effect_and_is_answered_only_once_it_is_stored() {
    let mut world = World::new("", &["a"]);
    world.group("a").demand[0] = Percent(400.0);
    world.ask(add(spec("a", 30.0))).unwrap();
    let tickets = [world.send(reserve("a", 60.0)), world.send(reserve("a", 90.0))];
    let reads = world.group("a").reads;
    (0..10).for_each(|_| world.tick());
    assert_eq!(world.group("a").reads, reads + 10, "ticks go on while the disk hangs");
    assert_eq!(world.pod("a").unwrap().spec.income().rate(), TokenRate(30.0));
    assert!(tickets.iter().all(|ticket| !world.answers.contains_key(ticket)));
    world.settle();
    let answered =
        tickets.map(|ticket| world.answers[&ticket].as_ref().unwrap().pods[0].spec.income().rate());
    assert_eq!(answered, [60.0, 90.0].map(TokenRate));
}

#[test]
fn a_refused_change_is_not_in_the_file_even_if_it_got_there() {
    for fault in [Lost, Unsynced] {
        let mut world = World::new("", &["a", "b"]);
        for command in [add(spec("a", 30.0)), add(spec("b", 30.0)), reserve("a", 60.0), remove("a")]
        {
            let before = world.disk.pods.iter().map(|pod| pod.spec.clone()).collect::<Vec<_>>();
            world.faults.extend([Some(fault); 2]);
            assert_eq!(world.refusal(command.clone()), "the disk is full");
            world.restart();
            let pods = world.engine.as_ref().unwrap().snapshot().pods;
            assert_eq!(
                pods.into_iter().map(|pod| pod.spec).collect::<Vec<_>>(),
                before,
                "{command:?}"
            );
            world.ask(command).unwrap();
        }
    }
}

#[test]
fn an_idle_node_stores_nothing_unless_a_store_has_failed() {
    let mut world = World::new("", &["a"]);
    let stores = world.stores;
    world.run(10.0);
    assert_eq!(world.stores, stores);
    world.faults.extend([Some(Unsynced), Some(Lost)]);
    world.refusal(add(spec("a", 30.0)));
    assert_eq!(world.disk.pods.len(), 1);
    world.run(3.0);
    assert!(world.disk.pods.is_empty());
}

#[test]
fn the_off_switch_needs_no_disk_and_a_failing_one_is_logged_once() {
    let mut world = World::new("", &["a"]);
    world.ask(add(spec("a", 30.0))).unwrap();
    world.faults.extend([Some(Lost); 20]);
    world.run(10.0);
    let answer = world.ask(Command::Remove(Removal::All)).unwrap();
    assert_eq!((answer.pods.len(), answer.warnings), (1, vec!["the disk is full".to_owned()]));
    assert_eq!((world.group("a").limit, world.warnings.len()), (NO_LIMIT, 1));
}

#[test]
fn a_resume_that_the_annotation_refuses_leaves_the_operators_pause() {
    let mut world = World::new("", &["a"]);
    world.ask(add(on_kubernetes("a", 30.0))).unwrap();
    world.ask(change("a", Change::Pause(true))).unwrap();
    let annotate = world.revise("a", |pod| pod.paused = true);
    world.ask(annotate).unwrap();
    assert!(
        world.refusal(change("a", Change::Pause(false))).contains("ration.dev/pause annotation")
    );
    let undo = world.revise("a", |pod| pod.paused = false);
    world.ask(undo).unwrap();
    assert_eq!(world.mode("a"), Some(Mode::Paused));
    world.ask(change("a", Change::Pause(false))).unwrap();
    assert_eq!(world.mode("a"), Some(Mode::Steered));
}

#[test]
fn tokens_must_fit_the_node_unless_forced_or_lowered() {
    let mut world = World::new("node.cores = 1", &["a", "b"]);
    world.ask(add(spec("a", 70.0))).unwrap();
    assert!(
        world
            .refusal(add(spec("b", 31.0)))
            .starts_with("31 tokens do not fit: 30 of this node's 100")
    );
    assert_eq!(world.group("b").limit, NO_LIMIT);
    world.ask(Command::Add(NewPod { force: true, ..spec("b", 90.0).into() }.into())).unwrap();
    world.ask(reserve("b", 80.0)).unwrap();
    assert_eq!(world.ask(reserve("b", 81.0)).unwrap_err().kind(), ErrorKind::Exhausted);
    world.tell(Notice::Gpus(vec![gpu()]));
    world.ask(reserve("b", 330.0)).unwrap();
}

#[test]
fn a_pod_may_share_no_name_cgroup_or_gpu_limit_and_must_afford_its_gpu() {
    let mut world = World::new("", &["a/x", "b"]);
    let files =
        |dir: &str| Some(GpuSource::Files { gpu: GPU.into(), dir: dir.into(), owner: None });
    world.ask(add(Spec { cgroup: cgroup("a/x"), gpu: files("/g"), ..spec("one", 30.0) })).unwrap();
    for (name, dir, gpu, refusal) in [
        ("one", "b", None, "already a pod named"),
        ("two", "a/x", None, "is already managed, as pod"),
        ("two", "a/x/y", None, "is nested in"),
        ("two", "a", None, "contains the cgroup"),
        ("two", "b", files("/g"), "those GPU files"),
        (
            "two",
            "b",
            files("/sys/kernel/gpu/IDs/1"),
            "below 10%, so the pod needs more than 30 tokens",
        ),
    ] {
        let refused = world.refusal(add(Spec { cgroup: cgroup(dir), gpu, ..spec(name, 30.0) }));
        assert!(refused.contains(refusal), "{refused}");
    }
}

#[test]
fn gpus_that_nvidias_plugin_sells_add_no_tokens_even_while_the_api_server_is_away() {
    let mut world = World::new("kubernetes.enabled = true", &[]);
    let tokens = |world: &World| world.engine.as_ref().unwrap().snapshot().tokens;
    world.gpus = vec![gpu()];
    let facts = NodeFacts { allocatable_cores: Some(2.0), gpus_sold_elsewhere: false };
    world.run(0.5);
    world.tell(Notice::Node(Some(facts), false));
    assert_eq!(tokens(&world), TokenRate(500.0));
    world.tell(Notice::Node(None, true));
    assert_eq!(tokens(&world), TokenRate(200.0));
    world.tell(Notice::Node(Some(NodeFacts { gpus_sold_elsewhere: true, ..facts }), false));
    world.run(3.0);
    world.restart();
    assert_eq!(tokens(&world), TokenRate(200.0));
}

#[test]
fn a_pod_that_cannot_be_opened_waits_and_one_that_cannot_be_freed_stays_on_record() {
    let mut world = World::new("", &["b"]);
    world.make("a", OWN);
    for name in ["a", "b"] {
        world.ask(add(spec(name, 30.0))).unwrap();
    }
    world.group("a").is_locked = true;
    world.restart();
    assert_eq!([world.mode("a"), world.mode("b")], [None, Some(Mode::Steered)]);
    let problems = |world: &World| world.engine.as_ref().unwrap().snapshot().problems;
    assert_eq!(problems(&world), ["cannot take up pod \"a\" yet: the cgroup is locked"]);
    assert_eq!(world.ask(remove("a")).unwrap().not_yet_freed, ["a"]);
    world.restart();
    assert_eq!(problems(&world), ["cannot free pod \"a\" yet: the cgroup is locked"]);
    world.group("a").is_locked = false;
    world.run(3.0);
    assert!(world.pod("a").is_none() && problems(&world).is_empty());
    assert_eq!((world.group("a").limit, world.group("a").weight), (OWN, OWN_WEIGHT));
}

#[test]
fn a_unit_keeps_its_savings_and_gets_each_new_cgroups_own_limit_back() {
    let mut world = World::new("", &["web"]);
    world.ask(add(Spec { origin: Origin::Unit("web".into()), ..spec("web", 30.0) })).unwrap();
    world.run(5.0);
    world.groups.clear();
    world.run(5.0);
    assert!(world.mode("web").is_none() && world.ended.is_empty());
    world.make("web", OWN);
    world.faults.extend([Some(Lost); 10]);
    world.run(1.0);
    assert_eq!(world.group("web").limit, OWN, "its own limit is not on disk yet");
    world.faults.clear();
    world.run(0.4);
    let queue = world.pod("web").unwrap().ledger.queue;
    assert!(world.group("web").limit != OWN && (145.0..165.0).contains(&queue.0), "{queue}");
    world.ask(remove("web")).unwrap();
    assert_eq!(world.group("web").limit, OWN);
}

#[test]
fn a_units_new_cgroup_is_left_alone_until_systemd_has_set_its_limit_and_put_a_process_in() {
    let mut world = World::new("", &["web"]);
    world.ask(add(Spec { origin: Origin::Unit("web".into()), ..spec("web", 30.0) })).unwrap();
    world.make("web", NO_LIMIT);
    world.group("web").remains = Remains::Nothing;
    world.run(2.0);
    assert_eq!((world.mode("web"), world.group("web").limit), (None, NO_LIMIT));
    (world.group("web").limit, world.group("web").remains) = (OWN, Remains::Processes);
    world.run(1.0);
    assert_eq!(world.mode("web"), Some(Mode::Steered));
    world.ask(remove("web")).unwrap();
    assert_eq!(world.group("web").limit, OWN);
}

#[test]
fn a_command_whose_runner_was_killed_keeps_its_budget_until_its_last_process_ends() {
    let mut world = World::new("", &["job"]);
    let created = Created { cgroup: cgroup("job"), origin: cgroup(""), vacated: false, runner: 7 };
    world.ask(add(Spec { origin: Origin::Run(created), ..spec("job", 30.0) })).unwrap();
    for remains in [Remains::Runner, Remains::Processes] {
        world.group("job").remains = remains;
        world.run(30.0);
        assert_eq!(world.mode("job"), Some(Mode::Steered));
    }
    world.group("job").remains = Remains::Nothing;
    world.run(6.0);
    assert!(world.pod("job").is_none() && world.disk.pods.is_empty() && world.ended.len() == 1);
}

#[test]
fn what_a_restarted_unit_has_spent_is_billed_across_a_crash() {
    let mut world = World::new("", &["web"]);
    let spec = Spec { origin: Origin::Unit("web".into()), ..spec("web", 10.0) };
    world.ask(Command::Add(NewPod { full_queue: true, ..spec.into() }.into())).unwrap();
    world.run(0.1);
    world.make("web", NO_LIMIT);
    world.run(0.5);
    world.group("web").demand[0] = Percent(400.0);
    world.run(1.0);
    world.restart();
    let queue = world.pod("web").unwrap().ledger.queue;
    assert!((205.0..=216.0).contains(&queue.0), "{queue}");
}

#[test]
fn what_was_used_between_the_last_tick_and_a_store_is_billed_after_a_restart() {
    for end in [World::kill, World::stop] {
        let mut world = World::new("interval = '10s'", &["web"]);
        let new = NewPod { full_queue: true, ..spec("web", 100.0).into() };
        world.ask(Command::Add(new.into())).unwrap();
        world.run(10.0);
        world.group("web").demand[0] = Percent(300.0);
        world.pass(Duration::from_secs(8));
        world.ask(Command::Checkpoint).unwrap();
        end(&mut world);
        world.start();
        // A bank of 6,000, and 8 s of earning 100 and spending 300.
        let queue = world.pod("web").unwrap().ledger.queue;
        assert!((queue.0 - 4400.0).abs() < 1.0, "{queue}");
    }
}

#[test]
fn a_pod_that_vanishes_between_two_reads_has_earned_for_all_of_its_life() {
    for life in [5.0, 5.3, 5.6] {
        let mut world = World::new("", &["web"]);
        world.ask(add(spec("web", 100.0))).unwrap();
        world.run(life);
        world.groups.clear();
        world.run(1.5);
        let (earned, age) = (world.ended[0].ledger.earned.0, world.ended[0].age.as_secs_f64());
        assert!((life - 0.01..life + 1.1).contains(&(earned / 100.0)), "{earned} in {life} s");
        assert!((earned / 100.0 - age).abs() < 0.11, "{earned} at an age of {age} s");
    }
}

#[test]
fn a_cgroup_that_is_made_anew_ends_its_pod_and_is_left_alone() {
    let mut world = World::new("", &["a", "b"]);
    for name in ["a", "b"] {
        world.ask(add(spec(name, 30.0))).unwrap();
    }
    world.make("a", OWN);
    world.run(1.5);
    assert_eq!(world.ended.iter().map(|pod| &pod.spec.name).collect::<Vec<_>>(), ["a"]);
    world.kill();
    world.make("b", OWN);
    world.start();
    assert!(world.disk.pods.is_empty() && world.warnings.is_empty());
    assert_eq!([world.group("a").limit, world.group("b").limit], [OWN; 2]);
}

#[test]
fn an_operators_word_on_a_kubernetes_pod_outlives_a_reboot_and_ends_with_the_pod() {
    let mut world = World::new("", &["a", "b"]);
    for name in ["a", "b"] {
        world.ask(add(on_kubernetes(name, 30.0))).unwrap();
    }
    world.ask(reserve("a", 10.0)).unwrap();
    world.ask(remove("b")).unwrap();
    world.kill();
    world.disk.reboot(world.now);
    world.start();
    let spec = world.ask(add(on_kubernetes("a", 30.0))).unwrap().pods.remove(0).spec;
    assert_eq!([spec.income().rate(), spec.booked()], [10.0, 30.0].map(TokenRate));
    assert_eq!(world.engine.as_ref().unwrap().snapshot().removed, ["uid-b".to_owned()].into());
    world.tell(Notice::Alive(BTreeSet::new()));
    world.run(3.0);
    assert_eq!(world.disk.marks, Default::default());
}

#[test]
fn a_pod_whose_cpu_is_now_left_alone_gets_its_own_limit_even_across_a_crash() {
    let mut world = World::new("", &["a"]);
    world.ask(add(on_kubernetes("a", 30.0))).unwrap();
    let resize =
        world.revise("a", |pod| (pod.cpu_left_alone, pod.cpu_limit_cores) = (true, Some(2.0)));
    world.send(resize);
    // The store, and nothing after it.
    world.fuse = Some(1);
    world.settle();
    world.guard();
    world.start();
    assert_eq!(Percent(world.limit("a")), Percent(200.0));
    world.group("a").limit = OWN;
    world.run(5.0);
    world.ask(remove("a")).unwrap();
    assert_eq!(world.group("a").limit, OWN, "the limit is kubelet's again");
}

#[test]
fn a_crash_costs_a_shim_what_its_gpu_could_have_spent_and_a_stop_costs_nothing() {
    let mut world = World::new("", &["a"]);
    let gpu = Some(GpuSource::Shim(ShimSource::at("/s".into(), false)));
    let new = NewPod { full_queue: true, ..Spec { gpu, ..spec("a", 30.0) }.into() };
    world.ask(Command::Add(new.into())).unwrap();
    let mut queue_after = |end: fn(&mut World)| {
        end(&mut world);
        world.pass(Duration::from_secs(2));
        world.start();
        world.pod("a").unwrap().ledger.queue
    };
    assert_eq!([queue_after(World::stop), queue_after(World::kill)], [1800.0, 1200.0].map(Tokens));
}

#[test]
fn an_observing_agent_writes_nothing_but_gives_back_what_an_earlier_one_took() {
    let mut world = World::new("", &["old", "new"]);
    world.ask(add(spec("old", 30.0))).unwrap();
    world.stop();
    world.config = toml::from_str::<crate::Config>("observe = true").unwrap().into();
    world.start();
    world.ask(add(spec("new", 5000.0))).unwrap();
    world.run(3.0);
    world.feed(Input::Upkeep);
    assert_eq!(
        [world.limit("old"), world.limit("new")].map(Percent),
        [30.0, f64::INFINITY].map(Percent)
    );
    assert!(world.plan.is_empty() && world.group("new").weight == OWN_WEIGHT);
    world.ask(Command::Remove(Removal::All)).unwrap();
    assert_eq!(world.group("old").limit, NO_LIMIT);
}
