//! CPU usage and limits on cgroup v1, v2 and hybrid hosts. Nothing outside asks which it is.

mod claim;
mod control;
mod create;
mod files;
mod memory;
mod mounts;
mod note;
mod pods;
pub(crate) mod sweep;
mod threads;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(super) use control::CpuControl;
pub use create::probe_cgroup;
pub(crate) use create::{Newcomer, create_around, remove_created};
pub(crate) use memory::working_set;
pub(crate) use mounts::Mounts;
pub use mounts::describe_cgroups;
pub(super) use note::Note;
pub(crate) use pods::PodCgroups;
pub(crate) use threads::{Thread, threads};

use crate::model::{Cgroup, IDLE_WEIGHT, OnFile, Result};

const IDLE_FILE: &str = "cpu.idle";

impl Cgroup {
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

    fn parent(&self) -> Self {
        let up = |dir: &Path| dir.parent().unwrap_or(dir).to_owned();
        match self {
            Self::V1 { cpu, cpuacct } => Self::V1 { cpu: up(cpu), cpuacct: up(cpuacct) },
            Self::V2 { dir } => Self::V2 { dir: up(dir) },
        }
    }

    /// The name of the file that holds the quota.
    fn quota_file(&self) -> &'static str {
        if self.is_v2() { "cpu.max" } else { "cpu.cfs_quota_us" }
    }

    fn weight_file(&self) -> &'static str {
        if self.is_v2() { "cpu.weight" } else { "cpu.shares" }
    }
}

/// The time for which the cgroup and each of its children has been throttled by its own limit, by name.
pub(super) fn throttled(cgroup: &Cgroup) -> BTreeMap<String, Duration> {
    let read = |(name, dir): (String, PathBuf)| {
        Some((
            name,
            files::read(dir.join("cpu.stat"), |text| files::CpuStat::parse(text).throttled).ok()?,
        ))
    };
    pods::children(cgroup.dir())
        .chain([(String::new(), cgroup.dir().into())])
        .filter_map(read)
        .collect()
}

/// The processes in the cgroup and below it.
pub(crate) fn pids(cgroup: &Cgroup) -> Vec<u32> {
    pids_below(cgroup.dir())
}

pub(super) fn pids_below(dir: &Path) -> Vec<u32> {
    subtree(dir).iter().flat_map(|dir| pids_in(dir)).collect()
}

/// As [`CpuControl::identity`], for a cgroup that cannot be opened yet.
pub(super) fn identity(cgroup: &Cgroup) -> Option<u64> {
    fs::metadata(cgroup.dir().join("cpu.stat")).ok().map(|about| about.ino())
}

/// Whether it is known to hold no process.
pub(crate) fn is_empty(cgroup: &Cgroup) -> bool {
    let readable = fs::File::open(cgroup.dir()).map(drop);
    readable.map_or_else(|_| !cgroup.dir().exists(), |()| pids(cgroup).is_empty())
}

/// On v2, has the cgroup's ancestors hand the cpu controller down, which systemd does only for units
/// with a CPU setting.
pub(super) fn enable_cpu(cgroup: &Cgroup) {
    let dir = cgroup.dir();
    if cgroup.is_v2() && dir.exists() && !dir.join(cgroup.quota_file()).exists() {
        for dir in ancestors(dir).collect::<Vec<_>>().into_iter().rev() {
            let _ = files::write(dir, "cgroup.subtree_control", "+cpu");
        }
    }
}

/// Kernels from 5.15 on have an idle class.
pub(super) fn can_idle(cgroup: &Cgroup) -> bool {
    cgroup.dir().join(IDLE_FILE).exists()
}

/// The weight that ranks a cgroup among its siblings while the CPU is short.
pub(super) fn weight(cgroup: &Cgroup) -> Result<u64> {
    let read = |name| files::read(cgroup.dir().join(name), files::number);
    // An idle cgroup reads as having about the least weight.
    read(cgroup.weight_file())
        .map(|weight| if weight <= 3 && read(IDLE_FILE) == Ok(1) { IDLE_WEIGHT } else { weight })
}

/// Writes the `new` weight, unless something has changed the `old`. Returns the one that it has now.
pub(super) fn swap_weight(cgroup: &Cgroup, [old, new]: [u64; 2]) -> Result<u64> {
    let (found, write) =
        (weight(cgroup)?, |name, value: &str| files::write(cgroup.dir(), name, value));
    if found != old {
        return Ok(found);
    }
    if new == IDLE_WEIGHT {
        return write(IDLE_FILE, "1").map(|()| new);
    }
    if old == IDLE_WEIGHT {
        write(IDLE_FILE, "0")?;
    }
    write(cgroup.weight_file(), &new.to_string()).map(|()| new)
}

fn remove_dirs(cgroup: &Cgroup) -> Result<()> {
    let mut deepest_first =
        cgroup.dirs().into_iter().flat_map(|dir| subtree(dir).into_iter().rev());
    deepest_first.try_for_each(|dir| match fs::remove_dir(&dir).on("remove the cgroup", &dir) {
        Err(error) if error.is_not_found() => Ok(()),
        result => result,
    })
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
