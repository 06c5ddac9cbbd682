//! What `adaptive` must achieve with its defaults. Times are simulated, so they are the same on every
//! machine. With `--nocapture` each test prints its figures.

use fastrand::Rng;
use ration_policy::Terms;
use ration_sim::{Contender, Job, Phase, Request, Service, Study, Work};

/// A kernel ends its periods at any point between two ticks.
const OFFSETS: [f64; 5] = [0.1, 0.3, 0.5, 0.7, 0.9];
/// Enough that a service's first second, when it has saved nothing, does not decide its p99.
const REQUESTS: f64 = 10_000.0;

fn study(work: impl Into<Work>, tokens: f64, offset: usize) -> Study {
    let mut study = Study::of(work, tokens.try_into().unwrap());
    study.machine.period_offset = OFFSETS[offset % OFFSETS.len()];
    study
}

fn time(study: &Study, contender: Contender) -> f64 {
    study.run(contender).unwrap()[0].time().unwrap()
}

/// Prints and returns the geometric mean and the largest of some ratios.
fn summary(what: &str, mut ratios: Vec<f64>) -> (f64, f64) {
    ratios.sort_by(f64::total_cmp);
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let (p90, worst) = (ratios[ratios.len() * 9 / 10], ratios[ratios.len() - 1]);
    println!("{what}: geometric mean {mean:.3}, 90th percentile {p90:.3}, worst {worst:.3}");
    (mean, worst)
}

fn over_ideal(study: &Study) -> f64 {
    let ratio = time(study, Contender::Adaptive) / time(study, Contender::Ideal);
    // A job can end with a tick's debt, but not beat the budget by more.
    assert!(ratio > 0.99, "{ratio}");
    ratio
}

#[test]
fn the_example_jobs_finish_near_the_ideal() {
    let mut ratios = Vec::new();
    for (text, tokens) in [
        (include_str!("../../../examples/etl-then-train.csv"), 300.0),
        (include_str!("../../../examples/epochs.csv"), 300.0),
        (include_str!("../../../examples/short-phases.csv"), 250.0),
        (include_str!("../../../examples/steady-pipeline.csv"), 200.0),
        (include_str!("../../../examples/notebook.csv"), 120.0),
        (include_str!("../../../examples/drift.csv"), 250.0),
    ] {
        let job = Job::new(text.lines().skip(1).map(|line| {
            let cells: Vec<f64> = line.split(',').map(|cell| cell.parse().unwrap()).collect();
            Phase::new(cells[0], cells[1], cells[2])
        }));
        ratios.extend((0..5).map(|offset| over_ideal(&study(job.clone(), tokens, offset))));
    }
    let (mean, worst) = summary("examples", ratios);
    assert!(mean <= 1.01 && worst <= 1.03);
}

fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low + (high - low) * random.f64()
}

/// A minute or more of two to four phases in a cycle, each from 0.35 to 30 s long. Every 200 ms its
/// demands move by up to `noise`. With it come from 0.6 to 1.3 times the tokens that it uses.
fn random_job(random: &mut Rng, noise: f64) -> (Job, f64) {
    let usual_length = between(random, 0.7f64.ln(), 15f64.ln()).exp();
    let kinds =
        [(0.0, 0.0), (700.0, 0.0), (100.0, 0.0), (100.0, 100.0), (400.0, 90.0), (60.0, 40.0)];
    let cycle: Vec<Phase> = (0..random.usize(2..=4))
        .map(|_| {
            let (cpu, gpu) = random.choice(kinds).unwrap();
            let seconds = usual_length * between(random, 0.5, 2.0);
            Phase::new(seconds, cpu * between(random, 0.1, 1.0), gpu * between(random, 0.3, 1.0))
        })
        .collect();
    let (mut phases, mut length) = (Vec::new(), 0.0);
    while length < 60.0 {
        for Phase { seconds, demand: [cpu, gpu] } in &cycle {
            let mut left = seconds * between(random, 0.9, 1.1);
            length += left;
            while left > 0.0 {
                let [cpu, gpu] = [cpu, gpu].map(|d| d * between(random, 1.0 - noise, 1.0 + noise));
                phases.push(Phase::new(left.min(0.2), cpu.min(800.0), gpu.min(100.0)));
                left -= 0.2;
            }
        }
    }
    let cost = |phase: &Phase| phase.seconds * (phase.demand[0] + 3.0 * phase.demand[1]);
    let tokens = phases.iter().map(cost).sum::<f64>() / length * between(random, 0.6, 1.3);
    (Job::new(phases), tokens.max(20.0))
}

#[test]
fn random_jobs_finish_near_the_ideal() {
    for noise in [0.0, 0.3] {
        let mut random = Rng::with_seed(1);
        let ratios = (0..200).map(|offset| {
            let (job, tokens) = random_job(&mut random, noise);
            over_ideal(&study(job, tokens, offset))
        });
        let (mean, worst) = summary(&format!("random jobs, noise {noise}"), ratios.collect());
        assert!(mean <= 1.01 && worst <= 1.03);
    }
}

/// Requests at random, `rate` a second and `cpu` seconds each on average, while `is_on`.
fn traffic(
    random: &mut Rng,
    (rate, cpu): (f64, f64),
    seconds: f64,
    is_on: fn(f64) -> bool,
) -> Service {
    let (mut requests, mut at) = (Vec::new(), 0.0);
    while at < seconds {
        let cost = [cpu * between(random, 0.5, 1.5), 0.0];
        requests.extend(is_on(at).then_some(Request { at, cost }));
        at -= (1.0 - random.f64()).ln() / rate;
    }
    Service::new(requests, 2)
}

#[test]
fn services_within_their_reservation_answer_as_fast_as_with_no_limit() {
    let always: fn(f64) -> bool = |_| true;
    let steady = [(3.0, 0.02), (10.0, 0.005), (20.0, 0.01), (50.0, 0.005), (200.0, 0.001)];
    let kinds = steady.into_iter().map(|load| ("steady", load, always, 1.0)).chain([
        ("sparse", (0.2, 0.02), always, 1.0),
        ("sparse", (0.05, 0.3), always, 1.0),
        ("spiky", (100.0, 0.01), |at| at % 10.0 > 9.0, 0.1),
        ("spiky", (400.0, 0.004), |at| at % 3.0 > 2.7, 0.1),
    ]);
    let (mut random, mut ratios) = (Rng::with_seed(1), [Vec::new(), Vec::new()]);
    for (kind, load, is_on, duty) in kinds {
        for (offset, times_its_use) in [1.5, 3.0, 10.0].into_iter().enumerate() {
            let tokens = f64::max(100.0 * load.0 * load.1 * duty * times_its_use, 5.0);
            let seconds = f64::min(REQUESTS / (load.0 * duty), 10_000.0);
            let study = study(traffic(&mut random, load, seconds, is_on), tokens, 2 * offset);
            let [own, free] = [Contender::Adaptive, Contender::Unlimited]
                .map(|contender| study.run(contender).unwrap()[0].latency.unwrap());
            println!("{kind} {load:?} with {tokens:.0} tokens: {own:.4?} against {free:.4?}");
            ratios[0].push(own.p50 / free.p50);
            ratios[1].push(own.p99 / free.p99);
        }
    }
    for (name, ratios) in ["median", "p99"].into_iter().zip(ratios) {
        assert!(summary(&format!("services, {name} over no limit"), ratios).1 <= 1.1);
    }
}

#[test]
fn pods_that_share_a_node_do_as_well_as_under_weights_and_no_limits() {
    let service = traffic(&mut Rng::with_seed(1), (20.0, 0.01), 30.0, |_| true);
    let batch = Job::new([Phase::new(15.0, 400.0, 0.0)]);
    let mut study = Study { full_queue: true, ..study(service, 100.0, 2) };
    study.machine.cores = 2.0;
    study.pods.push((batch.into(), Terms::new(100.0.try_into().unwrap())));
    let [own, weights] =
        [Contender::Adaptive, Contender::Weights].map(|one| study.run(one).unwrap());
    for (pod, name) in ["a service's p99", "its greedy neighbour's finish"].into_iter().enumerate()
    {
        let ratio = own[pod].time().unwrap() / weights[pod].time().unwrap();
        println!("{name}: {ratio:.3} times that under weights");
        assert!(ratio <= 1.1);
    }
}

#[test]
fn a_bursty_service_beats_a_fixed_limit_tenfold_and_captain_at_its_mean_limit() {
    let bursts = traffic(&mut Rng::with_seed(1), (50.0, 0.02), 600.0, |at| at % 30.0 > 27.0);
    let study = study(bursts, 30.0, 2);
    assert!(time(&study, Contender::Static) > 10.0 * time(&study, Contender::Adaptive));
    for contender in [Contender::Captain2, Contender::Captain10] {
        let captain = study.run(contender).unwrap()[0];
        let mean_limit = captain.tokens_paid / captain.finish.unwrap();
        let same_cost = study.with_tokens(mean_limit.try_into().unwrap());
        assert!(time(&same_cost, Contender::Adaptive) <= captain.time().unwrap());
    }
}

#[test]
fn a_program_that_starts_and_then_waits_saves_for_its_burst() {
    let job = Job::new(
        [(0.05, 20.0), (5.0, 0.0), (1.0, 100.0)]
            .map(|(seconds, cpu)| Phase::new(seconds, cpu, 0.0)),
    );
    for offset in 0..5 {
        let study = study(job.clone(), 25.0, offset);
        let [adaptive, fixed] =
            [Contender::Adaptive, Contender::Static].map(|one| time(&study, one) - 5.05);
        assert!(fixed > 3.0 * adaptive, "{adaptive} against {fixed}");
        assert!(adaptive < 1.02, "{adaptive}");
    }
}
