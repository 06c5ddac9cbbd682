//! CPU usage and limits on cgroup v1, v2 and hybrid hosts. Nothing outside asks which it is.

mod claim;
mod control;
mod create;
mod files;
mod limit;
mod memory;
mod mounts;
mod pods;
mod weight;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(crate) use control::CpuControl;
pub(crate) use create::Created;
pub use create::probe_cgroup;
pub(crate) use limit::Bandwidth;
pub(crate) use memory::working_set;
pub(crate) use mounts::Mounts;
pub use mounts::describe_cgroups;
pub(crate) use pods::PodCgroups;
use serde::{Deserialize, Serialize};

/// Where a cgroup's CPU files are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "version", rename_all = "lowercase")]
pub(crate) enum Cgroup {
    /// The two directories are the same where the controllers share a mount.
    V1 {
        cpu: PathBuf,
        cpuacct: PathBuf,
    },
    V2 {
        dir: PathBuf,
    },
}

impl Cgroup {
    /// The directory that holds the limit.
    pub(crate) fn dir(&self) -> &Path {
        match self {
            Self::V1 { cpu: dir, .. } | Self::V2 { dir } => dir,
        }
    }

    /// Each directory once.
    fn dirs(&self) -> Vec<&Path> {
        match self {
            Self::V1 { cpu, cpuacct } if cpu != cpuacct => vec![cpu, cpuacct],
            _ => vec![self.dir()],
        }
    }

    fn child(&self, name: &str) -> Self {
        match self {
            Self::V1 { cpu, cpuacct } => {
                Self::V1 { cpu: cpu.join(name), cpuacct: cpuacct.join(name) }
            }
            Self::V2 { dir } => Self::V2 { dir: dir.join(name) },
        }
    }

    pub(crate) fn is_v2(&self) -> bool {
        matches!(self, Self::V2 { .. })
    }

    /// The name of the file that holds the quota.
    fn quota_file(&self) -> &'static str {
        if self.is_v2() { "cpu.max" } else { "cpu.cfs_quota_us" }
    }

    /// The name under which the API shows this backend.
    pub(crate) fn backend(&self) -> &'static str {
        if self.is_v2() { "cgroup-v2" } else { "cgroup-v1" }
    }

    /// The processes in the cgroup and below it.
    pub(crate) fn pids(&self) -> Vec<u32> {
        subtree(self.dir()).iter().flat_map(|dir| pids_in(dir)).collect()
    }

    /// As [`CpuControl::identity`], for a cgroup that cannot be opened yet.
    pub(crate) fn identity(&self) -> Option<u64> {
        fs::metadata(self.dir().join("cpu.stat")).ok().map(|about| about.ino())
    }

    /// Whether it is known to hold no process.
    pub(crate) fn is_empty(&self) -> bool {
        let readable = fs::File::open(self.dir()).map(drop);
        readable.map_or_else(|_| !self.dir().exists(), |()| self.pids().is_empty())
    }

    /// On v2, has the cgroup's ancestors hand the cpu controller down, which systemd does only for
    /// units with a CPU setting.
    pub(crate) fn enable_cpu(&self) {
        if self.is_v2() && self.dir().exists() && !self.dir().join(self.quota_file()).exists() {
            for dir in ancestors(self.dir()).collect::<Vec<_>>().into_iter().rev() {
                let _ = files::write(dir, "cgroup.subtree_control", "+cpu");
            }
        }
    }
}

fn pids_in(dir: &Path) -> Vec<u32> {
    let list = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
    list.lines().filter_map(|line| line.parse().ok()).collect()
}

/// `dir` and the directories below it, parents first.
fn subtree(dir: &Path) -> Vec<PathBuf> {
    let mut dirs = vec![dir.to_owned()];
    let mut next = 0;
    while let Some(dir) = dirs.get(next) {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        dirs.extend(below.map(|entry| entry.path()).collect::<Vec<_>>());
        next += 1;
    }
    dirs
}

/// The cgroups above `dir` that this mount shows, nearest first.
fn ancestors(dir: &Path) -> impl Iterator<Item = &Path> {
    dir.ancestors().skip(1).take_while(|dir| dir.join("cgroup.procs").exists())
}

/// The number of cores that the host has.
pub(crate) fn host_cores() -> f64 {
    let cores = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_CONF);
    cores.ok().flatten().unwrap_or(1) as f64
}

/// The number of those that are running.
pub(crate) fn online_cores() -> f64 {
    let cores = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN);
    cores.ok().flatten().map_or_else(host_cores, |cores| cores as f64)
}
