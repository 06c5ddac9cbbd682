//! Time that a hypervisor takes from this machine. The simulated GPU keeps wall time, so it idles
//! while the process that should feed it, or hand it over, cannot run.

use std::time::Instant;

/// A machine that loses more than this excuses is too busy to show that a pod gets its share.
const MOST_EXCUSED: f64 = 0.05;

/// Counts stolen time from the moment that it is made.
pub struct Steal {
    start: Instant,
    before: f64,
}

impl Steal {
    /// Starts to count.
    pub fn from_now() -> Self {
        Self { start: Instant::now(), before: stolen_seconds() }
    }

    /// The share of a GPU that a test should forgive: half of what was stolen of one CPU. Two pods
    /// that fill a GPU lose about a quarter of that.
    pub fn excuses(&self) -> f64 {
        let stolen = (stolen_seconds() - self.before) / self.start.elapsed().as_secs_f64();
        (0.5 * stolen).min(MOST_EXCUSED)
    }
}

fn stolen_seconds() -> f64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap_or_default();
    stat.split_whitespace().nth(8).and_then(|ticks| ticks.parse().ok()).unwrap_or(0.0) / 100.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_amount_of_stolen_time_excuses_more_than_five_points() {
        let an_hour_stolen = Steal { start: Instant::now(), before: stolen_seconds() - 3600.0 };
        assert!(an_hour_stolen.excuses() <= 0.05);
    }
}
