//! The settings for a Kubernetes node.

use std::path::PathBuf;

use ration_kube::drop_in::Rates;
use ration_kube::{KUSCALE_TOKEN_RESOURCE, TOKEN_RESOURCE};
use serde::Deserialize;

use super::Config;

/// The `[kubernetes]` settings.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct KubernetesConfig {
    pub(crate) enabled: bool,
    pub(crate) kubelet_dir: PathBuf,
    pub(crate) gpu_injection: Injection,
    pub(crate) cdi_kind: String,
    pub(crate) cdi_dirs: Vec<PathBuf>,
    pub(crate) device_dir: PathBuf,
    pub(crate) driver_dir: PathBuf,
    pub(crate) kuscale_manifests: bool,
    pub(crate) observe_selector: String,
    pub(crate) dra: bool,
    pub(crate) request_factor: f64,
    pub(crate) startup_taint: String,
}

/// How a container is given its GPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Injection {
    Auto,
    Env,
    Cdi,
    Devices,
}

impl Default for KubernetesConfig {
    fn default() -> Self {
        Self {
            enabled: false,
            kubelet_dir: "/var/lib/kubelet".into(),
            gpu_injection: Injection::Auto,
            cdi_kind: "nvidia.com/gpu".into(),
            cdi_dirs: vec!["/etc/cdi".into(), "/var/run/cdi".into()],
            device_dir: "/dev".into(),
            driver_dir: "/home/kubernetes/bin/nvidia".into(),
            kuscale_manifests: false,
            observe_selector: String::new(),
            dra: false,
            request_factor: 2.0,
            startup_taint: String::new(),
        }
    }
}

impl KubernetesConfig {
    pub(crate) fn token_resource(&self) -> &'static str {
        if self.kuscale_manifests { KUSCALE_TOKEN_RESOURCE } else { TOKEN_RESOURCE }
    }

    pub(crate) fn sells_first_gpu_only(&self) -> bool {
        self.enabled && self.kuscale_manifests
    }

    pub(crate) fn sells_slots(&self) -> bool {
        self.enabled && !self.kuscale_manifests
    }

    pub(crate) fn registry_dir(&self) -> PathBuf {
        self.kubelet_dir.join("plugins_registry")
    }

    pub(crate) fn plugin_dir(&self) -> PathBuf {
        self.kubelet_dir.join("device-plugins")
    }
}

impl Config {
    pub(crate) fn drop_in_rates(&self) -> Rates {
        Rates {
            cpu_price: self.prices().cpu().0,
            gpu_price: self.prices().gpu().0,
            gpu_slots: self.node.gpu_slots,
            request_factor: self.kubernetes.request_factor,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_resources_are_sold() {
        let tokens = |kuscale_manifests| {
            KubernetesConfig { kuscale_manifests, ..KubernetesConfig::default() }.token_resource()
        };
        for name in include_str!("../../../tests/golden/d371d57/resources.txt").lines() {
            assert!(
                [tokens(false), tokens(true), ration_kube::SLOT_RESOURCE].contains(&name),
                "{name} is gone"
            );
        }
    }
}
