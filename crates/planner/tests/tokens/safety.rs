//! Two replicas that both take themselves for the primary, with messages that are late or lost.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use ration_planner::tokens::{
    Bound, Gauge, Grant, Pod, Pulse, Report, Round, Situation, Step, Track, Workload, decide,
};

use crate::bed::{LEAST, pod, workload};

const TOTAL: f64 = 700.0;
const WORKLOADS: usize = 3;

/// The plan's status in the API server.
#[derive(Clone, Default)]
struct Status {
    version: u64,
    ledger: BTreeMap<String, Bound>,
    adding: [u32; WORKLOADS],
}

/// Each workload's count, and its version.
type Counts = [(u32, u64); WORKLOADS];

/// What is on its way to an agent or to the API server.
enum Message {
    Step(Step),
    Scale { workload: usize, version: u64, count: u32 },
}

#[derive(Default)]
struct Replica {
    /// What it has heard: of the status, of each pod, and of each workload's count and version.
    status: Status,
    reports: BTreeMap<String, Report>,
    counts: Counts,
    /// A round whose lowers are out, with what it was decided from and which answers have come.
    begun: Option<(Round, Status, Counts, Vec<bool>)>,
}

#[derive(Default)]
struct World {
    pods: [Vec<Pod>; WORKLOADS],
    versions: [u64; WORKLOADS],
    status: Status,
    messages: Vec<Message>,
    replicas: [Replica; 2],
    raises: usize,
}

impl World {
    fn new() -> Self {
        let pods = ["a", "b", "c"].map(|name| workload(name, 1).pods);
        let mut world = Self { pods, ..Self::default() };
        (0..2).for_each(|replica| world.hear(replica, u8::MAX));
        world
    }

    fn sum(&self) -> f64 {
        self.pods.iter().flatten().map(|pod| pod.report.unwrap().tokens).sum()
    }

    /// The bits of `news` say what gets through. The rest stays as it was last heard.
    fn hear(&mut self, replica: usize, news: u8) {
        let replica = &mut self.replicas[replica];
        for (at, pods) in self.pods.iter().enumerate() {
            if news & 1 << at != 0 {
                replica
                    .reports
                    .extend(pods.iter().map(|pod| (pod.uid.clone(), pod.report.unwrap())));
            }
            if news & 8 != 0 {
                replica.counts[at] = (pods.len().try_into().unwrap(), self.versions[at]);
            }
        }
        if news & 16 != 0 {
            replica.status = self.status.clone();
        }
    }

    fn situation(&self, replica: &Replica, demands: [u16; WORKLOADS]) -> Situation {
        let seen = |at: usize| {
            let (mut seen, wanted) = (workload("", 0), replica.counts[at].0);
            (seen.count.wanted, seen.count.adding) = (wanted, replica.status.adding[at]);
            (seen.count.bounds, seen.entry.pod_tokens) = (Some(1..=4), LEAST..=250.0);
            let pods = self.pods[at].iter().take(wanted as usize).map(|pod| Pod {
                report: replica.reports.get(&pod.uid).copied(),
                bound: replica.status.ledger.get(&pod.uid).copied(),
                ..pod.clone()
            });
            let (pods, mut gauge): (Vec<_>, _) = (pods.collect(), Gauge::default());
            let pulse = Pulse { demand: demands[at].into(), queue_tokens: 1e6, ..Pulse::default() };
            for second in 0..15 {
                let pulses =
                    pods.iter().map(|pod| (pod.uid.as_str(), true, pod.report.map(|_| pulse)));
                gauge.observe(Duration::from_secs(second), pulses);
            }
            Workload { pods, gauge, ..seen }
        };
        let free_tokens = [("node".to_owned(), 1e5)].into();
        let (workloads, mut unseen) =
            (Vec::from_iter((0..WORKLOADS).map(seen)), replica.status.ledger.clone());
        workloads.iter().flat_map(|it| &it.pods).for_each(|pod| _ = unseen.remove(&pod.uid));
        Situation { total: TOTAL, workloads, free_tokens, unseen }
    }

    /// Whether it was taken.
    fn deliver(&mut self, message: Message) -> bool {
        match message {
            Message::Step(Step { uid, from_revision, revision, tokens }) => {
                let pod = self.pods.iter_mut().flatten().find(|pod| pod.uid == uid).unwrap();
                let is_as_seen = pod.report.unwrap().revision == from_revision;
                if is_as_seen {
                    self.raises += usize::from(tokens > pod.report.unwrap().tokens);
                    pod.report = Some(Report { tokens, revision, is_open: true });
                }
                is_as_seen
            }
            Message::Scale { workload, version, count } => {
                let (pods, is_as_seen) =
                    (&mut self.pods[workload], self.versions[workload] == version);
                while is_as_seen && pods.len() < count as usize {
                    pods.push(pod(format!("{workload}-{}", pods.len()), LEAST));
                    self.versions[workload] += 1;
                }
                is_as_seen
            }
        }
    }

    /// Each message is answered, or is taken with its answer lost, or stays on its way.
    fn send(&mut self, messages: impl Iterator<Item = Message>, fates: u32) -> Vec<bool> {
        let send = |(at, message)| match fates >> (2 * (at % 16)) & 3 {
            0 | 1 => self.deliver(message),
            2 => (self.deliver(message), false).1,
            _ => (self.messages.push(message), false).1,
        };
        messages.enumerate().map(send).collect()
    }

    fn begin(&mut self, at: usize, demands: [u16; WORKLOADS], fates: u32) {
        let (replica, now) = (&self.replicas[at], Duration::from_secs(15));
        let (status, counts) = (replica.status.clone(), replica.counts);
        let situation = self.situation(replica, demands);
        let round = decide(now, &situation, &mut [Track::new(now, None); WORKLOADS]);
        let stored = self.send(round.lowers.iter().cloned().map(Message::Step), fates);
        self.replicas[at].begun = Some((round, status, counts, stored));
    }

    fn finish(&mut self, at: usize, is_answered: bool, fates: u32) {
        let Some((round, seen, counts, stored)) = self.replicas[at].begun.take() else { return };
        if seen.version != self.status.version {
            return;
        }
        let Grant { ledger, raises, counts: new, .. } = round.grant(&stored);
        let adding = std::array::from_fn(|at| seen.adding[at].max(new[at].unwrap_or(0)));
        self.status = Status { version: seen.version + 1, ledger, adding };
        let scales = (0..WORKLOADS).filter_map(|workload| {
            Some(Message::Scale { workload, version: counts[workload].1, count: new[workload]? })
        });
        if is_answered {
            self.send(raises.into_iter().map(Message::Step).chain(scales), fates);
        }
    }
}

#[derive(Debug, Clone)]
enum Event {
    Hear(u8),
    Begin([u16; WORKLOADS], u32),
    Finish(bool, u32),
    Arrive(usize),
    /// It starts again, and has yet to hear from any agent.
    Restart,
}

fn event() -> impl Strategy<Value = (usize, Event)> {
    let demand = || prop_oneof![Just(0), 0..400u16];
    let event = prop_oneof![
        2 => any::<u8>().prop_map(Event::Hear),
        4 => Just(Event::Hear(u8::MAX)),
        5 => ([demand(), demand(), demand()], any::<u32>()).prop_map(|(it, fates)| Event::Begin(it, fates)),
        6 => (prop::bool::weighted(0.9), any::<u32>()).prop_map(|(it, fates)| Event::Finish(it, fates)),
        2 => any::<usize>().prop_map(Event::Arrive),
        1 => Just(Event::Restart),
    ];
    (0..2usize, event)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(400))]

    #[test]
    fn the_sum_is_never_raised_past_the_total(events in prop::collection::vec(event(), 150..300)) {
        let mut world = World::new();
        for (replica, event) in events {
            match event {
                Event::Hear(news) => world.hear(replica, news),
                Event::Begin(demands, fates) => world.begin(replica, demands, fates),
                Event::Finish(is_answered, fates) => world.finish(replica, is_answered, fates),
                Event::Arrive(_) if world.messages.is_empty() => {}
                Event::Arrive(which) => {
                    let message = world.messages.swap_remove(which % world.messages.len());
                    world.deliver(message);
                }
                Event::Restart => {
                    world.replicas[replica] = Replica::default();
                    world.hear(replica, 8 | 16);
                }
            }
            prop_assert!(world.sum() <= TOTAL, "{}", world.sum());
        }
        // Once all is heard and answered again, no tokens stay locked up by the past.
        for demands in [[0; WORKLOADS], [0; WORKLOADS], [400; WORKLOADS], [400; WORKLOADS]] {
            world.status.adding = [0; WORKLOADS];
            world.hear(0, u8::MAX);
            world.begin(0, demands, 0);
            world.finish(0, true, 0);
        }
        prop_assert!(world.raises > 0 && (0.9 * TOTAL..=TOTAL).contains(&world.sum()), "{}", world.sum());
    }
}
