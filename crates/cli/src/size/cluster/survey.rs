//! Everything that Prometheus has on a namespace's pods.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ration_logs::{MOST_SAMPLES, Sample, span};
use ration_policy::{Percent, Prices};
use ration_prometheus::{Client, Labels, MOST_POINTS, Range};

use super::owners::{Object, Owners};
use super::queries::{self, Queries};
use crate::output::{complain, whole};

/// The step is lengthened until there are no more samples of CPU than this.
const USUAL_SAMPLES: u64 = 4_000_000;
const PAGE_SAMPLES: u64 = 500_000;
/// How long Prometheus repeats a series' last sample.
const LOOKBACK_S: u64 = 300;
const USUAL_SCRAPE_S: u64 = 30;
/// A container that ran into its limit in more of its periods than this may want more than it shows.
const NOTABLY_THROTTLED: f64 = 0.1;

#[derive(Default)]
pub struct Pod {
    /// Of CPU and GPU, in percent.
    pub samples: [Vec<Sample>; 2],
    /// The price of its requests, if any are known.
    pub requested: Option<f64>,
    pub requests_gpu: bool,
    pub is_throttled: bool,
}

pub struct Survey {
    pub pods: BTreeMap<String, Pod>,
    pub owners: Owners,
    /// The seconds between samples, in each rate's window, and between the scrapes at its ends.
    pub step: u64,
    pub window: u64,
    pub resolution: u64,
}

/// A bar on a terminal, and elsewhere a line for each query and each tenth of a slow one.
struct Asker<'a> {
    client: &'a mut Client,
    bar: ProgressBar,
}

impl Asker<'_> {
    fn ask(
        &mut self,
        what: &'static str,
        query: &str,
        range: Range,
        page: u64,
    ) -> Result<BTreeMap<Labels, Vec<Sample>>> {
        let is_plain = !io::stderr().is_terminal();
        if is_plain && self.bar.message() != what {
            complain(format!("reading {what}"));
        }
        self.bar.reset();
        self.bar.set_message(what);
        self.client.range(query, range, page, |part| {
            let (before, now) = (self.bar.position(), whole(100.0 * part));
            self.bar.set_position(now);
            if is_plain && now / 10 > before / 10 && now < 100 && self.bar.elapsed().as_secs() > 1 {
                complain(format!("reading {what}: {now}%"));
            }
        })
    }
}

impl Drop for Asker<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn label<'a>(labels: &'a Labels, name: &str) -> &'a str {
    labels.get(name).map_or("", String::as_str)
}

/// Reads the last `since` seconds.
pub fn take(
    client: &mut Client,
    queries: &Queries,
    since: u64,
    step: Option<u64>,
) -> Result<Survey> {
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    let style = ProgressStyle::with_template("Reading {msg:20} {bar:40} {percent}%")?;
    let mut asker = Asker { client, bar: ProgressBar::new(100).with_style(style) };

    let range = Range::covering(since, now, LOOKBACK_S.min(since));
    let counts = asker.ask("the pods", &queries.pod_count(), range, MOST_POINTS)?;
    let counts = counts.into_values().next().unwrap_or_default();
    let most_pods = whole(counts.iter().map(|it| it.value).fold(1.0, f64::max));
    let pod_seconds = whole(counts.iter().map(|it| it.value).sum::<f64>() * range.step as f64);
    let last_seen = counts.last().map_or(now, |sample| whole(sample.at));
    let scrape = scrape_interval(asker.client, queries, last_seen)?;
    let usual = scrape * pod_seconds.div_ceil(scrape * USUAL_SAMPLES).max(1);
    let step = step.unwrap_or(usual).min(since);
    ensure!(
        pod_seconds / step <= MOST_SAMPLES as u64,
        "that would be more than 25 million samples: give a shorter --since or a longer --step"
    );
    // A rate needs two samples even when one scrape is late, and must leave no time out.
    let window = (step + scrape).max(3 * scrape);

    let mut pods = BTreeMap::<String, Pod>::new();
    // Pods that live for under five minutes may come before the first count, but not by much.
    let first_seen = counts.first().map_or(0, |it| whole(it.at).saturating_sub(86_400));
    let since = since.min(now.saturating_sub(first_seen));
    let (range, page) = (Range::covering(since, now, step), PAGE_SAMPLES / most_pods);
    for (lane, what, query) in
        [(0, "CPU use", queries.cpu(window)), (1, "GPU use", queries.gpu(step))]
    {
        for (labels, samples) in asker.ask(what, &query, range, page)? {
            pods.entry(label(&labels, "pod").to_owned()).or_default().samples[lane] = samples;
        }
    }
    ensure!(
        !pods.is_empty(),
        "it has no {} of that namespace in the last {}: check -n and --since, and that it scrapes cAdvisor",
        queries::CPU,
        span(since as f64)
    );
    let slow = Range::covering(since, now, (3600.max(4 * scrape)).min(since));
    note_throttling(&mut asker, queries, slow, &mut pods)?;
    note_requests(&mut asker, queries, slow, &mut pods)?;
    Ok(Survey {
        pods,
        owners: owners(&mut asker, queries, slow)?,
        step,
        window,
        resolution: window - scrape,
    })
}

/// The usual seconds between the samples of CPU that came before `time`.
fn scrape_interval(client: &mut Client, queries: &Queries, time: u64) -> Result<u64> {
    let series = client.raw(&queries.raw_cpu(), time)?;
    let gaps = series.iter().flat_map(|it| it.values.array_windows().map(|[a, b]| b.at - a.at));
    let mut gaps: Vec<f64> = gaps.collect();
    gaps.sort_by(f64::total_cmp);
    Ok(gaps.get(gaps.len() / 2).map_or(USUAL_SCRAPE_S, |gap| whole(*gap).clamp(1, 600)))
}

fn note_throttling(
    asker: &mut Asker<'_>,
    queries: &Queries,
    range: Range,
    pods: &mut BTreeMap<String, Pod>,
) -> Result<()> {
    let mut ask =
        |only| asker.ask("throttling", &queries.periods(range.step, only), range, MOST_POINTS);
    let (all, throttled) = (ask(false)?, ask(true)?);
    let sum = |samples: &Vec<Sample>| samples.iter().map(|sample| sample.value).sum::<f64>();
    for (labels, samples) in &throttled {
        if let Some((pod, periods)) = pods.get_mut(label(labels, "pod")).zip(all.get(labels)) {
            pod.is_throttled |= sum(samples) > NOTABLY_THROTTLED * sum(periods);
        }
    }
    Ok(())
}

fn note_requests(
    asker: &mut Asker<'_>,
    queries: &Queries,
    range: Range,
    pods: &mut BTreeMap<String, Pod>,
) -> Result<()> {
    let (mut priced, mut tokens) = (BTreeMap::<String, f64>::new(), BTreeMap::new());
    for (labels, samples) in
        asker.ask("requests", &queries.requests(range.step), range, MOST_POINTS)?
    {
        let (pod, amount) =
            (label(&labels, "pod").to_owned(), samples.last().map_or(0.0, |it| it.value));
        let price = |cpu, gpu| Prices::default().cost(Percent(100.0 * cpu), Percent(100.0 * gpu)).0;
        match label(&labels, "resource") {
            "cpu" => *priced.entry(pod).or_default() += price(amount, 0.0),
            "nvidia_com_gpu" => {
                pods.entry(pod.clone()).and_modify(|pod| pod.requests_gpu = amount > 0.0);
                *priced.entry(pod).or_default() += price(0.0, amount);
            }
            "ration_dev_token" => _ = tokens.insert(pod, amount),
            _ => {}
        }
    }
    for (name, pod) in pods {
        pod.requested = tokens.get(name).or(priced.get(name)).copied();
    }
    Ok(())
}

fn owners(asker: &mut Asker<'_>, queries: &Queries, range: Range) -> Result<Owners> {
    let mut owners = Owners::new();
    for (kind, name) in [("Pod", "pod"), ("ReplicaSet", "replicaset"), ("Job", "job_name")] {
        let query = queries.owners(&kind.to_lowercase(), name, range.step);
        for labels in asker.ask("owners", &query, range, MOST_POINTS)?.keys() {
            let owner = Object::new(label(labels, "owner_kind"), label(labels, "owner_name"));
            // A static pod's owner is its node.
            let owner =
                Some(owner).filter(|it| !["", "<none>", "Node"].contains(&it.kind.as_str()));
            let known = owners.entry(Object::new(kind, label(labels, name))).or_default();
            *known = owner.or(known.take());
        }
    }
    Ok(owners)
}
