//! One manager per cgroup, even across agents and `ration run`s that know nothing of each other.
//!
//! A manager holds a write lock on the quota file, which ends with its process. Only someone who may
//! write the quota can take such a lock, so a tenant cannot pose as a manager.

use std::fs::File;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};

use super::{Cgroup, ancestors, subtree};
use crate::model::{ErrorKind, Result};

#[allow(clippy::cast_possible_truncation, reason = "lock types are below 4")]
fn whole_file(kind: libc::c_int) -> libc::flock {
    libc::flock { l_type: kind as libc::c_short, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 }
}

fn is_locked(file: &File) -> bool {
    let mut lock = whole_file(libc::F_RDLCK);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && i32::from(lock.l_type) == libc::F_WRLCK
}

pub(super) fn is_managed(dir: &Path, quota_file: &str) -> bool {
    File::open(dir.join(quota_file)).is_ok_and(|file| is_locked(&file))
}

/// The nearest managed cgroup at or above `cgroup`.
pub(super) fn managed_around(cgroup: &Cgroup) -> Option<PathBuf> {
    let mut around = std::iter::once(cgroup.dir()).chain(ancestors(cgroup.dir()));
    around.find(|dir| is_managed(dir, cgroup.quota_file())).map(Path::to_owned)
}

/// Becomes the cgroup's manager for as long as `quota` stays open.
pub(super) fn claim(cgroup: &Cgroup, quota: &File) -> Result<()> {
    let dir = cgroup.dir();
    let refuse = |how: String| Err(ErrorKind::Conflict.because(format!("{} {how}", dir.display())));
    // Locking first means that of two who race, at least one sees the other. A mere reader's lock
    // makes this fail too, which must not keep a pod from being managed.
    let _ = fcntl(quota, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_WRLCK)));
    if is_locked(quota) {
        return refuse("is already managed by another Ration process".to_owned());
    }
    if let Some(above) = ancestors(dir).find(|dir| is_managed(dir, cgroup.quota_file())) {
        return refuse(format!("is nested in {}, which Ration already manages", above.display()));
    }
    match subtree(dir).iter().skip(1).find(|dir| is_managed(dir, cgroup.quota_file())) {
        Some(below) => {
            refuse(format!("contains {}, which Ration already manages", below.display()))
        }
        None => Ok(()),
    }
}
