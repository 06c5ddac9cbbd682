//! The state file: one versioned JSON document, replaced whole and made durable on every change, with a copy.

mod format1;
mod load;
mod salvage;
#[cfg(test)]
mod tests;
mod text;

use std::fs::{self, File, Metadata, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::statvfs::{FsFlags, Statvfs, statvfs};

use crate::model::{ErrorKind, OnFile, Result, State};

const FILE: &str = "state.json";
const GUARD_LOCK: &str = "guard.lock";
const COPY: &str = "state.copy.json";
/// How long the guard of an agent that has just died may hold a lock.
const GUARD_PATIENCE: Duration = Duration::from_secs(2);

/// The state directory, which one agent holds at a time.
#[derive(Debug)]
pub(crate) struct Store {
    dir: File,
    path: PathBuf,
    boot_id: String,
}

fn lock_patiently(file: &File) -> std::result::Result<(), TryLockError> {
    let start = Instant::now();
    while start.elapsed() < GUARD_PATIENCE && file.try_lock().is_err() {
        std::thread::sleep(Duration::from_millis(5));
    }
    file.try_lock()
}

/// Writes over a longer file, which needs no room. So a restart does not undo the off switch on a full disk.
fn shorten(path: &Path, text: &[u8]) -> std::io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    if file.metadata()?.len() > text.len() as u64 {
        file.write_all(text)?;
        file.set_len(text.len() as u64)?;
    }
    file.sync_all()
}

impl Store {
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        // Users pass through it to the shim, but cannot open it, and so cannot hold its lock.
        fs::DirBuilder::new().recursive(true).mode(0o711).create(dir).on("create", dir)?;
        let lock = File::open(dir).on("open", dir)?;
        let boot_id = procfs::sys::kernel::random::boot_id().unwrap_or_default().trim().to_owned();
        // A guard that is still being started has all of its agent's descriptors.
        match lock_patiently(&lock) {
            Ok(()) => Ok(Self { dir: lock, path: dir.canonicalize().on("open", dir)?, boot_id }),
            Err(TryLockError::WouldBlock) => Err(ErrorKind::Conflict
                .because(format!("another agent is already using the state in {}", dir.display()))),
            Err(TryLockError::Error(error)) => Err(error).on("lock", dir),
        }
    }

    /// Gives the guard of an agent that has just died time to finish, so that it undoes nothing that
    /// this one does. Returns the lock for this agent's guard to hold.
    pub(crate) fn outlast_guard(&self) -> Option<File> {
        let path = self.path.join(GUARD_LOCK);
        let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let lock = File::open(path).ok()?;
        let _ = lock_patiently(&lock);
        Some(lock)
    }

    /// Whether an agent has kept its state here.
    pub(crate) fn is_in(dir: &Path) -> bool {
        [FILE, COPY, GUARD_LOCK].iter().any(|name| dir.join(name).exists())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the file is there, on a disk that looks as if it would take a change.
    pub(crate) fn looks_well(&self) -> bool {
        let has_room = |disk: Statvfs| {
            let is_full = |all, free| all > 0 && free == 0;
            !(disk.flags().contains(FsFlags::ST_RDONLY)
                || is_full(disk.blocks(), disk.blocks_available())
                || is_full(disk.files(), disk.files_available()))
        };
        self.path.join(FILE).exists() && statvfs(&self.path).is_ok_and(has_room)
    }

    /// Returns once `state` is on disk. After a failure the file may hold either it or the one before.
    pub(crate) fn save(&mut self, state: State) -> Result<()> {
        let identity = |about: Metadata| (about.dev(), about.ino());
        if fs::metadata(&self.path).map(identity).ok() != self.dir.metadata().map(identity).ok() {
            tracing::warn!("{} has gone, and is written again from memory", self.path.display());
            *self = Self::open(&self.path)?;
        }
        let drafts = [COPY, FILE].map(|name| self.path.join(format!("{name}.next")));
        let is_empty = state.pods.is_empty() && state.leaving.is_empty();
        let text = text::write(state, &self.boot_id).on("write", &self.path)?;
        let write = || -> std::io::Result<()> {
            let mut options = File::options();
            options.write(true).create(true).truncate(true).mode(0o600);
            // Only the file has to outlast a power cut: the copy is for when something else harms that.
            options.open(&drafts[0])?.write_all(&text)?;
            let mut file = options.open(&drafts[1])?;
            file.write_all(&text).and_then(|()| file.sync_all())?;
            fs::rename(&drafts[0], self.path.join(COPY))?;
            fs::rename(&drafts[1], self.path.join(FILE))?;
            self.dir.sync_all()
        };
        write().map_err(|error| {
            drafts.iter().for_each(|draft| drop(fs::remove_file(draft)));
            let path = self.path.join(FILE);
            if is_empty && error.kind() == std::io::ErrorKind::StorageFull {
                [COPY, FILE].iter().for_each(|name| drop(shorten(&self.path.join(name), &text)));
            }
            ErrorKind::Failed
                .because(format!("cannot store the change in {}: {error}", path.display()))
        })
    }
}
