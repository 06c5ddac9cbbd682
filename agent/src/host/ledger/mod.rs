//! The usage ledger: what each job has used, in an SQLite file beside the state.
//!
//! A job is entered when it ends, before the state forgets it, and now and then while it runs.

mod read;
mod rows;
mod salvage;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};

pub(crate) use self::read::{Filter, Reader};
pub(crate) use self::rows::{JobRow, Payer, Total};
use crate::config::LedgerConfig;
use crate::model::{Error, ErrorKind, Result};

const FILE: &str = "usage.db";
const FORMAT: u32 = 1;
const LEAST_PAGE: u64 = 512;
const FOLD_EVERY: f64 = 3600.0;
/// The most jobs that are kept in memory while the file cannot be written.
const LONGEST_BACKLOG: usize = 100_000;

fn failure(operation: &str, path: &Path, error: &impl Display) -> Error {
    ErrorKind::Failed
        .because(format!("cannot {operation} the usage ledger {}: {error}", path.display()))
}

/// Commands can hold secrets. SQLite gives its other files the same mode.
fn create_privately(path: &Path) {
    let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
}

fn format_of(db: &Connection) -> rusqlite::Result<u32> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

fn check_format(db: &Connection, path: &Path) -> Result<()> {
    match format_of(db) {
        Ok(format) if format > FORMAT => {
            let why = format!(
                "it is in format {format}, and this agent reads up to {FORMAT}: upgrade Ration"
            );
            Err(failure("use", path, &why))
        }
        _ => Ok(()),
    }
}

/// The writer. The file is opened when it is first needed, and again after a failure.
pub(crate) struct Ledger {
    path: PathBuf,
    config: LedgerConfig,
    db: Option<Connection>,
    /// The jobs in the state when the agent started, until all others have been ended.
    known: Option<Vec<i64>>,
    backlog: BTreeMap<i64, JobRow>,
    folded_at: f64,
}

impl Ledger {
    pub(crate) fn new(state_dir: &Path, config: LedgerConfig, known: Vec<i64>) -> Self {
        let (path, backlog) = (state_dir.join(FILE), BTreeMap::new());
        Self { path, config, db: None, known: Some(known), backlog, folded_at: 0.0 }
    }

    /// Returns once these jobs, and any that an earlier call could not write, are on disk.
    pub(crate) fn enter(
        &mut self,
        jobs: impl Iterator<Item = JobRow>,
        now: Duration,
    ) -> Result<()> {
        for job in jobs {
            if !self.backlog.get(&job.id).is_some_and(|earlier| earlier.has_ended) {
                self.backlog.insert(job.id, job);
            }
        }
        while self.backlog.len() > LONGEST_BACKLOG {
            self.backlog.pop_first();
        }
        self.mend()?;
        // SQLite would take the missing end of a page for zeros.
        let is_cut = || fs::metadata(&self.path).is_ok_and(|file| file.len() % LEAST_PAGE != 0);
        if self.db.is_none() && is_cut() {
            self.set_aside(&"it has been cut short", now)?;
        }
        let db = self.db.take().map_or_else(|| self.open(), Ok)?;
        let Err(error) = self.write(&db, now.as_secs_f64()) else {
            (self.db, self.known) = (Some(db), None);
            self.backlog.clear();
            return Ok(());
        };
        drop(db);
        if matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        ) {
            self.set_aside(&error, now)?;
            return self.enter(std::iter::empty(), now);
        }
        Err(failure("write", &self.path, &error))
    }

    /// Writes the file again from the open connection, if it has been deleted and its directory is there.
    pub(crate) fn mend(&mut self) -> Result<()> {
        let is_gone = !self.path.exists() && self.path.parent().is_some_and(Path::exists);
        let Some(db) = self.db.as_ref().filter(|_| is_gone) else { return Ok(()) };
        let draft = self.path.with_extension("db.next");
        let _ = fs::remove_file(&draft);
        create_privately(&draft);
        let copied = db.execute("VACUUM INTO ?1", [draft.to_string_lossy()]);
        copied.map_err(|error| failure("save", &self.path, &error))?;
        self.db = None;
        ["db-wal", "db-shm"]
            .map(|old| self.path.with_extension(old))
            .iter()
            .for_each(|it| drop(fs::remove_file(it)));
        fs::rename(draft, &self.path).map_err(|error| failure("save", &self.path, &error))
    }

    fn open(&self) -> Result<Connection> {
        create_privately(&self.path);
        let db =
            Connection::open(&self.path).map_err(|error| failure("open", &self.path, &error))?;
        // Commands wait for the ledger, and it can catch up after someone else's write.
        let _ = db.busy_timeout(Duration::from_millis(100));
        check_format(&db, &self.path).map(|()| db)
    }

    fn write(&mut self, db: &Connection, now: f64) -> rusqlite::Result<()> {
        db.execute_batch(
            "PRAGMA journal_mode = wal; PRAGMA synchronous = full; PRAGMA temp_store = memory;
             PRAGMA cache_size = -256; PRAGMA journal_size_limit = 4194304",
        )?;
        let (change, oldest) = (db.unchecked_transaction()?, now - self.config.keep.as_secs_f64());
        if format_of(db)? == 0 {
            db.execute_batch(include_str!("format1.sql"))?;
        }
        self.known.iter().try_for_each(|known| write::end_all_but(db, known))?;
        self.backlog.values().try_for_each(|job| write::enter(db, job))?;
        if (now - self.folded_at).abs() >= FOLD_EVERY {
            write::fold(db, now, oldest)?;
            self.folded_at = now;
        }
        write::trim(db, oldest, self.config.size)?;
        change.commit()
    }

    fn set_aside(&self, damage: &dyn Display, now: Duration) -> Result<()> {
        let aside =
            |ending| self.path.with_extension(format!("db.damaged-{}{ending}", now.as_millis()));
        let _ = fs::rename(self.path.with_extension("db-wal"), aside("-wal"));
        fs::rename(&self.path, aside(""))
            .map_err(|error| failure("set aside", &self.path, &error))?;
        let (path, aside) = (self.path.display(), aside(""));
        let jobs = salvage::copy(&aside, &self.open()?, now.as_secs_f64()).unwrap_or(0);
        tracing::error!(
            "{path} is damaged ({damage}); recovered {jobs} job(s), and kept it as {}",
            aside.display()
        );
        Ok(())
    }
}
