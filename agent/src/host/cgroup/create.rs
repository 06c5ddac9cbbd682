//! Making a cgroup for a command, as near as the kernel allows to where the command already is.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use ration_policy::Percent;

use super::control::CpuControl;
use super::mounts::Mounts;
use super::sweep::{LOGIN_PREFIX, PREFIX};
use super::{ancestors, claim, files, pids, pids_in, remove_dirs, sweep};
use crate::host::users;
use crate::model::{Bandwidth, Cgroup, Created, Error, ErrorKind, OnFile, Result};

/// On v2, where the waiting process goes when the cgroup that it is in has to take children.
const WAITING_ROOM: &str = "ration-supervisor";

/// A process that needs a cgroup.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Newcomer<'a> {
    pub(crate) pid: u32,
    /// Its parent, which waits for it. A login's process is its own.
    pub(crate) runner: u32,
    /// Whether it must not be taken out from under a memory or CPU limit.
    pub(crate) is_confined: bool,
    /// The cgroup of a pod that it is in and may leave. The new one goes beside that.
    pub(crate) beside: Option<&'a Cgroup>,
}

/// Makes, limits and removes a cgroup as `ration run` would, and returns where it was.
pub fn probe_cgroup() -> Result<PathBuf> {
    let pid = std::process::id();
    let created = make(Newcomer { pid, runner: pid, ..Newcomer::default() }, PREFIX)?;
    let limited = CpuControl::open(&created.cgroup, true)
        .and_then(|mut cpu| cpu.set(Bandwidth::of_percent(Percent(1.0), cpu.held().period_us)));
    remove_created(&created)?;
    limited?;
    Ok(created.cgroup.dir().parent().unwrap_or(Path::new("/")).to_owned())
}

/// Makes a cgroup for a process, and moves that into it.
pub(crate) fn create_around(newcomer: Newcomer) -> Result<Created> {
    let Newcomer { pid, runner, is_confined, beside } = newcomer;
    let created = make(newcomer, if pid == runner { LOGIN_PREFIX } else { PREFIX })?;
    let allowed = if is_confined { check_no_limit_is_left(&created, beside) } else { Ok(()) };
    allowed
        .and_then(|()| carry_limits(&created))
        .and_then(|()| move_to(&created.cgroup, pid))
        .inspect_err(|_| drop(remove_created(&created)))?;
    Ok(created)
}

/// The cgroups that the process leaves, the nearest first.
fn left_behind(created: &Created) -> impl Iterator<Item = &Path> {
    created.origin.dir().ancestors().take_while(|dir| !created.cgroup.dir().starts_with(dir))
}

/// On v2 one cgroup holds every limit, so the new one gets those of the cgroups that are left.
fn carry_limits(created: &Created) -> Result<()> {
    if !created.cgroup.is_v2() {
        return Ok(());
    }
    let set = |file: &'static str| {
        let texts =
            left_behind(created).filter_map(move |dir| fs::read_to_string(dir.join(file)).ok());
        texts.filter(|text| !["", "max"].contains(&text.trim()))
    };
    let least = |file| Some((file, set(file).min_by_key(|text| files::number(text))?));
    let nearest = |file| Some((file, set(file).next()?));
    let amounts = ["memory.max", "memory.high", "memory.swap.max", "pids.max"].map(least);
    let mut limits =
        amounts.into_iter().chain(["cpuset.cpus", "cpuset.mems"].map(nearest)).flatten();
    limits.try_for_each(|(file, text)| files::write(created.cgroup.dir(), file, text.trim()))
}

fn check_no_limit_is_left(created: &Created, beside: Option<&Cgroup>) -> Result<()> {
    let files =
        left_behind(created).flat_map(|dir| ["memory.max", "cpu.max"].map(|file| dir.join(file)));
    let mut files =
        files.filter(|file| beside.is_none_or(|pod| *file != pod.dir().join("cpu.max")));
    match files.find(|file| fs::read_to_string(file).is_ok_and(|limit| !limit.starts_with("max"))) {
        Some(file) => Err(ErrorKind::Denied.because(format!(
            "the command would have to leave the limit in {}: run it in a cgroup of its own, with `systemd-run --user --scope -p Delegate=yes`",
            file.display()
        ))),
        None => Ok(()),
    }
}

fn make(Newcomer { pid, runner, beside, .. }: Newcomer, prefix: &str) -> Result<Created> {
    let (mounts, name) = (Mounts::read()?, format!("{prefix}{runner}"));
    let mut origin = mounts.around(pid)?;
    if pid != runner && origin.dir().ends_with(&name) && claim::managed_around(&origin).is_none() {
        // An agent moved it there, and died before it had stored the pod.
        origin = mounts.around(runner)?;
        move_to(&origin, pid)?;
    }
    let managed = claim::managed_around(&beside.map_or(origin.clone(), Cgroup::parent));
    if let Some(managed) = managed {
        return Err(ErrorKind::Conflict.because(format!(
            "this process is in {}, which Ration already manages, and budgets cannot be nested",
            managed.display()
        )));
    }
    let (parent, vacated) = match (beside, &origin) {
        (Some(pod), _) => (pod.parent(), false),
        (None, Cgroup::V1 { .. }) => (origin.clone(), false),
        (None, Cgroup::V2 { dir }) => {
            v2_parent(dir, runner).map_err(|why| with_remedy(why, &origin))?
        }
    };
    sweep::beside(&parent);
    let cgroup = parent.child(&name);
    // The kernel removes only an empty one, such as that agent may have left.
    if claim::is_managed(cgroup.dir(), parent.quota_file()) || remove_dirs(&cgroup).is_err() {
        return Err(ErrorKind::Conflict
            .because(format!("{} is still in use by an earlier command", cgroup.dir().display())));
    }
    let created = Created { cgroup, origin, vacated, runner };
    for dir in created.cgroup.dirs() {
        if let Err(why) = fs::create_dir(dir).on("create the cgroup", dir) {
            let _ = remove_created(&created);
            return Err(with_remedy(why, &created.origin));
        }
    }
    Ok(created)
}

/// Removes the cgroup. Returns how many processes were still in it, and were moved back.
pub(crate) fn remove_created(created: &Created) -> Result<usize> {
    let home = match &created.origin {
        origin if created.vacated => origin.child(WAITING_ROOM),
        // The pod that it came from has ended.
        origin if !origin.dir().exists() => created.cgroup.parent(),
        origin => origin.clone(),
    };
    let left = pids(&created.cgroup).len();
    dissolve(&created.cgroup, &home)?;
    if created.vacated {
        files::write(created.origin.dir(), "cgroup.subtree_control", "-cpu")?;
        dissolve(&home, &created.origin)?;
    }
    Ok(left)
}

fn move_to(cgroup: &Cgroup, pid: u32) -> Result<()> {
    cgroup
        .dirs()
        .into_iter()
        .try_for_each(|dir| files::write(dir, "cgroup.procs", &pid.to_string()))
}

/// Moves a cgroup's processes to `home` and removes it. They may fork or be exiting meanwhile.
fn dissolve(cgroup: &Cgroup, home: &Cgroup) -> Result<()> {
    for _ in 0..50 {
        pids(cgroup).into_iter().for_each(|pid| drop(move_to(home, pid)));
        if remove_dirs(cgroup).is_ok() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    remove_dirs(cgroup)
}

/// On v2 a cgroup with processes cannot give its children a controller, unless it is the root. So
/// the parent is `own` if only the `runner` and its children are in it and can step aside, or else the nearest ancestor that
/// may be written. Returns the parent, and whether `own` was vacated.
fn v2_parent(own: &Path, runner: u32) -> Result<(Cgroup, bool)> {
    let lists_cpu = |dir: &Path, file: &str| {
        fs::read_to_string(dir.join(file))
            .is_ok_and(|list| list.split_whitespace().any(|name| name == "cpu"))
    };
    let usable = |dir: &Path| {
        let writable = |path: &Path| access(path, AccessFlags::W_OK).is_ok();
        lists_cpu(dir, "cgroup.controllers") && writable(dir) && writable(&dir.join("cgroup.procs"))
    };
    let enable = |dir: &Path| files::write(dir, "cgroup.subtree_control", "+cpu");
    let is_root = |dir: &Path| !dir.join("cgroup.type").exists();
    let parent = |dir: &Path| Cgroup::V2 { dir: dir.to_owned() };

    let is_child = |pid| users::status(pid).is_some_and(|it| u32::try_from(it.ppid) == Ok(runner));
    let is_ours = |pid: &u32| *pid == runner || is_child(*pid);
    let inhabitants = pids_in(own);
    if usable(own) && !is_root(own) && inhabitants.iter().all(is_ours) {
        let room = parent(own).child(WAITING_ROOM);
        fs::create_dir_all(room.dir()).on("create the cgroup", room.dir())?;
        let vacate = inhabitants.into_iter().try_for_each(|pid| move_to(&room, pid));
        vacate.and_then(|()| enable(own)).inspect_err(|_| drop(dissolve(&room, &parent(own))))?;
        return Ok((parent(own), true));
    }
    let mut candidates = std::iter::once(own).chain(ancestors(own));
    match candidates.find(|dir| usable(dir) && (is_root(dir) || pids_in(dir).is_empty())) {
        Some(dir) => enable(dir).map(|()| (parent(dir), false)),
        None => Err(ErrorKind::Denied.because(format!(
            "no cgroup at or above {} can take a child with the cpu controller",
            own.display()
        ))),
    }
}

fn with_remedy(why: Error, origin: &Cgroup) -> Error {
    let remedy = if why.kind() != ErrorKind::Denied {
        return why;
    } else if nix::unistd::geteuid().is_root() {
        "Ration needs a writable cgroup file system with the cpu controller: in a container, mount \
         the host's (docker run --cgroupns=host -v /sys/fs/cgroup:/sys/fs/cgroup:rw)"
    } else if origin.is_v2() {
        "put `sudo` in front of this command (what it starts still runs as you), or get a delegated \
         cgroup by putting `systemd-run --user --scope -p Delegate=yes` in front of it"
    } else {
        "put `sudo` in front of this command (what it starts still runs as you), or have root make \
         a cgroup under cpu and cpuacct, chown it to you and move your shell into it"
    };
    ErrorKind::Denied.because(format!("{why}; {remedy}"))
}
