//! The lock that keeps other work away from a test that measures shares of a CPU or a GPU.
//!
//! It holds between threads, suites and checkouts. Nobody may ask for it while holding it.

use std::fs::File;

/// What is locked. Every user on a machine can open it, and nobody has to make it or remove it.
pub const LOCK: &str = "/sys/devices/system/cpu";

/// A hold on the machine's cores, until it is dropped.
#[must_use]
pub struct Cores {
    _lock: File,
}

/// Waits until nobody else holds any core, for a test that measures.
pub fn all_cores() -> Cores {
    hold(File::lock)
}

/// Waits until nobody measures, for heavy work that other such work does not disturb.
pub fn some_cores() -> Cores {
    hold(File::lock_shared)
}

fn hold(lock: fn(&File) -> std::io::Result<()>) -> Cores {
    let locked = File::open(LOCK).and_then(|file| lock(&file).map(|()| file));
    Cores { _lock: locked.unwrap_or_else(|error| panic!("cannot lock {LOCK}: {error}")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_work_shares_the_cores_and_a_measurement_does_not() {
        let other = || File::open(LOCK).unwrap();
        let heavy = (some_cores(), some_cores());
        assert!(other().try_lock().is_err());
        drop(heavy);
        let _measuring = all_cores();
        assert!(other().try_lock_shared().is_err());
    }
}
