//! Seeded histories, with failed stores and crashes between any two effects.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ration_policy::{Percent, Tokens};

use super::world::{GPU, NO_LIMIT, OWN_WEIGHT, StoreFault, World, change, reserve, spec};
use crate::config::Config;
use crate::engine::Ticket;
use crate::model::{
    Asker, Bandwidth, Change, Command, GpuSource, KubernetesPod, Monotonic, NewPod, Notice, Origin,
    PodView, Removal, ShimSource,
};

const HISTORIES: u64 = 10_000;
const STEPS: usize = 24;
const NAMES: [&str; 4] = ["plain", "unit", "shim", "kube"];
/// A quota is rounded to whole microseconds.
const ROUNDING: Tokens = Tokens(0.02);
const BANK: Duration = Duration::from_secs(100);

/// What a user has asked for a pod.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Wish {
    tokens: f64,
    is_paused: bool,
    is_left_alone: bool,
}

/// What a user knows of one cgroup. A wish of none is a cgroup that is no pod.
#[derive(Debug, Default)]
struct Known {
    acknowledged: Option<Wish>,
    asked: Option<(Ticket, Option<Wish>)>,
    /// What the disk may hold instead, since it has refused to be put right.
    doubts: Vec<Option<Wish>>,
    /// The pod's savings and use when they were last known, and the most that it has earned a second since.
    baseline: Option<(Monotonic, Tokens, Tokens, f64)>,
}

/// How often the histories reached what they are for.
#[derive(Debug, Default)]
struct Coverage {
    crashes: usize,
    refusals: usize,
    cut_off_but_stored: usize,
    savings_spent: usize,
}

struct History<'a> {
    world: World,
    random: Rng,
    known: [Known; 4],
    stores_seen: usize,
    /// Whether a pod has run on an account that the disk still calls final.
    ran_on_final_account: bool,
    coverage: &'a mut Coverage,
}

fn own_limit(name: &str) -> Bandwidth {
    let own = Bandwidth { quota_us: Some(123_456), period_us: 50_000, burst_us: 7 };
    if name == "kube" { NO_LIMIT } else { own }
}

fn wish_of(pod: &PodView) -> Wish {
    let spec = &pod.spec;
    Wish {
        tokens: spec.income().get(),
        is_paused: spec.paused,
        is_left_alone: spec.cpu_left_alone(),
    }
}

fn savings(pod: &PodView) -> Tokens {
    pod.ledger.queue + pod.ledger.withheld - pod.ledger.forgiven
}

impl History<'_> {
    fn spent(&self, name: &str) -> Tokens {
        let used = self.world.groups.get(name).map_or([Duration::ZERO; 2], |group| group.used);
        Tokens(100.0 * used[0].as_secs_f64() + 300.0 * used[1].as_secs_f64())
    }

    fn make(&mut self, index: usize) {
        let name = NAMES[index];
        self.world.make(name, own_limit(name));
        self.change_demand(index);
    }

    fn change_demand(&mut self, index: usize) {
        let mut demand = || Percent([0.0, 5.0, 100.0, 100.0][self.random.usize(..4)]);
        let has_gpu = matches!(NAMES[index], "plain" | "shim");
        let demand = [demand(), if has_gpu { demand() } else { Percent::ZERO }];
        self.world.groups.get_mut(NAMES[index]).into_iter().for_each(|group| group.demand = demand);
    }

    fn new_pod(&mut self, name: &str, tokens: f64) -> Command {
        let mut spec = spec(name, tokens);
        spec.terms.bank = BANK;
        match name {
            "plain" => {
                spec.gpu = Some(GpuSource::Files { gpu: GPU.into(), dir: "/g".into(), owner: None })
            }
            "unit" => spec.origin = Origin::Unit("web".into()),
            "shim" => spec.gpu = Some(GpuSource::Shim(ShimSource::at("/s".into(), false))),
            _ => {
                let uid = self.random.u64(..).to_string();
                spec.origin = Origin::Kubernetes(KubernetesPod { uid, ..KubernetesPod::default() });
            }
        }
        Command::Add(NewPod { full_queue: true, ..spec.into() }.into())
    }

    fn ask(&mut self, index: usize) {
        let (name, tokens) = (NAMES[index], f64::from(self.random.u8(2..30)));
        let (command, wish) = match (self.known[index].acknowledged, self.random.u8(..5)) {
            (None, _) => (
                self.new_pod(name, tokens),
                Some(Wish { tokens, is_paused: false, is_left_alone: false }),
            ),
            (Some(_), 0) => (Command::Remove(Removal::Named(name.into(), Asker::root())), None),
            (Some(old), 1) => (
                change(name, Change::Pause(!old.is_paused)),
                Some(Wish { is_paused: !old.is_paused, ..old }),
            ),
            (Some(old), 2 | 3) if name == "kube" => {
                let Some(PodView { spec, .. }) = self.world.pod(name) else { return };
                let pod = KubernetesPod {
                    cpu_left_alone: !old.is_left_alone,
                    ..spec.kubernetes().unwrap().clone()
                };
                let wish = Wish { is_left_alone: pod.cpu_left_alone, ..old };
                (change(name, Change::Revise(spec.terms.clone(), pod)), Some(wish))
            }
            (Some(old), _) => (reserve(name, tokens), Some(Wish { tokens, ..old })),
        };
        let known = &mut self.known[index];
        known.baseline.iter_mut().for_each(|(.., income)| *income = income.max(tokens));
        known.baseline.take_if(|_| matches!(command, Command::Add(_)));
        self.known[index].asked = Some((self.world.send(command), wish));
    }

    /// Takes the answers that have come.
    fn listen(&mut self) {
        let is_put_right =
            std::mem::replace(&mut self.stores_seen, self.world.stores) != self.world.stores;
        for known in &mut self.known {
            if is_put_right && known.asked.is_none() {
                known.doubts.clear();
            }
            let Some((ticket, wish)) = known.asked else { continue };
            let Some(answer) = self.world.answers.remove(&ticket) else { continue };
            known.asked = None;
            if answer.is_ok() {
                (known.acknowledged, known.doubts) = (wish, Vec::new());
            } else {
                self.coverage.refusals += 1;
                known.doubts.extend(self.world.is_behind.then_some(wish));
            }
        }
    }

    fn work(&mut self, most: usize) {
        for _ in 0..most {
            let worked = self.world.work();
            self.listen();
            if !worked {
                return;
            }
        }
    }

    fn step(&mut self) {
        let index = self.random.usize(..NAMES.len());
        let is_quiet = self.known.iter().all(|known| known.asked.is_none());
        match self.random.u8(..32) {
            0..10 if self.known[index].asked.is_none() => self.ask(index),
            10..15 => {
                for _ in 0..self.random.usize(1..4) {
                    self.world.tick();
                }
            }
            15..18 => {
                let kinds = [None, Some(StoreFault::Lost), Some(StoreFault::Unsynced)];
                let faults = [(); 2].map(|()| kinds[self.random.usize(..3)]);
                self.world.faults.extend(faults);
            }
            18..21 => self.world.fuse = Some(self.random.usize(..25)),
            21 => self.change_demand(index),
            22 => {
                self.world.fuse = self.random.bool().then(|| self.random.usize(..12));
                self.world.stop();
            }
            // The agent is frozen, and its guard steps in.
            23 => {
                self.work(usize::MAX);
                let plan = self.world.plan.clone();
                self.world.guard();
                self.world.plan = plan;
                self.world.pass(Duration::from_secs(2));
                self.world.tick();
            }
            24 if is_quiet => {
                self.work(usize::MAX);
                self.remake(index);
                self.world.tell(Notice::Watched(NAMES[index].into()));
                self.world.tick();
            }
            25 if is_quiet && self.random.u8(..4) == 0 => self.remove_all(),
            _ => self.work(usize::MAX),
        }
        let effects = self.random.usize(..4);
        self.work(effects);
    }

    /// A cgroup goes, and another takes its name. That ends any pod but a unit.
    fn remake(&mut self, index: usize) {
        self.make(index);
        self.known[index].baseline = None;
        if NAMES[index] != "unit" {
            self.known[index] = Known::default();
        }
    }

    /// The off switch is answered even if the disk refuses, and a restart then undoes it.
    fn remove_all(&mut self) {
        let ticket = self.world.send(Command::Remove(Removal::All));
        self.work(usize::MAX);
        let is_certain = self.world.answers.remove(&ticket).is_some() && !self.world.is_behind;
        for known in &mut self.known {
            known.doubts.push(known.acknowledged.take());
            known.doubts.retain(|_| !is_certain);
        }
    }

    /// Every limit or weight that is not a cgroup's own is on disk, with what to put back.
    fn check_limits_are_owned(&self) {
        for (name, group) in &self.world.groups {
            let mut records = self.world.disk.pods.iter().chain(&self.world.disk.leaving);
            let record =
                records.find(|it| it.hold.is_some_and(|hold| hold.identity == group.identity));
            if group.limit != own_limit(name) {
                assert_eq!(
                    record.and_then(|it| it.owed_limit()),
                    Some(own_limit(name)),
                    "{name}'s limit"
                );
            }
            if group.weight != OWN_WEIGHT {
                let own = record.and_then(|record| Some(record.hold?.weights?.own));
                assert_eq!(own, Some(OWN_WEIGHT), "{name}'s weight");
            }
        }
    }

    fn restart(&mut self) {
        self.coverage.crashes += 1;
        self.listen();
        if self.random.u8(..4) > 0 {
            self.world.guard();
        }
        self.world.plan.clear();
        self.check_limits_are_owned();
        self.world.pass(Duration::from_millis(self.random.u64(..3000)));
        if self.random.u8(..20) == 0 {
            self.world.disk.reboot(self.world.now);
            (0..NAMES.len()).for_each(|index| self.remake(index));
        }
        let is_final = |world: &World| world.disk.pods.iter().any(|pod| pod.account.is_final);
        let cannot_tell = self.ran_on_final_account && is_final(&self.world);
        self.world.fuse = (self.random.u8(..4) == 0).then(|| self.random.usize(..30));
        let disk_will_refuse = self.world.faults.front() == Some(&Some(StoreFault::Lost));
        self.world.start();
        // An agent that starts stores what it has found, so it puts nothing right.
        self.stores_seen = self.world.stores;
        self.ran_on_final_account = cannot_tell || (disk_will_refuse && is_final(&self.world));
        if self.world.engine.is_some() {
            (0..NAMES.len()).for_each(|index| self.check_pod(index, cannot_tell));
        }
    }

    /// No reservation is lost, and no token minted.
    fn check_pod(&mut self, index: usize, has_lost_track_of_shims: bool) {
        let (name, now, spent) = (NAMES[index], self.world.now, self.spent(NAMES[index]));
        let (pod, known) = (self.world.pod(name), &mut self.known[index]);
        let found = pod.as_ref().map(wish_of);
        let is_asked = known.asked.is_some_and(|(_, wish)| wish == found);
        assert!(
            found == known.acknowledged || is_asked || known.doubts.contains(&found),
            "{name}: {found:?}, {known:?}"
        );
        self.coverage.cut_off_but_stored += usize::from(found != known.acknowledged && is_asked);

        let steered = pod.filter(|pod| pod.steering.is_some());
        let is_same_pod =
            found.is_some() && known.acknowledged.is_some() && known.doubts.is_empty();
        if let (Some(pod), Some((then, queue, spent_then, income))) = (&steered, known.baseline) {
            let mut most =
                queue + Tokens(income * (now - then).as_secs_f64()) - (spent - spent_then);
            self.coverage.savings_spent += usize::from(most < queue - Tokens(50.0));
            if name == "shim" {
                // Nobody knows what a shim used across a crash, so it can cost savings but make no debt.
                most =
                    if has_lost_track_of_shims { most.max(queue) } else { most.max(Tokens::ZERO) };
            }
            assert!(
                !is_same_pod || savings(pod) <= most + ROUNDING,
                "{name} has {}, not {most}",
                savings(pod)
            );
        }
        let income = found.map_or(0.0, |wish| wish.tokens);
        let is_stored = !self.world.is_behind;
        let baseline = steered.filter(|_| is_stored).map(|pod| (now, savings(&pod), spent, income));
        let baseline = baseline.or(known.baseline.filter(|_| is_same_pod));
        *known = Known { acknowledged: found, baseline, ..Known::default() };
    }

    fn run(mut self) {
        self.world.guard_is_ahead = self.random.bool();
        (0..NAMES.len()).for_each(|index| self.make(index));
        for _ in 0..STEPS {
            self.step();
            while self.world.engine.is_none() {
                self.restart();
            }
        }
        // Whatever has happened, everything can be given back.
        (self.world.fuse, self.world.faults) = (None, Default::default());
        self.world.ask(Command::TakeUp).unwrap();
        if self.world.pod("kube").is_some_and(|pod| pod.spec.cpu_left_alone()) {
            assert_eq!(self.world.groups["kube"].limit, NO_LIMIT);
        }
        self.world.ask(Command::Remove(Removal::All)).unwrap();
        self.world.kill();
        self.world.guard();
        assert!(self.world.disk.pods.is_empty() && self.world.disk.leaving.is_empty());
        self.check_limits_are_owned();
    }
}

/// Runs the histories with these seeds.
fn run(seeds: impl Iterator<Item = u64>) {
    let config: Arc<Config> = Arc::new(toml::from_str("interval = '500ms'").unwrap());
    let mut coverage = Coverage::default();
    for seed in seeds {
        let history = History {
            world: World::with(config.clone(), &[]),
            random: Rng::with_seed(seed),
            known: Default::default(),
            stores_seen: 0,
            ran_on_final_account: false,
            coverage: &mut coverage,
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| history.run()));
        assert!(outcome.is_ok(), "with seed {seed}");
    }
    println!("{coverage:?}");
    let Coverage { crashes, refusals, cut_off_but_stored, savings_spent } = coverage;
    assert!(crashes > 10_000 && refusals.min(cut_off_but_stored).min(savings_spent) > 1000);
}

#[test]
fn no_history_loses_a_reservation_mints_a_token_or_leaves_a_limit_unowned() {
    std::thread::scope(|scope| {
        scope.spawn(|| run(0..HISTORIES / 2));
        run(HISTORIES / 2..HISTORIES);
    });
}
