//! Removing the cgroups that killed commands have left empty, on v1 perhaps in one hierarchy alone.

use std::fs;
use std::path::Path;

use super::mounts::Mounts;
use super::{claim, remove_dirs, subtree};
use crate::model::Cgroup;

/// Followed by the pid of the process that waits for the command.
pub(super) const PREFIX: &str = "ration-run-";
/// The same for a login's own process.
pub(super) const LOGIN_PREFIX: &str = "ration-login-";

fn has_lost_its_runner(dir: &Path) -> bool {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let runner = [PREFIX, LOGIN_PREFIX].iter().find_map(|it| name.strip_prefix(it)?.parse().ok());
    runner.is_some_and(|pid: u32| !Path::new(&format!("/proc/{pid}")).exists())
}

/// The kernel removes none that has a process.
fn remove_unclaimed(cgroup: &Cgroup) {
    if !claim::is_managed(cgroup.dir(), cgroup.quota_file()) && super::is_empty(cgroup) {
        let _ = remove_dirs(cgroup);
    }
}

/// Those in `parent`.
pub(super) fn beside(parent: &Cgroup) {
    let entries = parent.dirs().into_iter().flat_map(fs::read_dir).flatten().flatten();
    for entry in entries.filter(|entry| has_lost_its_runner(&entry.path())) {
        remove_unclaimed(&parent.child(&entry.file_name().to_string_lossy()));
    }
}

/// All that this process can see.
pub(crate) fn everywhere() {
    let Ok(mounts) = Mounts::read() else { return };
    let left = mounts.all_points().flat_map(subtree).filter(|dir| has_lost_its_runner(dir));
    let (dirs, claimed): (Vec<_>, Vec<_>) = left.partition(|dir| {
        !["cpu.max", "cpu.cfs_quota_us"].iter().any(|quota| claim::is_managed(dir, quota))
    });
    // A claim shows only under cpu, and the two hierarchies may have other paths.
    let is_free =
        |dir: &&std::path::PathBuf| claimed.iter().all(|it| it.file_name() != dir.file_name());
    dirs.iter().filter(is_free).for_each(|dir| remove_unclaimed(&Cgroup::V2 { dir: dir.clone() }));
}

/// What is left of a command's cgroup whose cpu directory has gone.
pub(crate) fn remains(cgroup: &Cgroup) {
    if !cgroup.dir().exists() {
        let _ = remove_dirs(cgroup);
    }
}
