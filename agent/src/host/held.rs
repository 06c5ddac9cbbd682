//! Temporary directories that are swept away once their process has been killed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

const RANDOM_LETTERS: usize = 12;

/// A directory that is locked for as long as this lasts, and removed when it is dropped.
pub struct HeldDir {
    dir: TempDir,
    _lock: File,
}

/// Keeps a sweep away from `dir` for as long as the file is open.
pub(super) fn hold(dir: &Path) -> io::Result<File> {
    let lock = File::open(dir)?;
    lock.try_lock_shared()?;
    if lock.metadata()?.nlink() == 0 { Err(io::ErrorKind::NotFound.into()) } else { Ok(lock) }
}

impl HeldDir {
    pub(super) fn new(parent: &Path, prefix: &str) -> io::Result<Self> {
        let make = || {
            let mut builder = tempfile::Builder::new();
            let dir = builder.prefix(prefix).rand_bytes(RANDOM_LETTERS).tempdir_in(parent)?;
            Ok(Self { _lock: hold(dir.path())?, dir })
        };
        // A sweep can come before the lock.
        make().or_else(|_: io::Error| make()).or_else(|_| make())
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Leaves its removal to another process.
    pub(crate) fn leave(&mut self) {
        self.dir.disable_cleanup(true);
    }
}

/// Removes this user's directories that nobody holds, unless they are `in_use` all the same.
pub(super) fn sweep(parent: &Path, prefix: &str, in_use: impl Fn(&Path) -> bool) {
    let is_ours = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let random = name.to_str().and_then(|name| name.strip_prefix(prefix)).unwrap_or_default();
        let is_own =
            |about: fs::Metadata| about.is_dir() && about.uid() == nix::unistd::geteuid().as_raw();
        random.len() == RANDOM_LETTERS
            && random.chars().all(|letter| letter.is_ascii_alphanumeric())
            && entry.metadata().is_ok_and(is_own)
    };
    let entries = fs::read_dir(parent).into_iter().flatten().flatten().filter(is_ours);
    for dir in entries.map(|entry| entry.path()).collect::<Vec<PathBuf>>() {
        let lock = File::open(&dir).ok().filter(|lock| lock.try_lock().is_ok());
        if lock.is_some() && !in_use(&dir) {
            let _ = fs::remove_dir_all(dir);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_directory_of_ours_that_nobody_holds_or_uses_is_swept() {
        let parent = tempfile::tempdir().unwrap();
        let new = || HeldDir::new(parent.path(), "ours.").unwrap();
        // Not by dropping a lock, which another test's fork may have a copy of.
        let plain = |name| parent.path().join(name);
        let [left, used, theirs] =
            ["ours.aaaaaaaaaaaa", "ours.bbbbbbbbbbbb", "ours.notes"].map(plain);
        [&left, &used, &theirs].iter().for_each(|dir| fs::create_dir(dir).unwrap());
        let held = new();
        sweep(parent.path(), "ours.", |dir| dir == used);
        assert_eq!(
            [&left, &used, &theirs, held.path()].map(Path::exists),
            [false, true, true, true]
        );
    }
}
