//! What the guard is to do, and the file that says so.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::cgroup::{Bandwidth, Cgroup, CpuControl, Created};
use crate::error::Result;
use crate::gpu::GpuSource;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) pods: Vec<Fallback>,
    /// Set if no agent will follow this one. The guard then removes this directory, and the cgroups
    /// that were made, once their commands have ended.
    pub(super) scratch: Option<PathBuf>,
}

/// The limits that one pod gets when the agent falls silent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fallback {
    pub(crate) name: String,
    pub(crate) cgroup: Cgroup,
    pub(crate) identity: u64,
    pub(crate) cpu: Option<Bandwidth>,
    /// The CPU weight that it was given, and its own. Resting limits fit the node, so they need no weight.
    pub(crate) weights: Option<[u64; 2]>,
    /// With the limit in percent.
    pub(crate) gpu: Option<(GpuSource, f64)>,
    pub(crate) created: Option<Created>,
}

impl Fallback {
    pub(super) fn write_cpu(&self) -> Result<()> {
        let Some(limit) = self.cpu else { return Ok(()) };
        let mut cpu = CpuControl::open(&self.cgroup, false)?;
        if cpu.identity()? != self.identity {
            return Ok(());
        }
        let limited = cpu.restore(limit);
        limited.and(self.weights.map_or(Ok(()), |weights| self.cgroup.restore_weight(weights)))
    }

    pub(super) fn write_gpu(&self) -> Result<()> {
        self.gpu.as_ref().map_or(Ok(()), |(source, percent)| source.write_once(*percent))
    }
}

/// Where the next plan is written. An agent that is killed meanwhile leaves it behind.
pub(super) fn draft_of(path: &Path) -> PathBuf {
    path.with_extension("next")
}

impl Plan {
    /// Replaces the file whole, and returns the new one.
    pub(super) fn write(&self, path: &Path) -> io::Result<File> {
        let _ = fs::remove_file(draft_of(path));
        let mut draft =
            File::options().write(true).create_new(true).mode(0o600).open(draft_of(path))?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        fs::rename(draft_of(path), path)?;
        Ok(draft)
    }

    /// The guard writes wherever the plan says, so it takes none that another user could have made.
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let mut file = File::options().read(true).custom_flags(flags).open(path)?;
        let about = file.metadata()?;
        if about.uid() != nix::unistd::geteuid().as_raw() || about.mode() & 0o022 != 0 {
            return Err(io::Error::other("another user can write it"));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_plan_that_others_could_have_made_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let (path, link) = (dir.path().join("plan"), dir.path().join("link"));
        let file = Plan::default().write(&path).unwrap();
        symlink(&path, &link).unwrap();
        assert_eq!(Plan::read(&path).unwrap(), Plan::default());
        assert!(Plan::read(&link).is_err());
        file.set_permissions(PermissionsExt::from_mode(0o666)).unwrap();
        assert!(Plan::read(&path).is_err());
    }
}
