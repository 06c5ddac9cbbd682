//! A node with simulated GPUs, the real broker, and processes that run under the real shim.

#![allow(unsafe_code, reason = "sends signals")]

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fake_cuda::{Record, gpu_uuid};
use ration_cores::{Cores, all_cores};
use ration_shim_embed::entry;
use ration_shim_protocol::{Broker, BrokerSettings, GpuReading, Gpus, PodChannel, PodSettings};
use tempfile::TempDir;

/// Milliseconds as a duration.
pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Waits until a condition holds, and fails after ten seconds.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < ms(10_000), "timed out waiting until {what}");
        sleep(ms(2));
    }
}

/// Says that a test is skipped for want of something. In CI that is a failure.
pub fn skip(missing: &str) {
    use std::io::Write;
    assert!(std::env::var("CI").as_deref() != Ok("true"), "cannot run without {missing}");
    // Written past the test harness, which hides what a passing test prints.
    let _ = writeln!(
        std::io::stderr(),
        "SKIPPED {}: needs {missing}",
        std::thread::current().name().unwrap_or("a test")
    );
}

/// One machine. Only one exists at a time, even across processes, since tests measure time.
pub struct Node {
    /// `None` while the agent is away.
    pub broker: Option<Broker>,
    /// The truth about GPU time.
    pub record: Record,
    dir: TempDir,
    _cores: Cores,
}

impl Node {
    /// Writes out the shim and the test driver, with its awkward switches on, and starts a broker.
    pub fn start() -> Self {
        let cores = all_cores();
        let dir = TempDir::with_prefix("ration-shim-").unwrap();
        for (name, bytes) in [
            ("libgemini_shim.so", ration_shim_embed::SHIM),
            ("libcuda.so.1", ration_shim_embed::TEST_DRIVER),
            ("libnvidia-ml.so.1", ration_shim_embed::TEST_DRIVER),
            ("cuda-load", ration_shim_embed::TEST_LOAD),
            ("gpu-probe", ration_shim_embed::PROBE),
        ] {
            fs::write(dir.path().join(name), bytes).unwrap();
            fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        let entry_dir = dir.path().join(entry::DIR);
        fs::create_dir(&entry_dir).unwrap();
        entry::files()
            .iter()
            .for_each(|(name, bytes)| fs::write(entry_dir.join(name), bytes).unwrap());
        entry::links().for_each(|(name, target)| symlink(target, entry_dir.join(name)).unwrap());
        fake_cuda::make_awkward(&dir.path().join("gpus")).unwrap();
        let record = Record::open(&dir.path().join("gpus")).unwrap();
        Self {
            broker: Some(Broker::start(BrokerSettings::default()).unwrap()),
            record,
            dir,
            _cores: cores,
        }
    }

    /// A path in the node's directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Settings for a pod that may use any GPU, and whose resting limit is its limit.
    pub fn settings(&self, name: &str, limit: f64) -> PodSettings {
        let gpus = Gpus::Any { memory_cap: None };
        PodSettings {
            dir: self.path(name),
            admits: Box::new(|_| true),
            gpus,
            block_on_sync: false,
            limit,
            resting: limit,
        }
    }

    /// Adds a pod whose heartbeat outlasts the test.
    pub fn add(&self, settings: PodSettings) -> PodChannel {
        let pod = self.broker.as_ref().unwrap().add_pod(settings).unwrap();
        pod.heartbeat(ms(3_600_000));
        pod
    }

    /// Adds a pod with the usual settings.
    pub fn pod(&self, name: &str, limit: f64) -> PodChannel {
        self.add(self.settings(name, limit))
    }

    /// A program in a pod, with the shim and the test driver.
    pub fn command(&self, pod: &str, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(arguments.split_whitespace()).stdout(Stdio::piped());
        command
            .env("LD_PRELOAD", self.path(entry::DIR).join(entry::PRELOAD))
            .env("LD_LIBRARY_PATH", self.dir.path());
        command.env("FAKE_CUDA_DIR", self.path("gpus")).env("RATION_SHIM_DIR", self.path(pod));
        command.env_remove("CUDA_VISIBLE_DEVICES").env_remove("NVIDIA_VISIBLE_DEVICES");
        command
    }

    /// `cuda-load` in a pod.
    pub fn load(&self, pod: &str, arguments: &str) -> Command {
        self.command(pod, self.path("cuda-load"), arguments)
    }

    /// Runs jobs of `gpu-probe` in a pod, and returns the last one's answer.
    #[track_caller]
    pub fn probe(&self, pod: &str, jobs: &[&str]) -> serde_json::Value {
        let mut probe = Running::start(self.command(pod, self.path("gpu-probe"), "").args(jobs));
        let first = probe.finish();
        serde_json::from_str(&(1..jobs.len()).fold(first, |_, _| probe.line())).unwrap()
    }

    /// Starts a client that launches until it is dropped, and waits until GPU 0 has run some of its work.
    pub fn saturate(&self, pod: &str, arguments: &str) -> Running {
        let client =
            Running::start(&mut self.load(pod, &format!("queue --seconds 120 {arguments}")));
        eventually("the client runs", || !self.true_time(&client).is_zero());
        client
    }

    /// How long GPU 0 has run a process's work.
    pub fn true_time(&self, process: &Running) -> Duration {
        self.record.process_time(process.pid(), 0)
    }

    /// The true share of GPU 0 that each process gets over the next while.
    pub fn shares<const N: usize>(&self, processes: [&Running; N], millis: u64) -> [f64; N] {
        let (before, start) = (processes.map(|process| self.true_time(process)), Instant::now());
        sleep(ms(millis));
        std::array::from_fn(|n| {
            (self.true_time(processes[n]) - before[n]).div_duration_f64(start.elapsed())
        })
    }

    /// Stops a process at whatever point it has reached, outside the test driver's lock.
    pub fn stop(&self, process: &Running) {
        self.record.between_calls(|| {
            process.signal(libc::SIGSTOP);
            let stopped = |task: fs::DirEntry| {
                fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
            };
            eventually("it stops", || {
                fs::read_dir(format!("/proc/{}/task", process.pid()))
                    .unwrap()
                    .flatten()
                    .all(stopped)
            });
        });
    }
}

/// A pod's reading for one of the machine's GPUs; zeros if it has not opened it.
pub fn reading(pod: &PodChannel, gpu: usize) -> GpuReading {
    pod.read().into_iter().find(|reading| reading.uuid == gpu_uuid(gpu)).unwrap_or_default()
}

/// A child process, killed on drop.
pub struct Running(Child, BufReader<ChildStdout>);

impl Running {
    /// Starts a command from [`Node::command`].
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: i32) {
        // SAFETY: the child has not been waited for, so the pid is still its own.
        assert_eq!(unsafe { libc::kill(self.pid().cast_signed(), signal) }, 0);
    }

    /// The next line that it prints.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    /// Waits up to 40 s for it to succeed, and returns its next line.
    #[track_caller]
    pub fn finish(&mut self) -> String {
        let start = Instant::now();
        while self.0.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < ms(40_000), "the process hangs");
            sleep(ms(5));
        }
        assert!(self.0.wait().unwrap().success(), "the process failed: {:?}", self.0.wait());
        self.line()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a command to its successful end, and returns its first line.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    Running::start(command).finish()
}

/// The same, as JSON.
#[track_caller]
pub fn json(command: &mut Command) -> serde_json::Value {
    serde_json::from_str(&output(command)).unwrap()
}
