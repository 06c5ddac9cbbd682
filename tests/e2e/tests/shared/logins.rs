//! An account that covers a person's login sessions.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use ration_e2e::*;

const LOGINS: &str = "[accounts.ann]\ntokens = 60\nusers = ['ANN']\nlogin = true\n";

/// A shell that has logged in, as the package's profile script has it do.
struct Session(Running);

impl Session {
    fn open(lab: &Lab, uid: u32, scope: Option<&Group>) -> Self {
        let mut shell = lab.of_user(uid, Command::new("sh"));
        let mut session = Self(Running::start(shell.stdin(Stdio::piped()).stdout(Stdio::piped())));
        for dir in scope.iter().flat_map(|scope| &scope.dirs) {
            fs::write(dir.join("cgroup.procs"), session.0.0.id().to_string()).unwrap();
        }
        session.ask(include_str!("../../../../deploy/profile.sh"));
        session
    }

    /// What a script prints.
    fn ask(&mut self, script: &str) -> String {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{script}\necho END").unwrap();
        let lines = BufReader::new(self.0.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        Vec::from_iter(lines.take_while(|line| line != "END")).join("\n")
    }

    fn name(&self) -> String {
        format!("login-{}", self.0.0.id())
    }
}

#[test]
fn a_login_is_covered_once_and_commands_run_beside_it() {
    needs_root!();
    let lab = Lab::start(LOGINS, 0);
    assert_eq!(Session::open(&lab, BOB, None).ask("echo \"$LD_PRELOAD\""), "");
    let mut session = Session::open(&lab, ANN, None);
    let login = lab.agent.pod(&session.name());
    assert_eq!((&login["account"], &login["owner"]), (&"ann".into(), &ANN.to_string().into()));
    let preloaded = session.ask("echo \"$LD_PRELOAD\"");
    assert!(preloaded.ends_with(ration_shim_embed::entry::PRELOAD));
    assert_eq!(
        session.ask("sh -c 'eval \"$(ration login --pid $$)\"; echo \"$LD_PRELOAD\"'"),
        preloaded
    );
    assert_eq!(lab.agent.pods().len(), 1);

    let inside = session.ask("ration run -q --name job -- cat /proc/self/cgroup");
    assert!(inside.contains("ration-run-") && !inside.contains("ration-login-"), "{inside}");
    assert_eq!(lab.json("usage --by job")[1]["account"], "ann");
    lab.ration(BOB, &format!("login --pid {}", session.0.0.id()))
        .is_refused("not the caller's own session");
    drop(session);
    wait_for(20.0, "the login's end", || lab.agent.pods().is_empty());
}

#[test]
fn a_sessions_own_scope_is_adopted_so_that_logind_keeps_track_of_it() {
    needs_root!();
    let (lab, top) = (Lab::start(LOGINS, 0), Group::create());
    let slice = top.child(&format!("user-{ANN}.slice"));
    let scope = slice.child("session-3.scope");
    let mut session = Session::open(&lab, ANN, Some(&scope));
    assert_eq!(lab.agent.pod(&session.name())["cgroup"], scope.dir().to_str().unwrap());
    let inside = session.ask("ration run -q -- cat /proc/self/cgroup");
    assert!(inside.contains(".slice/ration-run-"), "{inside}");
    drop((session, scope));
    wait_for(20.0, "the login's end", || lab.agent.pods().is_empty());
}

#[test]
fn a_login_has_the_shim_and_its_shell_stays_usable_in_debt() {
    needs_root!();
    let _cores = all_cores();
    let lab = Lab::start(&format!("{LOGINS}bank = '5s'"), 1);
    let mut session = Session::open(&lab, ANN, None);
    let report: serde_json::Value =
        serde_json::from_str(&session.ask("cuda-load queue --seconds 4")).unwrap();
    assert_within(report["gpu_share"].as_f64().unwrap(), 0.12..=0.28);
    session.ask("ration run -q --no-shim -- cuda-load queue --seconds 3 --kernel-us 20000");
    assert!(lab.agent.number(&session.name(), "/queue_tokens") < -200.0);
    assert_within(session.ask("workload spin 1 1").parse().unwrap(), 25.0..=40.0);
}

#[test]
fn pam_covers_a_session_that_reads_no_profile() {
    needs_root!();
    if !have_programs(&["runuser"]) {
        return;
    }
    let lab = Lab::start("[accounts.guests]\ntokens = 60\nusers = ['nobody']\nlogin = true", 0);
    let (ration, socket) = (lab.program("ration"), lab.agent.socket());
    let rules = format!(
        "auth sufficient pam_rootok.so\nsession optional pam_exec.so quiet {} login --server {}\nsession required pam_permit.so\n",
        ration.display(),
        socket.display()
    );
    fs::write(lab.program("rules"), rules).unwrap();
    let script =
        "mount --bind \"$0\" /etc/pam.d/runuser && runuser -u nobody -- cat /proc/self/cgroup";
    let inside = Command::new("unshare")
        .args(["-m", "sh", "-c", script])
        .arg(lab.program("rules"))
        .succeeds();
    assert!(inside.contains("ration-login-"), "{inside}");
    assert_eq!(lab.json("usage --by owner")[0]["owner"], "nobody");
}
