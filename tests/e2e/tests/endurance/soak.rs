//! The agent, its guard and its clients are killed at seeded random points, with full disks and damaged files
//! among them.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ration_e2e::*;

use crate::changes::Changes;

const CLIENTS: usize = 2;

/// The `ration run`s, whose commands print a line and end soon after.
#[derive(Default)]
struct Clients {
    running: Vec<(String, Child)>,
    runners: Vec<u32>,
    /// The names of those whose command started.
    ran: BTreeSet<String>,
}

impl Clients {
    fn top_up(&mut self, agent: &Agent) {
        self.collect(|client| client.try_wait().unwrap().is_some());
        while self.running.len() < CLIENTS {
            let name = format!("job-{}", self.runners.len());
            let mut run = agent.ration(&format!("run -q --tokens 50 --name {name} -- sh -c"));
            run.arg("echo; exec sleep 0.03").stdout(Stdio::piped()).stderr(Stdio::piped());
            self.running.push((name, run.spawn().unwrap()));
            self.runners.extend(self.running.last().map(|(_, client)| client.id()));
        }
    }

    fn collect(&mut self, has_ended: impl Fn(&mut Child) -> bool) {
        for (name, mut client) in self.running.extract_if(.., |(_, client)| has_ended(client)) {
            let has_run = client.stdout.take().unwrap().read(&mut [0]).unwrap() > 0;
            let ended = client.wait_with_output().unwrap();
            let said = String::from_utf8_lossy(&ended.stderr);
            let is_refused = !has_run && said.contains("No space left");
            assert!(
                ended.status.code().is_none_or(|code| code == 0 || is_refused),
                "{name}: {said}"
            );
            self.ran.extend(has_run.then_some(name));
        }
    }
}

fn damage(state: &Path, random: &mut fastrand::Rng) {
    let file = state.join(if random.u8(..4) == 0 { "state.copy.json" } else { "state.json" });
    let mut bytes = fs::read(&file).unwrap();
    let at = random.usize(..bytes.len());
    // A higher format is refused, as it must be.
    let at = if bytes[..at].ends_with(b"\"format\": ") { 0 } else { at };
    match random.u8(..4) {
        0 => return fs::remove_file(file).unwrap(),
        1 => bytes.truncate(at),
        _ => bytes[at] ^= 1 << random.u8(..8),
    }
    fs::write(file, bytes).unwrap();
}

fn names_in(dir: &Path) -> Vec<String> {
    let names = fs::read_dir(dir).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    Vec::from_iter(names.collect::<BTreeSet<_>>())
}

#[test]
fn soak_of_kills() {
    needs_root!();
    let _turn = crate::turn();
    let mut agent = Agent::prepare("node.overcommit = 20");
    let (state, filler) = (agent.dir.path().join("state"), agent.dir.path().join("state/filler"));
    crate::use_small_disk(&state, "24m");
    agent.launch(|_| ());

    let mut random = fastrand::Rng::with_seed(3);
    let (mut changes, mut clients) = (Changes::new(random.fork()), Clients::default());
    let ([mut agents, mut guards, mut runs], [mut fillings, mut damages]) = ([0; 3], [0; 2]);
    while agents + guards + runs < crate::count(300, 10_000) {
        let (api, is_full) = (Api::connect(&agent), random.u8(..8) == 0);
        std::thread::scope(|scope| {
            scope.spawn(|| while changes.make_one(&api) {});
            for _ in 0..random.u8(1..4) {
                clients.top_up(&agent);
                std::thread::sleep(Duration::from_micros(random.u64(..30_000)));
                if random.u8(..3) == 0 {
                    let client = &mut clients.running[random.usize(..CLIENTS)].1;
                    runs +=
                        usize::from(client.try_wait().unwrap().is_none() && client.kill().is_ok());
                }
                fillings += usize::from(
                    is_full && !filler.exists() && fs::write(&filler, vec![0; 24 << 20]).is_err(),
                );
            }
            if let Some(guard) = agent.guard().filter(|_| random.bool()) {
                guards +=
                    usize::from(kill(Pid::from_raw(guard.cast_signed()), Signal::SIGKILL).is_ok());
                std::thread::sleep(Duration::from_micros(random.u64(..10_000) * random.u64(..2)));
            }
            agent.stop(Signal::SIGKILL);
            agents += 1;
        });
        if !is_full && random.u8(..4) == 0 {
            damage(&state, &mut random);
            damages += 1;
        }
        agent.launch(|_| ());
        changes.check(&Api::connect(&agent).list());
        if fs::remove_file(&filler).is_ok() {
            // Both files must be whole again before one is damaged.
            wait_for(10.0, "readiness", || {
                agent.ration("__ready").output().unwrap().status.success()
            });
        }
        let kept = names_in(&state).into_iter().filter(|name| name.contains(".json.damaged-"));
        kept.for_each(|name| fs::remove_file(state.join(name)).unwrap());
    }

    clients.collect(|_| true);
    wait_for(10.0, "the jobs end", || agent.pods().iter().all(|pod| pod["command"] == ""));
    agent.ration("remove --all").succeeds();
    agent.stop(Signal::SIGTERM);
    agent.launch(|_| ());
    agent.ration("__ready").succeeds();
    changes.check_all_given_back();
    let jobs = agent.ration("usage --by job -o csv").succeeds();
    let mut names = Vec::from_iter(jobs.split([',', '\n']).filter(|cell| cell.starts_with("job-")));
    names.sort_unstable();
    let entered = |name: &str| {
        names.partition_point(|it| *it <= name) - names.partition_point(|it| *it < name)
    };
    assert_eq!(
        Vec::from_iter(clients.ran.iter().filter(|it| entered(it) != 1)),
        Vec::<&String>::new(),
        "in the ledger"
    );
    agent.stop(Signal::SIGTERM);

    let cgroups =
        BTreeSet::from_iter(clients.runners.iter().map(|pid| format!("ration-run-{pid}")));
    let left = Group::parents()
        .into_iter()
        .flat_map(|dir| names_in(&dir))
        .filter(|it| cgroups.contains(it));
    assert_eq!(Vec::from_iter(left.chain(names_in("/dev/shm".as_ref()))), [""; 0]);
    assert_eq!(names_in(&state.join("shim")), ["entry", "libgemini_shim.so"]);
    let mut files = names_in(&state);
    files.retain(|name| !name.starts_with("usage.db-"));
    assert_eq!(files, ["guard.lock", "shim", "state.copy.json", "state.json", "usage.db"]);
    Command::new("umount").arg(&state).succeeds();
    println!(
        "killed {agents} agents, {guards} guards and {runs} clients, with {fillings} full disks and {damages} damaged files, \
         over {} changes and {} jobs",
        changes.acknowledged,
        clients.ran.len()
    );
    assert!([guards, runs, fillings, damages, clients.ran.len()].iter().all(|count| *count > 0));
}
