//! A cgroup's own limit, as an extended attribute of its directory. It lasts as long as the cgroup does, so the
//! limit can be given back even with all state lost. It needs Linux 5.7.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};
use serde::{Deserialize, Serialize};

use super::{CpuControl, Mounts, subtree};
use crate::model::{Bandwidth, Cgroup};

const NAME: &str = "user.ration.own_limit";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Note {
    pub(crate) own: Bandwidth,
    pub(crate) pod: String,
    /// Says whose pod it is.
    pub(crate) state_dir: PathBuf,
}

impl Note {
    pub(crate) fn write(&self, cgroup: &Cgroup) {
        let text = serde_json::to_vec(self).unwrap_or_default();
        let _ = setxattr(cgroup.dir(), NAME, &text, XattrFlags::empty());
    }

    /// Whoever may write the directory could have made one up, so only a note in our own counts.
    pub(crate) fn read(dir: &Path) -> Option<Self> {
        let mut text = [0; 4096];
        let (length, about) = (getxattr(dir, NAME, &mut text).ok()?, dir.metadata().ok()?);
        let is_ours = about.uid() == nix::unistd::geteuid().as_raw() && about.mode() & 0o022 == 0;
        serde_json::from_slice(&text[..length]).ok().filter(|_| is_ours)
    }

    pub(crate) fn remove(cgroup: &Cgroup) {
        let _ = removexattr(cgroup.dir(), NAME);
    }

    /// Whether a cgroup that `holds` this limit may still have Ration's. That is never none.
    pub(crate) fn applies(&self, holds: Bandwidth) -> bool {
        holds.quota_us.is_some() && holds != self.own
    }

    /// The cgroups that are not `known` and may still have a limit from the agent of `state_dir`, with their identities.
    pub(crate) fn strays(state_dir: &Path, known: &[&Path]) -> Vec<(Self, Cgroup, u64)> {
        let Ok(mounts) = Mounts::read() else { return Vec::new() };
        let stray = |dir: PathBuf| {
            let note = Self::read(&dir).filter(|note| note.state_dir == state_dir)?;
            let cgroup = mounts.by_dir(&dir).ok().filter(|it| !known.contains(&it.dir()))?;
            let cpu = CpuControl::open(&cgroup, false).ok().filter(|it| note.applies(it.held()))?;
            Some((note, cgroup, cpu.identity().ok()?))
        };
        mounts.cpu_points().take(1).flat_map(subtree).filter_map(stray).collect()
    }
}
