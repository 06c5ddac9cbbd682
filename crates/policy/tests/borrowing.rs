//! Borrowing and purses, on the model of a node: what they give, and what they can never take.

mod world;

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ration_policy::{
    HostLoad, Membership, Mode, Node, Percent, Pod, Prices, Purse, PurseId, Reason, Sample, Terms,
    TokenRate, Tokens,
};
use ration_sim::{Tenant, TenantId};
use world::{Gpu, World, terms};

fn borrower(tokens: f64) -> Terms {
    Terms { borrow: true, ..terms(tokens) }
}

fn purse(tokens: f64, saved_seconds: f64) -> Purse {
    let (income, bank) = (TokenRate(tokens), Tokens(3600.0 * tokens));
    Purse { income, bank, queue: Tokens(saved_seconds * tokens), forgiven: Tokens::ZERO }
}

fn member(purse: usize) -> Membership {
    Membership { purse: PurseId(purse), has_own_income: false, is_login: false }
}

#[track_caller]
fn assert_near(got: f64, expected: f64, tolerance: f64) {
    assert!((got - expected).abs() <= tolerance, "{got} is not within {tolerance} of {expected}");
}

#[test]
fn a_lone_borrower_gets_the_node_and_pays_its_income() {
    let mut world = World::new(200.0).with(borrower(62.0), Gpu::Metered);
    let [cpu, gpu] = world.hold(10.0, &[[200.0, 100.0]])[0];
    assert!(cpu > 199.0 && gpu > 99.0, "{cpu} and {gpu}");
    let (pod, ledger) = (world.pod(0), world.pod(0).ledger());
    assert_near(ledger.paid.0, 620.0, 1.0);
    assert_near((ledger.paid + ledger.borrowed).0, ledger.used.0, 1e-6);
    assert_near(pod.cpu().borrowed().as_secs_f64(), 20.0 * (1.0 - 62.0 / 500.0), 0.2);
    assert!(pod.lanes().iter().all(|lane| lane.reason() == Reason::Borrowed));
    assert!(world.tenant(0).writes() <= 2);
}

#[test]
fn a_borrower_spends_its_savings_first_and_saves_again_when_it_rests() {
    let mut world = World::new(200.0).with(borrower(50.0), Gpu::None);
    world.hold(10.0, &[[0.0; 2]]);
    world.hold(2.0, &[[200.0, 0.0]]);
    assert!(!world.pod(0).cpu().is_lent() && world.pod(0).ledger().borrowed == Tokens::ZERO);
    assert!(world.hold(10.0, &[[200.0, 0.0]])[0][0] > 197.0);
    assert_near(world.pod(0).ledger().queue.0, 0.0, 1.0);
    world.hold(5.0, &[[10.0, 0.0]]);
    assert!(!world.pod(0).cpu().is_lent());
}

#[test]
fn tokens_buy_the_busy_resource_while_the_idle_one_is_borrowed() {
    let mut world =
        World::new(200.0).with(borrower(50.0), Gpu::Metered).with(terms(150.0), Gpu::None);
    world.coupled[0] = false;
    let demands = [[200.0, 100.0], [200.0, 0.0]];
    world.hold(3.0, &demands);
    let got = world.hold(10.0, &demands);
    assert!(got[0][0] > 45.0 && got[0][1] > 97.0 && got[1][0] > 147.0, "{got:?}");
}

#[test]
fn a_pause_a_ceiling_and_resting_limits_hold_a_borrower() {
    let mut capped = borrower(20.0);
    capped.cpu.ceiling = Some(Percent(70.0));
    let mut world = World::new(200.0).with(capped, Gpu::None);
    assert_near(world.hold(5.0, &[[200.0, 0.0]])[0][0], 70.0, 2.0);
    assert_near(world.host.node().resting(&[world.pod(0)])[0][0].0, 20.0, 1e-6);
    world.change(0, |pod| pod.set_mode(Mode::Paused));
    assert_near(world.hold(5.0, &[[200.0, 0.0]])[0][0], 20.0, 1.0);
}

#[test]
fn a_purses_debt_outlives_its_pod_and_leaves_a_login_its_shell() {
    let mut world = World::new(400.0);
    world.host.set_purse(PurseId(0), purse(60.0, 0.0));
    let mut world = world.with_tenant(terms(60.0), Gpu::Blind, |it| it.with_membership(member(0)));
    world.change(0, |pod| pod.bill_absence(Duration::ZERO, [(1, Duration::from_secs(10))]));
    world.host.remove(TenantId(0));
    assert_near(world.host.node().purse(PurseId(0)).unwrap().queue.0, -3000.0, 1e-6);
    let login = Membership { is_login: true, ..member(0) };
    for membership in [member(0), login] {
        let work = ration_sim::Work::Load { demand: [400.0, 0.0], coupled: true };
        world.host.add(Tenant::new(work, terms(60.0)).with_membership(membership)).unwrap();
    }
    (0..50).for_each(|_| world.host.tick());
    assert_near(world.limit(1, 0), 15.0, 1e-6);
    assert_near(world.limit(2, 0), 30.0, 1e-6);

    let owed = -world.host.node().purse(PurseId(0)).unwrap().queue.0;
    world.change(1, |pod| pod.bill_absence(Duration::ZERO, [(0, Duration::from_secs(10_000))]));
    let Purse { queue, bank, forgiven, .. } = world.host.node().purse(PurseId(0)).unwrap();
    assert_near(queue.0, -bank.0, 1e-6);
    assert_near(forgiven.0, owed + 1e6 - bank.0, 1e-6);
}

#[test]
fn a_pod_with_a_reservation_of_its_own_draws_no_more_than_that_from_its_purse() {
    let mut world = World::new(400.0);
    world.host.set_purse(PurseId(0), purse(100.0, 0.0));
    let capped = Membership { has_own_income: true, ..member(0) };
    let mut world = world
        .with_tenant(terms(20.0), Gpu::None, |it| it.with_membership(capped))
        .with_tenant(terms(100.0), Gpu::None, |it| it.with_membership(member(0)));
    let got = world.hold(30.0, &[[400.0, 0.0]; 2]);
    assert_near(got[0][0], 20.0, 1.0);
    assert_near(got[1][0], 80.0, 2.0);
}

#[test]
fn weights_rise_while_outside_work_keeps_a_pod_short_and_fall_again() {
    let mut node = Node::new(Percent(200.0), Prices::default());
    let mut pods = [Pod::new(terms(150.0), &node).unwrap()];
    let tick = Duration::from_millis(100);
    // Each outside thread weighs as much as 100 tokens.
    let mut beside = |threads: f64, ticks| {
        let mut got = 0.0;
        for _ in 0..ticks {
            let weight = 1.5 * node.leverage();
            got = (200.0 * weight / (weight + threads)).min(pods[0].cpu().limit().0);
            pods[0].record(0, Sample { used: tick.mul_f64(got / 100.0), throttled: None });
            let busy = Percent(if threads > 0.0 { 200.0 } else { got });
            node.record(Some(HostLoad { capacity: Percent(200.0), busy }));
            node.tick(tick, &mut pods);
        }
        (got, node.leverage())
    };
    assert!(beside(6.0, 30).0 >= 150.0);
    assert_near(beside(0.0, 300).1, 1.0, 0.0);
}

/// As a fraction of the resource: the room that is left idle, the dead band, and quota refills.
const TOLERANCE: f64 = 0.07;

/// A resource of a node with 4 cores and a GPU.
#[derive(Debug, Clone, Copy)]
struct Field {
    gpu: Gpu,
    /// Whether the kernel's weights rank the pods.
    are_siblings: bool,
    offset: f64,
}

impl Field {
    fn any() -> impl Strategy<Value = Self> {
        let gpu = prop::sample::select(vec![Gpu::None, Gpu::None, Gpu::Blind, Gpu::Metered]);
        (gpu, any::<bool>(), 0.0..1.0).prop_map(|(gpu, are_siblings, offset)| Self {
            gpu,
            are_siblings,
            offset,
        })
    }

    /// The income that buys this fraction of it.
    fn tokens(self, fraction: f64) -> f64 {
        fraction * if self.gpu == Gpu::None { 400.0 } else { 300.0 }
    }

    fn world(self) -> World {
        World::with_period_offset(400.0, self.offset)
    }

    fn add(self, world: World, terms: Terms, adjust: impl FnOnce(Tenant) -> Tenant) -> World {
        world.with_tenant(terms, self.gpu, |pod| {
            adjust(if self.are_siblings { pod } else { pod.with_cpu_weight(100.0) })
        })
    }

    /// Both in fractions of the resource.
    fn hold(self, world: &mut World, seconds: f64, demands: &[f64]) -> Vec<f64> {
        let (lane, whole) = if self.gpu == Gpu::None { (0, 400.0) } else { (1, 100.0) };
        let on_lane =
            |demand: &f64| std::array::from_fn(|at| f64::from(at == lane) * demand * whole);
        let demands: Vec<[f64; 2]> = demands.iter().map(on_lane).collect();
        world.hold(seconds, &demands).iter().map(|got| got[lane] / whole).collect()
    }
}

fn any_demand() -> impl Strategy<Value = f64> {
    prop_oneof![2 => Just(1.0), 2 => 0.0..1.0, 1 => Just(0.0)]
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: RngSeed::Fixed(3), ..Default::default() })]

    /// The payers start late, so that borrowers have to give back what they took.
    #[test]
    fn borrowing_takes_nothing_from_a_payers_share_and_costs_the_borrower_nothing(
        field in Field::any(),
        payers in prop::collection::vec((0.05..0.3, any_demand(), any::<bool>()), 1..3),
        borrowers in prop::collection::vec((0.03..0.13, any_demand()), 1..4),
    ) {
        let run = |borrow| {
            let mut world = field.world();
            for &(part, _, saved) in &payers {
                let terms = Terms { bank: Duration::from_secs(if saved { 3600 } else { 1 }), ..terms(field.tokens(part)) };
                world = field.add(world, terms, |pod| pod.with_full_queue(saved));
            }
            for &(part, _) in &borrowers {
                world = field.add(world, Terms { borrow, ..terms(field.tokens(part)) }, |pod| pod);
            }
            let demands = |awake: f64| {
                let payers = payers.iter().map(|payer| awake * payer.1);
                payers.chain(borrowers.iter().map(|it| it.1)).collect::<Vec<_>>()
            };
            field.hold(&mut world, 3.0, &demands(0.0));
            field.hold(&mut world, 0.5, &demands(1.0));
            field.hold(&mut world, 10.0, &demands(1.0))
        };
        let (with, without) = (run(true), run(false));
        for (got, before) in with.iter().zip(&without) {
            prop_assert!(*got > before - TOLERANCE, "{with:?}, against {without:?}");
        }
        // A borrower with few threads cannot make up for the time in which a payer has every core.
        let (paid, lent) = with.split_at(payers.len());
        let wanted = borrowers.iter().map(|it| it.1).sum::<f64>().min(1.0);
        let idle = 1.0 - paid.iter().sum::<f64>();
        prop_assert!(lent.iter().sum::<f64>() > wanted * idle - 2.0 * TOLERANCE, "{with:?}");
    }

    #[test]
    fn splitting_work_into_more_jobs_gains_nothing(
        field in Field::any(),
        parts in [0.1..0.9, 0.1..0.9],
        saved in prop::sample::select(vec![0.0, 3600.0]),
        borrow: bool,
        greedy in 2..12usize,
        idle in 0..12usize,
    ) {
        // What each of two purses gets, if the first has one greedy job and the second has these.
        let run = |greedy: usize, idle: usize| {
            let mut world = field.world();
            let jobs = [(0, 1.0)].into_iter().chain(vec![(1, 1.0); greedy]).chain(vec![(1, 0.0); idle]);
            let mut demands = Vec::new();
            for (id, demand) in jobs {
                let tokens = field.tokens(parts[id]);
                world.host.set_purse(PurseId(id), purse(tokens, saved));
                world = field.add(world, Terms { borrow, ..terms(tokens) }, |pod| pod.with_membership(member(id)));
                demands.push(demand);
            }
            field.hold(&mut world, 3.0, &demands);
            let got = field.hold(&mut world, 10.0, &demands);
            [got[0], got[1..].iter().sum()]
        };
        let (whole, split) = (run(1, 0), run(greedy, idle));
        for (whole, split) in whole.into_iter().zip(split) {
            prop_assert!((whole - split).abs() < TOLERANCE, "{split} against {whole}");
        }
    }
}
