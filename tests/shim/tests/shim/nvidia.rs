//! NVIDIA's own libraries, from `tests/testbed/install-nvidia.sh`.

use std::path::{Path, PathBuf};
use std::process::Command;

use ration_shim_tests::{Node, json, reading, skip};

use crate::near;

/// One of the directories that the script fills. Says that the test is skipped if it is missing.
pub fn installed(name: &str) -> Option<PathBuf> {
    let home = || PathBuf::from(std::env::var_os("HOME").unwrap_or_default()).join(".cache");
    let dir = std::env::var_os("XDG_CACHE_HOME")
        .map_or_else(home, PathBuf::from)
        .join("ration/nvidia")
        .join(name);
    if !dir.join("installed").exists() {
        skip(&format!("{name} from tests/testbed/install-nvidia.sh"));
        return None;
    }
    Some(dir)
}

fn python(node: &Node, environment: &Path, script: &str) -> Command {
    let mut command = node.command("a", environment.join("bin/python"), "-B");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("python").join(script));
    command
}

fn launches_through_the_shim(client: &str, per_thread: &str) {
    let Some(environment) = installed("python") else { return };
    let node = Node::start();
    let pod = node.pod("a", 0.3);
    let mut command = python(&node, &environment, "launch.py");
    let result =
        json(command.arg(client).env("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", per_thread));
    assert_eq!(result["seen"], result["launches"]);
    near("share", result["share"].as_f64().unwrap(), 0.3, 0.03);
    near(
        "metered over true",
        reading(&pod, 0).used.div_duration_f64(node.record.gpu_time(0)),
        1.0,
        0.03,
    );
}

#[test]
fn cuda_bindings_launches_through_the_shim() {
    launches_through_the_shim("bindings", "0");
    launches_through_the_shim("bindings", "1");
}

#[test]
fn numba_launches_through_the_shim() {
    launches_through_the_shim("numba", "0");
}

#[test]
fn libcudart_receives_the_wrappers() {
    let Some(environment) = installed("python") else { return };
    for (name, library) in [
        ("cudart-11", "nvidia/cuda_runtime/lib/libcudart.so.11.0"),
        ("cudart-12", "nvidia/cuda_runtime/lib/libcudart.so.12"),
        ("cudart-13", "nvidia/cu13/lib/libcudart.so.13"),
    ] {
        let Some(dir) = installed(name) else { return };
        let node = Node::start();
        let held = json(python(&node, &environment, "cudart.py").arg(dir.join(library)));
        assert_eq!(held["bypassed"], serde_json::json!([]), "{name}");
        for wanted in [
            "cuLaunchKernel",
            "cuLaunchKernel_ptsz",
            "cuLaunchKernelEx",
            "cuGraphLaunch",
            "cuMemAlloc_v2",
        ] {
            assert!(
                held["wrapped"].as_array().unwrap().contains(&wanted.into()),
                "{name} lacks {wanted}: {held}"
            );
        }
    }
}

#[test]
fn the_real_drivers_launches_and_allocations_are_hooked_or_excused() {
    let Some((environment, driver)) = installed("python").zip(installed("driver")) else { return };
    let node = Node::start();
    let found = json(
        python(&node, &environment, "exports.py")
            .env("LD_LIBRARY_PATH", driver.join("cuda-compat")),
    );
    println!("{found}");
    for fault in
        ["unexplained", "needless_excuses", "not_in_driver", "aliased", "lookups_unwrapped"]
    {
        assert_eq!(found[fault], serde_json::json!([]), "{fault}");
    }
    assert!(found["lookups_wrapped"].as_u64().unwrap() > 500);
}

#[test]
fn the_probes_kernels_assemble_for_old_and_new_gpus() {
    let Some(dir) = installed("ptxas") else { return };
    let kernels =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates/gpu-probe/src/kernels.ptx");
    for target in ["sm_50", "sm_70", "sm_80", "sm_90", "sm_120"] {
        let mut assembler = Command::new(dir.join("nvidia/cuda_nvcc/bin/ptxas"));
        let ran = assembler
            .args(["-v", "-arch", target, "-o", "/dev/null"])
            .arg(&kernels)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        assert!(
            ran.status.success() && said.contains("'spin'") && said.contains("'await_flag'"),
            "{said}"
        );
    }
}
