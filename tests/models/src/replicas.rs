//! Recorded request rates against a modelled service, to see whether its replica count flaps.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use ration_planner::{Replicas, Rules, Scaler, Signals};
use ration_policy::{Prices, Reservation, Terms};
use ration_sim::{Host, Machine, Tenant, TenantId, Work};

use crate::model::{report, rows, run_for_a_second};

const TOKENS: f64 = 100.0;
const THREADS: f64 = 2.0;
/// The seconds from a pod's creation until it is ready.
const START_UP: usize = 10;
/// Each trace is scaled to need these many cores on average.
const MEAN_CORES: [f64; 3] = [0.5, 2.0, 8.0];
/// A change that is undone within this many seconds is a flap.
const FLAP: usize = 300;

struct Replica {
    host: Host,
    id: TenantId,
    ready_at: usize,
}

fn busy(percent: f64) -> Work {
    Work::Load { demand: [percent, 0.0], coupled: true }
}

impl Replica {
    fn new(ready_at: usize) -> Result<Self> {
        let mut host = Host::new(Machine::with_cores(8.0));
        let id = host.add(Tenant::new(busy(0.0), Terms::new(Reservation::try_from(TOKENS)?)))?;
        Ok(Self { host, id, ready_at })
    }

    /// Works for a second on at most `cpu_seconds`, and returns how many it got through.
    fn serve(&mut self, cpu_seconds: f64) -> f64 {
        let before = self.host.tenant(self.id).used_seconds()[0];
        self.host.change(self.id, |tenant| tenant.work = busy(100.0 * cpu_seconds.min(THREADS)));
        run_for_a_second(&mut self.host);
        self.host.tenant(self.id).used_seconds()[0] - before
    }

    fn signals(&self) -> Option<Signals> {
        let pod = self.host.tenant(self.id).pod()?;
        Signals::of(&report(String::new(), pod), Prices::default(), None)
    }
}

/// Returns each change of the count: its second, and the count before and after.
fn replay(work: &[f64], rules: &Rules) -> Result<Vec<(usize, u32, u32)>> {
    let (mut pods, mut wanted) = (vec![Replica::new(0)?], 1);
    let (mut scaler, mut changes, mut backlog) = (Scaler::default(), Vec::new(), 0.0f64);
    for (second, arriving) in work.iter().enumerate() {
        let ready = pods.iter().filter(|pod| pod.ready_at <= second).count();
        backlog = backlog.max(0.0) + arriving;
        let each = backlog / ready as f64;
        for pod in &mut pods {
            backlog -= pod.serve(if pod.ready_at <= second { each } else { 0.0 });
        }
        let signals = Signals::mean(pods[..ready].iter().map(Replica::signals));
        let ready = u32::try_from(ready)?;
        let replicas = Replicas { wanted, ready, starting: wanted - ready };
        let now = Duration::from_secs(second as u64);
        if let Some(plan) = scaler.step(now, rules, replicas, signals) {
            changes.push((second, wanted, plan.replicas));
            wanted = plan.replicas;
            pods.truncate(wanted as usize);
            while pods.len() < wanted as usize {
                pods.push(Replica::new(second + START_UP)?);
            }
        }
    }
    Ok(changes)
}

/// Each trace's work in each second, in any unit.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "seconds in a day")]
fn traces(dir: &Path) -> Result<Vec<(&'static str, Vec<f64>)>> {
    let rates = rows::<5>(&dir.join("autothrottle-rps-1s.csv"))?;
    let column = |(name, at): (_, usize)| (name, rates.iter().map(|row| row[at]).collect());
    let mut traces: Vec<_> =
        ["bursty", "diurnal", "diurnal_2", "noisy"].into_iter().zip(1..).map(column).collect();
    for name in ["azure-llm-code", "azure-llm-conv", "mooncake-conv"] {
        let mut work = Vec::new();
        for [milliseconds, input_tokens, _] in rows(&dir.join(format!("{name}-arrivals.csv")))? {
            let second = (milliseconds / 1000.0).min(86_400.0) as usize;
            work.resize(work.len().max(second + 1), 0.0);
            work[second] += input_tokens;
        }
        traces.push((name, work));
    }
    Ok(traces)
}

fn rules(extra: &[(&str, &str)]) -> Result<Rules> {
    let annotations: BTreeMap<_, _> = [("autoscale", "true"), ("max-replicas", "64")]
        .iter()
        .chain(extra)
        .map(|(name, value)| (format!("ration.dev/{name}"), (*value).to_owned()))
        .collect();
    Ok(Rules::parse(&annotations, 64).context("not opted in")??)
}

/// The changes that reverse the one before: all of them, and those that are flaps.
fn reversals(changes: &[(usize, u32, u32)]) -> (usize, usize) {
    let turns = changes.array_windows().filter(|[a, b]| (a.2 > a.1) != (b.2 > b.1));
    (turns.clone().count(), turns.filter(|[a, b]| b.0 - a.0 < FLAP).count())
}

pub fn run() -> Result<()> {
    let Some(dir) = std::env::var_os("RATION_TRACES").map(PathBuf::from) else {
        println!("skipped, since RATION_TRACES does not name the directory of the traces");
        return Ok(());
    };
    println!("an hour of each trace, from one modelled pod of {TOKENS} tokens");
    let (usual, hasty) = (rules(&[])?, rules(&[("grow-after", "3s"), ("shrink-after", "3s")])?);
    for (name, work) in traces(&dir)? {
        for cores in MEAN_CORES {
            let scale = cores * work.len() as f64 / work.iter().sum::<f64>();
            let work: Vec<f64> = work.iter().map(|amount| amount * scale).collect();
            let changes = replay(&work, &usual)?;
            let ((turns, flaps), (_, unheld)) =
                (reversals(&changes), reversals(&replay(&work, &hasty)?));
            let counts: Vec<_> = changes.iter().map(|(_, _, to)| to.to_string()).collect();
            println!(
                "  {name:15} {cores:3} cores: {turns} reversals, {flaps} flaps ({unheld:3} with waits of 3 s); counts 1 {}",
                counts.join(" ")
            );
        }
    }
    Ok(())
}
