//! The parts of format 1 that have the shape of the model's types, which are written through them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use ration_policy::Reservation;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::{
    Bandwidth, Booking, Cgroup, Changes, Created, Figure, Format, GpuSource, Grant, Job,
    KubernetesPod, Marks, Member, NodeFacts, Planned, ShimSource, User,
};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Cgroup", tag = "version", rename_all = "lowercase")]
enum SavedCgroup {
    V1 { cpu: PathBuf, cpuacct: PathBuf },
    V2 { dir: PathBuf },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Bandwidth")]
struct SavedBandwidth {
    quota_us: Option<u64>,
    period_us: u64,
    burst_us: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Created")]
struct SavedCreated {
    cgroup: Cgroup,
    origin: Cgroup,
    vacated: bool,
    runner: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "GpuSource", tag = "backend", rename_all = "lowercase")]
enum SavedGpu {
    Shim(ShimSource),
    Files {
        gpu: String,
        dir: PathBuf,
        owner: Option<u32>,
    },
    Gemini {
        gpu: String,
        format: Format,
        file: PathBuf,
        client: String,
        memory_cap_bytes: Option<u64>,
        usage_dir: Option<PathBuf>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Format", rename_all = "lowercase")]
enum SavedFormat {
    Gemini1,
    Gemini2,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ShimSource")]
struct SavedShim {
    dir: PathBuf,
    aliases: Vec<PathBuf>,
    grants: Option<Vec<Grant>>,
    memory_cap_bytes: Option<u64>,
    block_on_sync: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Grant")]
struct SavedGrant {
    gpu: String,
    share: Option<f64>,
    memory_cap_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "KubernetesPod")]
struct SavedKubernetesPod {
    uid: String,
    labels: BTreeMap<String, String>,
    cpu_limit_cores: Option<f64>,
    cpu_left_alone: bool,
    exclusive_cpus: bool,
    paused: bool,
    gpus_sold_elsewhere: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Marks")]
struct SavedMarks {
    #[serde(default)]
    removed: BTreeSet<String>,
    #[serde(default)]
    reserved: BTreeMap<String, Reservation>,
    #[serde(default)]
    planned: BTreeMap<String, Planned>,
    node: Option<NodeFacts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_slots: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Planned")]
struct SavedPlanned {
    figure: Option<Figure>,
    revision: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Figure")]
struct SavedFigure {
    tokens: Reservation,
    plan: String,
    plan_uid: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NodeFacts")]
struct SavedNode {
    allocatable_cores: Option<f64>,
    gpus_sold_elsewhere: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Job")]
struct SavedJob {
    id: i64,
    owner: User,
    command: String,
    pid: Option<u32>,
    labels: BTreeMap<String, String>,
    is_login: bool,
    exit_status: Option<i32>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "User")]
struct SavedUser {
    uid: u32,
    name: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Member")]
struct SavedMember {
    account: String,
    named_tokens: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Booking")]
struct SavedBooking {
    gpus: Vec<String>,
    is_picked: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Changes")]
struct SavedChanges {
    last: String,
    reserved_by_root: bool,
    paused_by_root: bool,
}

macro_rules! written_through {
    ($($live:ty: $saved:ty),*) => {$(
        impl Serialize for $live {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$saved>::serialize(self, serializer)
            }
        }

        impl<'de> Deserialize<'de> for $live {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$saved>::deserialize(deserializer)
            }
        }
    )*};
}

written_through!(
    Cgroup: SavedCgroup, Bandwidth: SavedBandwidth, Created: SavedCreated, GpuSource: SavedGpu,
    Format: SavedFormat, ShimSource: SavedShim, Grant: SavedGrant, KubernetesPod: SavedKubernetesPod,
    Marks: SavedMarks, NodeFacts: SavedNode, Job: SavedJob, User: SavedUser, Member: SavedMember,
    Booking: SavedBooking, Changes: SavedChanges, Planned: SavedPlanned, Figure: SavedFigure
);
