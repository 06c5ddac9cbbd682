//! Which devices kubelet has given to which pod.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use ration_kube::{SLOT_RESOURCE, TOKEN_RESOURCE};
use ration_proto::podresources::ListPodResourcesRequest;
use ration_proto::podresources::pod_resources_lister_client::PodResourcesListerClient;
use serde::Deserialize;

use super::connect;
use crate::config::KubernetesConfig;
use crate::model::{ErrorKind, Result};

/// The list has an entry for every token that is a device.
const LARGEST_LIST_BYTES: usize = 64 << 20;

/// The devices of one container.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Granted {
    pub(super) tokens: BTreeSet<u32>,
    pub(super) slots: BTreeSet<String>,
}

impl Granted {
    fn add(
        &mut self,
        resource: &str,
        ids: impl IntoIterator<Item = String>,
        settings: &KubernetesConfig,
    ) {
        if resource == settings.token_resource() {
            self.tokens.extend(ids.into_iter().filter_map(|id| id.parse::<u32>().ok()));
        } else if resource == SLOT_RESOURCE {
            self.slots.extend(ids);
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Holding {
    /// By container.
    pub(super) containers: BTreeMap<String, Granted>,
    pub(super) exclusive_cpus: bool,
    /// Whether a container waits for room on its GPU.
    pub(super) waits: bool,
}

/// What each of kubelet's pods holds, by `namespace/name`.
pub(super) async fn list(settings: &KubernetesConfig) -> Result<BTreeMap<String, Holding>> {
    let channel = connect(&settings.kubelet_dir.join("pod-resources/kubelet.sock")).await?;
    let mut client =
        PodResourcesListerClient::new(channel).max_decoding_message_size(LARGEST_LIST_BYTES);
    let listed = client.list(ListPodResourcesRequest {}).await;
    let listed = listed.map_err(|status| {
        ErrorKind::Failed.because(format!("kubelet does not list its pods: {}", status.message()))
    })?;
    let mut holdings = BTreeMap::<String, Holding>::new();
    for pod in listed.into_inner().pod_resources {
        let holding = holdings.entry(format!("{}/{}", pod.namespace, pod.name)).or_default();
        for container in pod.containers {
            holding.exclusive_cpus |= !container.cpu_ids.is_empty();
            let granted = holding.containers.entry(container.name).or_default();
            container
                .devices
                .into_iter()
                .for_each(|some| granted.add(&some.resource_name, some.device_ids, settings));
        }
    }
    Ok(holdings)
}

/// What kubelet has stored of its device plugins. Its API leaves out init containers, and does not
/// answer while it restarts. The file is kubelet's own, so it may be missing or change form.
#[derive(Debug, Default)]
pub(super) struct Checkpoint {
    /// By pod UID.
    pub(super) holdings: BTreeMap<String, Holding>,
    /// Whether it takes tokens for a plugin's devices, as it does for 5 minutes after one has left.
    pub(super) has_token_plugin: bool,
}

pub(super) fn checkpoint_file(settings: &KubernetesConfig) -> PathBuf {
    settings.plugin_dir().join("kubelet_internal_checkpoint")
}

pub(super) fn checkpoint(settings: &KubernetesConfig) -> Checkpoint {
    let bytes = std::fs::read(checkpoint_file(settings));
    parse_checkpoint(&bytes.unwrap_or_default(), settings).unwrap_or_default()
}

fn parse_checkpoint(bytes: &[u8], settings: &KubernetesConfig) -> Option<Checkpoint> {
    #[derive(Deserialize)]
    struct Entry {
        #[serde(rename = "PodUID")]
        pod: String,
        #[serde(rename = "ContainerName")]
        container: String,
        #[serde(rename = "ResourceName")]
        resource: String,
        #[serde(rename = "DeviceIDs")]
        ids_by_numa_node: BTreeMap<String, Vec<String>>,
    }
    let mut file: serde_json::Value = serde_json::from_slice(bytes).ok()?;
    let has_token_plugin = file.pointer("/Data/RegisteredDevices")?.get(TOKEN_RESOURCE).is_some();
    let entries: Option<Vec<Entry>> =
        serde_json::from_value(file.pointer_mut("/Data/PodDeviceEntries")?.take()).ok()?;
    let mut holdings = BTreeMap::<String, Holding>::new();
    for entry in entries.into_iter().flatten() {
        let granted =
            holdings.entry(entry.pod).or_default().containers.entry(entry.container).or_default();
        granted.add(&entry.resource, entry.ids_by_numa_node.into_values().flatten(), settings);
    }
    Some(Checkpoint { holdings, has_token_plugin })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_checkpoint() {
        let entry = |resource, ids| {
            format!(
                r#"{{"Data": {{"RegisteredDevices": {{}}, "PodDeviceEntries": [{{"PodUID": "u", "ContainerName": "c", "ResourceName": "ration.dev/{resource}", "DeviceIDs": {{"-1": {ids}}}}}]}}}}"#
            )
        };
        let examples = [entry("token", r#"["1", "22"]"#), entry("gpu-slot", r#"["GPU-a-3"]"#)];
        assert!(parse_checkpoint(examples[0].as_bytes(), &KubernetesConfig::default()).is_some());
        ration_fuzz::text(&[&examples[0], &examples[1]], |text| {
            let holdings = parse_checkpoint(text.as_bytes(), &KubernetesConfig::default());
            assert!(holdings.unwrap_or_default().holdings.len() <= text.matches("PodUID").count());
        });
    }
}
