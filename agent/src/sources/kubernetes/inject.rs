//! What a container is given with its tokens and slots: the shim, the way to the agent, and its GPUs.
//!
//! Kubelet does not say which pod it is allocating for, and asks about tokens and slots separately, in
//! no fixed order. So the two answers never set the same thing to different values, and a container's
//! directory is named after its devices. It is linked to its pod's once that is known.

use std::fs;
use std::path::{Path, PathBuf};

use ration_policy::Percent;
use ration_proto::deviceplugin::{ContainerAllocateResponse, Mount};
use ration_shim_embed::entry;
use ration_shim_protocol::{DEFAULT_DIR, NO_GPU_DIR, SOCKET_FILE, TERMS_FILE};

use super::allocations::Granted;
use super::delivery::{self, Routes, VISIBLE_DEVICES};
use crate::config::{Config, Injection};
use crate::host::gpu::{LIBRARY, install_file, install_library, make_public_dir, preload_in};
use crate::model::{Device, ErrorKind, Grant, Result, ShimSource};
use crate::runtime::Handle;

const IN_CONTAINER: &str = "/opt/ration";
const PRELOAD_FILE: &str = "ld.so.preload";
const CONTAINERS: &str = "containers";
const NO_GPU: &str = "no-gpu";
/// The limit of a container that reaches its GPU before the agent has found its pod, or has no tokens.
const UNCLAIMED: Percent = Percent(1.0);

/// Writes the files that all containers share. On a disk that takes no writes, an earlier agent's serve.
pub(super) fn prepare(handle: &Handle) -> Result<()> {
    let root = handle.config().shim_dir();
    let last = [root.join(entry::DIR).join(PRELOAD_FILE), root.join(NO_GPU).join(TERMS_FILE)];
    write_shared_files(handle, &root).or_else(|error| {
        if error.kind() == ErrorKind::Invalid || !last.iter().all(|file| file.exists()) {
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

fn write_shared_files(handle: &Handle, root: &Path) -> Result<()> {
    install_library(root)?;
    // Unlike a variable, this file holds whatever the container does to its environment.
    let list = preload_in(IN_CONTAINER.as_ref()) + "\n";
    install_file(&root.join(entry::DIR).join(PRELOAD_FILE), list.as_bytes())?;
    post(handle, root.join(NO_GPU), Vec::new())
}

fn post(handle: &Handle, dir: PathBuf, grants: Vec<Grant>) -> Result<()> {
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

fn with_shim(handle: &Handle, dir: &Path, at: &str) -> ContainerAllocateResponse {
    let root = handle.config().shim_dir();
    let mounts = [
        (root.join(LIBRARY), format!("{IN_CONTAINER}/{LIBRARY}")),
        (root.join(entry::DIR), format!("{IN_CONTAINER}/{}", entry::DIR)),
        (root.join(entry::DIR).join(PRELOAD_FILE), "/etc/ld.so.preload".to_owned()),
        (dir.to_owned(), at.to_owned()),
    ];
    let mount = |(host, container_path): (PathBuf, String)| Mount {
        host_path: host.display().to_string(),
        container_path,
        read_only: true,
    };
    ContainerAllocateResponse { mounts: mounts.map(mount).into(), ..Default::default() }
}

/// For tokens on a node with GPUs. Unless the container also gets slots, CUDA finds no device.
pub(super) fn without_gpus(handle: &Handle) -> ContainerAllocateResponse {
    let mut response = with_shim(handle, &handle.config().shim_dir().join(NO_GPU), NO_GPU_DIR);
    if handle.config().kubernetes.gpu_injection == Injection::Cdi {
        response.envs.insert(VISIBLE_DEVICES.to_owned(), "void".to_owned());
    }
    response
}

pub(super) fn with_gpus(
    handle: &Handle,
    dir: PathBuf,
    grants: Vec<Grant>,
    routes: &Routes,
) -> Result<ContainerAllocateResponse> {
    let mut response = with_shim(handle, &dir, DEFAULT_DIR);
    let uuids = Vec::from_iter(grants.iter().map(|grant| grant.gpu.as_str()));
    delivery::deliver(&handle.config().kubernetes, routes, &uuids, &mut response)?;
    post(handle, dir, grants)?;
    Ok(response)
}
