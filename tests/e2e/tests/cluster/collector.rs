//! The collector on the cluster, reached as people and pods would reach it.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use ration_e2e::*;
use serde_json::{Value, json};

use crate::cluster::*;

pub const COLLECTORS: &str = "-n ration pods -l app.kubernetes.io/component=collector";

/// `kubectl ration` with a user's kubeconfig, where no agent's socket is to be seen.
pub fn laptop(cluster: &Cluster, user: &str, arguments: &str) -> Command {
    let dir = cluster.dir.path();
    let _ = symlink(built("ration"), dir.join("kubectl-ration"));
    let config = if user == "admin" { dir.join("state/pki/admin.conf") } else { dir.join(user) };
    let script = format!(
        "mount -t tmpfs tmpfs /run && PATH=$PATH:{} KUBECONFIG={} exec kubectl ration {arguments}",
        dir.display(),
        config.display()
    );
    let mut command = cluster.script("exec unshare --mount --propagation private sh -c");
    command.arg(script);
    command
}

/// Makes a service account with a kubeconfig of its name, and binds it to one of the chart's roles.
fn enrol(cluster: &Cluster, user: &str, role: Option<&str>) {
    cluster.kubectl(&format!("create serviceaccount {user}"));
    role.map(|role| {
        cluster.kubectl(&format!(
            "-n ration create rolebinding {user} --role {role} --serviceaccount default:{user}"
        ))
    });
    let mut config: Value =
        serde_json::from_str(&cluster.kubectl("config view --raw -o json")).unwrap();
    config["users"][0]["user"] =
        json!({"token": cluster.kubectl(&format!("create token {user}")).trim()});
    fs::write(cluster.dir.path().join(user), config.to_string()).unwrap();
}

fn sees(command: impl Fn() -> Command, text: &str) -> bool {
    String::from_utf8_lossy(&command().output().unwrap().stdout).contains(text)
}

pub fn an_operator_reserves_from_outside_and_a_reader_cannot(cluster: &Cluster) {
    cluster.kubectl("-n ration rollout status deployment/ration-collector --timeout 90s");
    let mut pod = cluster.pod("busy", shell(SPIN, tokens(20)));
    pod["metadata"]["labels"] = json!({"app": "busy"});
    pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": "500m"});
    cluster.run_steered(&pod);
    for (user, role) in
        [("viewer", Some("ration-reader")), ("oncall", Some("ration-operator")), ("tenant", None)]
    {
        enrol(cluster, user, role);
    }
    laptop(cluster, "viewer", "get nodes").succeeds();
    wait_for(10.0, "the pod", || {
        sees(|| laptop(cluster, "viewer", "get pods -l app=busy"), "default/busy")
    });
    assert_eq!(laptop(cluster, "viewer", "get pods -n other -o json").succeeds().trim(), "[]");
    assert!(laptop(cluster, "viewer", "usage -A").succeeds().contains("\ndefault "));
    laptop(cluster, "viewer", "reserve busy 60").is_refused("takes the Role ration-operator");
    laptop(cluster, "tenant", "get pods").is_refused("forbidden");

    laptop(cluster, "admin", "reserve default/busy 40").succeeds();
    laptop(cluster, "oncall", "reserve busy 60").succeeds();
    assert_eq!(cluster.steered("busy")["reservation"], 60.0);
    let cgroup = cluster.cgroup("busy");
    wait_for(10.0, "a quota to match", || (52.0..f64::INFINITY).contains(&cgroup.limit()));
    let log = cluster.kubectl("-n ration logs -l app.kubernetes.io/component=collector");
    assert!(
        log.contains("ration:ration-operator (JTI=")
            && log.contains("system:serviceaccount:default:oncall"),
        "{log}"
    );
}

/// Calls each replica directly, as any pod could. Returns what grpcurl prints.
pub fn call(cluster: &Cluster, token: &str, method: &str, request: &Value) -> Vec<String> {
    let ca = cluster.dir.path().join("collector-ca");
    fs::write(
        &ca,
        cluster.get("-n ration configmap ration-ca")["data"]["ca.crt"].as_str().unwrap(),
    )
    .unwrap();
    let replicas = cluster.get(COLLECTORS);
    let ask = |pod: &Value| {
        let mut grpcurl = cluster.script(&format!(
            "exec grpcurl -max-time 10 -cacert {} -servername ration-collector.ration.svc",
            ca.display()
        ));
        grpcurl.args([
            "-H",
            &format!("authorization: Bearer {}", token.trim()),
            "-d",
            &request.to_string(),
        ]);
        let output = grpcurl
            .arg(format!("{}:7470", pod["status"]["podIP"].as_str().unwrap()))
            .arg(format!("ration.v1.{method}"))
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    replicas["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|pod| pod["status"]["podIP"].is_string())
        .map(ask)
        .collect()
}

pub fn a_tenant_gets_nothing_and_an_agent_speaks_for_its_own_node(cluster: &Cluster) {
    cluster.kubectl("-n ration rollout status deployment/ration-collector --timeout 90s");
    let token = |flags: &str| cluster.kubectl(&format!("create token {flags}"));
    let agent =
        cluster.get("-n ration pods -l app.kubernetes.io/component=agent")["items"][0].clone();
    let bound = format!(
        "--bound-object-kind Pod --bound-object-name {}",
        agent["metadata"]["name"].as_str().unwrap()
    );
    let (own, for_ration) = (token("default"), token("default --audience ration.dev"));
    let reader = token("ration-reader -n ration --audience ration.dev");
    let unbound = token("ration-agent -n ration --audience ration.dev");
    let agents = token(&format!("ration-agent -n ration --audience ration.dev {bound}"));
    let list = ("PodService/ListPods", json!({}));
    let reserve = ("PodService/SetReservation", json!({"name": "a", "reservation": 5}));
    let report = ("CollectorService/Report", json!({"report": {"node": {"name": "other-node"}}}));
    for (token, (method, request), refusal) in [
        (&own, &list, "not valid for the audience"),
        (&for_ration, &list, "may not list"),
        (&for_ration, &reserve, "may not update"),
        (&for_ration, &report, "may not create"),
        (&reader, &reserve, "may not update"),
        (&agents, &list, "may not list"),
        (&unbound, &report, "not bound to a node"),
        (&agents, &report, "speaks for test-node, not for other-node"),
    ] {
        let answers = call(cluster, token, method, request);
        assert!(
            answers.len() == 2 && answers.iter().all(|answer| answer.contains(refusal)),
            "{refusal}: {answers:?}"
        );
    }

    let collector = cluster.get(COLLECTORS)["items"][0].clone();
    for (name, pod, port) in [("collector", &collector, 7470), ("agent", &agent, 7471)] {
        let (host, address) =
            (format!("ration-{name}.ration.svc:{port}"), pod["status"]["podIP"].as_str().unwrap());
        let scrape = |token: &str| {
            let ca = cluster.dir.path().join("collector-ca");
            let mut curl = cluster.script(&format!(
                "exec curl -s --cacert {} --resolve {host}:{address} https://{host}/metrics",
                ca.display()
            ));
            curl.args(["-H", &format!("Authorization: Bearer {}", token.trim())]).succeeds()
        };
        assert!(scrape(&own).contains("may not list"));
        assert!(
            scrape(&token("ration-reader -n ration"))
                .contains("ration_node_tokens{node=\"test-node\"} 800")
        );
    }
    let mut plain = cluster.script(&format!(
        "exec {} collector --kubernetes-auth --listen 0.0.0.0:0",
        built("ration").display()
    ));
    plain.is_refused("needs a TLS certificate");
}

pub fn either_replica_answers_and_a_new_one_learns_everything(cluster: &Cluster) {
    cluster.run_steered(&cluster.pod("kept", shell(IDLE, tokens(20))));
    cluster.ration("reserve kept 35").succeeds();
    let reader = cluster.kubectl("create token ration-reader -n ration --audience ration.dev");
    let both_know = || {
        let answers = call(cluster, &reader, "PodService/GetPod", &json!({"name": "default/kept"}));
        answers.len() == 2 && answers.iter().all(|answer| answer.contains("\"reservation\": 35,"))
    };
    wait_for(20.0, "both replicas know", both_know);
    cluster.kubectl(&format!("delete {COLLECTORS}"));
    wait_for(60.0, "two new ones run", || {
        cluster.get(&format!("{COLLECTORS} --field-selector status.phase=Running"))["items"][1]
            .is_object()
    });
    wait_for(10.0, "both new ones know", both_know);
}
