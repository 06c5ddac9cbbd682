//! A TokenPlan beside other ways to size a service, on recorded requests.

mod baselines;
mod fleet;
mod planned;
mod rounds;
mod traffic;

use std::path::PathBuf;

use anyhow::Result;

use self::baselines::{Fixed, Hpa, Kpa};
use self::fleet::{Score, Sizer, replay};
use self::planned::Planned;
pub use self::rounds::time_rounds;
use self::traffic::Traffic;
use ration_sim::Steering;

/// The CPU limits of an autoscaler's pods.
const SIZES: [f64; 4] = [100.0, 200.0, 400.0, 800.0];
/// The use that an HPA aims at, and the requests in flight for each core that Knative's does.
const HPA_TARGETS: [f64; 9] = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1];
const KPA_TARGETS: [f64; 10] = [2.0, 1.4, 1.0, 0.7, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05];
/// The part of the periods that Captain lets be throttled.
const CAPTAIN_TARGETS: [f64; 9] = [0.3, 0.25, 0.2, 0.15, 0.1, 0.06, 0.04, 0.02, 0.0];

/// The tokens held by the first of `settings`, from the cheapest, that misses no more than the plan.
fn cheapest<S: Sizer>(
    traffic: &Traffic,
    plan: Score,
    settings: impl IntoIterator<Item = S>,
) -> Result<f64> {
    for sizer in settings {
        let score = replay(traffic, sizer)?;
        if score.missed <= plan.missed {
            return Ok(score.tokens);
        }
    }
    Ok(f64::INFINITY)
}

fn compare(traffic: &Traffic) -> Result<String> {
    let plan = replay(traffic, Planned::new(traffic))?;
    let amounts = || (0..100).map(|step| traffic.mean_tokens * 1.03f64.powi(step));
    let (mut hpa, mut kpa, mut captain) = (f64::INFINITY, f64::INFINITY, f64::INFINITY);
    for size in SIZES {
        hpa = hpa.min(cheapest(traffic, plan, HPA_TARGETS.map(|target| Hpa::new(size, target)))?);
        kpa = kpa.min(cheapest(traffic, plan, KPA_TARGETS.map(|target| Kpa::new(size, target)))?);
    }
    for target in CAPTAIN_TARGETS {
        captain = captain.min(cheapest(traffic, plan, [Fixed(Steering::Captain(target), 100.0)])?);
    }
    let limit = cheapest(traffic, plan, amounts().map(|it| Fixed(Steering::Fixed([it, 0.0]), it)))?;
    let tokens = cheapest(traffic, plan, amounts().map(|it| Fixed(Steering::Ration, it)))?;
    let without = limit.min(hpa).min(kpa).min(captain);
    let fewer = |other: f64| 100.0 * (1.0 - plan.tokens / other);
    Ok(format!(
        "  {:15} {:4.0} {:2}/{:2} {:5.0} {limit:5.0} {hpa:5.0} {kpa:5.0} {captain:7.0} {:4.0}% {tokens:6.0} {:4.0}%",
        traffic.name,
        traffic.mean_tokens,
        plan.missed,
        plan.windows,
        plan.tokens,
        fewer(without),
        fewer(tokens),
    ))
}

pub fn run() -> Result<()> {
    let Some(dir) = std::env::var_os("RATION_TRACES").map(PathBuf::from) else {
        println!("skipped, since RATION_TRACES does not name the directory of the traces");
        return Ok(());
    };
    println!("mean tokens held, each baseline at its cheapest setting that misses no more minutes");
    println!("  trace           used missed plan limit   HPA   KPA Captain fewer tokens fewer");
    for traffic in Traffic::read_all(&dir)? {
        println!("{}", compare(&traffic)?);
    }
    Ok(())
}
