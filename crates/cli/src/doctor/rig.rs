//! Probes on the GPU, each with no shim or in a pod of its own. It needs no agent and no cgroup.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ration_agent::{
    HeldDir, NvmlMeter, install_file, install_library, loadable_temp_dir, preload_in,
};
use ration_shim_protocol::{Broker, BrokerSettings, DIR_VARIABLE, Gpus, PodChannel, PodSettings};
use serde_json::Value;

const PROBE: &str = "gpu-probe";
/// No job takes a third of this, and starting CUDA seldom takes more.
const PATIENCE: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(100);

pub struct Rig {
    broker: Broker,
    dir: HeldDir,
    pods: Cell<u32>,
}

/// A process that has opened the GPU, and waits for jobs.
pub struct Probe {
    child: Child,
    answers: Receiver<String>,
    pod: Option<PodChannel>,
    meter: Option<NvmlMeter>,
    pub device: Value,
}

impl Rig {
    pub fn new() -> Result<Self> {
        let dir = loadable_temp_dir()?;
        install_library(dir.path())?;
        install_file(&dir.path().join(PROBE), ration_shim_embed::PROBE)?;
        Ok(Self { broker: Broker::start(BrokerSettings::default())?, dir, pods: Cell::new(0) })
    }

    pub fn bare(&self) -> Result<Probe> {
        self.start(None, None)
    }

    /// `limit` is a fraction of the GPU.
    pub fn limited(&self, limit: f64) -> Result<Probe> {
        self.start(Some(limit), None)
    }

    pub fn capped(&self, bytes: u64) -> Result<Probe> {
        self.start(Some(1.0), Some(bytes))
    }

    fn start(&self, limit: Option<f64>, memory_cap: Option<u64>) -> Result<Probe> {
        let dir = self.dir.path().join(format!("pod-{}", self.pods.replace(self.pods.get() + 1)));
        let mut command = Command::new(self.dir.path().join(PROBE));
        command.env(DIR_VARIABLE, &dir).env_remove("LD_PRELOAD");
        let mut pod = None;
        if let Some(limit) = limit {
            let (admits, gpus) = (Box::new(|_| true), Gpus::Any { memory_cap });
            let settings =
                PodSettings { dir, admits, gpus, block_on_sync: false, limit, resting: limit };
            pod.insert(self.broker.add_pod(settings)?).heartbeat(Duration::from_secs(3600));
            command.env("LD_PRELOAD", preload_in(self.dir.path()));
        }
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().context("cannot start the probe")?;
        let (lines, (sender, answers)) =
            (BufReader::new(child.stdout.take().context("no pipe")?).lines(), mpsc::channel());
        std::thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut probe = Probe { child, answers, pod, meter: None, device: Value::Null };
        probe.device = probe.ask("device")?;
        Ok(probe)
    }
}

impl Probe {
    /// Has NVML follow it from now on, as an agent would.
    pub fn watch(&mut self) -> Result<()> {
        self.meter = Some(NvmlMeter::start(self.child.id())?);
        self.inform();
        Ok(())
    }

    pub fn meter(&self) -> Result<&NvmlMeter> {
        self.meter.as_ref().context("NVML does not follow this process")
    }

    fn inform(&self) {
        self.meter.iter().zip(&self.pod).for_each(|(meter, pod)| meter.inform(pod));
    }

    /// The seconds that its shim has billed.
    pub fn billed(&self) -> f64 {
        self.pod.iter().flat_map(PodChannel::read).map(|gpu| gpu.used.as_secs_f64()).sum()
    }

    /// A probe that has ended says why when its answer is awaited.
    pub fn send(&mut self, job: &str) {
        let _ = self.child.stdin.as_mut().map(|input| writeln!(input, "{job}"));
    }

    pub fn answer(&mut self) -> Result<Value> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            match self.answers.recv_timeout(TICK) {
                Ok(line) => return Ok(serde_json::from_str(&line)?),
                Err(RecvTimeoutError::Timeout) => self.inform(),
                Err(RecvTimeoutError::Disconnected) => {
                    let said = self.child.stderr.take().map(std::io::read_to_string).transpose()?;
                    let status = self.child.wait()?;
                    match said.as_deref().and_then(|said| said.lines().last()) {
                        Some(why) => bail!("{why}"),
                        None => bail!("the probe ended ({status})"),
                    }
                }
            }
        }
        bail!("the probe has not answered in {} s", PATIENCE.as_secs())
    }

    pub fn ask(&mut self, job: &str) -> Result<Value> {
        self.send(job);
        self.answer()
    }

    /// One number of a job's answer.
    pub fn figure(&mut self, job: &str, name: &str) -> Result<f64> {
        Ok(number(&self.ask(job)?[name]))
    }
}

/// NaN, which no check accepts, for anything else.
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
