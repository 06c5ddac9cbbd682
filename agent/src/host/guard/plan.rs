//! What the guard is to do, and the file that says so.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ration_policy::Percent;
use serde::{Deserialize, Serialize};

use crate::host::cgroup::{CpuControl, swap_weight};
use crate::host::gpu::write_once;
use crate::model::{Fallback, Result};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) pods: Vec<Fallback>,
    /// Set if no agent will follow this one. The guard then removes this directory, and the cgroups
    /// that were made, once their commands have ended.
    pub(super) scratch: Option<PathBuf>,
}

pub(super) fn write_cpu(pod: &Fallback) -> Result<()> {
    let mut cpu = CpuControl::open(&pod.cgroup, false)?;
    if cpu.identity()? != pod.identity {
        return Ok(());
    }
    let limited = pod.cpu.map_or(Ok(()), |limit| cpu.restore(limit));
    limited.and(pod.weights.map_or(Ok(()), |weights| swap_weight(&pod.cgroup, weights).map(drop)))
}

pub(super) fn write_gpu(pod: &Fallback) -> Result<()> {
    pod.gpu.as_ref().map_or(Ok(()), |(source, limit)| write_once(source, Percent(*limit)))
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
