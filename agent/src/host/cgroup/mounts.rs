//! Finding a cgroup's files from a directory, a process or a unit, wherever they are mounted.

use std::path::{Path, PathBuf};

use procfs::process::{MountInfo, Process};

use super::{Cgroup, subtree};
use crate::model::{ErrorKind, OnFile, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Hierarchy {
    Cpu,
    Cpuacct,
    Unified,
}

#[derive(Debug)]
struct Mount {
    hierarchy: Hierarchy,
    point: PathBuf,
    /// The cgroup that the mount point shows.
    root: PathBuf,
}

/// The mounts that matter for CPU. A mount of both v1 controllers is listed once for each.
#[derive(Debug)]
pub(crate) struct Mounts(Vec<Mount>);

/// One line on this host's cgroups.
pub fn describe_cgroups() -> Result<String> {
    let mounts = Mounts::read()?;
    let point =
        |hierarchy| mounts.of(hierarchy).next().map(|mount| mount.point.display().to_string());
    match [Hierarchy::Cpu, Hierarchy::Cpuacct, Hierarchy::Unified].map(point) {
        [Some(cpu), Some(cpuacct), unified] => {
            let kind = if unified.is_some() { "v1 (hybrid)" } else { "v1" };
            Ok(format!("{kind}, with cpu at {cpu} and cpuacct at {cpuacct}"))
        }
        [Some(_), None, _] => {
            Err(ErrorKind::Failed.because("the cpuacct controller is not mounted"))
        }
        [None, _, Some(unified)] => Ok(format!("v2, at {unified}")),
        [None, _, None] => Err(no_cpu_controller()),
    }
}

fn no_cpu_controller() -> crate::Error {
    ErrorKind::Failed.because("no cgroup file system with the cpu controller is mounted")
}

/// Undoes the octal escapes of `mountinfo`.
fn unescape(field: &str) -> PathBuf {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(field.to_owned(), |text, (from, to)| text.replace(from, to)).into()
}

impl Mounts {
    pub(crate) fn read() -> Result<Self> {
        let mounts = Process::myself().and_then(|process| process.mountinfo());
        let mounts = mounts
            .map_err(|error| ErrorKind::Failed.because(format!("cannot list mounts: {error}")))?;
        Ok(Self::from_info(mounts.0))
    }

    fn from_info(infos: Vec<MountInfo>) -> Self {
        let mut mounts: Vec<Mount> = Vec::new();
        for info in infos {
            let point = unescape(&info.mount_point.to_string_lossy());
            // A later mount hides those at and below its point.
            mounts.retain(|earlier| !earlier.point.starts_with(&point) || point == Path::new("/"));
            let v1 = |name| info.fs_type == "cgroup" && info.super_options.contains_key(name);
            let held = [
                (Hierarchy::Cpu, v1("cpu")),
                (Hierarchy::Cpuacct, v1("cpuacct")),
                (Hierarchy::Unified, info.fs_type == "cgroup2"),
            ];
            for (hierarchy, _) in held.into_iter().filter(|(_, held)| *held) {
                mounts.push(Mount { hierarchy, point: point.clone(), root: unescape(&info.root) });
            }
        }
        Self(mounts)
    }

    fn of(&self, hierarchy: Hierarchy) -> impl Iterator<Item = &Mount> {
        self.0.iter().filter(move |mount| mount.hierarchy == hierarchy)
    }

    /// The hierarchy that holds the CPU limit.
    fn cpu_hierarchy(&self) -> Hierarchy {
        if self.of(Hierarchy::Cpu).next().is_some() { Hierarchy::Cpu } else { Hierarchy::Unified }
    }

    /// Where that hierarchy is mounted.
    pub(super) fn cpu_points(&self) -> impl Iterator<Item = &Path> {
        self.of(self.cpu_hierarchy()).map(|mount| mount.point.as_path())
    }

    /// Every mount of a hierarchy in which Ration makes cgroups.
    pub(super) fn all_points(&self) -> impl Iterator<Item = &Path> {
        let cpuacct = self.of(Hierarchy::Cpuacct).map(|mount| mount.point.as_path());
        self.cpu_points().chain(cpuacct.filter(|it| self.cpu_points().all(|cpu| cpu != *it)))
    }

    /// The directory of the cgroup at `path`, through the mount that shows the most.
    fn dir(&self, hierarchy: Hierarchy, path: &Path) -> Option<PathBuf> {
        // In a cgroup namespace, paths outside it start with `..`, and only a host's mount shows those.
        let shows = |mount: &&Mount| {
            path.strip_prefix(&mount.root).is_ok_and(|below| !below.starts_with(".."))
        };
        let showing = self.of(hierarchy).filter(shows);
        let mount = showing.min_by_key(|mount| mount.root.components().count())?;
        Some(
            mount
                .point
                .components()
                .chain(path.strip_prefix(&mount.root).ok()?.components())
                .collect(),
        )
    }

    /// The cgroup at these paths within the cpu and cpuacct hierarchies.
    fn at(&self, cpu: &Path, cpuacct: &Path) -> Result<Cgroup> {
        let dir = |hierarchy, name, path: &Path| {
            self.dir(hierarchy, path).ok_or_else(|| {
                ErrorKind::Failed
                    .because(format!("no {name} mount shows the cgroup {}", path.display()))
            })
        };
        Ok(match self.cpu_hierarchy() {
            Hierarchy::Unified => Cgroup::V2 { dir: dir(Hierarchy::Unified, "cgroup2", cpu)? },
            _ => Cgroup::V1 {
                cpu: dir(Hierarchy::Cpu, "cpu", cpu)?,
                cpuacct: dir(Hierarchy::Cpuacct, "cpuacct", cpuacct)?,
            },
        })
    }

    /// A process's paths within the cpu and cpuacct hierarchies.
    fn paths_of(&self, pid: u32) -> Result<(PathBuf, PathBuf)> {
        let missing = || ErrorKind::NotFound.because(format!("there is no process {pid}"));
        let process = Process::new(pid.try_into().map_err(|_| missing())?);
        let groups = process.and_then(|process| process.cgroups()).map_err(|_| missing())?.0;
        let path = |controller: &str| {
            let v1 =
                groups.iter().find(|group| group.controllers.iter().any(|name| name == controller));
            let group = v1.or(groups.iter().find(|group| group.hierarchy == 0));
            group.map(|group| PathBuf::from(&group.pathname)).ok_or_else(no_cpu_controller)
        };
        Ok((path("cpu")?, path("cpuacct")?))
    }

    /// Where a process is now, be that the root or a cgroup that cannot be limited.
    pub(crate) fn around(&self, pid: u32) -> Result<Cgroup> {
        let (cpu, cpuacct) = self.paths_of(pid)?;
        self.at(&cpu, &cpuacct)
    }

    /// The cgroup of a process, for adopting.
    pub(crate) fn by_pid(&self, pid: u32) -> Result<Cgroup> {
        let (path, _) = self.paths_of(pid)?;
        if path == Path::new("/") {
            return Err(ErrorKind::Invalid.because(format!(
                "process {pid} is in the root cgroup, which cannot be limited: start it with `ration run`"
            )));
        }
        self.adoptable(&path)
    }

    /// The scope that logind has made for a session of `uid`'s, if the process is in one. It has to stay there.
    pub(crate) fn session_scope(&self, pid: u32, uid: u32) -> Result<Option<Cgroup>> {
        let around = self.around(pid)?;
        let name = around.dir().file_name().unwrap_or_default().to_string_lossy();
        let is_session = name.starts_with("session-") && name.ends_with(".scope");
        if !is_session || !around.parent().dir().ends_with(format!("user-{uid}.slice")) {
            return Ok(None);
        }
        super::enable_cpu(&around);
        self.by_dir(around.dir()).map(Some)
    }

    /// The cgroup of a systemd unit, for adopting. The one nearest to the root wins, so a system
    /// unit goes before a user's of the same name.
    pub(crate) fn by_unit(&self, unit: &str, enforce: bool) -> Result<Cgroup> {
        let typed = [".service", ".scope", ".slice"].iter().any(|kind| unit.ends_with(kind));
        let name = if typed { unit.to_owned() } else { format!("{unit}.service") };
        let mut dirs = self.cpu_points().flat_map(subtree);
        match dirs.find(|dir| dir.file_name().is_some_and(|found| *found == *name)) {
            Some(dir) => {
                if enforce && self.cpu_hierarchy() == Hierarchy::Unified {
                    super::enable_cpu(&Cgroup::V2 { dir: dir.clone() });
                }
                self.by_dir(&dir)
            }
            None => Err(ErrorKind::NotFound.because(format!(
                "unit {name} has no CPU cgroup: start it, and if it is running, give it one with \
                 `systemctl set-property --runtime {name} CPUWeight=100`"
            ))),
        }
    }

    /// The cgroup in a directory, for adopting. On v1 it may be under cpu or under cpuacct.
    pub(crate) fn by_dir(&self, dir: &Path) -> Result<Cgroup> {
        let dir = dir.canonicalize().on("find the cgroup", dir)?;
        let invalid =
            |why: &str| Err(ErrorKind::Invalid.because(format!("{} {why}", dir.display())));
        let inside =
            self.0.iter().filter_map(|mount| Some((mount, dir.strip_prefix(&mount.point).ok()?)));
        let found = inside.max_by_key(|(mount, _)| mount.point.components().count());
        let Some((mount, below)) = found.filter(|_| dir.is_dir()) else {
            return invalid("is not a cgroup of the cpu controller");
        };
        let path: PathBuf = mount.root.components().chain(below.components()).collect();
        if path == Path::new("/") {
            return invalid("is the root cgroup, which cannot be limited");
        }
        if mount.hierarchy == Hierarchy::Unified && self.cpu_hierarchy() == Hierarchy::Cpu {
            return invalid(
                "is a v2 cgroup, but this host's cpu controller is on v1: name its v1 directory",
            );
        }
        self.adoptable(&path)
    }

    fn adoptable(&self, path: &Path) -> Result<Cgroup> {
        let cgroup = self.at(path, path)?;
        let dir = cgroup.dir().display();
        let lacking = match &cgroup {
            Cgroup::V2 { dir: v2 } if !v2.join("cpu.max").exists() => {
                format!(
                    "{dir} has no cpu controller: write +cpu to its parent's cgroup.subtree_control"
                )
            }
            Cgroup::V1 { cpu, cpuacct } if !cpu.exists() || !cpuacct.exists() => format!(
                "the cgroup must exist as both {dir} and {}, for its limit and its usage",
                cpuacct.display()
            ),
            _ => return Ok(cgroup),
        };
        Err(ErrorKind::Invalid.because(lacking))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each mount is its root, point, type and options.
    fn cgroup_at(path: &str, mounts: &[[&str; 4]]) -> Result<Cgroup> {
        let line = |[root, point, kind, options]: &[&str; 4]| {
            MountInfo::from_line(&format!("30 1 0:26 {root} {point} rw - {kind} x {options}"))
                .unwrap()
        };
        Mounts::from_info(mounts.iter().map(line).collect()).at(path.as_ref(), path.as_ref())
    }

    fn v1(cpu: &str, cpuacct: &str) -> Result<Cgroup> {
        Ok(Cgroup::V1 { cpu: cpu.into(), cpuacct: cpuacct.into() })
    }

    #[test]
    fn v1_controllers_may_be_together_or_apart_and_beside_v2() {
        let together = [
            ["/", "/cg/cpuset", "cgroup", "rw,cpuset"],
            ["/", "/cg/both", "cgroup", "rw,cpu,cpuacct"],
        ];
        assert_eq!(cgroup_at("/a", &together), v1("/cg/both/a", "/cg/both/a"));
        let hybrid = [
            ["/", "/cg/unified", "cgroup2", "rw"],
            ["/", "/cg/cpu", "cgroup", "rw,cpu"],
            ["/", "/cg/acct", "cgroup", "rw,cpuacct"],
        ];
        assert_eq!(cgroup_at("/a/b", &hybrid), v1("/cg/cpu/a/b", "/cg/acct/a/b"));
    }

    #[test]
    fn a_mount_may_show_a_subtree_under_any_name() {
        let mounts = [["/kubepods", "/host\\040cg", "cgroup2", "rw"]];
        assert_eq!(cgroup_at("/kubepods/p", &mounts), Ok(Cgroup::V2 { dir: "/host cg/p".into() }));
        assert!(cgroup_at("/other", &mounts).unwrap_err().to_string().contains("/other"));
    }

    #[test]
    fn the_hosts_mount_is_used_from_inside_a_cgroup_namespace() {
        let mounts =
            [["/", "/sys/fs/cgroup", "cgroup2", "rw"], ["/../../..", "/host", "cgroup2", "rw"]];
        assert_eq!(
            cgroup_at("/../../../kubepods/p", &mounts),
            Ok(Cgroup::V2 { dir: "/host/kubepods/p".into() })
        );
    }

    #[test]
    fn a_hidden_mount_is_not_used() {
        let mounts = [
            ["/", "/cg/a", "cgroup2", "rw"],
            ["/", "/cg", "tmpfs", "rw"],
            ["/", "/b", "cgroup2", "rw"],
        ];
        assert_eq!(cgroup_at("/p", &mounts), Ok(Cgroup::V2 { dir: "/b/p".into() }));
    }
}
