//! A real `ration agent`, with its own socket and state.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Group, Outcome, Running, public_dir, ration, wait_for};

/// An agent that is stopped when dropped. Its log is shown if the test fails.
pub struct Agent {
    process: Option<Running>,
    /// Holds `config.toml`, `agent.sock`, `state` and `log`.
    pub dir: TempDir,
}

impl Agent {
    /// Starts an agent with these settings.
    pub fn start(config: &str) -> Self {
        let mut agent = Self::prepare(config);
        agent.launch(|_| ());
        agent
    }

    /// Makes an agent's directory, and starts nothing.
    pub fn prepare(config: &str) -> Self {
        let dir = public_dir();
        fs::write(dir.path().join("config.toml"), config).unwrap();
        Self { process: None, dir }
    }

    /// The command that runs this agent.
    pub fn command(&self) -> Command {
        let dir = self.dir.path().display();
        ration(&format!(
            "agent --config {dir}/config.toml --socket {dir}/agent.sock --state-dir {dir}/state"
        ))
    }

    /// Starts the agent on whatever state there is, and waits until it answers.
    pub fn launch(&mut self, adjust: impl FnOnce(&mut Command)) {
        let mut command = self.command();
        adjust(command.stderr(self.log_file()));
        self.run(&mut command);
    }

    /// The same in a mount namespace of its own, after a shell script.
    pub fn launch_under(&mut self, script: &str) {
        let (agent, mut command) = (self.command(), Command::new("unshare"));
        command.args(["-m", "sh", "-ec", &format!("{script}; exec \"$0\" \"$@\"")]);
        self.run(command.arg(agent.get_program()).args(agent.get_args()).stderr(self.log_file()));
    }

    fn log_file(&self) -> File {
        File::options().create(true).append(true).open(self.dir.path().join("log")).unwrap()
    }

    fn run(&mut self, command: &mut Command) {
        self.process = Some(Running::start(command.stdin(Stdio::null())));
        wait_for(30.0, "the agent answers", || {
            self.ration("get pods").output().unwrap().status.success()
        });
    }

    /// Sends the agent a signal.
    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    /// The process id of its guard, if that runs.
    pub fn guard(&self) -> Option<u32> {
        let parent = format!("PPid:\t{}\n", self.pid());
        let found = fs::read_dir("/proc").unwrap().flatten().find(|process| {
            let status = fs::read_to_string(process.path().join("status")).unwrap_or_default();
            let line = || fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
            status.contains(&parent) && line().contains("__guard")
        });
        found?.file_name().to_str()?.parse().ok()
    }

    /// Ends the agent with `signal`, and returns whether it exited cleanly.
    pub fn stop(&mut self, signal: Signal) -> bool {
        let mut process = self.process.take().unwrap();
        process.signal(signal);
        process.0.wait().unwrap().success()
    }

    /// The agent's process id.
    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().0.id()
    }

    /// The agent's socket.
    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("agent.sock")
    }

    /// What the agent has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    /// A `ration` command that talks to this agent.
    pub fn ration(&self, arguments: &str) -> Command {
        let mut command = ration(arguments);
        command.env("RATION_SERVER", self.socket());
        command
    }

    /// The command that adds `group` as a pod, given its name and flags.
    pub fn add(&self, group: &Group, arguments: &str) -> Command {
        let mut command = self.ration(&format!("add {arguments} --cgroup"));
        command.arg(group.dir());
        command
    }

    /// Every pod, as `get pods -o json` shows it.
    pub fn pods(&self) -> Vec<Value> {
        serde_json::from_str(&self.ration("get pods -o json").succeeds()).unwrap()
    }

    /// One pod.
    #[track_caller]
    pub fn pod(&self, name: &str) -> Value {
        self.pods()
            .into_iter()
            .find(|pod| pod["name"] == name)
            .unwrap_or_else(|| panic!("no pod {name}"))
    }

    /// One pod, once its counters have next been read. Until then its figures may be a second old.
    #[track_caller]
    pub fn read_anew(&self, name: &str) -> Value {
        let age = self.number(name, "/age_seconds");
        wait_for(10.0, "a reading", || self.number(name, "/age_seconds") > age);
        self.pod(name)
    }

    /// A number in a pod's JSON, by a pointer such as `/cpu/limit_percent`.
    #[track_caller]
    pub fn number(&self, name: &str, pointer: &str) -> f64 {
        let pod = self.pod(name);
        pod.pointer(pointer)
            .and_then(Value::as_f64)
            .unwrap_or_else(|| panic!("no {pointer} in {pod}"))
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.log());
        }
    }
}
