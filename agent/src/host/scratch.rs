//! Where a command that has no agent keeps its shim.

use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::cgroup::pids_below;
use super::gpu::{is_loadable, make_public_dir};
use super::held::{self, HeldDir};
use crate::model::{ErrorKind, OnFile, Result};

const PREFIX: &str = "ration-scratch.";
/// Names the cgroup whose processes need the directory, even if `ration run` and its guard have been killed.
const USERS_FILE: &str = "cgroup";

/// A temporary directory from which any user can load a library.
pub fn loadable_temp_dir() -> Result<HeldDir> {
    let open_to_all = |dir: &PathBuf| {
        dir.ancestors().all(|dir| fs::metadata(dir).is_ok_and(|about| about.mode() & 1 == 1))
    };
    let places = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    let made = places.iter().filter(|dir| open_to_all(dir) && is_loadable(dir)).find_map(|dir| {
        held::sweep(dir, PREFIX, is_in_use);
        HeldDir::new(dir, PREFIX).ok()
    });
    let dir = made.ok_or_else(|| {
        ErrorKind::Failed
            .because("no temporary directory allows libraries to be loaded: set TMPDIR")
    })?;
    make_public_dir(dir.path())?;
    Ok(dir)
}

pub(crate) fn keep_for(scratch: &Path, cgroup: &str) -> Result<()> {
    fs::write(scratch.join(USERS_FILE), cgroup).on("write in", scratch)
}

fn is_in_use(scratch: &Path) -> bool {
    let cgroup = fs::read(scratch.join(USERS_FILE)).map(std::ffi::OsString::from_vec);
    cgroup.is_ok_and(|dir| !pids_below(dir.as_ref()).is_empty())
}
