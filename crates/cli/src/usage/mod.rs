//! `ration usage`: what jobs have used, from an agent's ledger or from what a collector remembers.

mod report;

use std::time::SystemTime;

use anyhow::Result;
use ration_proto::v1::{self, ListPodsRequest, Pod};

use self::report::{Format, Grouping, Line, Report};
use crate::client::{Client, Need, Server};
use crate::options::Filter;
use crate::output::{complain, timestamp};

/// For how long agents tell collectors of a pod that has ended, and of how many.
const ENDED_KEPT: (f64, usize) = (24.0 * 3600.0, 100);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "namespace")]
    by: Grouping,
    /// A time ago such as 30d, or a date such as 2026-01-31, in UTC [default: all that is kept]
    #[arg(long, value_name = "TIME", value_parser = since)]
    since: Option<f64>,
    /// The same for the report's end, which is left out [default: now]
    #[arg(long, value_name = "TIME", value_parser = since)]
    until: Option<f64>,
    #[arg(short, long, default_value = "table")]
    output: Format,
    #[command(flatten)]
    filter: Filter,
}

fn unix(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// In Unix seconds.
fn since(text: &str) -> Result<f64, &'static str> {
    let date = |text: &str| humantime::parse_rfc3339_weak(text).ok().map(unix);
    let ago =
        ration_policy::parse_time(text).ok().map(|ago| unix(SystemTime::now()) - ago.as_secs_f64());
    let time = ago.or_else(|| date(text)).or_else(|| date(&format!("{text} 00:00:00")));
    time.ok_or("expected a time ago such as 12h or 30d, or a date such as 2026-01-31")
}

pub fn run(args: &Args, server: &Server) -> Result<()> {
    let is_empty = args.since.zip(args.until).is_some_and(|(since, until)| since >= until);
    anyhow::ensure!(!is_empty, "--until must be later than --since");
    let client = server.connect(Need::Read)?;
    let (request, mut report) = (args.filter.to_request(&client), Report::new(args.by));
    if client.is_agent {
        read_ledger(&client, args, request, &mut report)?;
    } else {
        read_reports(&client, args, request, &mut report)?;
    }
    report.write(args.output)
}

fn read_ledger(
    client: &Client,
    args: &Args,
    request: ListPodsRequest,
    report: &mut Report,
) -> Result<()> {
    let ListPodsRequest { namespace, owner, account, label_selector, node, .. } = request;
    if !node.is_empty() && client.nodes()?.iter().all(|it| it.name != node) {
        return Ok(());
    }
    let since = args.since.unwrap_or(0.0);
    let filter = Some(v1::LedgerFilter {
        since_unix_seconds: since,
        until_unix_seconds: args.until,
        namespace,
        owner,
        account,
    });
    if label_selector.is_empty() && !matches!(args.by, Grouping::Pod | Grouping::Job) {
        let totals = client.call(client.agent().get_usage(v1::GetUsageRequest { filter }))?;
        totals.usage.into_iter().for_each(|usage| report.add(Line { usage, job: None }));
        return Ok(());
    }
    let mut request =
        v1::ListJobsRequest { filter, label_selector, page_size: u32::MAX, ..Default::default() };
    loop {
        let page = client.call(client.agent().list_jobs(request.clone()))?;
        let end = |job: &Pod| job.start_time_unix_seconds + job.age_seconds;
        page.jobs.into_iter().for_each(|job| report.add(Line::of(end(&job), job)));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            if page.dropped_until_unix_seconds > since {
                let until = timestamp(page.dropped_until_unix_seconds);
                complain(format!(
                    "warning: the ledger no longer lists all the jobs that had ended by {until}"
                ));
            }
            return Ok(());
        }
    }
}

fn read_reports(
    client: &Client,
    args: &Args,
    request: ListPodsRequest,
    report: &mut Report,
) -> Result<()> {
    let mut pods = client.list(ListPodsRequest { include_ended: true, ..request })?;
    pods.retain(|pod| !pod.is_on_trial());
    let stale = pods.iter().filter(|pod| pod.stale).count();
    if stale > 0 {
        complain(format!(
            "warning: {stale} pod(s) are on stale nodes, so their totals may be behind"
        ));
    }
    let now = unix(SystemTime::now());
    let mut ended = Vec::from_iter(pods.iter().filter(|it| it.state == "ended").map(|it| &it.node));
    ended.sort();
    let is_cut_short = ended.chunk_by(|a, b| a == b).any(|node| node.len() >= ENDED_KEPT.1);
    let from = args.since.unwrap_or(now - pods.iter().map(|it| it.age_seconds).fold(0.0, f64::max));
    if is_cut_short || (args.by != Grouping::Pod && from < now - ENDED_KEPT.0) {
        complain(
            "warning: a collector knows only each node's last 100 ended pods, for 24 hours; the node's own ledger has them all",
        );
    }
    let lines = pods.into_iter().map(|pod| Line::of(pod.end_time_unix_seconds.unwrap_or(now), pod));
    let recent =
        lines.filter(|line| args.since.is_none_or(|since| line.usage.to_unix_seconds >= since));
    let recent =
        recent.filter(|line| args.until.is_none_or(|until| line.usage.from_unix_seconds < until));
    recent.for_each(|line| report.add(line));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_span_or_a_date() {
        for text in ["2027-01-01", "2027-01-01 00:00:00", "2027-01-01T00:00:00Z"] {
            assert_eq!(since(text), Ok(1_798_761_600.0));
        }
        assert!((unix(SystemTime::now()) - since("30d").unwrap() - 2_592_000.0).abs() < 3600.0);
        assert!(
            ["30", "", "01/02/2027", "2027-13-01", "-1d"].iter().all(|text| since(text).is_err())
        );
        ration_fuzz::text(&["2027-01-01T00:00:00Z", "30d 5h"], |text| {
            assert!(since(text).is_err() || since(text).unwrap().is_finite())
        });
    }
}
