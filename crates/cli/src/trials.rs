//! What `ration get trials` shows: the nodes' observed workloads, added up over the cluster.

use std::collections::BTreeMap;

use ration_proto::v1::Trial;

use crate::output::amount;

/// Less than this part of the time is no difference.
const SLIGHT: f64 = 0.01;

pub fn add_up(trials: impl Iterator<Item = Trial>) -> Vec<Trial> {
    let mut sums = BTreeMap::<_, Trial>::new();
    for one in trials {
        let key = (one.namespace.clone(), one.workload.clone());
        let sum = sums.remove(&key).unwrap_or_default();
        // A node where it has ended may remember an earlier manifest.
        let latest = if sum.pods > 0 { &sum } else { &one };
        let new = Trial {
            pods: sum.pods.saturating_add(one.pods),
            needed_tokens: sum.needed_tokens.max(one.needed_tokens),
            needed_gpu_slots: sum.needed_gpu_slots.max(one.needed_gpu_slots),
            watched_seconds: sum.watched_seconds + one.watched_seconds,
            throttled_seconds: sum.throttled_seconds + one.throttled_seconds,
            held_back_seconds: sum.held_back_seconds + one.held_back_seconds,
            ..latest.clone()
        };
        sums.insert(key, new);
    }
    sums.into_values().collect()
}

fn part(trial: &Trial, seconds: f64) -> f64 {
    seconds / trial.watched_seconds.max(1e-3)
}

pub fn percent(trial: &Trial, seconds: f64) -> String {
    format!("{}%", amount(100.0 * part(trial, seconds)))
}

/// A limit hides what a pod would use without it.
pub fn need(trial: &Trial) -> String {
    let is_least = part(trial, trial.throttled_seconds) >= SLIGHT;
    format!("{}{}", trial.needed_tokens, if is_least { "+" } else { "" })
}

pub fn verdict(trial: &Trial) -> String {
    let gain = part(trial, trial.throttled_seconds - trial.held_back_seconds);
    match gain {
        _ if !trial.left_alone.is_empty() => return format!("left alone: {}", trial.left_alone),
        // It spends all that its limit gives, and would save nothing.
        SLIGHT.. if trial.needed_tokens >= 0.95 * trial.tokens => "no change",
        SLIGHT.. => "faster",
        _ if gain <= -SLIGHT => "slower",
        _ => "no change",
    }
    .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trial(
        pods: u32,
        [tokens, needed_tokens, throttled_seconds, held_back_seconds]: [f64; 4],
    ) -> Trial {
        Trial {
            pods,
            tokens,
            needed_tokens,
            throttled_seconds,
            held_back_seconds,
            watched_seconds: 100.0,
            ..Trial::default()
        }
    }

    #[test]
    fn times_add_up_over_nodes_and_the_size_is_a_running_pods() {
        let nodes = [
            trial(0, [10.0, 9.0, 1.0, 0.0]),
            trial(2, [50.0, 7.0, 2.0, 3.0]),
            trial(0, [10.0, 1.0, 0.0, 0.0]),
        ];
        assert_eq!(
            add_up(nodes.into_iter()),
            [Trial { watched_seconds: 300.0, ..trial(2, [50.0, 9.0, 3.0, 3.0]) }]
        );
    }

    #[test]
    fn only_a_throttled_pod_with_something_to_save_gains() {
        let cases = [
            [50.0, 20.0, 15.0, 0.0],
            [50.0, 50.0, 75.0, 0.0],
            [50.0, 80.0, 0.0, 30.0],
            [50.0, 5.0, 0.1, 0.0],
        ];
        let told =
            cases.map(|case| trial(1, case)).map(|it| format!("{} {}", need(&it), verdict(&it)));
        assert_eq!(told, ["20+ faster", "50+ no change", "80 slower", "5 no change"]);
    }
}
