//! Both exact searches against trying everything, on small random cases.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ration_planner::optimum::*;

/// Whole numbers throughout, so that the plain searches here are exact too.
fn service(steps: usize) -> impl Strategy<Value = (Profiled, Rollout)> {
    let profile = (1..9u64, 1..6u32, 1..5u32).prop_map(|(tokens, concurrency, latency)| Profile {
        tokens: 30 * tokens,
        concurrency: f64::from(5 * concurrency),
        latency_ms: f64::from(100 * latency),
    });
    let (profiles, load) =
        (prop::collection::vec(profile, 1..4), prop::collection::vec(0..45u32, steps));
    let rollout = (0..3usize, 1..5u64, 1..9u64, 0..5u32, prop::option::of(0..3u64));
    (profiles, load, 0..4u32, rollout).prop_map(|(profiles, load, weight, rollout)| {
        let (profile, replicas, tokens, latency, grow_replicas) = rollout;
        let rollout = Rollout {
            start: Choice { profile: profile % profiles.len(), replicas },
            start_tokens: 100 * tokens,
            grow_latency_ms: f64::from(100 * latency),
            grow_replicas,
        };
        let (goal_ms, load) = (profiles[0].latency_ms, load.into_iter().map(f64::from).collect());
        (Profiled { name: "a".into(), goal_ms, weight: weight.into(), profiles, load }, rollout)
    })
}

fn case(steps: usize) -> impl Strategy<Value = (Vec<Profiled>, Vec<Rollout>)> {
    prop::collection::vec(service(steps), 1..4).prop_map(|all| all.into_iter().unzip())
}

/// In tenths.
fn unserved(service: &Profiled, Choice { profile, replicas }: Choice) -> f64 {
    let served = 7.0 * service.profiles[profile].concurrency * replicas as f64;
    service.weight * (10.0 * service.load[0] - served).max(0.0)
}

/// The least unserved load, and the fewest tokens for that.
fn best_live(services: &[Profiled], left: u64) -> Option<(f64, u64)> {
    let Some((service, rest)) = services.split_first() else { return Some((0.0, 0)) };
    let mut all = Vec::new();
    for (profile, it) in service.profiles.iter().enumerate() {
        for replicas in (1..=left / it.tokens).filter(|_| it.latency_ms <= service.goal_ms) {
            let (loss, tokens) =
                (unserved(service, Choice { profile, replicas }), replicas * it.tokens);
            all.extend(best_live(rest, left - tokens).map(|best| (best.0 + loss, best.1 + tokens)));
        }
    }
    all.into_iter().min_by(|a, b| a.partial_cmp(b).unwrap())
}

/// The five rules, one step at a time.
#[derive(Clone)]
struct Game<'a> {
    services: &'a [Profiled],
    rollouts: &'a [Rollout],
    total: u64,
    held: Vec<(Choice, u64)>,
}

impl Game<'_> {
    fn play(&mut self, step: usize, profiles: &[usize]) -> f64 {
        let places = 0..profiles.len();
        let chosen = |at: usize| self.services[at].profiles[profiles[at]];
        let needs = |at: usize| {
            let serves = |n: &u64| {
                7.0 * chosen(at).concurrency * *n as f64 >= 10.0 * self.services[at].load[step]
            };
            (1..u64::MAX).find(serves).unwrap()
        };
        let before = self.held.clone();
        let is_same = |at: usize| before[at].0.profile == profiles[at];
        let has_surplus = |at: usize| is_same(at) && needs(at) < before[at].0.replicas;
        let wanted = |at: usize| needs(at) * chosen(at).tokens / 100 * 100;
        let kept = |at: usize| if has_surplus(at) { before[at].1 } else { wanted(at) };
        let sheds = places.clone().map(wanted).sum::<u64>() <= self.total
            && places.clone().take(2).map(kept).sum::<u64>() > self.total;
        let mut peak: u64 = before.iter().map(|it| it.1).sum();
        for at in places.clone() {
            let (replicas, pods, rollout) = (needs(at), before[at].0.replicas, self.rollouts[at]);
            if is_same(at) && (replicas == pods || has_surplus(at) && !sheds) {
                continue;
            }
            let grows = is_same(at)
                && replicas > pods
                && chosen(at).latency_ms <= rollout.grow_latency_ms
                && replicas - pods <= rollout.grow_replicas.unwrap_or(u64::MAX);
            let added = chosen(at).tokens * if grows { replicas - pods } else { replicas };
            let tokens = if grows { before[at].1 + added } else { added };
            (self.held[at], peak) =
                ((Choice { profile: profiles[at], replicas }, tokens), peak + added);
        }
        let tokens: u64 = self.held.iter().map(|it| it.1).sum();
        let speed: f64 = places.map(|at| self.services[at].goal_ms / chosen(at).latency_ms).sum();
        let factor = if peak <= self.total { 200.0 } else { 100.0 };
        if tokens > self.total {
            -100.0
        } else {
            factor * (speed + 9.0 * self.total as f64 / tokens as f64)
        }
    }

    fn best(&self, step: usize, profiles: &[usize]) -> f64 {
        if step == self.services[0].load.len() {
            return 0.0;
        }
        let Some(service) = self.services.get(profiles.len()) else {
            let mut next = self.clone();
            return next.play(step, profiles) + next.best(step + 1, &[]);
        };
        let each =
            (0..service.profiles.len()).map(|it| self.best(step, &[profiles, &[it]].concat()));
        each.fold(f64::MIN, f64::max)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_live_plan_leaves_the_least_unserved_with_the_fewest_tokens((services, _) in case(1), total in 50..1500u64) {
        let (found, best) = (least_unserved(&services, total as f64), best_live(&services, total));
        let Some(best) = best else {
            prop_assert!(matches!(found, Err(NoPlan::TotalTooSmall(least)) if least > total));
            return Ok(());
        };
        let step = found.unwrap().remove(0);
        let each = || services.iter().zip(step.choices.iter().copied());
        prop_assert!(each().all(|(it, choice)| choice.replicas > 0 && it.profiles[choice.profile].latency_ms <= it.goal_ms));
        let tokens = each().map(|(it, choice)| it.profiles[choice.profile].tokens * choice.replicas).sum();
        prop_assert_eq!((each().map(|(it, choice)| unserved(it, choice)).sum(), tokens), best);
        prop_assert!((10.0 * step.score - best.0).abs() + (step.tokens - tokens as f64).abs() < 1e-9);
    }

    #[test]
    fn a_plan_of_revisions_earns_the_most_and_what_it_says((services, rollouts) in case(3), total in 200..2500u64) {
        let held = rollouts.iter().map(|it| (it.start, it.start_tokens)).collect();
        let mut game = Game { services: &services, rollouts: &rollouts, total, held };
        let (best, steps) = (game.best(0, &[]), most_reward(&services, &rollouts, total as f64).unwrap());
        for (at, step) in steps.iter().enumerate() {
            let reward = game.play(at, &Vec::from_iter(step.choices.iter().map(|it| it.profile)));
            prop_assert!((reward - step.score).abs() < 1e-6);
            prop_assert_eq!(&Vec::from_iter(game.held.iter().map(|it| it.0)), &step.choices);
        }
        prop_assert!((steps.iter().map(|it| it.score).sum::<f64>() - best).abs() < 1e-6);
    }
}

fn one(load: f64, tokens: &[u64]) -> Profiled {
    let profile = |&tokens: &u64| Profile { tokens, concurrency: tokens as f64, latency_ms: 1.0 };
    let profiles = tokens.iter().map(profile).collect();
    Profiled { name: "a".into(), goal_ms: 1.0, weight: 1.0, profiles, load: vec![load] }
}

#[test]
fn a_load_that_just_fits_gets_no_pod_for_a_rounding_error() {
    for (load, concurrency) in [(21.0, 10), (2.1, 1), (6.3, 3)] {
        let steps = least_unserved(&[one(load, &[concurrency])], 100.0).unwrap();
        assert_eq!((steps[0].choices[0].replicas, steps[0].score), (3, 0.0));
    }
}

#[test]
fn a_search_that_would_take_minutes_is_refused() {
    let long = Profiled { load: vec![1e9; 1000], ..one(0.0, &[1, 2, 3]) };
    assert!(matches!(least_unserved(&[long], 1e6), Err(NoPlan::TooLarge(_))));
    let start = Choice { profile: 0, replicas: 1 };
    let rollout = Rollout { start, start_tokens: 1, grow_latency_ms: 0.0, grow_replicas: None };
    let many = most_reward(&vec![one(1.0, &[1, 2, 3]); 100], &[rollout; 100], 1e6);
    assert!(matches!(many, Err(NoPlan::TooLarge(_))));
}
