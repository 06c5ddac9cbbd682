//! Keeping a ResourceSlice for each GPU that may be claimed. Kubelet deletes them when it restarts.
//!
//! Each GPU has a slice and a pool of its own, since Kubernetes 1.34 uses only a slice's first shared device.

use std::sync::Arc;
use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use ration_kube::{DRA_DRIVER, Mirror, NVIDIA_DRIVER, ResourceSlice, has_dra, quantity};
use serde_json::{Value, json};

use crate::model::{Device, Notice};
use crate::sources::kubernetes::{Shared, refusal};

const MIB: u64 = 1 << 20;
/// Less would not hold a context.
const LEAST_MIB: u64 = 256;
const RETRY: Duration = Duration::from_secs(1);
/// How often a cluster that has no DRA is asked again.
const ASK_EVERY: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub(crate) struct Slice {
    name: String,
    driver: String,
    memory_bytes: Option<f64>,
    /// The API server drops this without the feature gate.
    pub(crate) is_shared: bool,
}

impl Slice {
    fn of(slice: &ResourceSlice) -> Option<Self> {
        let device = &slice.spec["devices"][0];
        Some(Self {
            name: slice.name_any(),
            driver: slice.spec["driver"].as_str()?.to_owned(),
            memory_bytes: device["capacity"]["memory"]["value"].as_str().and_then(quantity),
            is_shared: device["allowMultipleAllocations"] == true,
        })
    }

    pub(crate) fn is_own(&self) -> bool {
        self.driver == DRA_DRIVER
    }

    pub(crate) fn is_nvidias(&self) -> bool {
        self.driver == NVIDIA_DRIVER
    }
}

pub(super) fn device_name(gpu: &Device) -> String {
    gpu.uuid.to_lowercase()
}

/// What of its memory can be claimed.
pub(super) fn memory_bytes(gpu: &Device) -> u64 {
    gpu.memory_bytes / MIB * MIB
}

fn slice_name(node: &str, gpu: &Device) -> String {
    format!("{node:.200}-{}", device_name(gpu)).replace(".-", "-")
}

fn slice(node: &str, node_uid: &str, gpu: &Device) -> Value {
    let (name, all) = (slice_name(node, gpu), format!("{}Mi", memory_bytes(gpu) / MIB));
    let range = json!({"min": format!("{LEAST_MIB}Mi"), "step": "1Mi"});
    let device = json!({
        "name": device_name(gpu),
        "allowMultipleAllocations": true,
        "attributes": {"uuid": {"string": gpu.uuid}, "model": {"string": format!("{:.64}", gpu.name)}},
        "capacity": {"memory": {"value": all, "requestPolicy": {"default": all, "validRange": range}}},
    });
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid, "controller": true});
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
    json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"driver": DRA_DRIVER, "nodeName": node, "pool": pool, "devices": [device]},
    })
}

async fn write(
    shared: &Shared,
    api: &Api<ResourceSlice>,
    slices: &Mirror<Slice>,
) -> kube::Result<()> {
    let own = slices.read(|all| Vec::from_iter(all.values().filter(|it| it.is_own()).cloned()));
    let (offer, name) = (shared.offer(), shared.handle.node_name());
    let (Some(own), Some(gpus), Some(node)) = (own, &offer.claimable, shared.node()) else {
        return Ok(());
    };
    for gone in own.iter().filter(|it| gpus.iter().all(|gpu| slice_name(name, gpu) != it.name)) {
        match api.delete(&gone.name, &DeleteParams::default()).await {
            Err(kube::Error::Api(refusal)) if refusal.code == 404 => {}
            deleted => drop(deleted?),
        }
    }
    for gpu in gpus {
        let (wanted, bytes) = (slice_name(name, gpu), Some(memory_bytes(gpu) as f64));
        if !own.iter().any(|it| it.name == wanted && it.memory_bytes == bytes) {
            let patch = Patch::Apply(slice(name, &node.uid, gpu));
            api.patch(&wanted, &PatchParams::apply("ration").force(), &patch).await?;
        }
    }
    Ok(())
}

/// Also watches for NVIDIA's, so it runs whether or not claims are sold.
pub(in super::super) async fn keep_slices(shared: Arc<Shared>, client: Client) {
    let report = |problem| shared.handle.tell(Notice::Problem("DRA", problem));
    loop {
        match has_dra(&client).await {
            Ok(true) => break,
            Ok(false) => {
                let why = "claims need resource.k8s.io/v1, from Kubernetes 1.34";
                report(shared.settings.dra.then(|| why.to_owned()));
                tokio::time::sleep(ASK_EVERY).await;
            }
            Err(_) => tokio::time::sleep(RETRY).await,
        }
    }
    let here =
        watcher::Config::default().fields(&format!("spec.nodeName={}", shared.handle.node_name()));
    let (api, wake) = (Api::all(client), shared.wake.clone());
    let start = || Mirror::start(api.clone(), here, Slice::of, move |_| _ = wake.try_send(()));
    let mut slices = shared.slices.get_or_init(start).clone();
    let (mut node, mut offers) = (shared.node.clone(), shared.offer.subscribe());
    loop {
        let outcome = write(&shared, &api, &slices).await;
        report(outcome.as_ref().err().and_then(|error| refusal("write a ResourceSlice", error)));
        if outcome.is_err() {
            tokio::time::sleep(RETRY).await;
            continue;
        }
        tokio::select! {
            _ = slices.changed() => {}
            _ = node.changed() => {}
            _ = offers.changed() => {}
        }
    }
}
