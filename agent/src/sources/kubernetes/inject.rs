//! What a container is given with its GPUs: the shim, the way to the agent, and the devices.
//!
//! Kubelet does not say which pod it is allocating for. So a container's directory is named after its
//! devices, and is linked to its pod's once that is known.

use std::fs;
use std::path::{Path, PathBuf};

use ration_policy::Percent;
use ration_proto::deviceplugin::{ContainerAllocateResponse, Mount};
use ration_shim_embed::entry;
use ration_shim_protocol::{DEFAULT_DIR, SOCKET_FILE, TERMS_FILE};

use super::allocations::Granted;
use super::delivery::{self, Routes};
use crate::config::Config;
use crate::host::gpu::{LIBRARY, install_file, install_library, make_public_dir, preload_in};
use crate::model::{Device, ErrorKind, Grant, Result, ShimSource};
use crate::runtime::Handle;

const IN_CONTAINER: &str = "/opt/ration";
const PRELOAD_FILE: &str = "ld.so.preload";
pub(super) const CONTAINERS: &str = "containers";
/// The limit of a container that reaches its GPU before the agent has found its pod, or has no tokens.
const UNCLAIMED: Percent = Percent(1.0);

/// Writes the files that all containers share. On a disk that takes no writes, an earlier agent's serve.
pub(super) fn prepare(handle: &Handle) -> Result<()> {
    let root = handle.config().shim_dir();
    let last = root.join(entry::DIR).join(PRELOAD_FILE);
    write_shared_files(&root).or_else(|error| {
        if error.kind() == ErrorKind::Invalid || !last.exists() {
            return Err(error);
        }
        tracing::warn!("{error}; new containers get the shim that is already there");
        Ok(())
    })
}

/// Lifts the limit of each container whose pod Ration has not adopted.
pub(crate) fn free_unclaimed(handle: &Handle) {
    let containers = fs::read_dir(handle.config().shim_dir().join(CONTAINERS));
    for dir in containers.into_iter().flatten().flatten().map(|entry| entry.path()) {
        if !dir.join(SOCKET_FILE).exists() {
            let _ = fs::remove_file(dir.join(TERMS_FILE));
        }
    }
}

fn write_shared_files(root: &Path) -> Result<()> {
    install_library(root)?;
    // Unlike a variable, this file holds whatever the container does to its environment.
    let list = preload_in(IN_CONTAINER.as_ref()) + "\n";
    install_file(&root.join(entry::DIR).join(PRELOAD_FILE), list.as_bytes())
}

/// Makes a container's directory, with terms that hold it until its pod is adopted.
pub(super) fn hold(handle: &Handle, dir: PathBuf, grants: Vec<Grant>) -> Result<()> {
    make_public_dir(&dir)?;
    let source = ShimSource {
        grants: Some(grants),
        ..ShimSource::at(dir, handle.config().shim.block_on_sync)
    };
    handle.gpus().post_terms(&source, UNCLAIMED)
}

/// The directory of a container that holds these devices, if they give it a GPU.
pub(super) fn container_dir(config: &Config, granted: &Granted) -> Option<PathBuf> {
    let name = match config.kubernetes.kuscale_manifests {
        true => format!("token-{}", granted.tokens.first()?),
        false => granted.slots.first()?.clone(),
    };
    Some(config.shim_dir().join(CONTAINERS).join(name))
}

/// What KuScale's manifests expect: the first GPU, with no cap on its memory.
pub(super) fn first_gpu(gpus: &[Device]) -> Vec<Grant> {
    gpus.iter()
        .take(1)
        .map(|gpu| Grant { gpu: gpu.uuid.clone(), share: None, memory_cap_bytes: None })
        .collect()
}

/// `dir` is the container's.
pub(super) fn with_gpus(
    handle: &Handle,
    dir: &Path,
    grants: &[Grant],
    routes: &Routes,
) -> Result<ContainerAllocateResponse> {
    let root = handle.config().shim_dir();
    let mounts = [
        (root.join(LIBRARY), format!("{IN_CONTAINER}/{LIBRARY}")),
        (root.join(entry::DIR), format!("{IN_CONTAINER}/{}", entry::DIR)),
        (root.join(entry::DIR).join(PRELOAD_FILE), "/etc/ld.so.preload".to_owned()),
        (dir.to_owned(), DEFAULT_DIR.to_owned()),
    ];
    let mount = |(host, container_path): (PathBuf, String)| Mount {
        host_path: host.display().to_string(),
        container_path,
        read_only: true,
    };
    let mut response =
        ContainerAllocateResponse { mounts: mounts.map(mount).into(), ..Default::default() };
    let uuids = Vec::from_iter(grants.iter().map(|grant| grant.gpu.as_str()));
    delivery::deliver(&handle.config().kubernetes, routes, &uuids, &mut response)?;
    Ok(response)
}
