//! The long run, for `cargo xtask fleet`. It starts from the last release, which `RELEASED` holds as a
//! checkout with a debug build.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ration_e2e::*;
use serde_json::{Value, json};

use crate::capacity::{reboot, restart_kubelet, service};
use crate::claims::{gpu_job, seen_in, wait_for_slices};
use crate::cluster::*;
use crate::collector::laptop;
use crate::drop_in::{pod_of, steer};
use crate::second_node::SecondNode;

fn released() -> PathBuf {
    std::env::var_os("RELEASED").expect("run `cargo xtask fleet`").into()
}

fn assert_none_failed(cluster: &Cluster) {
    let failed = cluster.kubectl("get pods --field-selector status.phase=Failed --no-headers");
    assert!(failed.is_empty(), "{failed}");
}

fn wait_for_note(cluster: &Cluster, note: &str) {
    wait_for(60.0, note, || {
        String::from_utf8_lossy(&cluster.ration("get nodes").output().unwrap().stdout)
            .contains(note)
    });
}

/// Its limit is open again only if an agent steers it.
fn wait_until_steered(cluster: &Cluster, pods: &[&str]) {
    cluster.kubectl("-n ration rollout status daemonset/ration-agent --timeout 120s");
    for pod in pods {
        let cgroup = cluster.cgroup(pod);
        wait_for(60.0, "steering", || {
            cluster.steered(pod)["state"] == "steered" && cgroup.limit().is_finite()
        });
    }
    assert_none_failed(cluster);
}

fn import(cluster: &Cluster, name: &str, root: &Path) {
    let pack = format!(
        "{} pack {name} {} | ctr images import -",
        in_repository("tests/testbed/cluster.sh").display(),
        root.display()
    );
    cluster.script("exec sh -c").arg(pack).succeeds();
}

/// An image with this program at `/usr/local/bin`, and the libraries of Ration's.
fn import_program(cluster: &Cluster, name: &str, program: &Path) {
    let root = public_dir();
    let unpack = "tar -xOf \"$0\" layer.tar | tar -x && cp \"$1\" usr/local/bin";
    Command::new("sh")
        .args(["-c", unpack])
        .arg(cluster.dir.path().join("image.tar"))
        .arg(program)
        .current_dir(&root)
        .succeeds();
    import(cluster, name, root.path());
}

pub fn an_upgrade_a_rollback_and_a_drain_fail_no_pod(cluster: &Cluster) {
    import_program(cluster, "localhost/ration:released", &released().join("target/debug/ration"));
    cluster.upgrade_to(&released().join("deploy/helm/ration"), "--set image.tag=released");
    cluster.wait_for_allocatable("800", "16");
    let mut holder = cluster.pod(
        "holder",
        shell("until rm /tmp/stop; do sleep 1; done 2>/dev/null", with_slots(50, 1)),
    );
    holder["spec"]["restartPolicy"] = json!("Always");
    cluster.run_steered(&holder);
    let authority = || cluster.get("-n ration configmap ration-ca")["data"].take();
    let before = authority();

    cluster.install("");
    wait_for_note(cluster, "drain the node once");
    cluster.wait_for_allocatable("800", "16");
    cluster.run_steered(&cluster.pod("newcomer", shell(IDLE, tokens(20))));
    cluster.kubectl("exec holder -- touch /tmp/stop");
    wait_for(60.0, "its container restarts", || crate::capacity::restarts(cluster, "holder") == 1);
    restart_kubelet(cluster);
    wait_until_steered(cluster, &["holder", "newcomer"]);
    cluster.helm("rollback ration 1").succeeds();
    wait_until_steered(cluster, &["holder", "newcomer"]);
    cluster.install("");
    wait_until_steered(cluster, &["holder", "newcomer"]);
    assert_eq!(authority(), before);

    cluster.kubectl("delete pods holder newcomer");
    wait_for_note(cluster, "within 5 minutes");
    cluster.wait_for_allocatable("0", "16");
    cluster.apply(&service(cluster, "across", 20)).succeeds();
    wait_for(400.0, "the node has crossed", || {
        sleep(1.0);
        cluster.get("pod across")["status"]["phase"] != "Pending"
    });
    reboot(cluster, &["across"]);

    // The release finds a pod that holds none of its devices.
    cluster.helm("rollback ration 1").succeeds();
    wait_until_steered(cluster, &["across"]);
    cluster.install("");
    wait_until_steered(cluster, &["across"]);
}

pub fn ten_restarts_three_reboots_and_an_uninstall_fail_no_pod(cluster: &Cluster) {
    let node = SecondNode::join(cluster);
    let pods = ["plain", "job"];
    node.start([service(cluster, pods[0], 20), gpu_job(cluster, pods[1])]);
    let uids = || pods.map(|pod| cluster.get(&format!("pod {pod}"))["metadata"]["uid"].take());
    let restart_kubelet = || {
        pods.into_iter().for_each(|pod| node.wait_until_steered(pod));
        assert_eq!(node.run("systemctl restart kubelet"), "");
        node.start([cluster.pod("witness", shell("true", json!({})))]);
        cluster.kubectl("wait --for jsonpath={.status.phase}=Succeeded pod/witness --timeout 400s");
        cluster.kubectl("delete pod witness");
        assert_none_failed(cluster);
    };
    let before = uids();
    (0..10).for_each(|_| restart_kubelet());
    (0..3).for_each(|_| node.reboot(&pods));
    wait_for_slices(cluster, "vm-node", 2);
    assert_eq!(seen_in(cluster, "job"), [1, 3000]);

    let ranked = laptop(cluster, "admin", "place --tokens 690").succeeds();
    assert!(
        ranked.lines().nth(1).is_some_and(|best| best.contains("test-node"))
            && ranked.contains("only 650 tokens"),
        "{ranked}"
    );

    cluster.helm("uninstall ration --wait --timeout 10m").succeeds();
    assert!(cluster.get("node vm-node")["status"]["capacity"]["ration.dev/token"].is_null());
    assert!(!node.run("cat /sys/fs/cgroup/kubepods.slice/*/*/cpu.max").contains("15000"));
    assert_eq!(node.run("systemctl restart kubelet"), "");
    node.start([cluster.pod("witness", shell("true", json!({})))]);
    cluster.kubectl("wait --for jsonpath={.status.phase}=Succeeded pod/witness --timeout 400s");
    assert_none_failed(cluster);
    assert_eq!(uids(), before);
}

pub fn a_node_that_registers_again_sells_tokens(cluster: &Cluster) {
    cluster.install("");
    cluster.kubectl("delete node test-node");
    cluster.script("restart kubelet").succeeds();
    wait_for(60.0, "a new Node", || !cluster.items("nodes").is_empty());
    cluster.wait_for_allocatable("800", "16");
}

pub fn the_doctor_names_a_missing_gate(cluster: &Cluster) {
    cluster.install("--set dra.enabled=true");
    wait_for_note(cluster, "each claim takes a whole GPU");
    let doctor = laptop(cluster, "admin", "doctor --cluster").output().unwrap();
    let said = String::from_utf8_lossy(&doctor.stdout);
    assert!(
        !doctor.status.success() && said.contains("needs the feature gate DRAConsumableCapacity"),
        "{said}"
    );
}

/// A benchmark: 150 requests of 5 ms in one second of every seven, under a limit of 250m.
pub fn measure_a_stock_deployment(cluster: &Cluster) {
    cluster.install("");
    import_program(cluster, "localhost/workload:test", &built("workload"));
    let run = |name: &str| {
        let command = ["workload", "bursts", "7", "150", "0.005", "1000"];
        let container = json!({"name": "main", "image": "localhost/workload:test", "command": command, "resources": {"limits": {"cpu": "250m"}}});
        cluster.apply(&cluster.deployment(name, 1, container)).succeeds();
        let pod = pod_of(cluster, name).0;
        let [percent] = Group::measure([&cluster.cgroup(&pod)], 42.0);
        let mut times = Vec::from_iter(
            cluster.kubectl(&format!("logs {pod}")).lines().map(|it| it.parse::<f64>().unwrap()),
        );
        cluster.kubectl(&format!("delete deployment {name}"));
        times.sort_by(f64::total_cmp);
        let p99 = times[times.len() * 99 / 100];
        println!(
            "  {name}: p99 {:.1} ms over {} requests, on {percent:.1}% of a core",
            1000.0 * p99,
            times.len()
        );
        p99
    };
    let limited = run("limited");
    steer(cluster);
    println!("  steering makes it {:.0} times lower", limited / run("steered"));
}

/// A benchmark: the time from a pod's first instruction to its first limit, by the kernel's uptime.
pub fn measure_the_first_limit(cluster: &Cluster) {
    cluster.install("");
    let uptime = |text: &str| text.split(' ').next().unwrap().parse::<f64>().unwrap();
    let delay = |number: u32| {
        let name = format!("new-{number}");
        let mut pod = cluster
            .pod(&name, shell("read -r now </proc/uptime; echo $now; exec sleep 60", tokens(20)));
        pod["spec"]["schedulingGates"] = json!([{"name": "example.com/wait"}]);
        cluster.apply(&pod).succeeds();
        let cgroup = Group::existing(cluster.cgroup_dirs(&name));
        let limited = std::thread::scope(|scope| {
            scope.spawn(|| {
                cluster.patch(
                    &format!("pod {name}"),
                    json!({"spec": {"schedulingGates": Value::Null}}),
                )
            });
            let quota = || fs::read_to_string(cgroup.dir().join("cpu.cfs_quota_us"));
            wait_for(30.0, "a quota", || quota().is_ok_and(|it| it.trim() != "-1"));
            uptime(&fs::read_to_string("/proc/uptime").unwrap())
        });
        wait_for(30.0, "its first line", || {
            cluster
                .script(&format!("exec kubectl logs {name}"))
                .output()
                .unwrap()
                .stdout
                .ends_with(b"\n")
        });
        1000.0 * (limited - uptime(&cluster.kubectl(&format!("logs {name}"))))
    };
    let mut delays = Vec::from_iter((0..20).map(delay));
    delays.sort_by(f64::total_cmp);
    println!(
        "  first limit after first instruction: median {:.0} ms, from {:.0} to {:.0}",
        delays[10], delays[0], delays[19]
    );
}
