//! Many crashes and many pods, on the real kernel.

mod changes;
mod crashes;
mod growth;
mod ledger;
mod soak;

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sched::{CloneFlags, unshare};
use ration_e2e::{Cores, Outcome, some_cores};

/// A count that is `short`, or under `cargo xtask soak` `long`.
fn count(short: usize, long: usize) -> usize {
    if std::env::var_os("SOAK").is_some() { long } else { short }
}

/// Gives this thread, and what it starts, a disk of this `size` in memory at `dir`, and a /dev/shm of their own.
fn use_small_disk(dir: &Path, size: &str) {
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    let mount = "mount --make-rprivate /; mkdir $0; mount -t tmpfs -o size=$1 disk $0; mount -t tmpfs shm /dev/shm";
    Command::new("sh").args(["-ec", mount]).arg(dir).arg(size).succeeds();
}

/// These tests measure no share, but each keeps a core or more busy, so they take turns.
fn turn() -> (MutexGuard<'static, ()>, Cores) {
    static TURN: Mutex<()> = Mutex::new(());
    (TURN.lock().unwrap_or_else(PoisonError::into_inner), some_cores())
}
