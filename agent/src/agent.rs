//! The agent's operations. Each change is checked, then stored, and only then put into effect.

mod cluster;
mod disk;
mod enrol;
mod node;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use ration_policy::{Node, Prices, Reservation};
use ration_proto::v1::{self, command::Change};

use self::disk::Disk;
use self::node::Capacity;
use crate::admission::Caller;
use crate::config::Config;
use crate::engine::{Engine, unknown_pod};
use crate::error::{ErrorKind, Result};
use crate::gpu::{GpuBackend, GpuSource, Gpus};
use crate::guard::{Guard, Placement};
use crate::managed::Managed;
use crate::readings::HostCpu;
use crate::record::Record;
use crate::steering::Steering;
use crate::view::View;

/// A running agent. Its methods block, and may be called from any thread.
pub struct Agent {
    config: Mutex<Arc<Config>>,
    capacity: Mutex<Capacity>,
    /// What keeps the agent from being ready, by subject.
    problems: Mutex<BTreeMap<&'static str, String>>,
    host_cpu: Mutex<HostCpu>,
    /// The last state of pods that have ended lately, newest first.
    ended: Mutex<Arc<[v1::Pod]>>,
    node_name: String,
    steering: Steering,
    guard: Guard,
    gpus: Gpus,
    /// Held for the whole of a change, so that changes happen one at a time.
    disk: Mutex<Disk>,
    /// Holds the shim's files, for an agent with no state directory.
    _scratch: Option<tempfile::TempDir>,
}

/// Why pods are freed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Removal {
    /// They have ended, or Ration is being uninstalled.
    Ended,
    /// Someone asked for this one, which like any change is refused unless it can be stored.
    Asked,
    /// The off switch, which must work on a full disk too.
    All,
}

impl Agent {
    /// An agent for this process alone, which stores nothing.
    pub fn ephemeral() -> Result<Self> {
        let scratch = crate::gpu::loadable_temp_dir()?;
        let mut config = Config::default();
        config.shim.install_dir = Some(scratch.path().to_owned());
        let guard = Placement::Cleaner(scratch.path().to_owned());
        Ok(Self { _scratch: Some(scratch), ..Self::start(config, Disk::default(), guard)? })
    }

    fn start(config: Config, disk: Disk, guard: Placement) -> Result<Self> {
        let cpu = config.cpu(None);
        let node_name = match config.node.name.clone() {
            Some(name) => name,
            None if config.kubernetes.enabled => {
                return Err(ErrorKind::Invalid.because("kubernetes.enabled needs node.name"));
            }
            None => nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
        };
        let gpus = Gpus::new(&config);
        let view = View {
            node: node_name.clone(),
            gpus: gpus.devices(),
            slots_per_gpu: config.node.gpu_slots,
        };
        let mut node = Node::new(ration_policy::Percent(cpu), config.prices()?);
        node.set_interval(config.interval);
        let steering = Steering::start(Engine::new(node, view, config.observe))?;
        Ok(Self {
            config: Mutex::new(config.into()),
            capacity: Mutex::new(Capacity { cpu, gpus: None }),
            problems: Mutex::default(),
            host_cpu: Mutex::default(),
            ended: Mutex::default(),
            node_name,
            guard: Guard::start(steering.clone(), guard)?,
            steering,
            gpus,
            disk: Mutex::new(disk),
            _scratch: None,
        })
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.lock())
    }

    pub(crate) fn node_name(&self) -> &str {
        &self.node_name
    }

    /// The settings were checked when they were loaded.
    pub(crate) fn prices(&self) -> Prices {
        self.config().prices().unwrap_or_default()
    }

    pub(crate) fn gpus(&self) -> &Gpus {
        &self.gpus
    }

    pub(crate) fn records(&self) -> Result<Vec<Record>> {
        self.steering.call(|engine| engine.records())
    }

    /// Every pod.
    pub(crate) fn pods(&self) -> Result<Arc<[v1::Pod]>> {
        self.steering.call(Engine::snapshot)
    }

    /// One pod. It is read at the next tick, so a caller who keeps asking sees every one.
    pub fn pod(&self, name: &str) -> Result<v1::Pod> {
        let name = name.to_owned();
        self.steering.call(move |engine| engine.show(&name))?
    }

    /// Opens a pod's GPU backend. Until its use is known, half of its tokens are taken to be for GPUs.
    fn open_gpu(&self, record: &Record) -> Result<Option<Box<dyn GpuBackend>>> {
        if record.gpu.is_none()
            && record.kubernetes.as_ref().is_some_and(|pod| pod.gpus_sold_elsewhere)
        {
            return Ok(None);
        }
        // Shims from an earlier run rest for as long as nobody serves them.
        let source =
            record.gpu.as_ref().filter(|source| source.shim().is_none() || !self.config().observe);
        let grants = source.and_then(|source| source.shim()?.grants.as_ref());
        let per_gpu = record.income().get() / 2.0 / grants.map_or(1, Vec::len).max(1) as f64;
        self.gpus.open(source, &record.cgroup, (per_gpu / self.prices().gpu().0).min(100.0))
    }

    /// Takes the lock for a change, and lets go of the pods whose cgroup has vanished.
    fn settle(&self) -> Result<MutexGuard<'_, Disk>> {
        let disk = self.disk.lock();
        for (last_seen, pod) in self.steering.call(Engine::take_gone)? {
            if pod.record.unit.is_some() {
                tracing::info!(pod = pod.record.name, "its unit has stopped");
            } else {
                tracing::info!(pod = pod.record.name, "its cgroup is gone");
                self.note_ended(&[last_seen]);
            }
            let _ = pod.release();
        }
        Ok(disk)
    }

    /// Starts a change, with the records as they stand.
    fn begin(&self) -> Result<(MutexGuard<'_, Disk>, Vec<Record>)> {
        Ok((self.settle()?, self.records()?))
    }

    fn change(
        &self,
        name: &str,
        force: bool,
        change: impl Fn(&mut Record) + Send + 'static,
    ) -> Result<v1::Pod> {
        let (mut disk, mut records) = self.begin()?;
        let record = records
            .iter_mut()
            .find(|record| record.name == name)
            .ok_or_else(|| unknown_pod(name))?;
        let before = record.booked();
        change(record);
        let (after, income) = (record.booked(), record.income());
        let lowest = record.gpu.as_ref().map_or(0.0, GpuSource::lowest_percent);
        self.check_affordable(lowest, income)?;
        if after > before && !force {
            self.check_room(&records, income)?;
        }
        disk.save(records)?;
        let owned = name.to_owned();
        self.steering.call(move |engine| engine.update(&owned, change))??;
        self.guard.update();
        self.pod(name)
    }

    /// Reserves, pauses or resumes, for a caller who is known to be allowed.
    pub(crate) fn carry_out(&self, command: &v1::Command) -> Result<v1::Pod> {
        let v1::Command { pod: name, who, force, .. } = command;
        let change = command
            .change
            .ok_or_else(|| ErrorKind::Invalid.because("this agent does not know that change"))?;
        let reserved = if let Change::Reservation(tokens) = change {
            Some(Reservation::try_from(tokens)?)
        } else {
            None
        };
        let pod = self.change(name, *force, move |record| match change {
            Change::Reservation(_) | Change::Reset(_) => record.reserved = reserved,
            Change::Paused(paused) => record.paused = paused,
        })?;
        tracing::info!(pod = name, who, tokens = pod.reservation, state = pod.state, "changed");
        if change == Change::Paused(false) && pod.state == "paused" {
            return Err(ErrorKind::Failed
                .because(format!("{name} stays paused by its ration.dev/pause annotation")));
        }
        Ok(pod)
    }

    /// Frees one pod, or all of them.
    pub fn remove(
        &self,
        request: &v1::RemovePodsRequest,
        caller: Caller,
    ) -> Result<v1::RemovePodsResponse> {
        if request.all != request.name.is_empty() {
            return Err(ErrorKind::Invalid.because("name one pod, or ask for all of them"));
        }
        if request.all {
            caller.must_be_operator("remove every pod")?;
        }
        let why = if request.all { Removal::All } else { Removal::Asked };
        let response =
            self.remove_where(why, |record| request.all || record.name == request.name)?;
        if request.all {
            crate::kubernetes::free_unclaimed(self);
        } else if response == v1::RemovePodsResponse::default() {
            return Err(unknown_pod(&request.name));
        }
        response
            .pods
            .iter()
            .for_each(|pod| tracing::info!(pod = pod.name, uid = caller.uid, "removed"));
        Ok(response)
    }

    /// A pod's original limit stays on disk until it has been put back. A Kubernetes pod that someone
    /// has removed is not adopted again.
    fn remove_where(
        &self,
        why: Removal,
        chosen: impl Fn(&Record) -> bool,
    ) -> Result<v1::RemovePodsResponse> {
        let (mut disk, mut records) = self.begin()?;
        let mut response = v1::RemovePodsResponse::default();
        let (mut names, mut marks) = (Vec::new(), disk.marks.clone());
        for record in records.iter_mut().filter(|record| chosen(record)) {
            record.leaving = true;
            names.push(record.name.clone());
            marks.removed.extend(record.uid().filter(|_| why != Removal::Ended).map(str::to_owned));
        }
        if names.is_empty() {
            return Ok(response);
        }
        match disk.save_with(records, marks.clone()) {
            Err(error) if why == Removal::Asked => return Err(error),
            Err(_) => disk.marks = marks,
            Ok(()) => {}
        }
        let taken = self.steering.call(move |engine| engine.take(&names))?;
        self.guard.update();
        let mut stuck = Vec::new();
        for (last_seen, pod) in taken {
            match pod.map_or(Ok(Vec::new()), Managed::release) {
                Ok(warnings) => {
                    response.pods.push(last_seen);
                    response.warnings.extend(warnings);
                }
                Err(record) => stuck.push(*record),
            }
        }
        self.steering.call(|engine| engine.note_released(stuck))?;
        self.guard.update();
        self.note_ended(&response.pods);
        let records = self.records()?;
        let left = records.iter().filter(|record| chosen(record));
        response.not_yet_freed = left.map(|record| record.name.clone()).collect();
        response.warnings.extend(disk.save(records).err().map(|error| error.to_string()));
        Ok(response)
    }
}
