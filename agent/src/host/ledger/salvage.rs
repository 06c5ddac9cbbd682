//! Copying what can still be read of a damaged ledger into a new one.

use std::path::Path;

use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, Result, params_from_iter};

/// Returns how many jobs were saved. Reports will say that jobs from before `now` may be missing.
pub(super) fn copy(damaged: &Path, new: &Connection, now: f64) -> Result<u32> {
    let change = new.unchecked_transaction()?;
    new.execute_batch(include_str!("format1.sql"))?;
    new.execute("UPDATE dropped SET until = ?", [now])?;
    if let Ok(old) = Connection::open_with_flags(damaged, OpenFlags::SQLITE_OPEN_READ_ONLY) {
        // With this, SQLite reads a file that is shorter than its header says.
        let _ = old.execute_batch("PRAGMA writable_schema = on");
        // Each table from both ends, up to the damage.
        for (table, key) in [("jobs", "id"), ("totals", "time")] {
            for order in ["", "DESC"] {
                let _ = copy_rows(
                    &old,
                    &format!("SELECT * FROM {table} ORDER BY {key} {order}"),
                    new,
                    table,
                );
            }
        }
    }
    change.commit()?;
    new.query_row("SELECT count(*) FROM jobs", [], |row| row.get(0))
}

fn copy_rows(old: &Connection, query: &str, new: &Connection, table: &str) -> Result<()> {
    let mut query = old.prepare(query)?;
    let places = vec!["?"; query.column_count()];
    let mut insert =
        new.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({})", places.join(",")))?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let values: Vec<Value> = (0..places.len()).map(|at| row.get(at)).collect::<Result<_>>()?;
        insert.execute(params_from_iter(values))?;
    }
    Ok(())
}
