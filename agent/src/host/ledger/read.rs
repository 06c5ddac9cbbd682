//! Reports. Each has a connection of its own, and holds up no write.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags, named_params};

use super::rows::{JobRow, Payer, Total, each_summed, read_sums};
use super::{FILE, check_format, failure};
use crate::model::Result;

/// An empty part of the payer lets all through.
#[derive(Debug, Clone, Default)]
pub(crate) struct Filter {
    pub(crate) since: f64,
    pub(crate) until: Option<f64>,
    pub(crate) payer: Payer,
}

const IS_PAYER: &str = ":account IN ('', account, substr(account, 1, instr(account, '/') - 1))
                        AND :owner IN ('', owner)
                        AND (namespace = '' OR :namespace IN ('', namespace))";

pub(crate) struct Reader {
    db: Connection,
    path: PathBuf,
}

impl Reader {
    pub(crate) fn open(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(FILE);
        let open = || {
            let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            db.pragma_update(None, "temp_store", "memory").map(|()| db)
        };
        let db = open().map_err(|error| failure("read", &path, &error))?;
        check_format(&db, &path)?;
        Ok(Self { db, path })
    }

    fn read<T>(&self, read: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        read(&self.db).map_err(|error| failure("read", &self.path, &error))
    }

    /// A job counts if it has ended in the span, or still runs in it.
    pub(crate) fn totals(&self, Filter { since, until, payer }: &Filter) -> Result<Vec<Total>> {
        let query = format!(
            "SELECT account, owner, namespace, min(first) AS first, max(last) AS last, sum(jobs) AS jobs, {} FROM (
                 SELECT account, owner, namespace, first, last, jobs, {} FROM totals
                 WHERE time >= CAST(:since AS INTEGER) AND last >= :since AND coalesce(last < :until, true)
                 UNION ALL
                 SELECT account, owner, namespace, updated, updated, 1, {} FROM jobs
                 WHERE ended IS NULL AND coalesce(updated < :until, true)
             ) WHERE {IS_PAYER} GROUP BY account, owner, namespace",
            each_summed(|column| format!("total({column}) AS {column}")),
            each_summed(str::to_owned),
            each_summed(|_| "0".to_owned()),
        );
        let Payer { account, owner, namespace } = payer;
        let values = named_params! {":since": since, ":until": until, ":account": account, ":owner": owner, ":namespace": namespace};
        let total = |row: &rusqlite::Row| {
            let span = [since.max(row.get("first")?), since.max(row.get("last")?)];
            Ok(Total {
                payer: Payer::read(row)?,
                span,
                jobs: row.get("jobs")?,
                sums: read_sums(row)?,
            })
        };
        self.read(|db| db.prepare(&query)?.query_map(values, total)?.collect())
    }

    /// Up to `count` jobs whose ids are `below` this, newest first. An empty `name` is any.
    pub(crate) fn jobs(
        &self,
        filter: &Filter,
        name: &str,
        below: i64,
        count: u32,
    ) -> Result<Vec<JobRow>> {
        // Only the plain comparison lets the index be used.
        let is_named = if name.is_empty() { ":name = ''" } else { "name = :name" };
        let query = format!(
            "SELECT * FROM jobs WHERE id < :below AND {is_named} AND coalesce(ended >= :since, true)
             AND coalesce(started < :until, true) AND {IS_PAYER} ORDER BY id DESC LIMIT :count"
        );
        let Payer { account, owner, namespace } = &filter.payer;
        let values = named_params! {
            ":since": filter.since, ":account": account, ":owner": owner, ":namespace": namespace,
            ":until": filter.until, ":name": name, ":below": below, ":count": count,
        };
        self.read(|db| db.prepare(&query)?.query_map(values, JobRow::read)?.collect())
    }

    /// When the last job that has been dropped ended, or 0.
    pub(crate) fn dropped_until(&self) -> Result<f64> {
        self.read(|db| db.query_row("SELECT until FROM dropped", [], |row| row.get(0)))
    }
}
