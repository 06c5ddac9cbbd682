//! The test driver, installed as CUDA and NVML in a directory of its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Outcome, public_dir, sleep};

/// Two simulated GPUs of 16 GiB that no other test uses.
pub struct Driver(TempDir);

impl Driver {
    /// Installs the driver, `cuda-load` and `gpu-probe`.
    pub fn install() -> Self {
        let dir = public_dir();
        let path = |name| dir.path().join(name);
        fs::write(path("libcuda.so.1"), ration_shim_embed::TEST_DRIVER).unwrap();
        symlink("libcuda.so.1", path("libnvidia-ml.so.1")).unwrap();
        for (name, bytes) in
            [("cuda-load", ration_shim_embed::TEST_LOAD), ("gpu-probe", ration_shim_embed::PROBE)]
        {
            fs::write(path("bytes"), bytes).unwrap();
            // Copied by another process: a descriptor open for writing here could leak into a fork.
            Command::new("install").args([path("bytes"), path(name)]).succeeds();
        }
        Self(dir)
    }

    /// The same, with the switches on that make it as awkward as a real one.
    pub fn awkward() -> Self {
        let driver = Self::install();
        fake_cuda::make_awkward(driver.dir()).unwrap();
        driver
    }

    /// Where the driver, its state and its switch files are.
    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    /// The use of all GPUs over the next `seconds` by the driver's own record, in percent of one.
    pub fn true_share(&self, seconds: f64) -> f64 {
        let record = fake_cuda::Record::open(self.dir()).unwrap();
        let total = || record.gpu_time(0) + record.gpu_time(1);
        let (start, before) = (Instant::now(), total());
        sleep(seconds);
        100.0 * (total() - before).div_duration_f64(start.elapsed())
    }

    /// Makes `command` and its children use this driver.
    pub fn serve<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_LIBRARY_PATH", self.dir()).env("FAKE_CUDA_DIR", self.dir());
        command.env_remove("CUDA_VISIBLE_DEVICES").env_remove("NVIDIA_VISIBLE_DEVICES")
    }

    /// Adds `cuda-load` with these arguments to a command that runs other commands.
    pub fn load(&self, mut runner: Command, arguments: &str) -> Command {
        self.serve(&mut runner)
            .arg(self.dir().join("cuda-load"))
            .args(arguments.split_whitespace());
        runner
    }

    /// The same for `gpu-probe` and its jobs.
    pub fn probe(&self, mut runner: Command, jobs: &[&str]) -> Command {
        self.serve(&mut runner).arg(self.dir().join("gpu-probe")).args(jobs);
        runner
    }

    /// Runs `cuda-load` under `ration run` with these flags, and returns its report.
    pub fn run(&self, flags: &str, arguments: &str) -> Value {
        let runner = crate::ration(&format!("run --standalone {flags} --"));
        serde_json::from_str(&self.load(runner, arguments).succeeds()).unwrap()
    }
}
