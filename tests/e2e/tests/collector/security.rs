//! Mutual TLS, and the defaults that keep a listener closed.

use std::fs;
use std::process::Command;

use ration_e2e::*;

#[test]
fn nothing_but_loopback_is_open_without_being_asked_for() {
    ration("collector").is_refused("choose one way to know callers");
    ration("collector --no-auth --plaintext --listen 0.0.0.0:0")
        .is_refused("--no-auth is for trials on loopback");
    ration("collector --client-ca /none --tls-cert /none --tls-key /none")
        .is_refused("cannot use /none for TLS");
    Agent::prepare("metrics.listen = '0.0.0.0:0'")
        .command()
        .is_refused("is not loopback, so it needs a TLS certificate");
    Agent::prepare("")
        .command()
        .args(["--collector", "https://127.0.0.1"])
        .is_refused("collector.ca is needed");
    ration("get pods --server ftp://127.0.0.1").is_refused("is not a URL");
}

#[test]
fn certificates_decide_who_may_do_what_and_can_be_rotated() {
    if !have_root() || !have_programs(&["openssl", "curl"]) {
        return;
    }
    let pki = public_dir();
    let (dir, at) = (pki.path(), pki.path().display());
    let issue_all = || {
        certify(dir, "ca", "/CN=ca", None);
        for (name, role) in
            [("server", "none"), ("n1", "agents"), ("viewer", "readers"), ("admin", "operators")]
        {
            certify(dir, name, &format!("/O=ration:{role}/CN={name}"), Some("ca"));
        }
    };
    issue_all();
    certify(dir, "other-ca", "/CN=ca", None);
    certify(dir, "stranger", "/O=ration:operators/CN=stranger", Some("other-ca"));
    let flags =
        format!("--tls-cert {at}/server.crt --tls-key {at}/server.key --client-ca {at}/ca.crt");
    let collector = Collector::start(&flags);
    let address = collector.address.clone();
    let by = |user: &str, arguments: &str| {
        let files = format!(
            "--certificate-authority {at}/ca.crt --client-certificate {at}/{user}.crt --client-key {at}/{user}.key"
        );
        ration(&format!("--server https://{address} {files} {arguments}"))
    };
    let agent_as = |node: &str, user: &str| {
        let files =
            format!("ca = '{at}/ca.crt', cert = '{at}/{user}.crt', key = '{at}/{user}.key'");
        let mut agent =
            Agent::prepare(&format!("collector = {{urls = ['https://{address}'], {files}}}"));
        agent.launch(|command| _ = command.env("RATION_NODE_NAME", node));
        agent
    };
    let (agent, impostor, no_agent, group) =
        (agent_as("n1", "n1"), agent_as("n2", "n1"), agent_as("admin", "admin"), Group::create());
    agent.add(&group, "job --tokens 20 --policy static").succeeds();
    let sees_the_pod = || {
        by("viewer", "get pods")
            .output()
            .is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("steered"))
    };
    wait_for(10.0, "the pod", sees_the_pod);
    wait_for(10.0, "refusals", || {
        impostor.log().contains("speaks for n1, not for n2")
            && no_agent.log().contains("needs O=ration:agents")
    });

    by("viewer", "reserve job 30").is_refused("viewer's certificate needs O=ration:operators");
    by("n1", "get pods").is_refused("needs O=ration:readers");
    by("stranger", "get pods").is_refused("the collector at https://");
    collector.ration("get pods").is_refused("the collector at http://");
    by("admin", "reserve job 30").succeeds();
    assert_eq!(group.bandwidth()[0], 30_000);
    wait_for(5.0, "both logs", || {
        collector.log().contains("who=\"admin\"") && agent.log().contains("who=\"admin\"")
    });
    let scrape = |user: &str| {
        let arguments = format!(
            "-s -o /dev/null -w %{{http_code}} --cacert ca.crt --cert {user}.crt --key {user}.key https://{address}/metrics"
        );
        Command::new("curl").args(arguments.split(' ')).current_dir(dir).succeeds()
    };
    assert_eq!(["viewer", "n1"].map(scrape), ["200", "403"]);

    ["crt", "key"].iter().for_each(|kind| {
        _ = fs::copy(dir.join(format!("admin.{kind}")), dir.join(format!("old.{kind}"))).unwrap()
    });
    issue_all();
    wait_for(5.0, "the collector has the new certificates", sees_the_pod);
    by("old", "get pods").is_refused("the collector at https://");
    drop(collector);
    let _collector = Collector::start_at(address.clone(), &flags);
    wait_for(10.0, "the agent has the new certificates", sees_the_pod);
}
