//! The budget promise and the node promise, on random nodes with random workloads.

mod world;

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ration_policy::{
    Bounds, Ledger, Mode, Node, Percent, Pod, PolicyKind, Price, Prices, Reason, Sample, Terms,
    Tokens,
};
use ration_sim::Tenant;
use world::{Gpu, TICK, World, terms};

const TICKS: usize = 150;
/// The latest that a tick can be without counting as an absence, in milliseconds.
const LATEST_MS: u64 = 850;

#[derive(Debug, Clone)]
struct Workload {
    terms: Terms,
    gpu: Gpu,
    coupled: bool,
    /// A demand and the number of ticks for which it lasts, repeated.
    phases: Vec<([f64; 2], usize)>,
    paused_from: Option<usize>,
    full_queue: bool,
    /// Ticks, and the reservation from each on.
    reservations: Vec<(usize, f64)>,
    /// A tick, and other terms from then on.
    new_terms: Option<(usize, Terms)>,
}

impl Workload {
    fn demand(&self, tick: usize) -> [f64; 2] {
        let ticks = self.phases.iter().flat_map(|(demand, ticks)| vec![*demand; *ticks]);
        ticks.cycle().nth(tick).unwrap()
    }
}

fn bounds(most: f64) -> impl Strategy<Value = Bounds> {
    let custom = (0.1..most / 2.0, prop::option::of(0.0..most / 2.0)).prop_map(|(floor, span)| {
        Bounds { floor: Percent(floor), ceiling: span.map(|span| Percent(floor + span)) }
    });
    prop_oneof![2 => Just(Bounds::default()), 1 => custom]
}

fn any_tokens() -> impl Strategy<Value = f64> {
    prop_oneof![1.0..20.0, 20.0..200.0, 200.0..900.0]
}

fn any_terms() -> impl Strategy<Value = Terms> {
    let tokens = any_tokens();
    let policy = prop_oneof![4 => Just(PolicyKind::Adaptive), 1 => Just(PolicyKind::Static)];
    (tokens, policy, bounds(400.0), bounds(100.0), prop::sample::select(vec![0, 2, 60])).prop_map(
        |(tokens, policy, cpu, gpu, bank)| Terms {
            policy,
            cpu,
            gpu,
            bank: Duration::from_secs(bank),
            ..terms(tokens)
        },
    )
}

fn workload() -> impl Strategy<Value = Workload> {
    let level = |most: f64| prop_oneof![Just(0.0), Just(most), 0.0..most];
    let phase = ([level(800.0), level(100.0)], prop_oneof![1..3usize, 3..40usize]);
    let gpu = prop::sample::select(vec![Gpu::None, Gpu::Blind, Gpu::Metered]);
    let paused_from = prop::option::weighted(0.2, 0..TICKS);
    let phases = prop::collection::vec(phase, 1..6);
    let reservations = prop::collection::vec((0..TICKS, any_tokens()), 0..4);
    let changes = (paused_from, reservations, prop::option::of((0..TICKS, any_terms())));
    (any_terms(), gpu, any::<[bool; 2]>(), phases, changes).prop_map(
        |(terms, gpu, [coupled, full_queue], phases, (paused_from, reservations, new_terms))| {
            Workload {
                terms,
                gpu,
                coupled,
                phases,
                paused_from,
                full_queue,
                reservations,
                new_terms,
            }
        },
    )
}

/// The lengths of ticks, repeated: all on time, or now and then one early or late.
fn any_ticks() -> impl Strategy<Value = Vec<Duration>> {
    let length = prop_oneof![12 => Just(100), 2 => 50..150u64, 1 => 150..=LATEST_MS];
    let lengths = prop_oneof![Just(vec![100]), prop::collection::vec(length, 40)];
    lengths.prop_map(|lengths| lengths.into_iter().map(Duration::from_millis).collect())
}

#[derive(Debug, Clone)]
struct Scene {
    cores: u32,
    offset: f64,
    ticks: Vec<Duration>,
    workloads: Vec<Workload>,
    /// Ticks, and the node's cores and prices from each on.
    refits: Vec<(usize, u32, Prices)>,
}

fn scene(most_pods: usize) -> impl Strategy<Value = Scene> {
    let cores = prop_oneof![4 => 1..9u32, 1 => Just(64)];
    let prices =
        (0.5..2.0, 1.0..6.0).prop_map(|(cpu, gpu)| Prices::new(Price(cpu), Price(gpu)).unwrap());
    let refits = prop::collection::vec((0..TICKS, cores.clone(), prices), 0..3);
    (cores, 0.0..1.0, any_ticks(), prop::collection::vec(workload(), 1..=most_pods), refits)
        .prop_map(|(cores, offset, ticks, workloads, refits)| Scene {
            cores,
            offset,
            ticks,
            workloads,
            refits,
        })
}

impl Scene {
    /// Runs the workloads together, and calls `check` with the length of every tick. No raise of a
    /// reservation may lower a limit on the way.
    fn run(&self, mut check: impl FnMut(&World, f64)) {
        let mut world = World::with_period_offset(100.0 * f64::from(self.cores), self.offset);
        for workload in &self.workloads {
            world = world.with_tenant(workload.terms.clone(), workload.gpu, |tenant| {
                tenant.with_full_queue(workload.full_queue)
            });
            *world.coupled.last_mut().unwrap() = workload.coupled;
        }
        for (tick, &length) in self.ticks.iter().cycle().take(TICKS).enumerate() {
            let demands: Vec<_> = self.workloads.iter().map(|each| each.demand(tick)).collect();
            world.set_demands(&demands);
            world.host.tick_after(length);
            check(&world, length.as_secs_f64());
            for (index, workload) in self.workloads.iter().enumerate() {
                if workload.paused_from == Some(tick) {
                    world.change(index, |pod| pod.set_mode(Mode::Paused));
                }
                for (_, tokens) in workload.reservations.iter().filter(|(at, _)| *at == tick) {
                    reserve(&mut world, index, *tokens);
                }
                for (_, terms) in workload.new_terms.iter().filter(|(at, _)| *at == tick) {
                    world.change(index, |pod| pod.set_terms(terms.clone()).unwrap());
                }
            }
            for &(_, cores, prices) in self.refits.iter().filter(|(at, ..)| *at == tick) {
                world.host.refit(cores.into(), prices);
            }
        }
    }
}

fn reserve(world: &mut World, index: usize, tokens: f64) {
    let limits = |pod: &Pod| pod.lanes().iter().map(|lane| lane.limit().0).collect::<Vec<_>>();
    let pod = world.pod(index);
    let (before, is_raise) = (limits(pod), tokens > pod.terms().reservation.get());
    world.reserve(index, tokens);
    let after = limits(world.pod(index));
    let is_lower = before.iter().zip(&after).any(|(before, after)| after < &(before - 1e-6));
    assert!(!(is_raise && is_lower), "{before:?} became {after:?}");
}

/// A pod that wants one resource all the time.
#[derive(Debug, Clone)]
struct Rival {
    tokens: f64,
    /// As a fraction of the resource.
    demand: f64,
    full_queue: bool,
    /// The tick at which it starts to.
    start: usize,
    /// Its CPU weight, where that does not follow its reservation.
    kernel_weight: Option<f64>,
}

const LAST_START: usize = 40;
/// As a fraction of the resource: the room that is left idle, the dead band, and quota refills.
const SHARE_TOLERANCE: f64 = 0.07;

fn rivals(kernel_weight: impl Strategy<Value = Option<f64>>) -> impl Strategy<Value = Vec<Rival>> {
    let demand = prop_oneof![2 => Just(1.0), 2 => 0.0..1.0, 1 => Just(0.0)];
    let rival = (10.0..900.0, demand, any::<bool>(), 0..=LAST_START, kernel_weight).prop_map(
        |(tokens, demand, full_queue, start, kernel_weight)| Rival {
            tokens,
            demand,
            full_queue,
            start,
            kernel_weight,
        },
    );
    prop::collection::vec(rival, 2..6)
}

/// Weighted max-min shares, by bisection. It shares no code with what it judges.
fn fair_shares(wants: &[f64], weights: &[f64], capacity: f64) -> Vec<f64> {
    let at =
        |level: f64| wants.iter().zip(weights).map(move |(want, weight)| want.min(level * weight));
    let (mut low, mut high) = (0.0, capacity);
    for _ in 0..60 {
        let level = f64::midpoint(low, high);
        if at(level).sum::<f64>() > capacity { high = level } else { low = level }
    }
    at(low).collect()
}

/// What each rival gets of the resource, as a fraction, from half a second after the last has started.
fn contest(mut world: World, gpu: Gpu, rivals: &[Rival], ticks: &[Duration]) -> Vec<f64> {
    let lane = usize::from(gpu != Gpu::None);
    let capacity = [world.host.node().cpu().0, 100.0][lane];
    for rival in rivals {
        let terms = Terms { bank: Duration::from_secs(3600), ..terms(rival.tokens) };
        world = world.with_tenant(terms, gpu, |pod| {
            let pod = pod.with_full_queue(rival.full_queue);
            rival.kernel_weight.into_iter().fold(pod, Tenant::with_cpu_weight)
        });
    }
    let used = |world: &World, pod: usize| 100.0 * world.tenant(pod).used_seconds()[lane];
    let (mut before, mut since) = (Vec::new(), 0.0);
    for (tick, &length) in ticks.iter().cycle().take(100).enumerate() {
        let demand = |rival: &Rival| {
            let mut demand = [0.0; 2];
            demand[lane] = if tick >= rival.start { rival.demand * capacity } else { 0.0 };
            demand
        };
        world.set_demands(&rivals.iter().map(demand).collect::<Vec<_>>());
        if tick == LAST_START + 5 {
            before = (0..rivals.len()).map(|pod| used(&world, pod)).collect();
            since = world.host.now();
        }
        world.host.tick_after(length);
    }
    let all = capacity * (world.host.now() - since);
    before.iter().enumerate().map(|(pod, before)| (used(&world, pod) - before) / all).collect()
}

/// By how much of the resource each rival misses its share, if all of it costs `price`. One that
/// started with no savings is owed no more than its income buys.
fn shortfalls(rivals: &[Rival], got: &[f64], price: f64) -> Vec<f64> {
    let owed =
        |rival: &Rival| rival.demand.min(if rival.full_queue { 1.0 } else { rival.tokens / price });
    let weights: Vec<f64> = rivals.iter().map(|rival| rival.tokens).collect();
    let shortfall = |pod: usize| {
        // Whatever a neighbour got, it wanted.
        let mut wants: Vec<f64> =
            rivals.iter().zip(got).map(|(rival, got)| owed(rival).max(*got)).collect();
        wants[pod] = owed(&rivals[pod]);
        fair_shares(&wants, &weights, 1.0)[pod] - got[pod]
    };
    (0..rivals.len()).map(shortfall).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: RngSeed::Fixed(2), ..Default::default() })]

    #[test]
    fn over_any_interval_a_pod_uses_its_income_and_savings_and_no_more(scene in scene(3)) {
        // An account of each pod that is kept here, from what it really used: its queue and that use.
        let opening = |each: &Workload| (if each.full_queue { each.terms.bank_tokens().0 } else { 0.0 }, [0.0; 2]);
        let mut accounts: Vec<(f64, [f64; 2])> = scene.workloads.iter().map(opening).collect();
        // Each pod's last bank, and the savings that cuts of it have set aside.
        let mut banks: Vec<[f64; 2]> = scene.workloads.iter().map(|each| [each.terms.bank_tokens().0, 0.0]).collect();
        let (mut longest, mut dearest) = (TICK, [0.0f64; 2]);
        scene.run(|world, tick| {
            longest = longest.max(tick);
            let node = world.host.node();
            let cost = |cpu, gpu| node.prices().cost(Percent(cpu), Percent(gpu)).0;
            // The most that all of the node has cost, without a GPU and with one.
            dearest = [0, 1].map(|gpus| dearest[gpus].max(cost(node.cpu().0, 100.0 * gpus as f64)));
            for (index, (queue, used)) in accounts.iter_mut().enumerate() {
                let (pod, now) = (world.pod(index), world.host.now());
                let (income, bank) = (pod.terms().reservation.get(), pod.terms().bank_tokens().0);
                let before = std::mem::replace(used, world.tenant(index).used_seconds());
                let spent = 100.0 * cost(used[0] - before[0], used[1] - before[1]);
                let [last_bank, aside] = banks[index];
                let back = aside.min(bank - last_bank).max(0.0);
                banks[index] = [bank, aside - back + (*queue - bank).max(0.0)];
                *queue = ((*queue + back).min(bank) + income * tick - spent).min(bank);
                let one_tick_of_the_node = longest * dearest[pod.gpus().len()];
                assert!(-*queue <= one_tick_of_the_node, "{} tokens over at {now} s", -*queue);
            }
        });
    }

    #[test]
    fn limits_keep_their_bounds_and_what_is_guaranteed_fits_the_node(scene in scene(6)) {
        scene.run(|world, _| {
            let pods: Vec<&Pod> = (0..scene.workloads.len()).map(|index| world.pod(index)).collect();
            let resting = world.host.node().resting(&pods);
            for (lane, capacity) in [(0, world.host.node().cpu().0), (1, 100.0)] {
                let holders = || pods.iter().filter_map(|pod| Some((pod.lanes().get(lane)?, pod)));
                let paid_for = holders().filter(|(_, pod)| !pod.pays_for_use());
                assert!(paid_for.map(|(lane, _)| lane.limit().0).sum::<f64>() <= capacity + 1e-6);
                assert!(holders().map(|(lane, _)| lane.guaranteed().0).sum::<f64>() <= 100.0 + 1e-6);
                assert!(resting.iter().filter_map(|pod| pod.get(lane)).map(|limit| limit.0).sum::<f64>() <= capacity + 1e-6);
                let weight = |pod: &Pod| pod.terms().reservation.get();
                let weights: f64 = holders().map(|(_, pod)| weight(pod)).sum();
                for (lane, pod) in holders() {
                    assert!(lane.limit().0 <= lane.ceiling().0 + 1e-6);
                    if lane.reason() == Reason::NodeShare {
                        assert!(lane.limit().0 >= 0.979 * capacity * weight(pod) / weights);
                    } else {
                        assert!(lane.limit().0 >= lane.floor().0 - 1e-6);
                    }
                }
            }
        });
    }

    #[test]
    fn siblings_get_their_weighted_max_min_share_of_the_cpu(
        cores in 1..9u32, offset in 0.0..1.0, rivals in rivals(Just(None)), ticks in any_ticks(),
    ) {
        let cpu = 100.0 * f64::from(cores);
        let got = contest(World::with_period_offset(cpu, offset), Gpu::None, &rivals, &ticks);
        let shortfall = shortfalls(&rivals, &got, cpu).into_iter().fold(0.0, f64::max);
        prop_assert!(shortfall < SHARE_TOLERANCE, "{shortfall} short, with {got:?}");
    }

    /// A pod with too few threads to catch up while its neighbours are throttled is not judged.
    #[test]
    fn limits_alone_give_that_share_whatever_the_kernel_favours(
        cores in 1..9u32,
        offset in 0.0..1.0,
        rivals in rivals(prop_oneof![Just(0.2), 10.0..6400.0].prop_map(Some)),
        ticks in any_ticks(),
    ) {
        let cpu = 100.0 * f64::from(cores);
        let got = contest(World::with_period_offset(cpu, offset), Gpu::None, &rivals, &ticks);
        let judged = shortfalls(&rivals, &got, cpu).into_iter().zip(&rivals);
        let shortfall = judged.filter(|(_, rival)| rival.demand >= 1.0).map(|(s, _)| s).fold(0.0, f64::max);
        prop_assert!(shortfall < SHARE_TOLERANCE, "{shortfall} short, with {got:?}");
    }

    #[test]
    fn pods_get_their_weighted_max_min_share_of_a_gpu(
        gpu in prop::sample::select(vec![Gpu::Blind, Gpu::Metered]),
        rivals in rivals(Just(None)),
        ticks in any_ticks(),
    ) {
        let got = contest(World::new(800.0), gpu, &rivals, &ticks);
        let shortfall = shortfalls(&rivals, &got, 300.0).into_iter().fold(0.0, f64::max);
        prop_assert!(shortfall < SHARE_TOLERANCE, "{shortfall} short, with {got:?}");
    }

    #[test]
    fn no_sample_makes_a_limit_or_a_queue_nonsense(
        terms in any_terms(),
        kuscale: bool,
        ticks in prop::collection::vec(prop::array::uniform5(prop_oneof![Just(0), 0..1000u64, 0..1u64 << 30, any::<u64>()]), 1..40),
    ) {
        let policy = if kuscale { PolicyKind::Kuscale } else { terms.policy };
        let mut node = Node::new(Percent(400.0), Prices::default());
        let mut pods = [Pod::new(Terms { policy, ..terms }, &node).unwrap()];
        pods[0].add_gpu(0, None);
        for tick in ticks {
            let [elapsed, cpu, cpu_throttled, gpu, gpu_throttled] = tick.map(Duration::from_nanos);
            pods[0].record(0, Sample { used: cpu, throttled: Some(cpu_throttled) });
            pods[0].record(1, Sample { used: gpu, throttled: Some(gpu_throttled) });
            node.tick(elapsed, &mut pods);
            let (terms, Ledger { queue, earned, paid, used, forgiven, .. }) = (pods[0].terms(), pods[0].ledger());
            prop_assert!([queue, earned, paid, used].iter().all(|tokens| tokens.0.is_finite()));
            // KuScale's own queue holds a second of income, whatever the bank and the charges.
            let unspent = earned - paid + forgiven + 1e-9 * (earned + paid);
            let most = if kuscale { Tokens(terms.reservation.get()) } else { terms.bank_tokens().min(unspent) };
            prop_assert!(queue <= most, "{queue} is more than {most}");
            let deepest = terms.bank_tokens().0.max(terms.reservation.get());
            prop_assert!(kuscale || queue.0 >= -deepest, "{queue} is below {deepest}");
            for lane in pods[0].lanes() {
                prop_assert!(lane.limit().0 > 0.0 && lane.limit().0 <= 400.0, "{lane:?}");
            }
        }
    }
}
