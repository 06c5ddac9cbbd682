//! Starting from the state file, keeping it current, and stopping.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Agent, Disk, Removal};
use crate::cgroup::CpuControl;
use crate::config::Config;
use crate::error::{ErrorKind, Result};
use crate::gpu::{GpuSource, ShimSource};
use crate::guard::Placement;
use crate::managed::Handles;
use crate::record::{Record, now_ns};
use crate::store::{State, Store};

/// Lets go of a pod that ended while no agent ran.
fn forget(record: &Record, why: &str) {
    tracing::info!(pod = record.name, "{why}");
    record.gpu.iter().filter_map(GpuSource::shim).for_each(ShimSource::clear);
}

/// Cutting a GPU anew while pods hold its slots would sell some of it twice.
fn keep_slot_size(config: &mut Config, state: &mut State) {
    let mut grants = state.pods.iter().filter_map(|pod| pod.gpu.as_ref()?.shim()?.grants.as_ref());
    let are_held = grants.any(|grants| grants.iter().any(|grant| grant.share.is_some()));
    let before = state.kubernetes.gpu_slots;
    if let Some(before) = before.filter(|before| are_held && *before != config.node.gpu_slots) {
        tracing::warn!(
            "node.gpu_slots stays at {before} while pods hold slots: drain the node, then restart the agent"
        );
        config.node.gpu_slots = before;
    }
    state.kubernetes.gpu_slots = config.kubernetes.sells_slots().then_some(config.node.gpu_slots);
}

impl Agent {
    /// An agent that takes up the pods in `store`, and keeps its changes there.
    pub(crate) fn recover(mut config: Config, store: Store) -> Result<Self> {
        let mut state = store.load()?;
        if !state.is_from_this_boot() {
            let ended = state.pods.extract_if(.., |record| record.unit.is_none());
            ended.for_each(|record| forget(&record, "ended with the last boot"));
            for record in &mut state.pods {
                record.lapse();
                record.account.at_ns = now_ns();
            }
        }
        keep_slot_size(&mut config, &mut state);
        // A child would die with the agent's container.
        let guard = if config.kubernetes.enabled {
            Placement::Beside(config.socket.with_file_name("resting.json"))
        } else {
            Placement::Child(store.outlast_guard())
        };
        let agent = Self::start(config, Disk::new(store, state.kubernetes), guard)?;
        agent.steering.call(|engine| engine.waiting = state.pods)?;
        if let Err(error) = agent.take_up_waiting().and_then(|()| agent.checkpoint()) {
            tracing::warn!("{error}");
        }
        Ok(agent)
    }

    /// Whether [`Self::take_up_waiting`] has anything to do, if only to withdraw its problem.
    pub(crate) fn has_pods_to_take_up(&self) -> bool {
        self.steering.has_loose_ends() || self.problems.lock().contains_key("recovery")
    }

    /// Steers the stored pods that can be opened now. The others wait, and hold nobody up.
    pub(crate) fn take_up_waiting(&self) -> Result<()> {
        let mut disk = self.settle()?;
        let (mut found, mut problem) = (Vec::new(), None);
        for record in self.steering.call(|engine| engine.waiting.clone())? {
            let name = record.name.clone();
            match self.reopen(record.clone()) {
                Ok(pod) => found.push(pod),
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    problem = Some(format!("cannot take up pod {name:?} yet: {error}"));
                }
                Err(_) if record.unit.is_none() => {
                    forget(&record, "its cgroup is gone");
                    self.steering.call(move |engine| engine.stop_waiting_for(&name))?;
                }
                Err(_) if record.identity == 0 => {}
                Err(_) => {
                    self.steering.call(move |engine| engine.update(&name, Record::lapse))??
                }
            }
        }
        if found.is_empty() {
            self.set_problem("recovery", problem);
            return Ok(());
        }
        // A limit or a weight that Ration has not touched yet must be on disk before the first write.
        let mut completed = BTreeMap::new();
        for (record, handles) in found.iter().filter(|_| !self.config().observe) {
            let original = record.original.or(Some(handles.cpu.held()));
            let original_weight = record.original_weight.or_else(|| record.cgroup.weight().ok());
            if (original, original_weight) != (record.original, record.original_weight) {
                let whole = Record { original, original_weight, ..record.clone() };
                completed.insert(record.name.clone(), whole);
            }
        }
        if !completed.is_empty() {
            let complete = |record: Record| completed.get(&record.name).cloned().unwrap_or(record);
            match disk.save(self.records()?.into_iter().map(complete).collect()) {
                Ok(()) => {
                    found = found.into_iter().map(|(old, files)| (complete(old), files)).collect()
                }
                // A pod can be steered without its weight.
                Err(error) => {
                    for (record, _) in found.extract_if(.., |(record, _)| record.original.is_none())
                    {
                        problem =
                            Some(format!("cannot take up pod {:?} yet: {error}", record.name));
                    }
                }
            }
        }
        self.set_problem("recovery", problem);
        for (record, handles) in found {
            // A pod that cannot be inserted goes on waiting.
            let _ = self.steering.call(|engine| engine.insert(record, handles))?;
        }
        self.guard.update();
        Ok(())
    }

    /// A unit's cgroup may have been made anew. systemd sets its limit before it puts a process in it.
    fn reopen(&self, mut record: Record) -> Result<(Record, Handles)> {
        let enforce = !self.config().observe;
        if enforce && (record.unit.is_some() || record.cgroup.identity() == Some(record.identity)) {
            record.cgroup.enable_cpu();
        }
        let mut cpu = CpuControl::open(&record.cgroup, enforce)?;
        let identity = cpu.identity()?;
        if identity != record.identity {
            if record.unit.is_none() || record.cgroup.is_empty() {
                return Err(ErrorKind::NotFound.because("the cgroup has been made anew"));
            }
            record.lapse();
            record.identity = identity;
            cpu.refresh()?;
        }
        let gpu = self.open_gpu(&record);
        Ok((record, Handles { cpu_range: cpu.range(), cpu, gpu }))
    }

    /// Fails if the steering thread has ended, and waits while it hangs.
    pub(crate) fn check_steering(&self) -> Result<()> {
        self.steering.call(|_| ())
    }

    /// Finishes interrupted removals, frees the pods whose command has ended without `ration run`
    /// saying so, and stores the queues.
    pub(crate) fn checkpoint(&self) -> Result<()> {
        let is_over = |record: &Record| {
            let runner = record.created.as_ref().map(|created| format!("/proc/{}", created.runner));
            let abandoned =
                |runner: String| !Path::new(&runner).exists() && record.cgroup.is_empty();
            record.leaving || runner.is_some_and(abandoned)
        };
        let (mut disk, records) = self.begin()?;
        for record in self.steering.call(|engine| engine.without_gpu())? {
            let opened = self.open_gpu(&record);
            self.steering
                .call(move |engine| engine.with_pod(&record.name, |pod| pod.retry_gpu(opened)))?;
        }
        if records.iter().any(is_over) {
            drop(disk);
            let freed = self.remove_where(Removal::Ended, is_over)?;
            freed.pods.iter().for_each(|pod| tracing::info!(pod = pod.name, "freed"));
            return self.begin().and_then(|(mut disk, records)| disk.save(records));
        }
        records
            .iter()
            .filter_map(|record| record.gpu.as_ref()?.shim())
            .for_each(ShimSource::link_aliases);
        disk.save(records)
    }

    /// Takes what it can of new settings, and returns the keys of those that need a restart.
    pub(crate) fn reload(&self, new: &Config) -> Result<Vec<&'static str>> {
        let disk = self.disk.lock();
        let (next, left) = self.config().reloaded(new);
        let cpu = next.cpu(disk.marks.node.and_then(|facts| facts.allocatable_cores));
        let (interval, prices) = (next.interval, next.prices()?);
        *self.config.lock() = next.into();
        self.gpus.set_tick(interval);
        self.steering.call(move |engine| {
            engine.set_interval(interval);
            engine.set_prices(prices);
        })?;
        self.set_cpu(cpu)?;
        Ok(left)
    }

    /// Leaves every pod on its resting limits, stores the queues, and steers no more.
    pub(crate) fn stop(&self) -> Result<()> {
        let mut records = self.steering.finish(|engine| {
            engine.rest();
            engine.records()
        })?;
        self.guard.stand_down();
        records.iter_mut().for_each(|record| record.account.is_final = true);
        self.disk.lock().save(records)
    }
}
