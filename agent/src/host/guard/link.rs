//! The agent's side: keeping the plan current, the heartbeat going and the guard running.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use super::plan::Plan;
use super::process::GUARD_COMMAND;
use crate::host::held::{self, HeldDir};
use crate::model::Fallback;

const PREFIX: &str = "ration-guard.";

/// Where a child's plan may be.
fn places() -> [PathBuf; 2] {
    ["/dev/shm".into(), std::env::temp_dir()]
}

/// Where the guard runs.
pub(crate) enum Placement {
    /// As a child, which holds this lock for as long as it may still write a limit.
    Child(Option<File>),
    /// As a child that also cleans up, after an agent that has nothing but this scratch directory.
    Cleaner(PathBuf),
    /// In another container, which watches this file.
    Beside(PathBuf),
}

pub(crate) struct Guard {
    plan: Plan,
    /// Whether the file is older than `plan`.
    behind: bool,
    /// A child's is chosen when there is first something to guard.
    path: Option<PathBuf>,
    dir: Option<HeldDir>,
    file: Option<File>,
    has_child: bool,
    child: Option<Child>,
    lock: Option<File>,
}

impl Drop for Guard {
    /// A child with pods left to guard outlives the agent. Any other is waited for.
    fn drop(&mut self) {
        if self.plan.pods.is_empty() {
            self.withdraw();
            let _ = self.child.take().map(|mut child| child.wait());
        }
    }
}

impl Guard {
    pub(crate) fn new(placement: Placement) -> Self {
        // Those of guards that were killed with their agents.
        places().iter().for_each(|place| held::sweep(place, PREFIX, |_| false));
        let (lock, scratch, path) = match placement {
            Placement::Child(lock) => (lock, None, None),
            Placement::Cleaner(scratch) => (None, Some(scratch), None),
            Placement::Beside(path) => (None, None, Some(path)),
        };
        let (plan, has_child) = (Plan { pods: Vec::new(), scratch }, path.is_none());
        Self { plan, behind: false, path, dir: None, file: None, has_child, child: None, lock }
    }

    /// Says that steering goes on, with the guard's plan if that may have changed. Fails if the pods are
    /// not guarded.
    pub(crate) fn beat(&mut self, plan: Option<Vec<Fallback>>) -> io::Result<()> {
        let mut lost_pods = false;
        if let Some(pods) = plan.filter(|pods| *pods != self.plan.pods) {
            lost_pods = pods.len() < self.plan.pods.len();
            (self.plan.pods, self.behind) = (pods, true);
        }
        let outcome = self.publish();
        // An old plan is better than none, unless it would limit a pod that has been freed.
        if self.behind && lost_pods {
            self.withdraw();
        }
        let _ = self.file.as_ref().map(|file| file.set_modified(SystemTime::now()));
        outcome
    }

    fn publish(&mut self) -> io::Result<()> {
        if self.file.take_if(|file| file.metadata().is_ok_and(|about| about.nlink() == 0)).is_some()
        {
            // Something has cleared it away. A child that is told nothing more ends by itself.
            self.behind = true;
            if let Some(mut child) = self.child.take() {
                let _ = child.wait();
                self.path = None;
            }
        }
        if self.path.is_none() && !self.plan.pods.is_empty() {
            // In memory if possible, so that a full or hung disk is no obstacle.
            let [memory, other] = places();
            let mut dir =
                HeldDir::new(&memory, PREFIX).or_else(|_| HeldDir::new(&other, PREFIX))?;
            dir.leave();
            self.path = Some(std::path::absolute(dir.path())?.join("resting.json"));
            self.dir = Some(dir);
        }
        let Some(path) = &self.path else { return Ok(()) };
        if self.behind {
            self.file = Some(self.plan.write(path)?);
            self.behind = false;
        }
        let runs = self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)));
        if self.has_child && !runs {
            // A command's own stderr is no place for a log.
            let log = if self.plan.scratch.is_some() { Stdio::null() } else { Stdio::inherit() };
            let mut command = Command::new("/proc/self/exe");
            command.arg0("ration").args([GUARD_COMMAND, "--child"]).arg(path).current_dir("/");
            // Its own group keeps it from the terminal's signals, and from `kill -- -GROUP`.
            command.process_group(0).stdin(Stdio::piped()).stderr(log);
            let lock = self.lock.as_ref().map(File::try_clone).transpose()?;
            command.stdout(lock.map_or(Stdio::null(), Stdio::from));
            self.child = Some(command.spawn()?);
        }
        Ok(())
    }

    fn withdraw(&mut self) {
        self.file = None;
        let _ = self.path.as_ref().map(fs::remove_file);
    }
}
