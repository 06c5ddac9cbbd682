//! The files that `simulate` reads: jobs, recordings, request traces and request rates.

mod recording;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ration_sim::{Job, Phase, Request, Service, Work};

use crate::options::time;
use crate::sheet::{Row, Sheet};

const JOB: [&str; 3] = ["seconds", "cpu_percent", "gpu_percent"];
const TRACE: [&str; 2] = ["t_ms", "input_tokens"];
const RATE_TIME: &str = "t_s";

/// The longest that a file's work may take at full speed, in seconds.
pub const LONGEST: f64 = 2.0 * 86_400.0;
pub const MOST_REQUESTS: usize = 5_000_000;
pub const MOST_CORES: f64 = 4096.0;

/// How a file's rows become requests.
#[derive(clap::Args)]
#[command(next_help_heading = "Requests")]
pub struct RequestArgs {
    /// For a trace: the CPU time that each input token takes
    #[arg(long, value_name = "TIME", default_value = "10us", value_parser = time)]
    cpu_per_token: Duration,
    /// For a file of rates: the column with the requests a second
    #[arg(long, value_name = "COLUMN")]
    rate: Option<String>,
    /// For a file of rates: the CPU time that each request takes
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = time)]
    cpu_per_request: Duration,
    /// For a recording: take it as a service, whose work arrives on time whatever the limits
    #[arg(long)]
    service: bool,
    /// How many requests are served at once [default: 2, or a recording's most cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,
}

/// A file's work.
pub struct Input {
    pub work: Work,
    /// The cores that the work is known to have had.
    pub cores: f64,
    /// What the user should know before trusting the result.
    pub caveat: Option<String>,
}

pub fn read(path: &Path, args: &RequestArgs) -> Result<Input> {
    let sheet = Sheet::open(path)?;
    if sheet.has(&recording::COLUMNS) {
        return recording::read(&sheet, args.service, args.threads);
    }
    let service = |requests: Vec<Request>| {
        ensure!(!requests.is_empty(), "there are no requests");
        Ok(Service::new(requests, args.threads.unwrap_or(2).into()).into())
    };
    let work = if let Some(column) = &args.rate {
        service(from_rates(&sheet.rows([RATE_TIME, column])?, column, args.cpu_per_request)?)?
    } else if sheet.has(&JOB) {
        ensure!(!args.service, "--service is for recordings, and this is a job");
        job(&sheet.rows(JOB)?)?.into()
    } else if sheet.has(&TRACE) {
        service(from_trace(&sheet.rows(TRACE)?, args.cpu_per_token)?)?
    } else {
        bail!(
            "no header with the columns of a job ({}), a recording ({}) or a trace ({}); rates need {RATE_TIME} and --rate COLUMN",
            JOB.join(","),
            recording::COLUMNS.join(","),
            TRACE.join(",")
        )
    };
    Ok(Input { work, cores: 0.0, caveat: None })
}

/// Checks that a cell is from 0 to `most`.
pub fn within(line: u64, column: &str, value: f64, most: f64) -> Result<f64> {
    let shown = if value.abs() < 1e15 { format!("{value}") } else { format!("{value:e}") };
    ensure!(
        (0.0..=most).contains(&value),
        "line {line}: {column} must be from 0 to {most}, not {shown}"
    );
    Ok(value)
}

/// The time from one row to the next, by their first column.
pub fn step<const N: usize>([before, row]: &[Row<N>; 2], column: &str) -> Result<f64> {
    let (then, now) = (before.values[0], row.values[0]);
    ensure!(now > then, "line {}: {column} must rise, but {now:?} follows {then:?}", row.line);
    Ok(now - then)
}

pub fn check_length(seconds: f64) -> Result<()> {
    ensure!(seconds <= LONGEST, "the work takes more than 48 hours: simulate a part of it");
    Ok(())
}

fn job(rows: &[Row<3>]) -> Result<Job> {
    let phase = |Row { line, values: [seconds, cpu, gpu] }: &Row<3>| {
        Ok(Phase::new(
            within(*line, JOB[0], *seconds, LONGEST)?,
            within(*line, JOB[1], *cpu, 100.0 * MOST_CORES)?,
            within(*line, JOB[2], *gpu, 100.0)?,
        ))
    };
    let job = Job::new(rows.iter().map(phase).collect::<Result<Vec<_>>>()?);
    ensure!(!job.phases().is_empty(), "the job has no phase that takes any time");
    check_length(job.length())?;
    Ok(job)
}

/// The service starts with the earliest request, so times may be since any epoch.
fn from_trace(rows: &[Row<2>], cpu_per_token: Duration) -> Result<Vec<Request>> {
    ensure!(rows.len() <= MOST_REQUESTS, "there are more than {MOST_REQUESTS} requests");
    let first = rows.iter().map(|row| row.values[0]).fold(f64::INFINITY, f64::min);
    let request = |Row { line, values: [at, tokens] }: &Row<2>| {
        let at = (within(*line, TRACE[0], *at, 1e15)? - first) / 1000.0;
        check_length(at).with_context(|| format!("line {line}"))?;
        let tokens = within(*line, TRACE[1], *tokens, 1e9)?;
        ensure!(tokens.fract() == 0.0, "line {line}: {} must be whole, not {tokens}", TRACE[1]);
        Ok(Request { at, cost: [tokens * cpu_per_token.as_secs_f64(), 0.0] })
    };
    rows.iter().map(request).collect()
}

/// Requests that come at random, the same on every run. Each rate holds until the next row, and the
/// last for as long as the one before it.
fn from_rates(rows: &[Row<2>], column: &str, cpu: Duration) -> Result<Vec<Request>> {
    let mut spans =
        rows.array_windows().map(|pair| step(pair, RATE_TIME)).collect::<Result<Vec<_>>>()?;
    spans.push(spans.last().copied().unwrap_or(1.0));
    check_length(spans.iter().sum())?;
    let (mut random, mut requests) = (fastrand::Rng::with_seed(1), Vec::new());
    for (row, span) in rows.iter().zip(spans) {
        let rate = within(row.line, column, row.values[1], 1e6)?;
        let mut gap = || -(1.0 - random.f64()).ln() / rate;
        let mut into = gap();
        while rate > 0.0 && into < span {
            ensure!(requests.len() < MOST_REQUESTS, "there are more than {MOST_REQUESTS} requests");
            let at = row.values[0] - rows[0].values[0] + into;
            requests.push(Request { at, cost: [cpu.as_secs_f64(), 0.0] });
            into += gap();
        }
    }
    Ok(requests)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_input_files() {
        let (file, micros) = (tempfile::NamedTempFile::new().unwrap(), Duration::from_micros(10));
        let args = RequestArgs {
            cpu_per_token: micros,
            rate: None,
            cpu_per_request: micros,
            service: false,
            threads: None,
        };
        let examples = [
            "seconds,cpu_percent,gpu_percent\n1.5,200,0\n2,10,90\n",
            "Title\r\ninput_tokens;t_ms\r\n100;0\r\n7;2,5\r\n",
            "time_s,cpu_total_ns,gpu_total_ns,cpu_throttled_ns,gpu_throttled_ns\n0,0,0,0,0\n1,5e8,2e8,1e8,0\n",
        ];
        ration_fuzz::bytes(&examples.map(str::as_bytes), |bytes| {
            std::fs::write(&file, bytes).unwrap();
            let outcome = read(file.path(), &args);
            assert!(outcome.is_ok() || !examples.map(str::as_bytes).contains(&bytes));
            assert!(outcome.map_or(true, |input| (0.0..=MOST_CORES + 1.0).contains(&input.cores)));
        });
    }
}
