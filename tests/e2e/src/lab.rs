//! A machine that several people share: an agent, the test driver, and users in its socket's group.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::{Agent, Driver, Group, Outcome, Running, built, ration_at, wait_for};

/// A group, and three users who have no names.
pub const LAB: u32 = 61_000;
/// One of them.
pub const ANN: u32 = 61_001;
/// Another.
pub const BOB: u32 = 61_002;
/// A third.
pub const CARL: u32 = 61_003;

/// Its pods are freed when it is dropped.
pub struct Lab {
    /// The agent.
    pub agent: Agent,
    /// Its GPUs.
    pub driver: Driver,
}

impl Lab {
    /// With these settings, in which ANN, BOB and LAB stand for their numbers, and this many GPUs.
    pub fn start(settings: &str, gpus: usize) -> Self {
        let named = [("ANN", ANN), ("BOB", BOB), ("LAB", LAB)];
        let settings = format!("socket_group = 'LAB'\n{settings}");
        let settings =
            named.iter().fold(settings, |text, (name, id)| text.replace(name, &id.to_string()));
        let mut lab = Self { agent: Agent::prepare(&settings), driver: Driver::install() };
        fs::set_permissions(lab.driver.dir(), PermissionsExt::from_mode(0o777)).unwrap();
        fs::write(lab.driver.dir().join("gpus"), gpus.to_string()).unwrap();
        // Copied by another process: a descriptor open for writing here could leak into a fork.
        Command::new("cp").args(["ration", "workload"].map(built)).arg(lab.driver.dir()).succeeds();
        lab.launch();
        lab
    }

    /// Starts the agent on whatever state there is.
    pub fn launch(&mut self) {
        self.agent.launch(|command| _ = self.driver.serve(command));
    }

    /// Where any user can run `ration`, `workload` or `cuda-load`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.driver.dir().join(name)
    }

    /// Has a user run `command`, with those programs on the path.
    pub fn of_user(&self, uid: u32, mut command: Command) -> Command {
        let path = format!("{}:{}", self.driver.dir().display(), std::env::var("PATH").unwrap());
        self.driver.serve(&mut command).env("PATH", path).env("RATION_SERVER", self.agent.socket());
        command.env_remove("SUDO_UID").uid(uid).gid(LAB).current_dir("/").stdin(Stdio::null());
        command
    }

    /// `ration`, as a user.
    pub fn ration(&self, uid: u32, arguments: &str) -> Command {
        self.of_user(uid, ration_at(&self.program("ration"), arguments))
    }

    /// A shell script, as a user.
    pub fn shell(&self, uid: u32, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]);
        self.of_user(uid, shell)
    }

    /// Starts `ration run` with these arguments, and waits for its pod.
    pub fn run(&self, uid: u32, name: &str, arguments: &str) -> Running {
        let mut command = self.ration(uid, &format!("run --name {name} {arguments}"));
        let running = Running::start(command.stdout(Stdio::piped()).stderr(Stdio::null()));
        let is_its = |pod: &Value| {
            pod["cgroup"].as_str().unwrap().ends_with(&format!("-{}", running.0.id()))
        };
        wait_for(30.0, &format!("the pod {name}"), || self.agent.pods().iter().any(is_its));
        running
    }

    /// A pod's cgroup.
    pub fn group(&self, name: &str) -> std::mem::ManuallyDrop<Group> {
        Group::of(&self.agent.pod(name)["pid"].to_string())
    }

    /// What root's `ration` prints as JSON.
    pub fn json(&self, arguments: &str) -> Vec<Value> {
        serde_json::from_str(&self.agent.ration(&format!("{arguments} -o json")).succeeds())
            .unwrap()
    }

    /// What each of these processes gets of the GPUs over the next `seconds` by the driver's own record, in percent.
    pub fn gpu_shares(&self, pids: &[u64], seconds: f64) -> Vec<f64> {
        let record = fake_cuda::Record::open(self.driver.dir()).unwrap();
        let times = || {
            let all = record.processes();
            let of = |pid: &u64| {
                all.iter()
                    .filter(|it| u64::from(it.pid) == *pid)
                    .map(|it| it.time.as_secs_f64())
                    .sum()
            };
            Vec::<f64>::from_iter(pids.iter().map(of))
        };
        let (start, before) = (std::time::Instant::now(), times());
        crate::sleep(seconds);
        let (after, span) = (times(), start.elapsed().as_secs_f64());
        after.iter().zip(before).map(|(after, before)| 100.0 * (after - before) / span).collect()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = self
            .agent
            .ration("remove --all --state-dir")
            .arg(self.agent.dir.path().join("state"))
            .output();
    }
}
