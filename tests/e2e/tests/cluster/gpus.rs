//! Pods with GPU slots, on the test driver.

use std::fs;
use std::process::Command;

use ration_e2e::*;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::collector::laptop;

/// What processes can have of a GPU.
const CARD: u64 = fake_cuda::GPU_MEMORY - fake_cuda::RESERVED_MEMORY;

/// With the usual bank, a short job's share would depend on how long kubelet took to start it.
fn small_bank() -> Value {
    json!({"ration.dev/bank": "1s"})
}

pub fn a_pods_budget_moves_between_cpu_and_gpu(cluster: &Cluster) {
    let mut load =
        cluster.load("phases --rounds 1 --cpu-ms 4000 --gpu-ms 60000", with_slots(60, 2));
    load["resources"]["requests"] = json!({"cpu": "500m"});
    cluster.run(&cluster.pod("job", load));
    let limits = || {
        (
            cluster.number("job", "/cpu/limit_percent"),
            cluster.number("job", "/gpus/0/limit_percent"),
        )
    };
    wait_for(10.0, "the tokens go to CPU", || matches!(limits(), (45.0.., ..5.0)));
    wait_for(20.0, "the tokens go to the GPU", || matches!(limits(), (_, 15.0..)));
    sleep(1.0);
    assert_within(cluster.driver.true_share(4.0), 15.0..=21.5);
    assert_eq!(cluster.steered("job")["problems"], json!([]));
}

pub fn slots_decide_which_gpus_a_pod_sees_and_its_memory(cluster: &Cluster) {
    for (name, container) in [
        ("quarter", cluster.load("info --alloc-mib 3800", with_slots(50, 2))),
        ("two", cluster.load("queue --seconds 5 --devices 0,1", with_slots(150, 12))),
        ("musl", musl_container(cluster)),
    ] {
        let mut pod = cluster.pod(name, container);
        pod["metadata"]["annotations"] = small_bank();
        cluster.run(&pod);
    }
    let quarter = cluster.report("quarter");
    assert_eq!(
        [
            &quarter["device_count"],
            &quarter["devices"][0]["memory_total"],
            &quarter["devices"][0]["alloc_status"]
        ],
        [1, CARD / 4, 2]
    );
    cluster.wait_for_phase("musl", &["Succeeded"]);

    let two = cluster.report("two");
    let each = |field: &str| [0, 1].map(|device| two["devices"][device][field].as_f64().unwrap());
    assert_within(each("memory_total").iter().sum::<f64>() / CARD as f64, 1.5..=1.5);
    each("gpu_share").into_iter().for_each(|share| assert_within(share, 0.15..=0.45));
}

fn musl_container(cluster: &Cluster) -> Value {
    let root = public_dir();
    let build = "echo 'int main(void) { return 0; }' | musl-gcc -x c - && mkdir lib && cp -L /lib/ld-musl-* lib";
    Command::new("sh").args(["-c", build]).current_dir(&root).succeeds();
    let image = cluster.dir.path().join("musl.tar");
    let mut pack =
        cluster.script(&format!("pack localhost/musl:test {} /a.out", root.path().display()));
    pack.stdout(fs::File::create(&image).unwrap()).succeeds();
    cluster.script("import").arg(image).succeeds();
    json!({"name": "main", "image": "localhost/musl:test", "resources": {"limits": with_slots(10, 1)}})
}

pub fn init_containers_sidecars_and_jobs_share_one_budget(cluster: &Cluster) {
    let named = |name: &str, mut container: Value| {
        container["name"] = json!(name);
        container
    };
    let mut sidecar = named("sidecar", shell(IDLE, tokens(10)));
    sidecar["restartPolicy"] = json!("Always");
    let mut pod = cluster.pod("", named("a", cluster.load("queue --seconds 6", with_slots(40, 1))));
    pod["spec"]["initContainers"] =
        json!([sidecar, named("init", cluster.load("queue --seconds 3", with_slots(20, 4)))]);
    pod["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(named("b", cluster.load("queue --seconds 6", with_slots(40, 1))));
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {"template": {"metadata": {"annotations": small_bank()}, "spec": pod["spec"]}}});
    cluster.apply(&job).succeeds();

    assert_within(cluster.report("job/job -c init")["gpu_share"].as_f64().unwrap(), 0.2..=0.8);
    let name = cluster.get("pods")["items"][0]["metadata"]["name"].as_str().unwrap().to_owned();
    assert_eq!(cluster.steered(&name)["reservation"], 90.0);
    let [a, b] = ["a", "b"].map(|container| cluster.report(&format!("{name} -c {container}")));
    assert_eq!(a["devices"][0]["uuid"], b["devices"][0]["uuid"]);
    assert_within(a["gpu_share"].as_f64().unwrap() + b["gpu_share"].as_f64().unwrap(), 0.2..=0.5);
    wait_for(30.0, "the finished pod is let go", || cluster.steered(&name).is_null());
}

pub fn a_pod_that_no_gpu_can_hold_is_not_scheduled_until_one_can(cluster: &Cluster) {
    cluster.run(&cluster.pod("left", shell(IDLE, with_slots(10, 5))));
    cluster.run(&cluster.pod("right", shell(IDLE, json!({"ration.dev/gpu-slot": 5}))));
    cluster.wait_for_event("right", "NoTokens", "ration.dev/token");
    wait_for(30.0, "kubelet has taken them off sale too", || {
        let file = cluster
            .script("exec cat /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
            .succeeds();
        serde_json::from_str::<Value>(&file).unwrap()["Data"]["RegisteredDevices"]["ration.dev/gpu-slot"].as_array().unwrap().len() == 13
    });
    cluster.wait_for_allocatable("800", "13");
    cluster.apply(&cluster.deployment("wide", 1, shell(IDLE, with_slots(10, 4)))).succeeds();
    let verdict = || {
        cluster.get("pods -l app=wide")["items"][0]["status"]["conditions"][0]["message"]
            .to_string()
    };
    wait_for(30.0, "the scheduler's verdict", || {
        verdict().contains("Insufficient ration.dev/gpu-slot")
    });
    assert_eq!(cluster.phases("wide"), ["Pending"]);
    cluster.kubectl("delete pod left");
    wait_for(60.0, "it starts", || cluster.phases("wide") == ["Running"]);
}

pub fn an_init_container_goes_where_the_rest_of_its_pod_fits(cluster: &Cluster) {
    cluster.wait_for_allocatable("800", "16");
    cluster.run(&cluster.pod("small", shell(IDLE, with_slots(10, 2))));
    let (mut pod, mut init) = (
        cluster.pod("whole", cluster.load("info", with_slots(10, 8))),
        shell("true", with_slots(10, 2)),
    );
    init["name"] = json!("init");
    pod["spec"]["initContainers"] = json!([init]);
    cluster.run(&pod);
    let report = cluster.report("whole");
    assert!(
        report["device_count"] == 1 && report["devices"][0]["memory_total"].as_u64() >= Some(CARD),
        "{report}"
    );
}

/// The pods name their node, as if the scheduler had bound them all before the first was admitted.
pub fn a_pod_that_arrives_with_scattered_slots_waits_and_gets_one_gpu(cluster: &Cluster) {
    cluster.wait_for_allocatable("800", "16");
    let pod = |name, container| {
        let mut pod = cluster.pod(name, container);
        pod["spec"]["nodeName"] = json!("test-node");
        pod
    };
    let [left, right] = ["left", "right"].map(|name| pod(name, shell(IDLE, with_slots(10, 5))));
    let items = [left, right, pod("wide", cluster.load("info", with_slots(10, 5)))];
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items})).succeeds();
    cluster.wait_for_event("wide", "WaitingForGpu", "starts when there is room");
    cluster.wait_for_event("wide", "Failed", "waiting-for-gpu-room");
    assert_eq!(cluster.get("pod wide")["status"]["phase"], "Pending");
    cluster.kubectl("delete pods left right");
    let report = cluster.report("wide");
    assert_eq!([&report["device_count"], &report["devices"][0]["memory_total"]], [1, CARD / 8 * 5]);
}

pub fn no_gpu_is_sold_twice_or_when_it_is_broken(cluster: &Cluster) {
    for (switch, tokens, slots) in [("lost", "500", "8"), ("mig", "200", "0")] {
        fs::write(cluster.driver.dir().join(switch), "1").unwrap();
        cluster.wait_for_allocatable(tokens, slots);
        fs::remove_file(cluster.driver.dir().join(switch)).unwrap();
    }
    cluster.wait_for_allocatable("800", "16");
    for (switch, text, tokens, slots) in [("xid", "1 48", "500", "8"), ("unloaded", "", "200", "0")]
    {
        fs::write(cluster.driver.dir().join(switch), text).unwrap();
        cluster.wait_for_allocatable(tokens, slots);
    }
    fs::remove_file(cluster.driver.dir().join("unloaded")).unwrap();
    cluster.wait_for_allocatable("800", "16");
    for (nvidia, tokens, slots) in [("2", "200", "0"), ("0", "800", "16")] {
        cluster.patch(
            "node test-node --subresource status",
            json!({"status": {"capacity": {"nvidia.com/gpu": nvidia}}}),
        );
        cluster.wait_for_allocatable(tokens, slots);
    }
    let pool = json!({"name": "p", "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": "gpu.nvidia.com", "nodeName": "test-node", "pool": pool, "devices": [{"name": "gpu-0"}]});
    cluster.apply(&json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "theirs"}, "spec": spec})).succeeds();
    cluster.wait_for_allocatable("200", "0");
    assert!(
        laptop(cluster, "admin", "doctor --cluster")
            .succeeds()
            .contains("test-node: NVIDIA's DRA driver sells")
    );
    cluster.kubectl("delete resourceslice theirs");
    cluster.wait_for_allocatable("800", "16");
}
