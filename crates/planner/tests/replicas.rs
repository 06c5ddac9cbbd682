//! Annotations, signals, and when the count changes.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ration_planner::*;
use ration_policy::Prices;

/// Annotations as `name=value,…`, without their prefix.
fn parse(text: &str) -> Option<Result<Rules, InvalidRules>> {
    let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
    let annotations = pairs.map(|(name, value)| (format!("ration.dev/{name}"), value.to_owned()));
    Rules::parse(&annotations.collect(), 100)
}

fn rules(more: &str) -> Rules {
    parse(&format!("autoscale=true,max-replicas=10,{more}")).unwrap().unwrap()
}

fn demand(demand: f64) -> Option<Signals> {
    Some(Signals { demand, ..Default::default() })
}

fn all_ready(wanted: u32) -> Replicas {
    Replicas { wanted, ready: wanted, starting: 0 }
}

/// The first plan within 20 minutes, as its second and its count.
fn first_plan(
    rules: &Rules,
    replicas: Replicas,
    signals: impl Fn(u64) -> Option<Signals>,
) -> Option<(u64, u32)> {
    let mut scaler = Scaler::default();
    (0..1200).find_map(|second| {
        let plan = scaler.step(Duration::from_secs(second), rules, replicas, signals(second))?;
        Some((second, plan.replicas))
    })
}

#[test]
fn only_an_opt_in_is_read_and_the_defaults_are_as_documented() {
    assert!(parse("max-replicas=x").is_none() && parse("autoscale=false,max-replicas=x").is_none());
    let band = Band { low: 0.25, high: 0.85 };
    let (grow_after, shrink_after) = (Duration::from_secs(30), Duration::from_secs(300));
    let usual = Rules {
        dry_run: false,
        min: 1,
        max: 10,
        demand: band,
        memory: band,
        grow_after,
        shrink_after,
    };
    assert_eq!(rules(""), usual);
    assert_eq!(rules("demand-high=85%,shrink-after=5m"), usual);
    assert!(rules("autoscale=dry-run").dry_run);
}

#[test]
fn released_annotations_are_read() {
    let read = |key: &str, value: &str| {
        let opted_in = [("ration.dev/autoscale", "true"), ("ration.dev/max-replicas", "10")];
        let annotations = opted_in.into_iter().chain([(key, value)]);
        Rules::parse(&annotations.map(|(key, value)| (key.into(), value.into())).collect(), 100)
    };
    for line in include_str!("../../../tests/golden/d371d57/annotations-workload.txt").lines() {
        let (key, value) = line.split_once(" = ").unwrap();
        assert!(!matches!(read(key, value), Some(Err(_))), "{line} is refused");
        // An unknown annotation is ignored, so only a refusal shows that this one is read.
        assert!(matches!(read(key, "nonsense"), Some(Err(_))), "{key} is gone");
    }
}

#[test]
fn a_wait_is_any_time_from_3_seconds_to_a_day() {
    let seconds = |text: &str| {
        let rules = parse(&format!("autoscale=true,max-replicas=5,grow-after={text}"));
        rules.unwrap().ok().map(|rules| rules.grow_after.as_secs())
    };
    let zeros = "0".repeat(100);
    for (unit, size) in [("s", 1), ("m", 60), ("h", 3600)] {
        for count in [0, 1, 2, 3, 24, 25, 90, 1440, 1441, 86_400, 86_401] {
            let expected = Some(count * size).filter(|wait| (3..=86_400).contains(wait));
            assert_eq!(seconds(&format!("{count}{unit}")), expected);
            assert_eq!(seconds(&format!("{zeros}{count}{unit}")), expected);
        }
    }
    assert_eq!(["1m 30s", "0h 5m", "1d"].map(seconds), [90, 300, 86_400].map(Some));
    let refused = ["2999ms", "24h 1ms", "1M", "-5s", "18446744073709551615s 1000000000ns"];
    assert_eq!(refused.map(seconds), [None; 5]);
}

#[test]
fn every_mistake_is_named() {
    let mistake = |text: &str| parse(text).unwrap().unwrap_err().to_string();
    for (wrong, expected) in [
        ("autoscale=True", r#"autoscale must be "true", "false" or "dry-run", not "True""#),
        ("autoscale=", "autoscale must be"),
        ("min-replicas=two", r#"min-replicas must be a whole number from 1 to 100, not "two""#),
        ("min-replicas=0", "min-replicas must be"),
        ("min-replicas=+1", "min-replicas must be"),
        ("min-replicas=1.5", "min-replicas must be"),
        ("max-replicas=101", "max-replicas must be"),
        ("max-replicas=99999999999", "max-replicas must be"),
        ("min-replicas=6", "min-replicas (6) is above ration.dev/max-replicas (5)"),
        ("demand-high=0.85", "demand-high must be a whole percentage"),
        ("memory-low=NaN", "memory-low must be"),
        ("memory-low=85", "memory-low (85) must be below ration.dev/memory-high (85)"),
        ("grow-after=30", "grow-after must be a time"),
        ("grow-after=1s", "grow-after must be a time"),
        ("shrink-after=4294967295h", "shrink-after must be a time"),
    ] {
        let message = mistake(&format!("autoscale=true,max-replicas=5,{wrong}"));
        assert!(message.starts_with(&format!("ration.dev/{expected}")), "{message}");
    }
    let both = mistake(&format!("autoscale=true,demand-low=\n{}", "é".repeat(9000)));
    assert!(both.contains("max-replicas must be a whole number from 1 to 100, and is missing; "));
    assert!(both.len() < 300 && !both.contains('\n'), "{both}");
}

#[test]
fn fuzz_autoscale_annotations() {
    let example =
        "autoscale=true,min-replicas=2,max-replicas=99,demand-low=20%,memory-high=90,grow-after=1m";
    ration_fuzz::text(&[example], |text| {
        if let Some(Ok(Rules { min, max, demand, memory, grow_after, .. })) = parse(text) {
            assert!(1 <= min && min <= max && max <= 100 && grow_after.as_secs() >= 3);
            assert!(demand.low < demand.high && memory.low < memory.high);
        }
    });
}

#[test]
fn demand_is_what_a_pod_would_use_and_savings_excuse_throttling() {
    let pod = |queue_tokens| PodReading {
        reservation: 100.0,
        queue_tokens,
        cpu: Use { percent: 25.0, throttled: 0.0 },
        gpus: vec![(0, Use { percent: 25.0, throttled: 0.5 })],
        ..Default::default()
    };
    let of = |queue, memory| Signals::of(&pod(queue), Prices::default(), memory);
    assert_eq!(of(0.0, None), Some(Signals { demand: 2.0, exhausted: 0.5, memory: None }));
    assert_eq!(of(3000.0, None), demand(2.0));
    assert_eq!(of(0.0, Some(1 << 30)), None, "its memory is not reported");
    assert_eq!(Signals::mean([demand(1.0), demand(2.0)]), demand(1.5));
    assert_eq!([Signals::mean([demand(1.0), None]), Signals::mean([])], [None, None]);
}

#[test]
fn any_high_signal_grows_after_30_seconds() {
    let idle = Signals { demand: 0.0, exhausted: 0.0, memory: Some(0.0) };
    for (signals, expected) in [
        (Signals { demand: 0.9, ..idle }, 7),
        (Signals { demand: 9.0, ..idle }, 8),
        (Signals { memory: Some(0.9), ..idle }, 7),
        (Signals { exhausted: 0.26, ..idle }, 7),
    ] {
        assert_eq!(first_plan(&rules(""), all_ready(4), |_| Some(signals)), Some((30, expected)));
    }
    assert_eq!(first_plan(&rules(""), all_ready(9), |_| demand(9.0)), Some((30, 10)));
    assert_eq!(first_plan(&rules(""), all_ready(10), |_| demand(9.0)), None);
}

#[test]
fn it_shrinks_after_5_minutes_if_all_are_low_and_the_rest_would_cope() {
    let plan = |more, count, signals| first_plan(&rules(more), all_ready(count), |_| Some(signals));
    let low = Signals { demand: 0.2, exhausted: 0.0, memory: Some(0.2) };
    assert_eq!(plan("", 8, low), Some((300, 4)));
    assert_eq!(plan("min-replicas=7", 8, low), Some((300, 7)));
    assert_eq!(plan("", 1, low), None);
    assert_eq!(plan("", 8, Signals { demand: 0.3, ..low }), None);
    assert_eq!(plan("", 8, Signals { memory: Some(0.3), ..low }), None);
    assert_eq!(plan("", 8, Signals { exhausted: 0.1, ..low }), None);
    // One pod would be at 90%.
    assert_eq!(plan("demand-low=50", 2, Signals { demand: 0.45, ..low }), None);
}

#[test]
fn a_spike_does_not_grow_but_steady_bursts_do() {
    let spike = |second| demand(if (100..103).contains(&second) { 10.0 } else { 0.3 });
    assert_eq!(first_plan(&rules(""), all_ready(2), spike), None);
    let bursts = |second| demand(if second % 6 < 2 { 6.0 } else { 0.0 });
    assert_eq!(first_plan(&rules(""), all_ready(2), bursts), Some((30, 4)));
}

#[test]
fn missing_data_holds_and_starts_the_wait_again() {
    for (level, wait) in [(2.0, 30), (0.0, 300)] {
        assert_eq!(
            first_plan(&rules(""), all_ready(2), |at| demand(level).filter(|_| at % 20 > 0)),
            None
        );
        let plan = first_plan(&rules(""), all_ready(2), |at| demand(level).filter(|_| at != 20));
        assert_eq!(plan.unwrap().0, 21 + wait);
    }
    let mut scaler = Scaler::default();
    for second in [0, 1, 2, 100, 101] {
        assert!(
            scaler
                .step(Duration::from_secs(second), &rules(""), all_ready(2), demand(2.0))
                .is_none()
        );
    }
}

#[test]
fn pods_that_are_not_ready_are_waited_for_unless_they_have_no_node() {
    let plan = |starting, level| {
        first_plan(&rules(""), Replicas { wanted: 4, ready: 2, starting }, |_| demand(level))
    };
    assert_eq!([plan(2, 9.0), plan(0, 9.0), plan(2, 0.0)], [None; 3]);
    assert_eq!(plan(0, 0.0), Some((300, 2)));
}

#[test]
fn a_count_outside_the_bounds_comes_back_at_once_and_with_no_data() {
    for (count, expected) in [(0, 2), (1, 2), (50, 10)] {
        assert_eq!(
            first_plan(&rules("min-replicas=2"), all_ready(count), |_| None),
            Some((0, expected))
        );
    }
}

#[test]
fn a_second_primary_that_sees_the_first_ones_write_waits_all_over_again() {
    let mut scaler = Scaler::default();
    let mut planned = (0..100).filter(|second| {
        let replicas = all_ready(if *second < 30 { 1 } else { 2 });
        scaler.step(Duration::from_secs(*second), &rules(""), replicas, demand(5.0)).is_some()
    });
    assert_eq!(planned.next(), Some(60));
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_count_stays_in_bounds_and_every_change_has_had_its_wait(
        loads in prop::collection::vec((1..400u64, prop::option::weighted(0.9, 0.0..12.0)), 1..20),
    ) {
        let (rules, mut scaler) = (rules("min-replicas=2"), Scaler::default());
        let (mut count, mut changed) = (2, 0);
        let seconds = loads.into_iter().flat_map(|(length, load)| (0..length).map(move |_| load));
        for (second, load) in (0..).zip(seconds) {
            let signals = load.and_then(|load| demand(load / f64::from(count)));
            if let Some(plan) = scaler.step(Duration::from_secs(second), &rules, all_ready(count), signals) {
                prop_assert!((2..=10).contains(&plan.replicas) && plan.replicas != count);
                let wait = if plan.replicas > count { 30 } else { 300 };
                prop_assert!(second - changed >= wait && load.is_some());
                (count, changed) = (plan.replicas, second);
            }
        }
    }
}
