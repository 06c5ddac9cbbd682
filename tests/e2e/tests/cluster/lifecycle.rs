//! Installing, restarting each part, upgrading and uninstalling.

use std::fs;

use ration_e2e::*;
use serde_json::json;

use crate::capacity::restart_kubelet;
use crate::cluster::*;

pub fn the_node_sells_its_cpu_and_gpus_from_an_unprivileged_agent(cluster: &Cluster) {
    cluster.wait_for_allocatable("800", "16");
    let status =
        cluster.script(&format!("exec cat /proc/{}/status", agent_pid(cluster))).succeeds();
    assert!(
        status.contains("CapEff:\t0000000000000000") && status.contains("Seccomp:\t2"),
        "{status}"
    );
    for forbidden in ["patch pods", "get secrets", "patch nodes"] {
        let mut ask = cluster.script(&format!(
            "exec kubectl auth can-i {forbidden} -A --as system:serviceaccount:ration:ration-agent"
        ));
        assert_eq!(ask.output().unwrap().stdout, b"no\n");
    }
    let mut misspelt = cluster.helm("template --set node.overcomit=2");
    let refusal = misspelt.arg(in_repository("deploy/helm/ration")).output().unwrap();
    assert!(
        !refusal.status.success() && String::from_utf8_lossy(&refusal.stderr).contains("overcomit")
    );
}

/// In the cluster's own pid namespace.
pub fn agent_pid(cluster: &Cluster) -> String {
    cluster
        .script("exec pgrep -f")
        .arg("^ration agent --config /etc/ration")
        .succeeds()
        .trim()
        .to_owned()
}

pub fn is_ready(cluster: &Cluster) -> bool {
    cluster.ration("__ready").output().unwrap().status.success()
}

pub fn a_reservation_is_taken_off_the_node_and_survives_restarts(cluster: &Cluster) {
    let mut pod =
        cluster.pod("kept", shell("until [ -e /tmp/stop ]; do sleep 1; done", with_slots(50, 1)));
    pod["metadata"]["annotations"] = json!({"ration.dev/policy": "static"});
    pod["spec"]["restartPolicy"] = json!("Always");
    cluster.run_steered(&pod);
    let cgroup = cluster.cgroup("kept");
    cluster.ration("reserve kept 801").is_refused("do not fit");
    cluster.ration("reserve default/kept 120").succeeds();
    cluster.wait_for_allocatable("730", "16");
    let container = || cluster.get("pod kept")["status"]["containerStatuses"][0].clone();
    let undisturbed = |restarts: u32| {
        wait_for(60.0, "the agent is ready", || is_ready(cluster));
        cluster.wait_for_allocatable("730", "16");
        assert_eq!(cluster.steered("kept")["reservation"], 120.0);
        wait_for(5.0, "the reserved quota", || cgroup.bandwidth()[0] == 120_000);
        assert_eq!(
            (&container()["restartCount"], &container()["ready"]),
            (&json!(restarts), &json!(true))
        );
    };

    cluster.script("signal kubelet KILL").succeeds();
    wait_for(10.0, "unready meanwhile", || !is_ready(cluster));
    undisturbed(0);
    cluster.run(&cluster.pod("newcomer", shell(IDLE, tokens(5))));

    cluster.script("signal kube-apiserver KILL").succeeds();
    wait_for(90.0, "the API server", || {
        cluster.script("exec kubectl get pod kept").output().unwrap().status.success()
    });
    undisturbed(0);

    cluster.kubectl("-n ration delete pods -l app.kubernetes.io/component=agent");
    undisturbed(0);

    cluster.kubectl("exec kept -- touch /tmp/stop");
    wait_for(60.0, "a new container", || {
        container()["restartCount"] == 1 && container()["ready"] == true
    });
    undisturbed(1);

    cluster.kubectl("delete pod kept");
    cluster.wait_for_allocatable("800", "16");
    cluster.run_steered(&pod);
    assert_eq!(cluster.steered("kept")["reservation"], 50.0);
}

pub fn steering_and_registration_go_on_without_the_api_server(cluster: &Cluster) {
    let mut load = cluster.load("queue --seconds 600", with_slots(60, 1));
    load["resources"]["requests"] = json!({"cpu": "100m"});
    cluster.run_steered(&cluster.pod("job", load));
    cluster.script("signal kube-apiserver STOP").succeeds();
    let outcome = std::panic::catch_unwind(|| {
        cluster.script(&format!("exec kill -KILL {}", agent_pid(cluster))).succeeds();
        wait_for(90.0, "a new agent has registered", || is_ready(cluster));
        cluster.ration("reserve job 150").succeeds();
        wait_for(10.0, "the shim is back", || {
            cluster.number("job", "/gpus/0/usage_percent") > 35.0
        });
        sleep(2.0);
        assert_within(cluster.driver.true_share(3.0), 40.0..=55.0);
    });
    cluster.script("signal kube-apiserver CONT").succeeds();
    outcome.unwrap();
    cluster.wait_for_allocatable("710", "16");
}

pub fn the_guard_rests_pods_while_the_agent_is_frozen_or_dead(cluster: &Cluster) {
    cluster.run(&cluster.pod("idle", shell(IDLE, tokens(45))));
    let (cgroup, pid) = (cluster.cgroup("idle"), agent_pid(cluster));
    let signal = |signal: &str| cluster.script(&format!("exec kill -{signal} {pid}")).succeeds();
    for fault in ["STOP", "KILL"] {
        signal("CONT");
        wait_for(10.0, "steering", || cgroup.has_saved(45.0));
        signal(fault);
        // Kubelet may have a new agent running before the guard steps in.
        let replaced = || fault == "KILL" && !agent_is_away(cluster);
        wait_for(2.0, "the resting limit", || cgroup.bandwidth()[0] == 45_000 || replaced());
    }
    // A new pod spares the wait for the container's back-off.
    cluster.kubectl("-n ration delete pods -l app.kubernetes.io/component=agent");
    wait_for(60.0, "a new agent", || is_ready(cluster) && cgroup.has_saved(45.0));
    cluster.wait_for_allocatable("800", "16");
}

pub fn too_many_tokens_for_devices_are_refused_at_start(cluster: &Cluster) {
    let dir = public_dir();
    let at = dir.path().display();
    let config = format!(
        "node = {{cores = 64, overcommit = 40}}\nkubernetes = {{enabled = true, kuscale_manifests = true, kubelet_dir = '{at}'}}"
    );
    fs::write(dir.path().join("config"), config).unwrap();
    let agent = format!(
        "{} agent --config {at}/config --socket {at}/socket --state-dir {at}",
        built("ration").display()
    );
    let output = cluster
        .script(&format!("exec env RATION_NODE_NAME=test-node timeout 30 {agent}"))
        .output()
        .unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1)
            && log.contains("256000 tokens")
            && log.contains("lower node.overcommit"),
        "{log}"
    );
}

pub fn an_agent_comes_back_on_a_read_only_disk(cluster: &Cluster) {
    let dir = public_dir();
    let at = dir.path().display();
    let config = format!("kubernetes = {{enabled = true, kubelet_dir = '{at}'}}");
    fs::write(dir.path().join("config"), config).unwrap();
    let agent = format!(
        "RATION_NODE_NAME=other {} agent --config {at}/config --socket {at}/socket --state-dir {at}/state",
        built("ration").display()
    );
    // Each agent must still answer once it has got this far.
    let ask = format!("{} get nodes --server {at}/socket", built("ration").display());
    let run_until = |test: String| {
        let wait = format!("timeout 30 sh -c 'until {test}; do sleep 0.1; done' && {ask}");
        format!(
            "{agent} 2>{at}/log & {wait}; answered=$?; kill $!; wait; [ $answered = 0 ] || exit 1"
        )
    };
    let script = format!(
        "mkdir {at}/state; mount -t tmpfs tmpfs {at}/state; {}; mount -o remount,ro {at}/state; rm {at}/log; {}",
        run_until(format!("[ -e {at}/state/shim/entry/ld.so.preload ]")),
        run_until(format!("grep -qs \"already there\" {at}/log"))
    );
    let output = cluster.script("exec unshare --mount sh -c").arg(script).output().unwrap();
    let log = fs::read_to_string(dir.path().join("log")).unwrap();
    assert!(output.status.success() && log.contains("already there"), "{output:?} {log}");
}

pub fn an_upgrade_rests_pods_and_an_uninstall_frees_them(cluster: &Cluster) {
    cluster
        .run_steered(&cluster.pod("gpu", cluster.load("queue --seconds 600", with_slots(60, 1))));
    cluster.run(&cluster.pod("idle", shell(IDLE, tokens(45))));
    cluster.run(&cluster.pod("unclaimed", shell(IDLE, json!({"ration.dev/gpu-slot": 1}))));
    let is_held = || {
        let mut look =
            cluster.script("exec kubectl exec unclaimed -- test -e /run/ration-shim/terms");
        look.output().unwrap().status.success()
    };
    let cgroup = cluster.cgroup("idle");
    wait_for(10.0, "steering", || cgroup.has_saved(45.0));
    let changes = "--set node.reservedCores=0.5,node.overcommit=1.2,node.gpuSlots=10";
    std::thread::scope(|scope| {
        scope.spawn(|| cluster.install(changes));
        wait_for(60.0, "resting limits between the two agents", || {
            cgroup.bandwidth()[0] == 45_000 && agent_is_away(cluster)
        });
    });
    // Slots that are held keep their size.
    wait_for(40.0, "900 tokens and 16 slots", || {
        let all = &cluster.get("node test-node")["status"]["capacity"];
        all["ration.dev/token"] == "900" && all["ration.dev/gpu-slot"] == "16"
    });
    wait_for(10.0, "steering again", || cgroup.has_saved(45.0));

    assert!(is_held());
    cluster.helm("uninstall ration --wait").succeeds();
    assert!(!is_held());
    assert!(cluster.get("node test-node")["status"]["capacity"]["ration.dev/token"].is_null());
    assert!(cgroup.limit().is_infinite() && cluster.cgroup("gpu").limit().is_infinite());
    assert_within(cluster.driver.true_share(2.0), 75.0..=101.0);
    restart_kubelet(cluster);
    assert_eq!(cluster.get("pod idle")["status"]["phase"], "Running");
}

fn agent_is_away(cluster: &Cluster) -> bool {
    !cluster.ration("get nodes --server /run/ration/agent.sock").output().unwrap().status.success()
}
