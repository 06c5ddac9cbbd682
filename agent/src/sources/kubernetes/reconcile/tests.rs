//! The reconciler with the real engine, on a modelled host.

use ration_policy::{Mode, Percent, PolicyKind, TokenRate};

use super::super::allocations::Granted;
use super::super::manifest::Progress;
use super::super::offer::tokens_for_sale;
use super::*;
use crate::engine::tests::world::{GPU, NO_LIMIT, World, cgroup, gpu, reserve};
use crate::model::Bypass;

struct Cluster {
    world: World,
    manifests: Manifests,
    reconciler: Reconciler,
    slots: BTreeSet<String>,
    waits: bool,
    /// The reasons of the Events so far.
    reasons: BTreeSet<&'static str>,
}

/// Each pod's cgroup is named after its UID.
struct Host<'a>(&'a World, &'a BTreeSet<String>, bool);

impl Lookup for Host<'_> {
    fn cgroup(&mut self, uid: &str) -> Result<Cgroup> {
        self.0
            .groups
            .get(uid)
            .map(|_| cgroup(uid))
            .ok_or_else(|| ErrorKind::NotFound.because("no cgroup"))
    }

    fn holding(&mut self, _: &Manifest, _: bool) -> Result<Holding> {
        let granted = Granted { slots: self.1.clone(), ..Granted::default() };
        Ok(Holding {
            containers: [("main".to_owned(), granted)].into(),
            exclusive_cpus: false,
            waits: self.2,
        })
    }

    fn claimed(&self, _: &str) -> Option<Claimed> {
        None
    }

    fn has_processes(&self, _: &Cgroup) -> bool {
        self.0.groups.values().any(|group| group.demand[0] > Percent::ZERO)
    }

    /// One thread, which always wants to run.
    fn threads(&self, _: &Cgroup) -> HashMap<i32, Thread> {
        [(1, Thread { runnable: true, sleeps: Some(0), waited_ns: 0 })].into()
    }
}

impl Cluster {
    /// With the pod `ns/web`, whose UID is `a`. The first pass has yet to be made.
    fn new(settings: &str) -> Self {
        let (manifests, reconciler, slots, waits, reasons) = Default::default();
        let mut cluster = Self {
            world: World::new(settings, &["a"]),
            manifests,
            reconciler,
            slots,
            waits,
            reasons,
        };
        cluster.create("a");
        cluster
    }

    fn create(&mut self, uid: &str) {
        let (name, uid) = ("ns/web".to_owned(), uid.to_owned());
        let manifest = Manifest {
            name,
            uid: uid.clone(),
            tokens: 50.0,
            cpu_request: 0.5,
            ..Manifest::default()
        };
        self.manifests.insert(uid, manifest);
    }

    fn manifest(&mut self) -> &mut Manifest {
        self.manifests.values_mut().next().unwrap()
    }

    fn annotate(&mut self, key: &str, value: &str) {
        self.manifest().annotations.insert(key.to_owned(), value.to_owned());
    }

    fn pod(&self) -> PodView {
        self.world.pod("ns/web").unwrap()
    }

    /// Makes this many passes, half a second apart.
    fn run(&mut self, passes: usize) {
        for _ in 0..passes {
            self.world.run(0.5);
            let (node, config) =
                (self.world.engine.as_ref().unwrap().snapshot(), self.world.config.clone());
            let seen = Seen {
                now: self.world.now,
                unix_time: self.world.now.0,
                config: &config,
                node: &node,
                manifests: &self.manifests,
            };
            for action in
                self.reconciler.pass(seen, &mut Host(&self.world, &self.slots, self.waits))
            {
                let warning = match action {
                    Action::Tell(notice) => {
                        self.world.tell(notice);
                        None
                    }
                    Action::Ask(pod, command) => {
                        let refused = self.world.ask(command).err().zip(pod);
                        refused
                            .and_then(|(error, pod)| self.reconciler.failed(seen.now, pod, &error))
                    }
                    warning => Some(warning),
                };
                if let Some(Action::Warn(_, reason, _)) = warning {
                    self.reasons.insert(reason);
                }
            }
        }
    }
}

#[test]
fn a_pod_is_adopted_with_its_slots_and_freed_when_it_ends() {
    let mut cluster = Cluster::new("");
    (cluster.world.gpus, cluster.slots) =
        (vec![gpu()], [0, 1].map(|slot| slots::id(GPU, slot)).into());
    cluster.run(1);
    let grant = cluster.pod().spec.shim().unwrap().grant(GPU).cloned().unwrap();
    assert_eq!((grant.share, grant.memory_cap_bytes), (Some(0.25), Some(2 << 30)));
    cluster.manifest().finished = true;
    cluster.run(1);
    assert!(cluster.world.pod("ns/web").is_none() && cluster.reasons.is_empty());
    assert_eq!(cluster.world.group("a").limit, NO_LIMIT);
}

#[test]
fn a_pod_is_billed_from_its_start_unless_that_is_long_ago() {
    for (age, used, queue) in [(4, 300.0, -100.0), (1000, 0.0, 0.0)] {
        let mut cluster = Cluster::new("");
        cluster.world.run(1000.0);
        cluster.manifest().arrived =
            Some(cluster.world.now.0 + Duration::from_millis(500) - Duration::from_secs(age));
        cluster.world.group("a").used[0] = Duration::from_secs(3);
        cluster.run(1);
        let ledger = cluster.pod().ledger;
        assert_eq!((ledger.used.0.round(), ledger.queue.0.round()), (used, queue));
    }
}

#[test]
fn a_pod_with_claims_waits_for_them_until_it_runs() {
    let mut cluster = Cluster::new("kubernetes.dra = true");
    cluster.manifest().claims = vec!["ns/nic".into()];
    cluster.run(10);
    assert!(cluster.world.pod("ns/web").is_none() && cluster.reasons.is_empty());
    cluster.world.group("a").demand[0] = Percent(1.0);
    cluster.run(1);
    assert!(cluster.pod().spec.gpu.is_none());
}

#[test]
fn a_pod_that_waits_for_room_has_its_cpu_steered_and_gets_its_gpu_later() {
    let mut cluster = Cluster::new("");
    (cluster.world.gpus, cluster.slots, cluster.waits) =
        (vec![gpu()], [slots::id(GPU, 0)].into(), true);
    cluster.manifest().slots = 1.0;
    cluster.run(4);
    assert!(cluster.pod().spec.gpu.is_none() && cluster.world.limit("a").is_finite());
    cluster.waits = false;
    cluster.run(2);
    let adopted = cluster.pod().id;
    cluster.run(4);
    assert!(cluster.pod().spec.shim().is_some() && cluster.pod().id == adopted);
}

#[test]
fn a_pod_that_cannot_be_adopted_is_awaited_for_ten_seconds_and_then_reported() {
    let obstacles: [fn(&mut Cluster); 3] = [
        |cluster| cluster.world.groups.clear(),
        |cluster| cluster.slots = ["GPU-unlisted_0".to_owned()].into(),
        |cluster| cluster.world.group("a").is_locked = true,
    ];
    for obstacle in obstacles {
        let mut cluster = Cluster::new("");
        obstacle(&mut cluster);
        cluster.run(19);
        assert!(cluster.reasons.is_empty() && cluster.reconciler.awaits_a_pod(cluster.world.now));
        cluster.run(3);
        assert!(
            cluster.reasons == ["NotSteered"].into()
                && !cluster.reconciler.awaits_a_pod(cluster.world.now)
        );
        assert_eq!(cluster.world.problems(), "", "nothing of it runs yet");
        cluster.manifest().progress.any_runs = true;
        cluster.run(2);
        assert!(cluster.world.problems().starts_with("cannot take up pod \"ns/web\""));
        cluster.manifest().finished = true;
        cluster.run(1);
        assert_eq!(cluster.world.problems(), "");
    }
}

/// The seconds for which the pod borrows, of the next so many in which it has made this `progress`.
fn borrowing(cluster: &mut Cluster, progress: Progress, seconds: usize) -> usize {
    cluster.manifest().progress = progress;
    let borrows = |_: &usize| {
        cluster.run(2);
        cluster.pod().spec.terms.borrow
    };
    (0..seconds).filter(borrows).count()
}

#[test]
fn a_pod_borrows_while_it_starts_or_restarts_and_for_a_bounded_time() {
    let mut cluster = Cluster::new("allow.until_ready = '30s'");
    cluster.annotate("borrow", "until-ready");
    cluster.world.group("a").demand[0] = Percent(400.0);
    let unready = Progress { any_runs: true, all_run: true, ..Progress::default() };
    assert_eq!(borrowing(&mut cluster, Progress::default(), 100), 100, "while its image is pulled");
    assert_eq!(borrowing(&mut cluster, unready, 10), 10);
    assert!(cluster.world.limit("a") >= 400.0 && cluster.pod().ledger.queue.0 > -1.0);
    assert_eq!(borrowing(&mut cluster, Progress { is_ready: true, ..unready }, 60), 0);
    assert!(cluster.world.limit("a") < 61.0);
    assert_eq!(borrowing(&mut cluster, unready, 10), 0, "a probe that fails later is no start");
    assert_eq!(borrowing(&mut cluster, Progress { restarts: 1, ..unready }, 100), 30);

    // It restarts every minute, and is ready for half of that.
    let round = |restarts| {
        borrowing(&mut cluster, Progress { restarts, ..unready }, 30)
            + borrowing(&mut cluster, Progress { restarts, is_ready: true, ..unready }, 30)
    };
    let lent: usize = (2..12).map(round).sum();
    assert!((40..=100).contains(&lent) && cluster.reasons.is_empty(), "{lent}");
}

#[test]
fn a_pod_that_is_deleted_by_force_keeps_its_budget_until_its_name_is_needed() {
    let mut cluster = Cluster::new("");
    cluster.world.group("a").demand[0] = Percent(10.0);
    cluster.run(1);
    cluster.manifests.clear();
    cluster.run(5);
    assert_eq!(cluster.pod().spec.uid(), Some("a"));
    cluster.world.make("b", NO_LIMIT);
    cluster.create("b");
    cluster.run(1);
    assert_eq!((cluster.pod().spec.uid(), cluster.world.groups["a"].limit), (Some("b"), NO_LIMIT));
}

#[test]
fn a_pod_that_an_operator_has_removed_is_not_adopted_again() {
    let mut cluster = Cluster::new("");
    cluster.run(1);
    cluster.world.ask(Command::Remove(Removal::Named("ns/web".into(), Asker::root()))).unwrap();
    cluster.run(5);
    assert!(cluster.world.pod("ns/web").is_none());
}

#[test]
fn terms_follow_annotations_every_two_seconds_and_a_new_cpu_limit_at_once() {
    let mut cluster = Cluster::new("");
    cluster.run(1);
    cluster.annotate("policy", "static");
    cluster.run(1);
    cluster.annotate("policy", "adaptive");
    cluster.run(3);
    assert_eq!(cluster.pod().spec.terms.policy, PolicyKind::Static);
    cluster.run(1);
    assert_eq!(cluster.pod().spec.terms.policy, PolicyKind::Adaptive);
    cluster.manifest().any_cpu_limit = true;
    cluster.run(1);
    assert_eq!(
        (cluster.world.groups["a"].limit, &cluster.reasons),
        (NO_LIMIT, &["CpuLeftAlone"].into())
    );
}

#[test]
fn a_pause_waits_until_a_deep_debt_is_repaid() {
    let mut cluster = Cluster::new("");
    cluster.run(1);
    cluster.world.group("a").used[0] += Duration::from_secs(3);
    cluster.run(1);
    cluster.annotate("pause", "true");
    cluster.run(2);
    assert_eq!(cluster.pod().steering.unwrap().mode, Mode::Steered);
    cluster.run(6);
    assert_eq!(cluster.pod().steering.unwrap().mode, Mode::Paused);
}

#[test]
fn a_bypass_and_a_failed_write_give_two_reasons() {
    let mut cluster = Cluster::new("");
    cluster.world.gpus = vec![gpu()];
    cluster.run(1);
    let group = cluster.world.group("a");
    (group.is_locked, group.findings) =
        (true, vec![Problem::Bypass(Bypass::Work { gpu: GPU.into() })]);
    cluster.run(6);
    assert_eq!(cluster.reasons, ["ShimBypassed", "SteeringProblem"].into());
}

#[test]
fn a_pod_with_no_request_is_starved_while_it_wants_to_run_and_gets_next_to_nothing() {
    let mut cluster = Cluster::new("");
    cluster.run(10);
    assert!(cluster.reasons.is_empty(), "it has a request");
    cluster.manifest().cpu_request = 0.0;
    cluster.run(4);
    assert!(cluster.reasons.is_empty(), "one look is too few");
    cluster.run(2);
    assert_eq!(
        (cluster.pod().problems, &cluster.reasons),
        (vec![Problem::Starved], &["Starved"].into())
    );
    cluster.world.group("a").demand[0] = Percent(45.0);
    cluster.run(8);
    assert!(cluster.pod().problems.is_empty());
}

#[test]
fn a_pod_with_no_tokens_is_only_observed_and_told_if_it_has_slots() {
    for (settings, income) in [("", None), ("observe = true", Some(TokenRate(50.0)))] {
        let mut cluster = Cluster::new(settings);
        (cluster.manifest().tokens, cluster.manifest().slots) = (0.0, 1.0);
        cluster.run(1);
        assert_eq!(cluster.world.pod("ns/web").map(|pod| pod.spec.income().rate()), income);
        assert_eq!(cluster.reasons.contains("NoTokens"), income.is_none());
    }
}

#[test]
fn what_an_operator_adds_to_a_reservation_is_withheld_from_the_scheduler() {
    let mut cluster = Cluster::new("");
    cluster.run(1);
    let mut offered = |tokens| {
        cluster.world.ask(reserve("ns/web", tokens)).unwrap();
        tokens_for_sale(&cluster.world.engine.as_ref().unwrap().snapshot())
    };
    assert_eq!([offered(50.0), offered(80.0), offered(10.0)], [800, 770, 800]);
}
