//! The guard's own process.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::plan::{Plan, draft_of, write_cpu, write_gpu};
use crate::host::cgroup::{is_empty, remove_created};
use crate::host::held::hold;
use crate::model::{OnFile, Result};

/// The hidden subcommand that must call [`guard`], with the plan's path and for a child `--child`.
pub const GUARD_COMMAND: &str = "__guard";

/// Five missed heartbeats.
const SILENCE: Duration = Duration::from_millis(1250);
const LOOK_EVERY_MS: u16 = 100;
/// The most silence that one look counts. If the guard itself has stood still for longer, so may the
/// whole machine have, and the agent gets the time to go on.
const LONGEST_LOOK: Duration = Duration::from_millis(500);

/// How long the agent has been silent.
struct Silence {
    length: Duration,
    last_look: Instant,
}

impl Silence {
    fn since(now: Instant) -> Self {
        Self { length: Duration::ZERO, last_look: now }
    }

    fn is_too_long(&mut self, now: Instant) -> bool {
        self.length += (now - std::mem::replace(&mut self.last_look, now)).min(LONGEST_LOOK);
        self.length > SILENCE
    }
}

/// Watches the plan. A `child` ends with the agent, which holds its stdin. Any other ends after
/// SIGTERM, once there is nothing left to guard.
pub fn guard(path: &Path, child: bool) -> Result<()> {
    // A name that `pkill ration` does not match.
    let _ = nix::sys::prctl::set_name(c"resting-guard");
    let _held = path.parent().filter(|_| child).map(hold);
    // Whatever signals the agent tends to signal its guard too, which must be the last to go.
    let stop = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    let blocked = (stop | Signal::SIGHUP | Signal::SIGABRT | Signal::SIGQUIT | Signal::SIGTTOU)
        .thread_block();
    let signals =
        blocked.and_then(|()| SignalFd::with_flags(&stop, SfdFlags::empty())).on("guard", path)?;
    let stdin = io::stdin();
    let mut end =
        [PollFd::new(if child { stdin.as_fd() } else { signals.as_fd() }, PollFlags::POLLIN)];

    // The time on the file is only compared with itself, so the wall clock may jump.
    let stamp =
        || fs::symlink_metadata(path).ok().map(|it| (it.ino(), it.mtime(), it.mtime_nsec()));
    let (mut last, mut silence, mut rested) = (stamp(), Silence::since(Instant::now()), false);
    loop {
        let ending = poll(&mut end, LOOK_EVERY_MS).is_ok_and(|ready| ready > 0);
        if ending && child {
            clean_up(path, rest(path));
            return Ok(());
        }
        let now = stamp();
        if now != last {
            (last, silence, rested) = (now, Silence::since(Instant::now()), false);
        }
        if !rested && silence.is_too_long(Instant::now()) {
            rest(path);
            rested = true;
        }
        if ending {
            if rested || last.is_none() {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(LOOK_EVERY_MS.into()));
        }
    }
}

/// CPU goes first and the log last, since GPU files and a log can block.
fn rest(path: &Path) -> Plan {
    let plan = Plan::read(path).unwrap_or_else(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            tracing::error!("cannot use {}: {error}", path.display());
        }
        Plan::default()
    });
    let mut failures = Vec::new();
    for write in [write_cpu, write_gpu] {
        failures.extend(plan.pods.iter().filter_map(|pod| Some((&pod.name, write(pod).err()?))));
    }
    if !plan.pods.is_empty() {
        tracing::warn!(pods = plan.pods.len(), "the agent is silent; pods are on resting limits");
    }
    for (pod, error) in failures.iter().filter(|(_, error)| !error.is_not_found()) {
        tracing::error!(pod, "{error}");
    }
    plan
}

fn clean_up(path: &Path, plan: Plan) {
    let _ = (fs::remove_file(path), fs::remove_file(draft_of(path)));
    let _ = path.parent().map(fs::remove_dir);
    let Some(scratch) = plan.scratch else { return };
    for created in plan.pods.iter().filter_map(|pod| pod.created.as_ref()) {
        while !is_empty(&created.cgroup) {
            thread::sleep(Duration::from_millis(500));
        }
        let _ = remove_created(created);
    }
    let _ = fs::remove_dir_all(scratch);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time of the look at which the guard steps in, if the looks are this far apart.
    fn steps_in(gaps_ms: &[u64]) -> Option<u128> {
        let start = Instant::now();
        let (mut silence, mut now) = (Silence::since(start), start);
        let is_due = |gap: &u64| {
            now += Duration::from_millis(*gap);
            silence.is_too_long(now)
        };
        gaps_ms.iter().any(is_due).then(|| (now - start).as_millis())
    }

    #[test]
    fn a_frozen_machine_is_no_silent_agent_but_a_slow_guard_still_steps_in() {
        assert_eq!(steps_in(&[100; 20]), Some(1300));
        assert_eq!(steps_in(&[100, 100, 60_000, 100, 100, 100]), None);
        assert_eq!(steps_in(&[700; 20]), Some(2100));
    }
}
