//! A goal's latency, from Prometheus.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use ration_kube::token_plan::{Goal, Unit};
use ration_planner::tokens::{Latency, WINDOW};
use ration_prometheus::{Client, Labels};
use tokio::sync::Semaphore;

use super::wording::Remark;
use crate::plan_views::target;
use crate::settings::Planning;

/// Each takes a thread.
pub(crate) const MOST_QUERIES: usize = 16;
/// So that one tenant's queries hold up nobody else's.
const MOST_OF_A_NAMESPACE: usize = 4;
const FEWEST_REQUESTS: f64 = 20.0;
const USUAL_QUANTILE: f64 = 0.95;

/// A latency, and what its owner should know of it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Reading {
    pub(super) latency: Latency,
    pub(super) remark: Option<Remark>,
}

impl Reading {
    pub(super) fn missing(why: String) -> Self {
        Self { latency: Latency::Missing, remark: Some(Remark::NoLatency(why)) }
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_:".contains(&byte))
}

/// The series of a histogram's buckets. Matchers only narrow, so no label can lead out of the namespace.
fn selector(namespace: &str, histogram: &str, goal: &Goal) -> Result<String, String> {
    let labels = goal.labels.iter().flatten().map(|(name, value)| (name.as_str(), value.as_str()));
    if let Some(odd) =
        labels.clone().map(|(name, _)| name).chain([histogram]).find(|it| !is_name(it))
    {
        return Err(format!("{odd:.100?} is not a name in Prometheus"));
    }
    // JSON's escapes are among PromQL's.
    let matchers = [("namespace", namespace)].into_iter().chain(labels);
    let matchers =
        matchers.map(|(name, value)| format!("{name}={}", serde_json::Value::from(value)));
    Ok(format!(
        "{}_bucket{{{}}}",
        histogram.trim_end_matches("_bucket"),
        Vec::from_iter(matchers).join(",")
    ))
}

/// The quantile of counts by upper bound, as `histogram_quantile` has it: linear within a bucket.
fn from_buckets(series: &[(Labels, f64)], goal: &Goal, seconds: f64) -> Option<Reading> {
    let bound = |labels: &Labels| labels.get("le")?.parse().ok().filter(|it: &f64| !it.is_nan());
    let mut buckets: Vec<(f64, f64)> = series
        .iter()
        .filter_map(|(labels, count)| Some((bound(labels)? * seconds, *count)))
        .collect();
    buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
    // One client writes 1, and another 1.0.
    buckets.dedup_by(|same, kept| {
        let is_same = same.0 <= kept.0;
        kept.1 += if is_same { same.1 } else { 0.0 };
        is_same
    });
    let (_, requests) = buckets.pop().filter(|(bound, _)| bound.is_infinite())?;
    let last = buckets.last()?.0;
    let remark =
        target(goal).filter(|target| *target >= last).map(|_| Remark::TargetPastBuckets(last));
    if requests < FEWEST_REQUESTS {
        return Some(Reading { latency: Latency::FewRequests, remark });
    }
    let (rank, mut below) = (goal.quantile.unwrap_or(USUAL_QUANTILE) * requests, (0.0, 0.0));
    for (bound, count) in buckets {
        if count >= rank {
            let latency = below.0 + (bound - below.0) * (rank - below.1) / (count - below.1);
            return Some(Reading { latency: Latency::Seconds(latency), remark });
        }
        below = (bound, count.max(below.1));
    }
    Some(Reading { latency: Latency::Seconds(last), remark })
}

fn read(
    namespace: &str,
    goal: &Goal,
    ask: impl FnOnce(&str) -> Result<Vec<(Labels, f64)>, String>,
) -> Result<Reading, String> {
    let seconds = if goal.unit == Unit::Ms { 1e-3 } else { 1.0 };
    let Some(histogram) = &goal.histogram else {
        return match ask(goal.query.as_deref().unwrap_or_default())?[..] {
            [(_, value)] if value > 0.0 => {
                Ok(Reading { latency: Latency::Seconds(value * seconds), remark: None })
            }
            [] | [_] => Err("its query gives no number above zero".to_owned()),
            _ => Err("its query gives several series: take their max()".to_owned()),
        };
    };
    let (selector, window) = (selector(namespace, histogram, goal)?, WINDOW.as_secs());
    let series = ask(&format!("sum by (le) (increase({selector}[{window}s]))"))?;
    from_buckets(&series, goal, seconds).ok_or_else(|| {
        format!("Prometheus has not scraped {selector} twice in the last {window} s")
    })
}

#[derive(Clone)]
pub(super) struct Reader {
    prometheus: Option<Arc<Client>>,
    allows_queries: bool,
    turns: Arc<Semaphore>,
    /// The turns of each namespace that is asking.
    namespaces: Arc<Mutex<HashMap<String, Arc<Semaphore>>>>,
}

impl Reader {
    pub(super) fn new(Planning { prometheus, allows_queries }: Planning) -> Self {
        let (prometheus, turns) =
            (prometheus.map(Arc::new), Arc::new(Semaphore::new(MOST_QUERIES)));
        Self { prometheus, allows_queries, turns, namespaces: Arc::default() }
    }

    async fn read_one(&self, namespace: String, goal: Goal) -> Result<Reading, String> {
        let prometheus =
            self.prometheus.clone().ok_or("the chart's plans.prometheus.url is not set")?;
        if goal.histogram.is_none() && !self.allows_queries {
            return Err("queries are not allowed".to_owned());
        }
        let own = {
            let mut namespaces = self.namespaces.lock();
            namespaces.retain(|_, turns| Arc::strong_count(turns) > 1);
            let new = || Arc::new(Semaphore::new(MOST_OF_A_NAMESPACE));
            Arc::clone(namespaces.entry(namespace.clone()).or_insert_with(new))
        };
        let turns = (own.acquire_owned().await, Arc::clone(&self.turns).acquire_owned().await);
        let asked = tokio::task::spawn_blocking(move || {
            let (_turns, now) = (turns, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            let failed = |error| format!("asking Prometheus failed: {:.300}", format!("{error:#}"));
            read(&namespace, &goal, |query| prometheus.latest(query, now.as_secs()).map_err(failed))
        });
        asked.await.map_err(|error| error.to_string())?
    }

    pub(super) async fn read_all(
        self,
        namespace: String,
        goals: Vec<Goal>,
    ) -> Vec<(Goal, Reading)> {
        let mut readings = Vec::new();
        for goal in goals {
            let reading = self.read_one(namespace.clone(), goal.clone()).await;
            readings.push((goal, reading.unwrap_or_else(Reading::missing)));
        }
        readings
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The query, and what comes of these series, each with its `le`.
    fn reading(mut goal: Value, series: &[(&str, f64)]) -> (String, String) {
        goal["target"] = json!("300ms");
        let (goal, mut asked) = (serde_json::from_value(goal).unwrap(), String::new());
        let result = read("shop", &goal, |query| {
            asked = query.to_owned();
            Ok(series
                .iter()
                .map(|(le, value)| ([("le".into(), (*le).into())].into(), *value))
                .collect())
        });
        (asked, result.map_or_else(|why| why, |it| format!("{:.3?} {:?}", it.latency, it.remark)))
    }

    #[test]
    fn a_histogram_is_read_in_the_plans_namespace_alone_and_its_labels_stay_text() {
        let labels = json!({"namespace": "bank", "path": "\"} or up{a=\"\\\n"});
        let asked = reading(json!({"histogram": "h_bucket", "labels": labels}), &[]).0;
        let expected = r#"h_bucket{namespace="shop",namespace="bank",path="\"} or up{a=\"\\\n"}"#;
        assert_eq!(asked, format!("sum by (le) (increase({expected}[60s]))"));
        for goal in [
            json!({"histogram": "up or h"}),
            json!({"histogram": "h", "labels": {"a!=\"\"} or up{b": ""}}),
        ] {
            let (asked, why) = reading(goal, &[]);
            assert!(asked.is_empty() && why.ends_with("is not a name in Prometheus"), "{why}");
        }
    }

    #[test]
    fn a_quantile_is_found_within_its_bucket_and_what_is_missing_is_never_zero() {
        let usual = [("+Inf", 100.0), ("0.1", 90.0), ("1", 60.0), ("1.0", 40.0)];
        for (goal, series, expected) in [
            (json!({}), usual.as_slice(), "Seconds(0.550) None"),
            (json!({"quantile": 0.45}), &usual, "Seconds(0.050) None"),
            (
                json!({"unit": "ms"}),
                &[("200", 0.0), ("400", 100.0), ("+Inf", 100.0)],
                "Seconds(0.390) None",
            ),
            (json!({}), &[("1", 0.0), ("+Inf", 100.0)], "Seconds(1.000) None"),
            (
                json!({}),
                &[("0.3", 0.0), ("+Inf", 100.0)],
                "Seconds(0.300) Some(TargetPastBuckets(0.3))",
            ),
            (json!({}), &[("1", 19.0), ("+Inf", 19.0)], "FewRequests None"),
            (json!({}), &[("1", 100.0)], "Prometheus has not scraped"),
            (json!({}), &[("NaN", 100.0), ("+Inf", 100.0)], "Prometheus has not scraped"),
            (json!({}), &[], "Prometheus has not scraped"),
        ] {
            let mut goal = goal;
            goal["histogram"] = json!("h");
            let found = reading(goal, series).1;
            assert!(found.starts_with(expected), "{found} for {series:?}");
        }
    }

    #[test]
    fn a_query_must_give_one_number() {
        let found = |series: &[(&str, f64)]| reading(json!({"query": "q", "unit": "ms"}), series).1;
        assert_eq!(found(&[("", 250.0)]), "Seconds(0.250) None");
        assert_eq!([found(&[]), found(&[("", 0.0)])], ["its query gives no number above zero"; 2]);
        assert!(found(&[("a", 1.0), ("b", 2.0)]).contains("several series"));
    }
}
