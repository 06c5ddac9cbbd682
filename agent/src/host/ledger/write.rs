//! Entering jobs, and keeping the file small.

use rusqlite::{Connection, OptionalExtension, Result, ToSql, params, params_from_iter};

use super::rows::{JobRow, Payer, SUMMED, each_summed};

/// Totals are kept by the second for this long, and then by the hour.
const BY_THE_SECOND: f64 = 2.0 * 86_400.0;
/// The most jobs that one write drops, since commands wait for it.
const BATCH: u32 = 2000;

const TOTALS: &str = "totals (time, account, owner, namespace, first, last, jobs";

fn add_to_totals(rows: &str) -> String {
    format!(
        "INSERT INTO {TOTALS}, {}) {rows} ON CONFLICT DO UPDATE SET first = min(first, excluded.first),
         last = max(last, excluded.last), jobs = jobs + excluded.jobs, {}",
        SUMMED.join(", "),
        each_summed(|column| format!("{column} = {column} + excluded.{column}"))
    )
}

/// A job's totals only grow, and its end is final. So entering the same twice counts it once.
pub(super) fn enter(db: &Connection, job: &JobRow) -> Result<()> {
    let mut find = db.prepare_cached("SELECT * FROM jobs WHERE id = ?")?;
    let before = find.query_row([job.id], JobRow::read).optional()?;
    let before = before.unwrap_or(JobRow { updated: job.started, ..JobRow::default() });
    if before.has_ended {
        return Ok(());
    }
    let sums: [f64; SUMMED.len()] = std::array::from_fn(|at| job.sums[at].max(before.sums[at]));
    let grown: [f64; SUMMED.len()] = std::array::from_fn(|at| sums[at] - before.sums[at]);
    let (Payer { account, owner, namespace }, updated) =
        (&job.payer, job.updated.max(before.updated));
    let (labels, ended) =
        (serde_json::json!(job.labels).to_string(), job.has_ended.then_some(updated));
    let run = |statement: &str, head: &[&dyn ToSql], numbers: &[f64]| {
        let values = head.iter().copied().chain(numbers.iter().map(|it| it as &dyn ToSql));
        db.prepare_cached(statement)?.execute(params_from_iter(values)).map(drop)
    };
    let places = each_summed(|_| "?".to_owned());
    let JobRow { id, name, uid, command, policy, tokens, started, exit_status, .. } = job;
    let [lent_cpu, lent_gpu] = job.borrowed_seconds;
    run(
        &format!(
            "REPLACE INTO jobs (id, namespace, name, owner, uid, account, command, labels, policy, tokens, started,
             updated, ended, exit_status, borrowed_cpu_seconds, borrowed_gpu_seconds, {}) VALUES ({}{places})",
            SUMMED.join(", "),
            "?, ".repeat(16)
        ),
        params![id, namespace, name, owner, uid, account, command, labels, policy, tokens, started, updated, ended, exit_status, lent_cpu, lent_gpu],
        &sums,
    )?;
    run(
        &add_to_totals(&format!("VALUES (CAST(?5 AS INTEGER), ?1, ?2, ?3, ?4, ?5, ?6, {places})")),
        params![account, owner, namespace, before.updated, updated, job.has_ended],
        &grown,
    )
}

/// Ends the jobs that the state has lost, as they were last seen.
pub(super) fn end_all_but(db: &Connection, known: &[i64]) -> Result<()> {
    let mut open = db.prepare("SELECT * FROM jobs WHERE ended IS NULL")?;
    let open: Vec<JobRow> = open.query_map([], JobRow::read)?.collect::<Result<_>>()?;
    let mut lost = open.into_iter().filter(|job| !known.contains(&job.id));
    lost.try_for_each(|job| enter(db, &JobRow { has_ended: true, ..job }))
}

/// Folds old seconds into hours, and forgets the totals from before `oldest`.
pub(super) fn fold(db: &Connection, now: f64, oldest: f64) -> Result<()> {
    let old = "FROM totals WHERE time < ? AND time % 3600 != 3599";
    let hours = format!(
        "SELECT time / 3600 * 3600 + 3599 AS hour, account, owner, namespace, min(first), max(last), sum(jobs), {}
         {old} GROUP BY hour, account, owner, namespace",
        each_summed(|column| format!("sum({column})"))
    );
    db.execute(&add_to_totals(&hours), [now - BY_THE_SECOND])?;
    db.execute(&format!("DELETE {old}"), [now - BY_THE_SECOND])?;
    db.execute("DELETE FROM totals WHERE time < ?", [oldest]).map(drop)
}

/// Drops a batch of the jobs that ended before `oldest`, or of the oldest if the file holds over `size` bytes.
pub(super) fn trim(db: &Connection, oldest: f64, size: u64) -> Result<()> {
    let used = "SELECT (page_count - freelist_count) * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let is_full = db.prepare_cached(used)?.query_row([], |row| row.get::<_, f64>(0))? > size as f64;
    // A tenth of a small ledger at most, at some 200 bytes a job.
    let batch =
        if is_full { u32::try_from(size / 2000).unwrap_or(BATCH).min(BATCH) } else { BATCH };
    let last =
        "SELECT max(ended) FROM (SELECT ended FROM jobs WHERE ended < ? ORDER BY ended LIMIT ?)";
    let before = if is_full { f64::MAX } else { oldest };
    let last: Option<f64> =
        db.prepare_cached(last)?.query_row(params![before, batch], |row| row.get(0))?;
    if let Some(last) = last {
        db.execute("DELETE FROM jobs WHERE ended <= ?", [last])?;
        db.execute("UPDATE dropped SET until = max(until, ?)", [last])?;
    }
    Ok(())
}
