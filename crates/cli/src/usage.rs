//! `ration usage`: tokens reserved, paid and used, by namespace or by pod.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::ValueEnum;
use ration_proto::v1::{ListPodsRequest, Pod};

use crate::client::{Need, Server};
use crate::options::Filter;
use crate::output::{complain, harmless, table};

/// The last second that RFC 3339 can write.
const YEAR_9999: f64 = 253_402_300_799.0;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "namespace")]
    by: Grouping,
    #[arg(short, long, default_value = "table")]
    output: Format,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Grouping {
    Namespace,
    Pod,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Csv,
}

/// How long agents remember a pod that has ended.
const ENDED_KEPT_S: f64 = 24.0 * 3600.0;

/// Totals in tokens, and the span that they cover in Unix seconds.
#[derive(Debug, PartialEq)]
struct Totals {
    pods: u32,
    reserved: f64,
    paid: f64,
    used: f64,
    from: f64,
    to: f64,
}

fn add_up(pods: &[Pod], by: Grouping, now: f64) -> BTreeMap<(&str, &str), Totals> {
    let mut groups = BTreeMap::new();
    for pod in pods {
        let to = pod.end_time_unix_seconds.unwrap_or(now);
        let from = to - pod.age_seconds;
        let key =
            (pod.namespace.as_str(), if by == Grouping::Pod { pod.name.as_str() } else { "" });
        let totals = groups.entry(key).or_insert(Totals {
            pods: 0,
            reserved: 0.0,
            paid: 0.0,
            used: 0.0,
            from,
            to,
        });
        totals.pods += 1;
        totals.reserved += pod.earned_tokens;
        totals.paid += pod.paid_tokens;
        totals.used += pod.used_tokens;
        (totals.from, totals.to) = (totals.from.min(from), totals.to.max(to));
    }
    groups
}

fn timestamp(seconds: f64) -> String {
    let since = Duration::try_from_secs_f64(seconds.min(YEAR_9999)).unwrap_or_default();
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since).to_string()
}

/// A spreadsheet would run a cell that starts like a formula.
fn inert(name: &str) -> String {
    let name = harmless(name);
    if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name }
}

pub fn run(args: &Args, server: &Server) -> Result<()> {
    let client = server.connect(Need::Read)?;
    let pods =
        client.list(ListPodsRequest { include_ended: true, ..args.filter.to_request(&client) })?;
    let stale = pods.iter().filter(|pod| pod.stale).count();
    if stale > 0 {
        complain(format!(
            "warning: {stale} pod(s) are on stale nodes, so their totals may be behind"
        ));
    }
    let name = |name: &str| match args.output {
        Format::Csv => inert(name),
        Format::Table if name.is_empty() => "-".to_owned(),
        Format::Table => name.to_owned(),
    };
    let second = if args.by == Grouping::Pod { "pod" } else { "pods" };
    let mut rows = vec![
        ["namespace", second, "reserved", "paid", "used", "from", "to"].map(str::to_owned).to_vec(),
    ];
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
    let groups = add_up(&pods, args.by, now);
    if args.by != Grouping::Pod && groups.values().any(|totals| totals.from < now - ENDED_KEPT_S) {
        complain("warning: pods that ended over 24 hours ago are left out; Prometheus has those");
    }
    for ((namespace, pod), totals) in groups {
        let second = if args.by == Grouping::Pod { name(pod) } else { totals.pods.to_string() };
        let [reserved, paid, used] =
            [totals.reserved, totals.paid, totals.used].map(|tokens| format!("{tokens:.0}"));
        rows.push(vec![
            name(namespace),
            second,
            reserved,
            paid,
            used,
            timestamp(totals.from),
            timestamp(totals.to),
        ]);
    }
    match args.output {
        Format::Table => {
            rows[0].iter_mut().for_each(|title| title.make_ascii_uppercase());
            table(&rows)?;
        }
        Format::Csv => {
            let mut writer = csv::Writer::from_writer(Vec::new());
            rows.iter().try_for_each(|row| writer.write_record(row))?;
            io::Write::write_all(&mut io::stdout(), &writer.into_inner()?)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_adds_up_its_running_and_ended_pods() {
        let pod = |name: &str, age_seconds, end_time_unix_seconds| Pod {
            namespace: "a".into(),
            name: name.into(),
            earned_tokens: 100.0,
            paid_tokens: 50.0,
            used_tokens: 20.0,
            age_seconds,
            end_time_unix_seconds,
            ..Pod::default()
        };
        let pods = [pod("running", 10.0, None), pod("ended", 30.0, Some(900.0))];
        let expected =
            Totals { pods: 2, reserved: 200.0, paid: 100.0, used: 40.0, from: 870.0, to: 1000.0 };
        assert_eq!(add_up(&pods, Grouping::Namespace, 1000.0), [(("a", ""), expected)].into());
        assert_eq!(add_up(&pods, Grouping::Pod, 1000.0).len(), 2);
    }

    #[test]
    fn any_number_is_a_time() {
        assert_eq!([-1.0, 1e300].map(timestamp), ["1970-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]);
    }
}
