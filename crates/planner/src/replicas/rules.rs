//! What a workload's annotations ask for. They are read strictly: one mistake, and nothing is done.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use ration_policy::parse_time;

const PREFIX: &str = "ration.dev/";
/// In percent. Above 100 is of use for memory that is measured against a request.
const THRESHOLDS: RangeInclusive<u32> = 1..=1000;
/// Reports come once a second, so a shorter wait would go by one or two.
const WAITS: RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_hours(24);

/// A signal is low below the one ratio, and high above the other.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Band {
    /// Below this, a pod may be spared.
    pub low: f64,
    /// Above this, another is needed.
    pub high: f64,
}

/// How one workload is scaled.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rules {
    /// Only say what would be done.
    pub dry_run: bool,
    /// The fewest replicas.
    pub min: u32,
    /// The most replicas.
    pub max: u32,
    /// For token demand.
    pub demand: Band,
    /// For memory.
    pub memory: Band,
    /// How long a signal must stay high.
    pub grow_after: Duration,
    /// How long all must stay low.
    pub shrink_after: Duration,
}

/// Every mistake in a workload's annotations, in words.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct InvalidRules(Vec<String>);

struct Reader<'a> {
    annotations: &'a BTreeMap<String, String>,
    mistakes: Vec<String>,
}

/// Digits alone: Rust would also take a sign.
fn whole(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Any number of zeros may come first, even more than `parse_time` has room for.
fn time(text: &str) -> Option<Duration> {
    parse_time(text).or_else(|_| parse_time(text.trim_start_matches('0'))).ok()
}

impl Reader<'_> {
    fn text(&self, name: &str) -> Option<&str> {
        self.annotations.get(&format!("{PREFIX}{name}")).map(String::as_str)
    }

    /// None, with the mistake noted, if the value is wrong or is missing and has no default.
    fn read<T>(
        &mut self,
        name: &str,
        default: Option<T>,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let (value, found) = match self.text(name) {
            Some(text) => (parse(text), format!("not {:?}", &text[..text.floor_char_boundary(24)])),
            None => (default, "and is missing".to_owned()),
        };
        if value.is_none() {
            self.mistakes.push(format!("{PREFIX}{name} must be {expected}, {found}"));
        }
        value
    }

    fn count(&mut self, name: &str, default: Option<u32>, most: u32) -> Option<u32> {
        let expected = format!("a whole number from 1 to {most}");
        self.read(name, default, &expected, |text| whole(text).filter(|n| (1..=most).contains(n)))
    }

    fn band(&mut self, signal: &str) -> Option<Band> {
        let [low, high] = [("low", 25), ("high", 85)].map(|(end, default)| {
            let name = format!("{signal}-{end}");
            self.read(&name, Some(default), "a whole percentage from 1 to 1000", |text| {
                whole(text.strip_suffix('%').unwrap_or(text)).filter(|n| THRESHOLDS.contains(n))
            })
        });
        let (low, high) = low.zip(high)?;
        if low >= high {
            self.mistakes.push(format!(
                "{PREFIX}{signal}-low ({low}) must be below {PREFIX}{signal}-high ({high})"
            ));
        }
        Some(Band { low: f64::from(low) / 100.0, high: f64::from(high) / 100.0 })
    }

    fn wait(&mut self, name: &str, default_s: u64) -> Option<Duration> {
        let default = Some(Duration::from_secs(default_s));
        self.read(name, default, "a time from 3s to 24h, such as 90s or 5m", |text| {
            time(text).filter(|wait| WAITS.contains(wait))
        })
    }

    fn rules(&mut self, most_replicas: u32) -> Option<Rules> {
        let modes = r#""true", "false" or "dry-run""#;
        let dry_run = self.read("autoscale", None, modes, |text| {
            ["true", "dry-run"].contains(&text).then_some(text == "dry-run")
        });
        let min = self.count("min-replicas", Some(1), most_replicas);
        let max = self.count("max-replicas", None, most_replicas);
        if let Some((min, max)) = min.zip(max).filter(|(min, max)| min > max) {
            self.mistakes.push(format!(
                "{PREFIX}min-replicas ({min}) is above {PREFIX}max-replicas ({max})"
            ));
        }
        let (demand, memory) = (self.band("demand"), self.band("memory"));
        let waits = (self.wait("grow-after", 30), self.wait("shrink-after", 300));
        Some(Rules {
            dry_run: dry_run?,
            min: min?,
            max: max?,
            demand: demand?,
            memory: memory?,
            grow_after: waits.0?,
            shrink_after: waits.1?,
        })
    }
}

impl Rules {
    /// None if the workload has not opted in. The operator allows it at most `most_replicas`.
    pub fn parse(
        annotations: &BTreeMap<String, String>,
        most_replicas: u32,
    ) -> Option<Result<Self, InvalidRules>> {
        let mut reader = Reader { annotations, mistakes: Vec::new() };
        reader.text("autoscale").filter(|mode| *mode != "false")?;
        let rules = reader.rules(most_replicas).filter(|_| reader.mistakes.is_empty());
        Some(rules.ok_or(InvalidRules(reader.mistakes)))
    }
}
