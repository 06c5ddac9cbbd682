//! Finding a Kubernetes pod's cgroup, under either driver and wherever kubelet has put its tree.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Cgroup, Mounts};
use crate::model::Result;

/// Deep enough for a node that is itself a container in a systemd slice.
const DEEPEST_ROOT: usize = 5;
/// Searching reads much of the tree, so it is not repeated sooner than this.
const SEARCH_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct PodCgroups {
    /// Each `kubepods` directory.
    roots: Vec<PathBuf>,
    searched: Option<Instant>,
}

impl PodCgroups {
    /// The cgroup of the pod with this UID, if kubelet has made it.
    pub(crate) fn find(&mut self, uid: &str) -> Result<Option<Cgroup>> {
        if pod_dir(&self.roots, uid).is_none()
            && self.searched.is_none_or(|at| at.elapsed() > SEARCH_EVERY)
        {
            self.roots =
                Mounts::read()?.cpu_points().flat_map(|point| roots(point, DEEPEST_ROOT)).collect();
            self.searched = Some(Instant::now());
        }
        pod_dir(&self.roots, uid).map(|dir| Mounts::read()?.by_dir(&dir)).transpose()
    }
}

pub(super) fn children(dir: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    dirs.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

/// The `kubepods` directories nearest to `dir`. A pod that runs a cluster of its own may have more.
fn roots(dir: &Path, depth: usize) -> Vec<PathBuf> {
    let is_root = |name: &str| name == "kubepods" || name.ends_with("kubepods.slice");
    let below = children(dir).flat_map(|(name, path)| match depth {
        _ if is_root(&name) => vec![path],
        0 | 1 => Vec::new(),
        _ => roots(&path, depth - 1),
    });
    let mut found: Vec<PathBuf> = below.collect();
    found.sort_by_key(|root| root.components().count());
    found
}

/// A slice is named after all its parents, with `-` between them and so `_` in a UID.
fn pod_dir(roots: &[PathBuf], uid: &str) -> Option<PathBuf> {
    let candidates = roots.iter().flat_map(|root| {
        let slice = root.file_name().and_then(|name| name.to_str()?.strip_suffix(".slice"));
        let pod =
            format!("pod{}", if slice.is_some() { uid.replace('-', "_") } else { uid.to_owned() });
        [None, Some("burstable"), Some("besteffort")].map(|class| match (slice, class) {
            (None, class) => root.join(class.unwrap_or_default()).join(&pod),
            (Some(slice), None) => root.join(format!("{slice}-{pod}.slice")),
            (Some(slice), Some(class)) => {
                root.join(format!("{slice}-{class}.slice/{slice}-{class}-{pod}.slice"))
            }
        })
    });
    candidates.into_iter().find(|dir| dir.is_dir())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_found_in_every_layout() {
        for layout in [
            "kubepods/pod12-ab",
            "kubepods/burstable/pod12-ab",
            "kubepods/besteffort/pod12-ab",
            "kubepods.slice/kubepods-pod12_ab.slice",
            "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod12_ab.slice",
            "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod12_ab.slice",
            // kind, under each driver, and seen from the host that its node runs on.
            "kubelet/kubepods/burstable/pod12-ab",
            "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod12_ab.slice",
            "system.slice/docker-1f.scope/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-pod12_ab.slice",
            // k3s in a container.
            "docker/1f/kubepods/besteffort/pod12-ab",
        ] {
            let mount = tempfile::tempdir().unwrap();
            for dir in [
                &format!("{layout}/container"),
                "user.slice/pod12-ab",
                "kubepods/burstable/pod12-abc",
            ] {
                fs::create_dir_all(mount.path().join(dir)).unwrap();
            }
            let roots = roots(mount.path(), DEEPEST_ROOT);
            assert_eq!(pod_dir(&roots, "12-ab"), Some(mount.path().join(layout)));
            assert_eq!(pod_dir(&roots, "12"), None);
        }
    }
}
