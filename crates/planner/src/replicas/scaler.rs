//! One workload's loop: smooth its signals, hold until they agree for long enough, and plan.

use std::time::Duration;

use ration_policy::Ewma;

use super::rules::{Band, Rules};
use super::signals::Signals;

/// The band of [`Signals::exhausted`]. It catches a few starved pods that the mean demand hides.
const EXHAUSTED: Band = Band { low: 0.05, high: 0.25 };
/// Signals are averaged with this part of the wait before growing as their time constant. That
/// bridges the gaps in bursty traffic, and lets one spike die away within the wait.
const SMOOTHING: f64 = 1.0 / 3.0;
/// Nothing is known about a longer time between two steps.
const LONGEST_STEP: Duration = Duration::from_secs(10);

/// A workload's pods, counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Replicas {
    /// What its spec asks for.
    pub wanted: u32,
    /// Those that are ready, over which the signals are averaged.
    pub ready: u32,
    /// Those that have a node but are not ready, whose load is not known.
    pub starting: u32,
}

/// A change of the replica count.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    /// The new count.
    pub replicas: u32,
    /// Why, in words.
    pub reason: String,
}

/// One smoothed signal.
#[derive(Debug, Clone, Copy)]
struct Level {
    name: &'static str,
    value: f64,
    band: Band,
}

impl Level {
    /// The pods over which this load would sit in the middle of its band.
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "saturates")]
    fn needs(self, ready: u32) -> u32 {
        let middle = f64::midpoint(self.band.low, self.band.high);
        (f64::from(ready) * self.value / middle).ceil() as u32
    }

    fn describe(self) -> String {
        format!("{} is {:.0}%", self.name, 100.0 * self.value)
    }
}

/// A wish for another count that has held without a break.
#[derive(Debug, Clone, Copy)]
struct Wish {
    since: Duration,
    grow: bool,
    /// The smallest change that has been wished for since.
    replicas: u32,
}

/// The memory of one workload's loop.
#[derive(Debug, Default)]
pub struct Scaler {
    /// What the rest was gathered under. A change of either, by anyone, starts the wait again.
    setting: Option<(Rules, u32)>,
    stepped: Duration,
    averages: [Ewma; 3],
    wish: Option<Wish>,
}

impl Scaler {
    /// Takes in the workload as it is now, with no `signals` if any are missing or stale. A plan is
    /// given again at every step, until the count changes or the need for it passes.
    pub fn step(
        &mut self,
        now: Duration,
        rules: &Rules,
        replicas: Replicas,
        signals: Option<Signals>,
    ) -> Option<Plan> {
        let setting = Some((*rules, replicas.wanted));
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.stepped, now));
        if self.setting != setting || elapsed > LONGEST_STEP || signals.is_none() {
            *self = Self { setting, stepped: now, ..Self::default() };
        }
        let bounded = replicas.wanted.clamp(rules.min, rules.max);
        if bounded != replicas.wanted {
            let reason = format!("the bounds are {} to {}", rules.min, rules.max);
            return Some(Plan { replicas: bounded, reason });
        }
        let levels = self.smooth(signals?, rules, elapsed.min(LONGEST_STEP));
        let wished = wished_count(&levels, rules, replicas);
        let grow = wished > replicas.wanted;
        let before = self.wish.take().filter(|wish| wish.grow == grow);
        if wished == replicas.wanted {
            return None;
        }
        let mut wish = before.unwrap_or(Wish { since: now, grow, replicas: wished });
        wish.replicas = if grow { wish.replicas.min(wished) } else { wish.replicas.max(wished) };
        self.wish = Some(wish);
        let wait = if grow { rules.grow_after } else { rules.shrink_after };
        (now - wish.since >= wait)
            .then(|| Plan { replicas: wish.replicas, reason: reason(&levels, grow, wait) })
    }

    fn smooth(&mut self, signals: Signals, rules: &Rules, elapsed: Duration) -> Vec<Level> {
        let readings = [
            ("token demand", Some(signals.demand), rules.demand),
            ("throttling with an empty queue", Some(signals.exhausted), EXHAUSTED),
            ("memory", signals.memory, rules.memory),
        ];
        let time_constant = SMOOTHING * rules.grow_after.as_secs_f64();
        let levels =
            self.averages.iter_mut().zip(readings).map(|(average, (name, value, band))| {
                average.add(value?, elapsed.as_secs_f64().max(1e-3), time_constant);
                Some(Level { name, value: average.get(), band })
            });
        levels.flatten().collect()
    }
}

/// A step at most doubles or halves the pods: estimates under a hard limit are rough, and so is the
/// belief that load spreads evenly.
fn wished_count(levels: &[Level], rules: &Rules, replicas: Replicas) -> u32 {
    let Replicas { wanted, ready, starting } = replicas;
    let high = levels.iter().filter(|level| level.value > level.band.high);
    if let Some(needed) = high.map(|level| level.needs(ready)).max() {
        // Pods that are not ready yet will take their part of the load.
        return needed.min(ready.saturating_mul(2)).clamp(wanted, rules.max);
    }
    if starting > 0 || levels.iter().any(|level| level.value >= level.band.low) {
        return wanted;
    }
    let needed = levels.iter().map(|level| level.needs(ready)).max().unwrap_or(wanted);
    needed.max(wanted.div_ceil(2)).clamp(rules.min, wanted)
}

fn reason(levels: &[Level], grow: bool, wait: Duration) -> String {
    let seconds = wait.as_secs();
    if grow {
        let high = levels.iter().filter(|level| level.value > level.band.high);
        let high = high
            .map(|level| format!("{} (above {:.0}%)", level.describe(), 100.0 * level.band.high));
        format!("{}, after {seconds} s high", high.collect::<Vec<_>>().join(", "))
    } else {
        let all: Vec<_> = levels.iter().map(|level| level.describe()).collect();
        format!("{}, after {seconds} s low", all.join(", "))
    }
}
