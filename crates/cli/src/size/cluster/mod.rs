//! Sizing every workload of a namespace from Prometheus. Nothing is changed there.

mod owners;
mod queries;
mod report;
mod survey;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ration_logs::{Hints, LONGEST_S, Log, Sample, Workload, span, workloads};
use ration_prometheus::Client;
use ration_sim::Kind;

use self::owners::workload_of;
use self::queries::Queries;
use self::report::{Report, Row};
use self::survey::{Pod, Survey};
use super::answer::{self, Answer, Goal};
use crate::options::time;
use crate::plot::{Format, ResultArgs};

const USUAL_SINCE: Duration = Duration::from_secs(7 * 86_400);
const FOR_FILES: [&str; 11] = [
    "files",
    "cores",
    "units",
    "by",
    "add",
    "header",
    "time",
    "time_unit",
    "seconds",
    "utc_offset",
    "start_together",
];

#[derive(clap::Args)]
#[group(id = "cluster")]
#[command(next_help_heading = "Prometheus")]
pub struct Args {
    /// Size every workload of the namespace -n, from cAdvisor's and DCGM's series there
    #[arg(long, value_name = "URL", conflicts_with_all = FOR_FILES)]
    prometheus: Option<String>,
    /// How far back to look [default: 7d]
    #[arg(long, value_name = "TIME", conflicts_with = "files", value_parser = time)]
    since: Option<Duration>,
    /// A file with a bearer token
    #[arg(long, value_name = "FILE", conflicts_with = "files")]
    prometheus_token_file: Option<PathBuf>,
    /// The authority that signed its certificate [default: the system's]
    #[arg(long, value_name = "FILE", conflicts_with = "files")]
    prometheus_ca: Option<PathBuf>,
}

pub fn run(
    args: &Args,
    namespace: &str,
    hints: &Hints,
    goal: Goal,
    result: &ResultArgs,
) -> Result<()> {
    let since = args.since.unwrap_or(USUAL_SINCE);
    ensure!((10.0..=LONGEST_S).contains(&since.as_secs_f64()), "--since is from 10s to 31d");
    let step = hints.step.map(|step| Duration::from_secs_f64(step.ceil()).as_secs());
    let queries = Queries::new(namespace, &hints.filters)?;
    let mut client = Client::new(
        args.prometheus.as_deref().unwrap_or_default(),
        args.prometheus_token_file.as_deref(),
        args.prometheus_ca.as_deref(),
    )?;
    let survey = survey::take(&mut client, &queries, since.as_secs(), step).context(client.url)?;
    let mut report = size(namespace, survey, hints.service, goal)?;
    report.notes.extend(client.warnings.iter().map(|it| format!("Prometheus warns: {it}")));
    let draw = || answer::chart(report.rows.iter().map(|row| &row.answer));
    result.show(draw, |format| match format {
        Format::Table => Ok(report.print(goal)?),
        Format::Json => report.print_json(),
    })
}

fn size(namespace: &str, survey: Survey, all_serve: bool, goal: Goal) -> Result<Report> {
    let Survey { pods, owners, step, window, resolution } = survey;
    let has = |lane: usize| pods.values().any(|pod| !pod.samples[lane].is_empty());
    // Prometheus repeats a gauge for minutes after its last sample, so CPU tells the time if it can.
    let lane = usize::from(!has(0));
    let times = || pods.values().flat_map(|pod| &pod.samples[lane]).map(|sample| sample.at);
    let (first, last) = (times().fold(f64::INFINITY, f64::min), times().fold(0.0, f64::max));
    let mut notes = Vec::from_iter(goal.coarseness(resolution as f64));
    for (is_lacking, note) in [
        (!has(0), "it has no series of cAdvisor for these pods, so the tokens are for GPUs alone"),
        (!has(1), "it has no DCGM_FI_DEV_GPU_UTIL for these pods, so the tokens are for CPU alone"),
        (
            owners.is_empty(),
            "it has no kube_pod_owner, from kube-state-metrics, so pods are grouped by their names and sized as services",
        ),
    ] {
        notes.extend(is_lacking.then(|| note.to_owned()));
    }

    let mut groups = BTreeMap::<_, Vec<(String, Pod)>>::new();
    for (name, pod) in pods {
        groups.entry(workload_of(&name, &owners)).or_default().push((name, pod));
    }
    let mut rows = Vec::new();
    for (workload, pods) in groups {
        let kind = if all_serve { Kind::Service } else { workload.sized_as() };
        let times = [step as f64, window as f64, last];
        rows.extend(size_one(&workload.title(), pods, kind, times, goal, &mut notes));
    }
    for row in rows.iter().filter(|row| row.lacks_gpu_samples) {
        let name = &row.answer.name;
        notes.push(format!(
            "{name} requests a GPU and has no samples of one, so its tokens are for CPU alone"
        ));
    }
    for row in rows.iter().filter(|row| row.is_brief) {
        let name = &row.answer.name;
        notes.push(format!(
            "{name} ran too briefly for rates over {}, so it may need more",
            span(window as f64)
        ));
    }
    ensure!(
        !rows.is_empty(),
        "no workload can be sized: {}",
        notes.last().map_or("", String::as_str)
    );
    let covered = last - first + step as f64;
    let heading = format!(
        "{namespace}: {} up to {} UTC, a sample every {}",
        span(covered),
        ration_logs::date(last),
        span(step as f64)
    );
    Ok(Report {
        namespace: namespace.to_owned(),
        heading,
        duration: covered,
        step: step as f64,
        rows,
        notes,
    })
}

/// The size of the workload's pod that needs the most. Those with a sample near the `last` time run now.
fn size_one(
    name: &str,
    pods: Vec<(String, Pod)>,
    kind: Kind,
    [step, window, last]: [f64; 3],
    goal: Goal,
    notes: &mut Vec<String>,
) -> Option<Row> {
    let runs_now = |pod: &&Pod| {
        pod.samples.iter().filter_map(|it| it.last()).any(|it| it.at >= last - step.min(60.0))
    };
    let every = || pods.iter().map(|(_, pod)| pod);
    let running: Vec<_> = every().filter(runs_now).map(|pod| pod.requested).collect();
    let is_throttled = every().any(|pod| pod.is_throttled);
    let lacks_gpu_samples =
        every().any(|pod| pod.requests_gpu) && every().all(|pod| pod.samples[1].is_empty());
    let mut runs = Vec::new();
    for (name, Pod { samples: [cpu, mut gpu], .. }) in pods {
        let cpu = without_ramps(cpu, window / step);
        // A brief pod's few samples of each resource may not meet.
        if let (Some(first), Some(end), Some(own)) = (cpu.first(), cpu.last(), gpu.first().copied())
            && !gpu.iter().any(|it| (first.at..=end.at).contains(&it.at))
        {
            gpu.iter_mut().for_each(|sample| sample.at += first.at - own.at);
        }
        let log = Log::of_samples(&name, [cpu, gpu], step);
        match log.and_then(|log| workloads(vec![log], &Hints::default())) {
            Ok(run) => runs.extend(run),
            Err(error) => notes.push(format!("the pod {name} is left out: {error:#}")),
        }
    }
    // A service's pod that ran only briefly shows little but its start.
    let longest = runs.iter().map(|run| run.job.length()).fold(0.0, f64::max);
    let telling = runs.iter().filter(|run| kind == Kind::Job || run.job.length() >= longest / 10.0);
    let need =
        |run: &Workload| (goal.sizing(&run.job, kind).best(goal.allowed(kind)), run.job.length());
    let neediest = telling.map(|run| (need(run), run)).reduce(|a, b| if b.0 > a.0 { b } else { a });
    let answer = Answer::new(name, neediest?.1, kind, goal);
    let is_brief = answer.job.length() < 2.0 * window;
    Some(Row { answer, pods_seen: runs.len(), running, is_throttled, lacks_gpu_samples, is_brief })
}

/// A rate's window is so many `steps`. It reaches past a pod's start and end, where it shows too little.
fn without_ramps(mut samples: Vec<Sample>, steps: f64) -> Vec<Sample> {
    for _ in 0..2 {
        let is_ramp = |(pair, place): &(&[Sample; 2], u32)| {
            f64::from(*place) < steps && pair[0].value < 0.99 * pair[1].value
        };
        let ramp = samples.array_windows().zip(0..).take_while(is_ramp).count();
        samples.drain(..ramp);
        samples.reverse();
    }
    samples
}
