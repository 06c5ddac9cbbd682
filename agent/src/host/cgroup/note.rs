//! A cgroup's own limit, as an extended attribute of its directory. It lasts as long as the cgroup does, so
//! even with all state lost, a limit that Ration left there is not taken for its own. It needs Linux 5.7.

use std::os::unix::fs::MetadataExt;

use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};

use crate::model::{Bandwidth, Cgroup};

const NAME: &str = "user.ration.own_limit";

pub(crate) fn write(cgroup: &Cgroup, own: Bandwidth) {
    let text = serde_json::to_vec(&own).unwrap_or_default();
    let _ = setxattr(cgroup.dir(), NAME, &text, XattrFlags::empty());
}

/// Whoever may write the directory could have made one up, so only a note in our own counts.
pub(crate) fn read(cgroup: &Cgroup) -> Option<Bandwidth> {
    let (about, mut text) = (cgroup.dir().metadata().ok()?, [0; 128]);
    (about.uid() == nix::unistd::geteuid().as_raw() && about.mode() & 0o022 == 0).then_some(())?;
    let length = getxattr(cgroup.dir(), NAME, &mut text).ok()?;
    serde_json::from_slice(&text[..length]).ok()
}

pub(crate) fn remove(cgroup: &Cgroup) {
    let _ = removexattr(cgroup.dir(), NAME);
}
