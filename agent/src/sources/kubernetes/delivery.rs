//! How a container gets each of the node's GPUs, and the driver with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ration_proto::deviceplugin::{CdiDevice, ContainerAllocateResponse, DeviceSpec, Mount};

use super::cdi::{OWN_FILE, OWN_KIND, SHARED_NODES, Specs};
use crate::config::{Injection, KubernetesConfig};
use crate::host::gpu::install_file;
use crate::model::{Device, ErrorKind, Result};

const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";
/// CUDA's images look for the driver here.
const DRIVER_IN_CONTAINER: &str = "/usr/local/nvidia";

/// What names a GPU to the container runtime, beside the variable.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Route {
    cdi_name: Option<String>,
    nodes: Vec<PathBuf>,
}

/// By GPU: its route, or why it has none.
pub(super) type Routes = BTreeMap<String, std::result::Result<Route, String>>;

pub(super) fn find_routes(
    settings: &KubernetesConfig,
    specs: &mut Specs,
    gpus: &[Device],
) -> Routes {
    let each = |route: &dyn Fn(&Device) -> _| {
        gpus.iter().map(|gpu| (gpu.uuid.clone(), route(gpu))).collect()
    };
    match settings.gpu_injection {
        Injection::Env => each(&|_| Ok(Route::default())),
        Injection::Devices => each(&|gpu| by_nodes(&settings.device_dir, gpu)),
        Injection::Cdi => by_cdi(settings, specs, gpus),
        // A runtime that knows CDI lets the specification override the variable, and any other ignores the name.
        Injection::Auto => {
            let routes = by_cdi(settings, specs, gpus);
            let doubt = problem(&routes, routes.keys().map(String::as_str));
            let doubt = doubt.filter(|_| specs.has_management() || !specs.faults.is_empty());
            if std::mem::replace(&mut specs.doubt, doubt.clone()) != doubt {
                doubt.inspect(|why| tracing::warn!("unless NVIDIA's runtime runs them, {why}"));
            }
            routes.into_iter().map(|(uuid, route)| (uuid, Ok(route.unwrap_or_default()))).collect()
        }
    }
}

fn by_nodes(dir: &Path, gpu: &Device) -> std::result::Result<Route, String> {
    let own = format!("nvidia{}", gpu.minor.ok_or("NVML does not give its minor number")?);
    if let Some(missing) = [&own, SHARED_NODES[0], SHARED_NODES[1]]
        .map(|it| dir.join(it))
        .iter()
        .find(|it| !it.exists())
    {
        return Err(format!("there is no {}", missing.display()));
    }
    let nodes = [own.as_str()].into_iter().chain(SHARED_NODES).map(|name| dir.join(name));
    Ok(Route { cdi_name: None, nodes: nodes.filter(|node| node.exists()).collect() })
}

fn by_cdi(settings: &KubernetesConfig, specs: &mut Specs, gpus: &[Device]) -> Routes {
    let KubernetesConfig { cdi_kind, cdi_dirs, .. } = settings;
    specs.refresh(cdi_dirs);
    let mut faults = specs.faults.clone();
    let mut in_own = Vec::new();
    if let Some((dir, own, those)) =
        specs.own(gpus).filter(|_| gpus.iter().any(|gpu| !specs.has(cdi_kind, gpu)))
    {
        match install_file(&dir.join(OWN_FILE), own.to_string().as_bytes()) {
            Ok(()) => in_own = those,
            Err(error) => faults.push(error.to_string()),
        }
    }
    let route = |gpu: &Device| {
        let kind = match (specs.has(cdi_kind, gpu), in_own.contains(&gpu)) {
            (true, _) => cdi_kind,
            (false, true) => OWN_KIND,
            (false, false) => {
                let dirs = Vec::from_iter(cdi_dirs.iter().map(|dir| dir.display().to_string()))
                    .join(" or ");
                let lack = format!("no CDI specification in {dirs} has {cdi_kind}={}", gpu.uuid);
                return Err([&[lack], &faults[..]].concat().join(", and "));
            }
        };
        Ok(Route { cdi_name: Some(format!("{kind}={}", gpu.uuid)), nodes: Vec::new() })
    };
    gpus.iter().map(|gpu| (gpu.uuid.clone(), route(gpu))).collect()
}

/// Why the first GPU that has no route has none.
pub(super) fn problem<'a>(
    routes: &Routes,
    mut uuids: impl Iterator<Item = &'a str>,
) -> Option<String> {
    uuids.find_map(|uuid| {
        Some(format!("containers cannot be given {uuid}: {}", routes.get(uuid)?.as_ref().err()?))
    })
}

/// Adds these GPUs to an answer to kubelet.
pub(super) fn deliver(
    settings: &KubernetesConfig,
    routes: &Routes,
    uuids: &[&str],
    response: &mut ContainerAllocateResponse,
) -> Result<()> {
    if let Some(why) = problem(routes, uuids.iter().copied()) {
        return Err(ErrorKind::Failed.because(why));
    }
    for route in uuids.iter().filter_map(|uuid| routes.get(*uuid)).flatten() {
        response.cdi_devices.extend(route.cdi_name.clone().map(|name| CdiDevice { name }));
        for node in &route.nodes {
            let container_path =
                Path::new("/dev").join(node.file_name().unwrap_or_default()).display().to_string();
            let device = DeviceSpec {
                container_path,
                host_path: node.display().to_string(),
                permissions: "rw".into(),
            };
            if !response.devices.contains(&device) {
                response.devices.push(device);
            }
        }
    }
    match settings.gpu_injection {
        Injection::Env | Injection::Auto => {
            _ = response.envs.insert(VISIBLE_DEVICES.to_owned(), uuids.join(","))
        }
        Injection::Devices => response.mounts.push(Mount {
            container_path: DRIVER_IN_CONTAINER.into(),
            host_path: settings.driver_dir.display().to_string(),
            read_only: true,
        }),
        // This keeps NVIDIA's runtime from adding the GPUs that an image asks for.
        Injection::Cdi => _ = response.envs.insert(VISIBLE_DEVICES.to_owned(), "void".to_owned()),
    }
    Ok(())
}

#[cfg(test)]
mod tests;
