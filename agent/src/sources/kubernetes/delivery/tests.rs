use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const MANAGEMENT: &str = "---
cdiVersion: 0.5.0
containerEdits:
  hooks:
  - {hookName: createContainer, path: /toolkit/nvidia-cdi-hook, args: [nvidia-cdi-hook, chmod, --mode, \"755\"]}
  mounts:
  - {containerPath: /usr/lib/libcuda.so.580.1, hostPath: /driver/libcuda.so.580.1, options: [ro, bind]}
devices:
- name: all
  containerEdits:
    deviceNodes:
    - {path: /dev/nvidia1, hostPath: /driver/dev/nvidia1}
    - {path: /dev/nvidia10, hostPath: /driver/dev/nvidia10}
    - {path: /dev/nvidia-caps/nvidia-cap1}
    - {path: /dev/nvidia-uvm}
    - {path: /dev/nvidiactl}
kind: management.nvidia.com/gpu
";

struct Node {
    dir: TempDir,
    specs: Specs,
}

impl Node {
    fn with(files: &[(&str, &str)]) -> Self {
        let node = Self { dir: TempDir::new().unwrap(), specs: Specs::default() };
        files.iter().for_each(|(name, text)| fs::write(node.path(name), text).unwrap());
        node
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    /// The answer for a container with these of the GPUs `GPU-a` and `GPU-b`, whose minor numbers are 10 and 1.
    fn answer(
        &mut self,
        gpu_injection: Injection,
        uuids: &[&str],
    ) -> Result<ContainerAllocateResponse> {
        let (cdi_dirs, device_dir) =
            (vec![self.dir.path().into(), "/nonexistent".into()], self.dir.path().into());
        let settings =
            KubernetesConfig { gpu_injection, cdi_dirs, device_dir, ..KubernetesConfig::default() };
        let gpus = [("GPU-a", 10), ("GPU-b", 1)].map(|(uuid, minor)| Device {
            uuid: uuid.into(),
            index: 0,
            minor: Some(minor),
            name: String::new(),
            memory_bytes: 0,
            reserved_bytes: 0,
            mig: false,
            healthy: true,
        });
        let mut response = ContainerAllocateResponse::default();
        deliver(&settings, &find_routes(&settings, &mut self.specs, &gpus), uuids, &mut response)
            .map(|()| response)
    }
}

fn named(variable: Option<&str>, cdi: &[&str]) -> ContainerAllocateResponse {
    ContainerAllocateResponse {
        envs: variable.map(|value| (VISIBLE_DEVICES.into(), value.into())).into_iter().collect(),
        cdi_devices: cdi.iter().map(|name| CdiDevice { name: (*name).into() }).collect(),
        ..Default::default()
    }
}

#[test]
fn the_operators_own_specification_is_cut_into_a_device_for_each_gpu() {
    for text in
        [MANAGEMENT.to_owned(), MANAGEMENT.replace('\n', "\r\n"), format!("\u{feff}{MANAGEMENT}")]
    {
        let mut node = Node::with(&[("management.yaml", &text)]);
        assert_eq!(
            node.answer(Injection::Auto, &["GPU-b"]).unwrap(),
            named(Some("GPU-b"), &["ration.dev/gpu=GPU-b"])
        );
        let own: Value = serde_json::from_slice(&fs::read(node.path(OWN_FILE)).unwrap()).unwrap();
        let device = |name, file: &str| {
            let node = json!({"path": file, "hostPath": format!("/driver{file}")});
            json!({"name": name, "containerEdits": {"deviceNodes": [node]}})
        };
        assert_eq!(
            own["devices"],
            json!([device("GPU-a", "/dev/nvidia10"), device("GPU-b", "/dev/nvidia1")])
        );
        let edits = &own["containerEdits"];
        assert_eq!(
            edits["deviceNodes"],
            json!([{"path": "/dev/nvidiactl"}, {"path": "/dev/nvidia-uvm"}])
        );
        assert_eq!(edits["env"], json!(["NVIDIA_VISIBLE_DEVICES=void"]));
        assert_eq!(
            [&own["cdiVersion"], &edits["hooks"][0]["args"][3], &edits["mounts"][0]["options"][1]],
            ["0.5.0", "755", "bind"]
        );

        fs::write(node.path("management.yaml"), text.replace("580.1", "590.22")).unwrap();
        node.answer(Injection::Cdi, &["GPU-a"]).unwrap();
        assert!(fs::read_to_string(node.path(OWN_FILE)).unwrap().contains("590.22"));
    }
}

#[test]
fn a_gpu_that_no_specification_has_is_refused_with_the_cause_unless_the_variable_may_do() {
    let spec =
        json!({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [{"name": "GPU-a"}]});
    let mut node = Node::with(&[
        ("nvidia.json", &spec.to_string()),
        ("cut.yaml", "kind: ["),
        ("notes.txt", "["),
    ]);
    assert_eq!(
        node.answer(Injection::Cdi, &["GPU-a"]).unwrap(),
        named(Some("void"), &["nvidia.com/gpu=GPU-a"])
    );
    assert_eq!(
        node.answer(Injection::Env, &["GPU-a", "GPU-b"]).unwrap(),
        named(Some("GPU-a,GPU-b"), &[])
    );
    assert_eq!(node.answer(Injection::Auto, &["GPU-b"]).unwrap(), named(Some("GPU-b"), &[]));
    let why = node.answer(Injection::Cdi, &["GPU-a", "GPU-b"]).unwrap_err().to_string();
    assert!(
        why.contains("has nvidia.com/gpu=GPU-b, and") && why.contains("cut.yaml cannot be read"),
        "{why}"
    );
    assert!(!why.contains("notes.txt") && !Path::new(&node.path(OWN_FILE)).exists());
}

#[test]
fn with_no_nvidia_runtime_a_container_gets_device_nodes_and_the_drivers_directory() {
    let mut node = Node::with(
        &["nvidia1", "nvidia10", "nvidia2", "nvidiactl", "nvidia-modeset"].map(|it| (it, "")),
    );
    let why = node.answer(Injection::Devices, &["GPU-a"]).unwrap_err().to_string();
    assert_eq!(
        why,
        format!("containers cannot be given GPU-a: there is no {}", node.path("nvidia-uvm"))
    );

    fs::write(node.path("nvidia-uvm"), "").unwrap();
    let device = |name| DeviceSpec {
        container_path: format!("/dev/{name}"),
        host_path: node.path(name),
        permissions: "rw".into(),
    };
    let driver = Mount {
        container_path: "/usr/local/nvidia".into(),
        host_path: "/home/kubernetes/bin/nvidia".into(),
        read_only: true,
    };
    let devices =
        ["nvidia10", "nvidiactl", "nvidia-uvm", "nvidia-modeset", "nvidia1"].map(device).into();
    let whole = ContainerAllocateResponse { devices, mounts: vec![driver], ..Default::default() };
    assert_eq!(node.answer(Injection::Devices, &["GPU-a", "GPU-b"]).unwrap(), whole);
}
