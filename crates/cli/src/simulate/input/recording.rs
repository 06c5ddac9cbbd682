//! Turning a recording of running totals back into the work that was done.

use anyhow::{Result, ensure};
use ration_policy::stall;
use ration_sim::{Job, Phase, Request, Service};

use super::{Input, MOST_CORES, MOST_REQUESTS, check_length, step, within};
use crate::sheet::{Row, Sheet};

pub const COLUMNS: [&str; 3] = ["time_s", "cpu_total_ns", "gpu_total_ns"];
const THROTTLED: [&str; 3] = ["time_s", "cpu_throttled_ns", "gpu_throttled_ns"];
/// A service's recorded work arrives in requests of at most this many seconds.
const REQUEST_S: f64 = 0.01;
/// A recording that was held back for more of its time than this is a poor guide.
const NOTABLE_STALL: f64 = 0.2;

/// The growth of the totals from one row to the next, in seconds.
#[derive(Clone, Copy)]
struct Stretch {
    seconds: f64,
    used: [f64; 2],
    throttled: [f64; 2],
}

impl Stretch {
    /// The same work with the time that limits held it back taken out.
    fn at_full_speed(&self, cores: f64) -> Phase {
        let Self { seconds, used, throttled } = *self;
        let stall = stall::fraction(used[0], throttled[0], seconds) + throttled[1] / seconds;
        let shortest = (used[0] / cores).max(used[1]).max(1e-6);
        let length = (seconds * stall::speed(stall, 0.0)).max(shortest);
        Phase::new(length, 100.0 * used[0] / length, 100.0 * used[1] / length)
    }
}

/// Each row's time since the one before, and the growth of its two counters.
fn growth(rows: &[Row<3>], columns: [&str; 3]) -> Result<Vec<(f64, [f64; 2])>> {
    ensure!(rows.len() >= 2, "there must be a baseline row and at least one more");
    let grown = |pair: &[Row<3>; 2]| {
        let total = |row: &Row<3>, at: usize| within(row.line, columns[at], row.values[at], 2e19);
        // A counter that goes back has been reset.
        let seconds =
            |at: usize| anyhow::Ok((total(&pair[1], at)? - total(&pair[0], at)?).max(0.0) / 1e9);
        Ok((step(pair, columns[0])?, [seconds(1)?, seconds(2)?]))
    };
    rows.array_windows().map(grown).collect()
}

fn stretches(sheet: &Sheet) -> Result<Vec<Stretch>> {
    let rows = sheet.rows(COLUMNS)?;
    let used = growth(&rows, COLUMNS)?;
    check_length(used.iter().map(|row| row.0).sum())?;
    for ((seconds, [cpu, gpu]), Row { line, .. }) in used.iter().zip(&rows[1..]) {
        ensure!(*cpu <= seconds * MOST_CORES, "line {line}: {} grows too fast", COLUMNS[1]);
        ensure!(
            *gpu <= 1.1 * seconds + 0.01,
            "line {line}: {} grows faster than time, and the simulator gives a pod one GPU",
            COLUMNS[2]
        );
    }
    let throttled = if THROTTLED[1..].iter().any(|column| sheet.has(&[column])) {
        growth(&sheet.rows(THROTTLED)?, THROTTLED)?
    } else {
        Vec::new()
    };
    let throttled = throttled.into_iter().map(|row| row.1).chain(std::iter::repeat([0.0; 2]));
    let stretch = |((seconds, used), throttled)| Stretch { seconds, used, throttled };
    Ok(used.into_iter().zip(throttled).map(stretch).collect())
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "cores are few")]
pub fn read(sheet: &Sheet, as_service: bool, threads: Option<u16>) -> Result<Input> {
    let stretches = stretches(sheet)?;
    // The kernel books time in jiffies, so a short row can show a little more than there was.
    let in_play =
        |row: &Stretch| ((row.used[0] + row.throttled[0]) / row.seconds.max(0.05) - 0.1).ceil();
    let cores = stretches.iter().map(in_play).fold(1.0, f64::max).min(MOST_CORES);
    let job = Job::new(stretches.iter().map(|stretch| stretch.at_full_speed(cores)));
    let stall = 1.0 - job.length() / stretches.iter().map(|stretch| stretch.seconds).sum::<f64>();
    let caveat = (stall > NOTABLE_STALL).then(|| {
        format!(
            "limits held this work back for {:.0}% of the recording, so its full speed is an estimate; record with more tokens for a better one",
            100.0 * stall
        )
    });
    let work = if as_service {
        Service::new(requests(&stretches)?, threads.map_or(cores as usize, usize::from)).into()
    } else {
        job.into()
    };
    Ok(Input { work, cores, caveat })
}

/// Each stretch's work as small requests, evenly spaced.
fn requests(stretches: &[Stretch]) -> Result<Vec<Request>> {
    let (mut requests, mut start) = (Vec::new(), 0.0);
    for Stretch { seconds, used, .. } in stretches {
        let count = (used[0].max(used[1]) / REQUEST_S).ceil();
        ensure!(
            requests.len() as f64 + count <= MOST_REQUESTS as f64,
            "that is more than {MOST_REQUESTS} requests of 10 ms: simulate a part of it"
        );
        requests.extend((0..).map(f64::from).take_while(|index| *index < count).map(|index| {
            Request { at: start + seconds * index / count, cost: used.map(|used| used / count) }
        }));
        start += seconds;
    }
    ensure!(!requests.is_empty(), "nothing was used, so there are no requests");
    Ok(requests)
}
