//! The machine's users, and their processes.

use std::ffi::CString;

use nix::unistd::{Gid, Uid, User as Passwd, getgrouplist};
use procfs::process::{Process, Status};

use crate::model::User;

pub(crate) fn user(uid: u32) -> User {
    let entry = Passwd::from_uid(Uid::from_raw(uid)).ok().flatten();
    User { uid, name: entry.map_or(uid.to_string(), |entry| entry.name) }
}

fn process(pid: u32) -> Option<Process> {
    Process::new(pid.try_into().ok()?).ok()
}

pub(crate) fn status(pid: u32) -> Option<Status> {
    process(pid)?.status().ok()
}

/// The groups that the user database gives a user, and those that their process `pid` has.
pub(crate) fn groups(uid: u32, pid: u32) -> Vec<u32> {
    let entry = Passwd::from_uid(Uid::from_raw(uid)).ok().flatten();
    let listed = entry.and_then(|it| getgrouplist(&CString::new(it.name).ok()?, it.gid).ok());
    let own = status(pid).filter(|status| status.euid == uid);
    let held = own.into_iter().flat_map(|it| it.groups.into_iter().chain([it.egid]));
    listed.into_iter().flatten().map(Gid::as_raw).chain(held).collect()
}

/// A process's words, if it is still there.
pub(crate) fn command_line(pid: u32) -> Vec<String> {
    process(pid).and_then(|process| process.cmdline().ok()).unwrap_or_default()
}

/// When a process started, in ticks since the boot.
pub(crate) fn start_time(pid: u32) -> u64 {
    process(pid).and_then(|process| process.stat().ok()).map_or(u64::MAX, |stat| stat.starttime)
}
