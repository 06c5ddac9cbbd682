//! The claims that kubelet has had prepared, each in a file that outlasts the agent.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use kube::ResourceExt;
use ration_kube::{DRA_DRIVER, ResourceClaim, quantity};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::slices::{device_name, memory_bytes};
use crate::config::Config;
use crate::host::gpu::{install_file, make_public_dir};
use crate::model::{Device, ErrorKind, Grant, Result};
use crate::sources::kubernetes::inject::CONTAINERS;
use crate::sources::kubernetes::manifest::Manifests;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    /// `namespace/name`.
    name: String,
    pub(super) pod_uid: String,
    /// Bytes, by GPU.
    pub(super) memory: BTreeMap<String, u64>,
}

/// All that one pod has claimed.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Claimed {
    /// Those of its containers.
    pub(crate) dirs: Vec<PathBuf>,
    pub(crate) memory: BTreeMap<String, u64>,
}

pub(crate) struct Prepared {
    shim_dir: PathBuf,
    /// By UID.
    claims: BTreeMap<String, Claim>,
}

/// What the scheduler has given a claim of this driver's devices.
pub(super) fn results(claim: &ResourceClaim) -> impl Iterator<Item = &Value> {
    let all = claim.status["allocation"]["devices"]["results"].as_array();
    all.into_iter().flatten().filter(|result| result["driver"] == DRA_DRIVER)
}

impl Claim {
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "saturates")]
    pub(super) fn of(claim: &ResourceClaim, gpus: &[Device]) -> Result<Self> {
        let users = claim.status["reservedFor"].as_array().map_or(&[][..], Vec::as_slice);
        let [user] = users else {
            let why =
                format!("a memory cap belongs to one pod, and {} use this claim", users.len());
            return Err(ErrorKind::Conflict.because(why));
        };
        let mut memory = BTreeMap::<String, u64>::new();
        for result in results(claim) {
            let lack = || {
                ErrorKind::NotFound
                    .because(format!("this node does not sell the GPU {}", result["device"]))
            };
            let gpu =
                gpus.iter().find(|gpu| result["device"] == device_name(gpu)).ok_or_else(lack)?;
            let asked = result["consumedCapacity"]["memory"].as_str().and_then(quantity);
            let sum = memory.entry(gpu.uuid.clone()).or_default();
            *sum = sum.saturating_add(asked.map_or(memory_bytes(gpu), |bytes| bytes as u64));
        }
        let name = format!("{}/{}", claim.namespace().unwrap_or_default(), claim.name_any());
        Ok(Self { name, pod_uid: user["uid"].as_str().unwrap_or_default().to_owned(), memory })
    }
}

impl Claimed {
    /// Fails if one of its GPUs is not among these.
    pub(crate) fn grants(&self, gpus: &[Device]) -> Result<Vec<Grant>> {
        let grant = |(uuid, &bytes): (&String, &u64)| {
            let lack = || ErrorKind::NotFound.because(format!("NVML does not list its GPU {uuid}"));
            let all = memory_bytes(gpus.iter().find(|gpu| gpu.uuid == *uuid).ok_or_else(lack)?);
            let share = Some((bytes as f64 / all as f64).min(1.0));
            Ok(Grant { gpu: uuid.clone(), share, memory_cap_bytes: (bytes < all).then_some(bytes) })
        };
        self.memory.iter().map(grant).collect()
    }
}

impl Prepared {
    /// A file that a power cut has spoiled is written again when kubelet asks after the boot.
    pub(crate) fn load(config: &Config) -> Self {
        let read = |file: fs::DirEntry| {
            let claim = serde_json::from_slice(&fs::read(file.path()).ok()?).ok()?;
            Some((file.file_name().to_str()?.strip_suffix(".json")?.to_owned(), claim))
        };
        let files = fs::read_dir(config.shim_dir().join("claims")).into_iter().flatten().flatten();
        Self { shim_dir: config.shim_dir(), claims: files.filter_map(read).collect() }
    }

    /// The UID of each claim's pod.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &str> {
        self.claims.values().map(|claim| claim.pod_uid.as_str())
    }

    fn file(&self, uid: &str) -> PathBuf {
        self.shim_dir.join(format!("claims/{uid}.json"))
    }

    pub(super) fn dir(&self, uid: &str) -> PathBuf {
        self.shim_dir.join(CONTAINERS).join(format!("claim-{uid}"))
    }

    pub(super) fn add(&mut self, uid: &str, claim: Claim) -> Result<()> {
        make_public_dir(&self.shim_dir.join("claims"))?;
        install_file(&self.file(uid), &serde_json::to_vec(&claim).unwrap_or_default())?;
        self.claims.insert(uid.to_owned(), claim);
        Ok(())
    }

    pub(super) fn remove(&mut self, uid: &str) {
        self.claims.remove(uid);
        let _ = fs::remove_dir_all(self.dir(uid));
        let _ = fs::remove_file(self.file(uid));
    }

    /// Kubelet does not ask again for a claim that is still prepared for a pod that was deleted by force.
    pub(in super::super) fn hand_over(&mut self, pods: &Manifests) {
        let heir = |(uid, claim): (&String, &Claim)| {
            let heir =
                pods.values().find(|pod| !pod.finished && pod.claims.contains(&claim.name))?;
            Some((uid.clone(), Claim { pod_uid: heir.uid.clone(), ..claim.clone() }))
        };
        let orphans = self.claims.iter().filter(|(_, claim)| !pods.contains_key(&claim.pod_uid));
        for (uid, claim) in Vec::from_iter(orphans.filter_map(heir)) {
            let _ = self.add(&uid, claim);
        }
    }

    pub(crate) fn of_pod(&self, pod_uid: &str) -> Option<Claimed> {
        let mut claimed = Claimed::default();
        for (uid, claim) in self.claims.iter().filter(|(_, claim)| claim.pod_uid == pod_uid) {
            claimed.dirs.push(self.dir(uid));
            for (gpu, bytes) in &claim.memory {
                let sum = claimed.memory.entry(gpu.clone()).or_default();
                *sum = sum.saturating_add(*bytes);
            }
        }
        (!claimed.dirs.is_empty()).then_some(claimed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::tests::world::gpu;
    use crate::sources::kubernetes::manifest::Manifest;

    fn claim(memory: Value, users: usize) -> Result<Claim> {
        let own = json!({"driver": DRA_DRIVER, "device": device_name(&gpu()), "consumedCapacity": {"memory": memory}});
        let results = json!([{"driver": "nic.example.com", "device": "eth1"}, own]);
        let status = json!({"allocation": {"devices": {"results": results}}, "reservedFor": vec![json!({"uid": "p"}); users]});
        Claim::of(&ResourceClaim { status, ..Default::default() }, &[gpu()])
    }

    #[test]
    fn a_pods_claims_add_up_and_outlast_the_agent() {
        let dir = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        config.state_dir = dir.path().into();
        let mut prepared = Prepared::load(&config);
        let grant = || {
            let grants = Prepared::load(&config).of_pod("p")?.grants(&[gpu()]).unwrap();
            Some((grants[0].share?, grants[0].memory_cap_bytes))
        };
        prepared.add("a", claim(json!("1536Mi"), 1).unwrap()).unwrap();
        prepared.add("b", claim(json!("512Mi"), 1).unwrap()).unwrap();
        assert_eq!(grant(), Some((0.25, Some(2 << 30))));
        prepared.add("a", claim(Value::Null, 1).unwrap()).unwrap();
        assert_eq!(grant(), Some((1.0, None)));
        let heir = Manifest { uid: "q".into(), claims: vec!["/".into()], ..Manifest::default() };
        prepared.hand_over(&[("p".into(), Manifest::default()), ("q".into(), heir.clone())].into());
        assert!(prepared.of_pod("q").is_none());
        prepared.hand_over(&[("q".into(), heir)].into());
        assert!(prepared.of_pod("q").is_some() && grant().is_none());
        ["a", "b"].into_iter().for_each(|uid| prepared.remove(uid));
        assert_eq!(Prepared::load(&config).pods().count(), 0);
    }

    #[test]
    fn a_shared_claim_is_refused() {
        assert!(claim(json!("1Gi"), 2).unwrap_err().to_string().contains("2 use this claim"));
    }
}
