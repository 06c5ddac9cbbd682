//! The packages, away from the checkout: the tarball here, and the `.deb` under a real systemd in a VM.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use ration_e2e::*;
use serde_json::Value;

const FOR_THE_VM: [&str; 16] = [
    "find",
    "grep",
    "rm",
    "timeout",
    "install",
    "systemctl",
    "systemd-run",
    "systemd-analyze",
    "systemd-sysusers",
    "dpkg",
    "dpkg-deb",
    "dpkg-split",
    "tar",
    "ldconfig",
    "openssl",
    "kill",
];

/// Where the packages are, on the host and in the VM.
fn packages() -> PathBuf {
    built("ration").with_file_name("test-packages")
}

static PACKED: LazyLock<()> = LazyLock::new(|| {
    Command::new(in_repository("deploy/package.sh"))
        .arg(built("ration"))
        .arg(packages())
        .succeeds();
});

fn sh(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]);
    command
}

#[test]
fn the_tarball_holds_a_command_to_its_tokens_and_runs_the_demo() {
    needs_root!();
    let (_cores, (), dir) = (all_cores(), *PACKED, public_dir());
    let unpack = format!("tar -xf {}/ration.tar.gz --strip-components=1", packages().display());
    sh(&unpack).current_dir(&dir).succeeds();
    for file in ["share/man/man1/ration-run.1.gz", "share/bash-completion/completions/ration"] {
        assert!(dir.path().join(file).exists(), "{file}");
    }
    assert_holds_to_tokens(&dir.path().join("bin/ration"));
    let printed = ration_at(&dir.path().join("bin/ration"), "demo").current_dir("/").succeeds();
    assert!(
        printed.contains("test driver") && printed.matches("times sooner").count() == 2,
        "{printed}"
    );
    for title in ["static limit", "Ration"] {
        assert!(
            printed.lines().any(|line| line.contains(title) && line.contains("batch 3 of 3 took")),
            "{printed}"
        );
    }
    assert!(
        printed.contains("SIMULATED") && printed.matches("finished in").count() == 2,
        "{printed}"
    );
    assert!(printed.contains("s under the static limit and"), "{printed}");
}

#[test]
fn the_deb_works_under_systemd() {
    if !have_root() || !have_programs(&FOR_THE_VM) {
        return;
    }
    let (_cores, ()) = (some_cores(), *PACKED);
    let programs = FOR_THE_VM.map(|program| find_program(program).unwrap());
    let files = programs
        .into_iter()
        .chain([packages().join("ration.deb"), "/usr/lib/ssl/openssl.cnf".into()]);
    let settings = [
        ("VM_SYSTEMD", "1".into()),
        ("VM_CPUS", "1".into()),
        ("DEB", packages().join("ration.deb").into()),
    ];
    run_in_vm(files, &settings, &["--ignored"]);
}

fn pod(name: &str) -> Value {
    let printed = sh(&format!("ration get pod {name} -o json")).output().unwrap().stdout;
    serde_json::from_slice::<Value>(&printed).map_or(Value::Null, |pods| pods[0].clone())
}

fn property(unit: &str, name: &str) -> String {
    sh(&format!("systemctl show {unit} --value -p {name}")).succeeds().trim().to_owned()
}

#[track_caller]
fn wait_for_quota(unit: &str, quota: &str) {
    let file = format!("/sys/fs/cgroup/system.slice/{unit}.service/cpu.max");
    wait_for(15.0, &format!("{unit} has {quota}"), || {
        fs::read_to_string(&file).is_ok_and(|limit| limit == format!("{quota} 100000\n"))
    });
}

#[test]
#[ignore = "changes the whole machine, so it runs only in the VM"]
fn in_the_vm() {
    assert!(in_vm());
    sh("mkdir -p /var/lib/dpkg /etc/systemd/system/ration-agent.service.d
        printf '[Service]\\nStandardError=append:/dev/ttyS1\\n' >/etc/systemd/system/ration-agent.service.d/log.conf
        printf '[Service]\\nExecStart=/bin/sleep 900\\nCPUQuota=70%%\\n' >/etc/systemd/system/limited.service
        printf '[Service]\\nExecStart=/bin/sleep 900\\n' >/etc/systemd/system/plain.service
        dpkg --force-depends --force-bad-path --install \"$DEB\"")
    .succeeds();
    assert_eq!(property("ration-agent", "ActiveState"), "active");
    units_are_valid_and_hardened();
    a_pod_follows_its_unit();
    a_command_runs_with_the_shim_and_settings_reload();
    a_login_is_covered_by_the_profile_script();
    the_collector_runs_unprivileged();
    the_watchdog_replaces_a_frozen_agent();

    let mut shell = ration_at("/usr/bin/ration".as_ref(), "run -q --name job --tokens 20 -- sh");
    let mut job = Running::start(shell.stdin(Stdio::piped()).stdout(Stdio::piped()));
    wait_for(30.0, "its shell", || {
        fs::read_to_string(format!("/proc/{}/comm", pod("job")["pid"])).is_ok_and(|it| it == "sh\n")
    });
    sh("dpkg --force-bad-path --remove ration").succeeds();
    wait_for_quota("limited", "70000");
    assert!(
        !Path::new("/usr/bin/ration").exists() && !Path::new("/run/ration/agent.sock").exists()
    );
    sh("dpkg --force-bad-path --purge ration").succeeds();
    assert!(!Path::new("/var/lib/ration/usage.db").exists());
    writeln!(job.0.stdin.take().unwrap(), "sleep 0 2>&1").unwrap();
    assert_eq!(std::io::read_to_string(job.0.stdout.take().unwrap()).unwrap(), "");
    assert!(job.0.wait().unwrap().success());
}

fn a_login_is_covered_by_the_profile_script() {
    sh("printf '[accounts.admin]\\ntokens = 50\\nusers = [\"0\"]\\nlogin = true\\n' >/etc/ration/agent.toml
        systemctl reload ration-agent")
    .succeeds();
    wait_for(5.0, "the account", || sh("ration get accounts").succeeds().contains("admin"));
    let login = "systemd-run -q --scope --unit session-1 sh -c '. /etc/profile.d/ration.sh; echo $LD_PRELOAD; ration get pods'";
    let said = sh(login).succeeds();
    assert!(said.contains("libgemini_shim") && said.contains("login-"), "{said}");
    sh(": >/etc/ration/agent.toml; systemctl reload ration-agent").succeeds();
}

fn units_are_valid_and_hardened() {
    let verified =
        sh("systemd-analyze verify --man=no ration-agent.service ration-collector.service 2>&1");
    assert_eq!({ verified }.succeeds(), "");
    // An unhardened service scores 96.
    for (unit, most) in [("ration-agent", 40), ("ration-collector", 20)] {
        let report = sh(&format!("systemd-analyze security --threshold={most} {unit}")).succeeds();
        println!("{}", report.lines().last().unwrap());
    }
}

fn a_pod_follows_its_unit() {
    sh("systemctl start plain; ration add plain --unit plain --tokens 21 --policy static")
        .succeeds();
    wait_for_quota("plain", "21000");
    sh("systemctl daemon-reload; sleep 1").succeeds();
    wait_for_quota("plain", "21000");
    sh("systemctl start limited; ration add limited --unit limited --tokens 22 --policy static")
        .succeeds();
    for change in ["daemon-reload", "restart plain limited", "restart ration-agent plain limited"] {
        sh(&format!("systemctl {change}")).succeeds();
        wait_for_quota("plain", "21000");
        wait_for_quota("limited", "22000");
    }
    sh("systemctl stop plain").succeeds();
    wait_for(5.0, "it waits", || pod("plain")["state"] == "waiting");
    sh("ration reserve plain 23; systemctl start plain").succeeds();
    wait_for_quota("plain", "23000");
    sh("systemctl stop plain; ration remove plain").succeeds();
    assert_eq!(pod("plain"), Value::Null);
}

fn a_command_runs_with_the_shim_and_settings_reload() {
    let (driver, mut run) =
        (Driver::install(), ration_at("/usr/bin/ration".as_ref(), "run --tokens 70 --"));
    run.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, NOBODY.to_string())));
    fs::set_permissions(driver.dir(), PermissionsExt::from_mode(0o777)).unwrap();
    let report: Value =
        serde_json::from_str(&driver.load(run, "queue --seconds 4").succeeds()).unwrap();
    // With no shim it would have all of the GPU.
    assert_within(report["gpu_share"].as_f64().unwrap(), 0.02..=0.35);
    sh("echo 'node.cores = 7' >/etc/ration/agent.toml; systemctl reload ration-agent").succeeds();
    wait_for(5.0, "the new settings", || sh("ration get nodes").succeeds().contains("700"));
    let refused =
        sh("echo 'node.corse = 8' >/etc/ration/agent.toml; systemctl reload ration-agent");
    assert!(!{ refused }.output().unwrap().status.success());
    sh(": >/etc/ration/agent.toml").succeeds();
}

fn the_collector_runs_unprivileged() {
    let dir = Path::new("/etc/ration");
    certify(dir, "ca", "/CN=ca", None);
    certify(dir, "collector", "/CN=collector", Some("ca"));
    certify(dir, "me", "/O=ration:readers/CN=me", Some("ca"));
    sh("cd /etc/ration; chown ration-collector collector.key; systemctl start ration-collector
        RATION_CA=ca.crt RATION_CERT=me.crt RATION_KEY=me.key ration get nodes --server https://127.0.0.1")
    .succeeds();
}

/// It takes longer than the watchdog's patience, so it also shows that the collector feeds its own.
fn the_watchdog_replaces_a_frozen_agent() {
    sh("systemd-run --unit idle sleep 900; ration add idle --unit idle --tokens 24 --cpu-ceiling 60").succeeds();
    wait_for_quota("idle", "60000");
    assert_eq!(property("ration-agent", "NRestarts"), "0");
    sh(&format!("kill -STOP {}", property("ration-agent", "MainPID"))).succeeds();
    wait_for_quota("idle", "24000");
    wait_for(40.0, "a restart", || property("ration-agent", "NRestarts") == "1");
    wait_for_quota("idle", "60000");
    sleep(1.0);
    assert_eq!(
        ["ActiveState", "NRestarts"].map(|name| property("ration-collector", name)),
        ["active", "0"]
    );
}
