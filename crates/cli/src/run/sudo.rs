//! The user who typed `sudo`, whose rights the command and its recording get.

use std::ffi::CString;

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, geteuid, initgroups, setgroups};

pub struct SudoUser {
    pub uid: Uid,
    /// As sudo gave it.
    pub gid: Option<Gid>,
    /// A minimal system has no user database, and the ids alone will do.
    pub entry: Option<User>,
}

fn id(name: &str) -> Result<Option<u32>> {
    let parse = |id: String| id.parse().with_context(|| format!("{name} is {id:?}"));
    std::env::var(name).ok().map(parse).transpose()
}

impl SudoUser {
    /// None unless this process is root by way of sudo.
    pub fn find() -> Result<Option<Self>> {
        if !geteuid().is_root() {
            return Ok(None);
        }
        let Some(uid) = id("SUDO_UID")?.map(Uid::from_raw) else { return Ok(None) };
        let gid = id("SUDO_GID")?.map(Gid::from_raw);
        Ok(Some(Self { uid, gid, entry: User::from_uid(uid).ok().flatten() }))
    }

    /// Replaces this process's supplementary groups with `gid` and the user's own.
    pub fn join_groups(&self, gid: Gid) -> Result<()> {
        match &self.entry {
            Some(user) => Ok(initgroups(&CString::new(user.name.as_str())?, gid)?),
            None => Ok(setgroups(&[gid])?),
        }
    }
}
