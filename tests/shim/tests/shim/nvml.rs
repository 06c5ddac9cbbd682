//! The test driver's NVML and its choice of devices.

use std::fs;

use fake_cuda::{CONTEXT_MEMORY, GPU_MEMORY, RESERVED_MEMORY, gpu_uuid};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use ration_shim_tests::{Node, eventually, json, ms};

use crate::near;

#[test]
fn devices_are_chosen_as_the_container_runtime_and_cuda_would() {
    let node = Node::start();
    fs::write(node.path("gpus/gpus"), "4").unwrap();
    let visible = |runtime: &str, cuda: &str| -> Vec<String> {
        let result = json(
            node.load("a", "info")
                .env("NVIDIA_VISIBLE_DEVICES", runtime)
                .env("CUDA_VISIBLE_DEVICES", cuda),
        );
        result["devices"]
            .as_array()
            .unwrap()
            .iter()
            .map(|device| device["uuid"].as_str().unwrap().into())
            .collect()
    };
    assert_eq!(visible("all", "3,0,9,1"), [3, 0].map(gpu_uuid));
    assert_eq!(visible(&format!("{},{}", gpu_uuid(1), gpu_uuid(3)), "1,0"), [3, 1].map(gpu_uuid));
    assert!(
        visible("none", "0").is_empty()
            && visible("void", "0").is_empty()
            && visible("all", "").is_empty()
    );
}

/// NVML takes its directory from the environment, so the test runs itself again to set that.
#[test]
fn nvml_reports_the_true_record() {
    if let Ok(pid) = std::env::var("BUSY_PID") {
        return inspect(pid.parse().unwrap());
    }
    let node = Node::start();
    fs::remove_file(node.path("gpus/junk")).unwrap();
    let _pod = node.pod("a", 0.4);
    let client = node.saturate("a", "--alloc-mib 3");
    std::thread::sleep(ms(1500));
    let mut again = node.command(
        "a",
        std::env::current_exe().unwrap(),
        "--exact nvml::nvml_reports_the_true_record",
    );
    let ran = again.env("BUSY_PID", client.pid().to_string()).output().unwrap();
    let said = String::from_utf8_lossy(&ran.stdout);
    assert!(ran.status.success() && said.contains("1 passed"), "{said}");
}

fn inspect(pid: u32) {
    let switch =
        |name: &str| std::path::Path::new(&std::env::var("FAKE_CUDA_DIR").unwrap()).join(name);
    let nvml = Nvml::init().unwrap();
    let (busy, idle) =
        (nvml.device_by_index(0).unwrap(), nvml.device_by_uuid(gpu_uuid(1)).unwrap());
    assert_eq!(
        (nvml.device_count().unwrap(), busy.uuid().unwrap(), idle.index().unwrap()),
        (2, gpu_uuid(0), 1)
    );
    assert!(busy.name().unwrap().contains("simulated"));
    let memory = busy.memory_info().unwrap();
    assert_eq!(
        (memory.total, memory.reserved, memory.used),
        (GPU_MEMORY, RESERVED_MEMORY, CONTEXT_MEMORY + (3 << 20))
    );
    assert_eq!(
        busy.running_compute_processes()
            .unwrap()
            .iter()
            .map(|process| process.pid)
            .collect::<Vec<_>>(),
        [pid]
    );
    assert!(matches!(idle.process_utilization_stats(None), Err(NvmlError::NotFound)));
    let latest = busy.process_utilization_stats(None).unwrap()[0].timestamp;
    let samples = busy.process_utilization_stats(latest - 1_000_000).unwrap();
    assert_eq!(samples[0].pid, pid);
    near("the process's utilisation", samples[0].sm_util.into(), 40.0, 4.0);
    near("the device's", busy.utilization_rates().unwrap().gpu.into(), 40.0, 15.0);

    fs::write(switch("mig"), "").unwrap();
    assert_eq!(busy.mig_mode().unwrap().current, 1);
    assert!(matches!(busy.process_utilization_stats(None), Err(NvmlError::NotSupported)));
    fs::write(switch("lost"), "1").unwrap();
    assert!(busy.uuid().is_ok() && matches!(idle.uuid(), Err(NvmlError::GpuLost)));
    fs::write(switch("hang"), "").unwrap();
    std::thread::scope(|scope| {
        let call = scope.spawn(|| nvml.device_count());
        std::thread::sleep(ms(100));
        assert!(!call.is_finished());
        fs::remove_file(switch("hang")).unwrap();
        eventually("the call returns", || call.is_finished());
    });
}
