//! The node's CDI specifications: finding each GPU's name in them, or writing one of Ration's own.
//!
//! The GPU Operator leaves only a specification for its own containers, whose one device is all the GPUs. Ration's
//! is that one, cut into a device for each GPU.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::model::Device;

pub(super) const OWN_KIND: &str = "ration.dev/gpu";
pub(super) const OWN_FILE: &str = "ration.dev-gpu.json";
const MANAGEMENT_KIND: &str = "management.nvidia.com/gpu";
/// The nodes under `/dev` that CUDA needs beside a GPU's own.
pub(super) const SHARED_NODES: [&str; 4] =
    ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset"];

/// Edits are passed on as they are.
type Edits = Map<String, Value>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    cdi_version: String,
    kind: String,
    devices: Vec<Entry>,
    #[serde(default)]
    container_edits: Edits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    #[serde(default)]
    container_edits: Edits,
}

/// The specifications in some directories. They are parsed again only when a file changes.
#[derive(Default)]
pub(super) struct Specs {
    files: Vec<(PathBuf, Option<(SystemTime, u64)>)>,
    parsed: Vec<(PathBuf, Spec)>,
    /// The files that could not be parsed, each with why.
    pub(super) faults: Vec<String>,
    /// What was last logged about them.
    pub(super) doubt: Option<String>,
}

fn list<'a>(edits: &'a Edits, key: &str) -> impl Iterator<Item = &'a Value> {
    edits.get(key).and_then(Value::as_array).into_iter().flatten()
}

/// JSON is YAML too.
fn parse(file: &Path) -> Result<Spec, String> {
    let text = fs::read_to_string(file).map_err(|error| error.to_string())?;
    serde_saphyr::from_str(&text)
        .map_err(|error| error.to_string().lines().next().unwrap_or_default().to_owned())
}

impl Specs {
    pub(super) fn refresh(&mut self, dirs: &[PathBuf]) {
        let is_spec = |path: &PathBuf| {
            path.extension().is_some_and(|it| it == "json" || it == "yaml")
                && !path
                    .file_name()
                    .is_some_and(|it| it.to_string_lossy().starts_with("ration.dev-"))
        };
        let stamp =
            |path: &Path| fs::metadata(path).and_then(|it| Ok((it.modified()?, it.len()))).ok();
        let paths =
            dirs.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let mut files =
            Vec::from_iter(paths.filter(is_spec).map(|path| (path.clone(), stamp(&path))));
        files.sort();
        if files != self.files {
            *self = Self::default();
            for (path, _) in &files {
                match parse(path) {
                    Ok(spec) => self.parsed.push((path.clone(), spec)),
                    Err(why) => {
                        self.faults.push(format!("{} cannot be read: {why}", path.display()))
                    }
                }
            }
            self.files = files;
        }
    }

    fn of_kind<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a (PathBuf, Spec)> {
        self.parsed.iter().filter(move |(_, spec)| spec.kind == kind)
    }

    pub(super) fn has(&self, kind: &str, gpu: &Device) -> bool {
        self.of_kind(kind).any(|(_, spec)| spec.devices.iter().any(|entry| entry.name == gpu.uuid))
    }

    pub(super) fn has_management(&self) -> bool {
        self.of_kind(MANAGEMENT_KIND).next().is_some()
    }

    /// Ration's specification and the directory for it, with those of the `gpus` that it has.
    pub(super) fn own<'a>(&self, gpus: &'a [Device]) -> Option<(&Path, Value, Vec<&'a Device>)> {
        let (path, spec) = self.of_kind(MANAGEMENT_KIND).next()?;
        let all = &spec.devices.iter().find(|entry| entry.name == "all")?.container_edits;
        let node = |name: &str| {
            list(all, "deviceNodes").find(|node| node["path"] == format!("/dev/{name}"))
        };
        let device = |gpu: &'a Device| {
            let node = node(&format!("nvidia{}", gpu.minor?))?;
            Some((json!({"name": gpu.uuid, "containerEdits": {"deviceNodes": [node]}}), gpu))
        };
        let (devices, gpus): (Vec<_>, Vec<_>) = gpus.iter().filter_map(device).unzip();

        let (common, mut edits) = (&spec.container_edits, spec.container_edits.clone());
        let nodes = list(common, "deviceNodes").chain(SHARED_NODES.into_iter().filter_map(node));
        edits.insert("deviceNodes".into(), nodes.cloned().collect());
        // This keeps NVIDIA's runtime from adding GPUs of its own choice.
        let void = json!("NVIDIA_VISIBLE_DEVICES=void");
        edits.insert(
            "env".into(),
            list(common, "env").filter(|it| **it != void).chain([&void]).cloned().collect(),
        );
        let own = json!({"cdiVersion": spec.cdi_version, "kind": OWN_KIND, "devices": devices, "containerEdits": edits});
        (!gpus.is_empty()).then_some((path.parent()?, own, gpus))
    }
}
