//! Many crashes and many pods, on the real kernel.

mod crashes;
mod ledger;
mod soak;

use std::sync::{Mutex, MutexGuard, PoisonError};

use ration_e2e::{Cores, some_cores};

/// These tests measure no share, but each keeps a core or more busy, so they take turns.
fn turn() -> (MutexGuard<'static, ()>, Cores) {
    static TURN: Mutex<()> = Mutex::new(());
    (TURN.lock().unwrap_or_else(PoisonError::into_inner), some_cores())
}
