//! The three tables of `ration plan tokens`.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ration_logs::{Entry, List, Text};
use ration_planner::optimum::{Choice, Profile, Profiled, Rollout};

use crate::output::warn;

const MOST_SERVICES: usize = 100;
const MOST_PROFILES: usize = 1000;
const MILLION: u32 = 1_000_000;
const BILLION: u32 = 1_000_000_000;
const MILLISECONDS: RangeInclusive<f64> = 1e-3..=1e9;
const STEP: &str = "step";
const ROLLOUT: [&str; 5] =
    ["start_profile", "start_replicas", "start_tokens", "grow_latency_ms", "grow_replicas"];

#[derive(clap::Args)]
pub struct Files {
    /// A table with the columns service, goal_ms and weight
    #[arg(long, value_name = "FILE")]
    services: PathBuf,
    /// A table with the columns service, profile, tokens, concurrency and latency_ms
    #[arg(long, value_name = "FILE")]
    profiles: PathBuf,
    /// A table with the column step, and one for each service's concurrent requests
    #[arg(long, value_name = "FILE")]
    load: PathBuf,
}

/// What the files say.
#[derive(Default)]
pub struct Case {
    pub services: Vec<Profiled>,
    /// The numbers that each service's profiles go by.
    pub numbers: Vec<Vec<u64>>,
    /// Empty unless they were asked for.
    pub rollouts: Vec<Rollout>,
    /// What each step is called.
    pub steps: Vec<String>,
}

fn within<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().with_context(|| path.display().to_string())
}

impl Files {
    /// Under rules with `rollouts`, each step builds on the one before.
    pub fn read(&self, has_rollouts: bool) -> Result<Case> {
        let mut case = Case::default();
        let rollout = if has_rollouts { ROLLOUT.as_slice() } else { &[] };
        let services = within(&self.services, || {
            let needed = [&["service", "goal_ms", "weight"], rollout].concat();
            let entries = Text::open(&self.services)?.list(&needed, &[])?.entries;
            entries.iter().try_for_each(|entry| case.add_service(entry))?;
            Ok(entries)
        })?;
        within(&self.profiles, || {
            let needed = ["service", "profile", "tokens", "concurrency", "latency_ms"];
            case.add_profiles(&Text::open(&self.profiles)?.list(&needed, &[])?.entries)
        })?;
        within(&self.load, || {
            let names = Vec::from_iter(services.iter().map(|entry| entry.text("service")));
            case.add_load(&Text::open(&self.load)?.list(&names, &[STEP])?, has_rollouts)
        })?;
        if has_rollouts {
            let each =
                services.iter().zip(&case.numbers).map(|(entry, own)| read_rollout(entry, own));
            case.rollouts = within(&self.services, || each.collect())?;
        }
        Ok(case)
    }
}

impl Case {
    fn place(&self, name: &str) -> Option<usize> {
        self.services.iter().position(|it| it.name.to_lowercase() == name.to_lowercase())
    }

    fn add_service(&mut self, entry: &Entry) -> Result<()> {
        let (name, line) = (entry.text("service"), entry.line);
        ensure!(name.contains(char::is_alphanumeric), "line {line}: the service has no name");
        ensure!(!name.eq_ignore_ascii_case(STEP), "line {line}: no service may be named {STEP}");
        ensure!(self.place(name).is_none(), "line {line}: {name:.60} is listed twice");
        ensure!(
            self.services.len() < MOST_SERVICES,
            "there are more than {MOST_SERVICES} services"
        );
        self.numbers.push(Vec::new());
        self.services.push(Profiled {
            name: name.to_owned(),
            goal_ms: entry.number("goal_ms", MILLISECONDS)?,
            weight: entry.number("weight", 0.0..=1e6)?,
            profiles: Vec::new(),
            load: Vec::new(),
        });
        Ok(())
    }

    fn add_profiles(&mut self, entries: &[Entry]) -> Result<()> {
        let mut strangers = Vec::new();
        for entry in entries {
            let (name, line) = (entry.text("service"), entry.line);
            ensure!(!name.is_empty(), "line {line}: the profile names no service");
            let Some(place) = self.place(name) else {
                strangers.push(format!(
                    "the profiles of {name:.60} are left out: it is not among the services"
                ));
                continue;
            };
            let (number, numbers) =
                (entry.whole("profile", 0..=BILLION)?, &mut self.numbers[place]);
            ensure!(
                !numbers.contains(&number),
                "line {line}: {name:.60} has profile {number} twice"
            );
            ensure!(numbers.len() < MOST_PROFILES, "{name:.60} has more than 1,000 profiles");
            // In order, so that the rows' order breaks no tie.
            let at = numbers.partition_point(|earlier| *earlier < number);
            numbers.insert(at, number);
            let profile = Profile {
                tokens: entry.whole("tokens", 1..=MILLION)?,
                concurrency: entry.number("concurrency", 1e-3..=1e6)?,
                latency_ms: entry.number("latency_ms", MILLISECONDS)?,
            };
            self.services[place].profiles.insert(at, profile);
        }
        strangers.sort();
        strangers.dedup();
        warn(&strangers[..strangers.len().min(10)]);
        for Profiled { name, profiles, .. } in &self.services {
            ensure!(!profiles.is_empty(), "there is no profile of {name:.60}");
        }
        Ok(())
    }

    fn add_load(&mut self, list: &List, must_rise: bool) -> Result<()> {
        let mut last = f64::NEG_INFINITY;
        for (row, entry) in list.entries.iter().enumerate() {
            let (step, line) = (entry.text(STEP), entry.line);
            let is_sum =
                ["total", "totals", "sum", "mean", "average"].contains(&&*step.to_lowercase());
            ensure!(!is_sum, "line {line}: \"{step}\" is no step: remove that row");
            let number = entry.number(STEP, f64::MIN..=f64::MAX).ok();
            if let Some(number) = number {
                ensure!(
                    !must_rise || number > last,
                    "line {line}: steps must rise, but {number} follows {last}"
                );
                last = number;
            }
            let name = number.map_or(step.to_string(), |number| number.to_string());
            self.steps.push(if name.is_empty() { row.to_string() } else { format!("{name:.40}") });
            for service in &mut self.services {
                service.load.push(entry.number(&service.name, 0.0..=1e9)?);
            }
        }
        let left_out =
            |name| format!("the load of {name:.60} is left out: it is not among the services");
        warn(&Vec::from_iter(list.unread.iter().take(10).map(left_out)));
        Ok(())
    }
}

fn read_rollout(entry: &Entry, numbers: &[u64]) -> Result<Rollout> {
    let [profile, replicas, tokens, latency, growth] = ROLLOUT;
    let number = entry.whole(profile, 0..=BILLION)?;
    let profile = numbers.iter().position(|own| *own == number).with_context(|| {
        format!("line {}: {:.60} has no profile {number}", entry.line, entry.text("service"))
    })?;
    let has_limit = !entry.text(growth).is_empty();
    Ok(Rollout {
        start: Choice { profile, replicas: entry.whole(replicas, 1..=MILLION)? },
        start_tokens: entry.whole(tokens, 1..=BILLION)?,
        grow_latency_ms: entry.number(latency, 0.0..=1e9)?,
        grow_replicas: has_limit.then(|| entry.whole(growth, 0..=BILLION)).transpose()?,
    })
}
