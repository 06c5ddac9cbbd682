//! A node under QEMU, with cgroup v2 and systemd's cgroup driver. Emulation is slow, so these checks
//! look at quotas and phases, and not at shares.

use std::process::Command;

use ration_e2e::*;
use serde_json::{Value, json};

use crate::capacity::{has_restarted, restarts, service};
use crate::claims::{gpu_job, seen_in, wait_for_slices};
use crate::cluster::*;
use crate::collector::laptop;

/// For anything that the node has to do.
const PATIENCE: f64 = 400.0;

/// Each look starts kubectl, which would take the CPU from the node if it did not pause.
#[track_caller]
fn wait(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(PATIENCE, what, || {
        sleep(1.0);
        condition()
    });
}

pub struct SecondNode<'a>(&'a Cluster);

impl<'a> SecondNode<'a> {
    /// Its agent takes off the taint that it joins with.
    pub fn join(cluster: &'a Cluster) -> Self {
        let node = Self(cluster);
        node.script("up")
            .arg(cluster.dir.path().join("image.tar"))
            .env("NODE_FILES", cluster.driver.dir())
            .succeeds();
        // Emulated, ten ticks a second take a large part of its one CPU.
        cluster.upgrade("--set dra.enabled=true,agent.startupTaint=vm,interval=1s");
        wait("it is open", || {
            let nodes = cluster.items("nodes -l kubernetes.io/hostname=vm-node");
            nodes.iter().any(|it| {
                it["spec"]["taints"].is_null()
                    && it["status"]["allocatable"]["ration.dev/token"] == "700"
            })
        });
        wait_for_slices(cluster, "vm-node", 2);
        node
    }

    fn script(&self, command: &str) -> Command {
        let mut script = Command::new(in_repository("tests/testbed/node.sh"));
        script.arg(command).env("CLUSTER_DIR", self.0.dir.path());
        script
    }

    /// What it prints, which is nothing while the node is down.
    pub fn run(&self, script: &str) -> String {
        String::from_utf8(self.script("exec").arg(script).output().unwrap().stdout).unwrap()
    }

    /// Starts these pods there. Each may have 15% of a core, which no other writer would choose.
    pub fn start(&self, pods: impl IntoIterator<Item = Value>) {
        let place = |mut pod: Value| {
            pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "vm-node"});
            pod["metadata"]["annotations"] =
                json!({"ration.dev/cpu-floor": "15", "ration.dev/cpu-ceiling": "15"});
            pod
        };
        let items = Value::from_iter(pods.into_iter().map(place));
        self.0.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items})).succeeds();
    }

    fn quota_file(&self, pod: &str) -> String {
        let uid = self.0.get(&format!("pod {pod}"))["metadata"]["uid"]
            .as_str()
            .unwrap()
            .replace('-', "_");
        format!("/sys/fs/cgroup/kubepods.slice/*/kubepods-*-pod{uid}.slice/cpu.max")
    }

    /// Waits until it runs under Ration's quota.
    #[track_caller]
    pub fn wait_until_steered(&self, pod: &str) {
        let read = format!("cat {}", self.quota_file(pod));
        wait(&format!("{pod} is steered"), || {
            self.0.get(&format!("pod {pod}"))["status"]["phase"] == "Running"
                && self.run(&read) == "15000 100000\n"
        });
    }

    /// After a reload, systemd writes its own idea of a slice's quota the next time that it looks at it.
    /// The agent and its guard stand still meanwhile, so that this is seen, and the agent alone undoes it.
    fn undo_a_reload(&self, pod: &str) {
        let file = self.quota_file(pod);
        let signal = |signal: &str, command: &str| {
            format!("kill -{signal} $(ps | awk '/[r]ation {command} / {{print $1}}')")
        };
        let steps = [
            signal("STOP", "(agent|__guard)"),
            "systemctl daemon-reload".to_owned(),
            format!("systemctl set-property --runtime $(basename $(dirname {file})) CPUWeight=7"),
            format!("until grep max {file}; do sleep 0.2; done"),
            signal("CONT", "agent"),
        ];
        assert_eq!(self.run(&steps.join("; ")), "max 100000\n");
        self.wait_until_steered(pod);
        assert_eq!(self.run(&signal("CONT", "__guard")), "");
    }

    pub fn reboot(&self, pods: &[&str]) {
        let before = Vec::from_iter(pods.iter().map(|pod| restarts(self.0, pod)));
        self.script("reboot").succeeds();
        for (pod, before) in pods.iter().zip(before) {
            wait(&format!("{pod} runs again"), || has_restarted(self.0, pod, before));
            self.wait_until_steered(pod);
        }
    }
}

impl Drop for SecondNode<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = std::fs::read_to_string(self.0.dir.path().join("logs/node.log"))
                .unwrap_or_default();
            println!("{}", &log[log.floor_char_boundary(log.len().saturating_sub(8000))..]);
            self.0.describe();
        }
        let _ = self.script("down").output();
        for command in
            ["delete node vm-node", "delete pods -A --force --field-selector spec.nodeName=vm-node"]
        {
            let _ = self.0.script(&format!("exec kubectl {command}")).output();
        }
    }
}

pub fn pods_are_steered_under_systemd_and_outlast_a_real_reboot(cluster: &Cluster) {
    let node = SecondNode::join(cluster);
    node.start([service(cluster, "plain", 20), gpu_job(cluster, "job")]);
    ["plain", "job"].into_iter().for_each(|pod| node.wait_until_steered(pod));
    let failures = cluster.events("job", "FailedPrepareDynamicResources");
    assert!(!failures.concat().contains("is not registered"), "{failures:?}");
    wait("the collector hears of it", || {
        let shown = laptop(cluster, "admin", "get pods plain -o json").output().unwrap().stdout;
        String::from_utf8_lossy(&shown).contains("vm-node")
    });

    node.undo_a_reload("plain");
    node.reboot(&["plain", "job"]);
    assert_eq!(seen_in(cluster, "job"), [1, 3000]);
}
