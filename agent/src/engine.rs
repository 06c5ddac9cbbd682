//! The node's pods, and the tick that steers them: sample, decide, apply.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ration_policy::{Node, Prices};
use ration_proto::v1;

use crate::error::{ErrorKind, Result};
use crate::guard::Fallback;
use crate::managed::{Handles, Managed};
use crate::meter::GpuNumbers;
use crate::readings::HostIdle;
use crate::record::Record;
use crate::view::View;

/// How often limits are read back to find outside changes.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// A tick that is later than this is no sample: the guard or the shims may have stepped in meanwhile.
const ABSENCE: Duration = Duration::from_millis(750);

pub(crate) struct Engine {
    /// Stored pods that cannot be opened at present, and units that are not running.
    pub(crate) waiting: Vec<Record>,
    node: Node,
    host: HostIdle,
    view: View,
    observe: bool,
    pods: Vec<Managed>,
    /// Pods whose cgroup has vanished, until they are released away from the tick.
    gone: Vec<Managed>,
    /// The own limits of pods that are being released, for the guard.
    parting: Vec<Fallback>,
    fallbacks_changed: bool,
    gpu_numbers: GpuNumbers,
    last_tick: Instant,
    last_check: Instant,
    /// Built when first asked for, and kept until something changes.
    snapshot: Option<Arc<[v1::Pod]>>,
}

impl Engine {
    pub(crate) fn new(node: Node, view: View, observe: bool) -> Self {
        let (pods, gone, now) = (Vec::new(), Vec::new(), Instant::now());
        let gpu_numbers = GpuNumbers::default();
        Self {
            waiting: Vec::new(),
            parting: Vec::new(),
            fallbacks_changed: false,
            node,
            host: HostIdle::open(),
            view,
            observe,
            pods,
            gone,
            gpu_numbers,
            last_tick: now,
            last_check: now,
            snapshot: None,
        }
    }

    pub(crate) fn interval(&self) -> Duration {
        self.node.interval()
    }

    pub(crate) fn tick(&mut self) {
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut self.last_tick, now);
        self.node.record(self.host.load(elapsed));
        if elapsed > self.interval() + ABSENCE {
            self.pods.iter_mut().for_each(|pod| pod.catch_up(elapsed, &mut self.gpu_numbers));
            return self.reshare();
        }
        self.pods.iter_mut().for_each(|pod| pod.sample(elapsed, &self.node, &mut self.gpu_numbers));
        for pod in self.pods.extract_if(.., |pod| pod.gone) {
            if pod.record.unit.is_some() {
                let mut record = pod.to_record();
                record.lapse();
                self.waiting.push(record);
            }
            self.gone.push(pod);
            self.fallbacks_changed = true;
        }
        let check = now - self.last_check >= CHECK_EVERY;
        if check {
            self.last_check = now;
            self.host.count_cores();
            let weights =
                |pods: &[Managed]| pods.iter().map(Managed::weights_to_swap).collect::<Vec<_>>();
            let before = weights(&self.pods);
            self.pods.iter_mut().for_each(Managed::check_limits);
            self.weigh();
            self.fallbacks_changed |= before != weights(&self.pods);
        }
        self.node.tick(elapsed, &mut self.pods);
        if check
            || self
                .pods
                .iter()
                .flat_map(|pod| &pod.meters)
                .any(|meter| meter.resting_percent.is_none())
        {
            self.update_resting();
        }
        self.apply();
    }

    fn update_resting(&mut self) {
        let resting = self.node.resting(&self.pods);
        for (pod, limits) in self.pods.iter_mut().zip(resting) {
            for (meter, limit) in pod.meters.iter_mut().zip(limits) {
                let before = meter.resting_percent.replace(limit.0);
                self.fallbacks_changed |= before.map(f64::to_bits) != Some(limit.0.to_bits());
            }
        }
    }

    /// What the guard is to do, if that may have changed since the last call.
    pub(crate) fn changed_fallbacks(&mut self) -> Option<Vec<Fallback>> {
        let all =
            self.pods.iter().filter_map(Managed::fallback).chain(self.parting.iter().cloned());
        std::mem::take(&mut self.fallbacks_changed).then(|| all.collect())
    }

    fn apply(&mut self) {
        self.snapshot = None;
        self.pods.iter_mut().for_each(|pod| pod.apply(false));
    }

    /// Sets CPU weights, and tells the node whether they rank all of its pods. A pod that is alone has
    /// nobody to be ranked against, and keeps its own.
    fn weigh(&mut self) {
        let has_neighbours = self.pods.len() > 1;
        let refused =
            self.pods.iter_mut().map(|pod| pod.weigh(has_neighbours)).filter(|ok| !ok).count();
        let parent = |pod: &Managed| pod.record.cgroup.dir().parent().map(Path::to_owned);
        let first = self.pods.first().and_then(parent);
        let are_siblings =
            self.pods.iter().all(|pod| pod.record.cgroup.dir().parent() == first.as_deref());
        self.node.set_weighted(refused == 0 && are_siblings);
    }

    /// Puts a change into effect at once.
    fn reshare(&mut self) {
        self.fallbacks_changed = true;
        self.weigh();
        self.node.share(&mut self.pods);
        self.update_resting();
        self.apply();
    }

    /// Gives every pod its resting limits and its own weight, for the time that nothing steers it.
    pub(crate) fn rest(&mut self) {
        self.update_resting();
        for pod in &mut self.pods {
            pod.apply(true);
            pod.weigh(false);
        }
    }

    pub(crate) fn insert(&mut self, record: Record, handles: Handles) -> Result<()> {
        let mut pod = Managed::new(record, handles, &self.node, &mut self.gpu_numbers)?;
        pod.follow_record(self.observe);
        pod.head_start = self.last_tick.elapsed();
        self.stop_waiting_for(&pod.record.name);
        let place = self.pods.partition_point(|other| other.record.name < pod.record.name);
        self.pods.insert(place, pod);
        self.reshare();
        Ok(())
    }

    pub(crate) fn stop_waiting_for(&mut self, name: &str) {
        self.waiting.retain(|record| record.name != name);
    }

    fn find(&self, name: &str) -> Result<usize> {
        self.pods.iter().position(|pod| pod.record.name == name).ok_or_else(|| unknown_pod(name))
    }

    /// Changes a pod's record, and steers by it from now on.
    pub(crate) fn update(&mut self, name: &str, change: impl FnOnce(&mut Record)) -> Result<()> {
        if let Some(record) = self.waiting.iter_mut().find(|record| record.name == name) {
            change(record);
        } else {
            let index = self.find(name)?;
            change(&mut self.pods[index].record);
            self.pods[index].follow_record(self.observe);
        }
        self.reshare();
        Ok(())
    }

    pub(crate) fn set_cpu(&mut self, cpu: f64) {
        self.node.set_cpu(ration_policy::Percent(cpu));
        self.follow_node();
    }

    pub(crate) fn set_interval(&mut self, interval: Duration) {
        if interval != self.interval() {
            self.node.set_interval(interval);
            self.follow_node();
        }
    }

    pub(crate) fn set_prices(&mut self, prices: Prices) {
        if prices != self.node.prices() {
            self.node.set_prices(prices);
            self.follow_node();
        }
    }

    fn follow_node(&mut self) {
        self.pods.iter_mut().for_each(|pod| pod.pod.follow(&self.node));
        self.reshare();
    }

    /// Stops steering the named pods, and hands them over as they last were, to be released. One that
    /// waits with a limit to get back is released once it has been taken up.
    pub(crate) fn take(&mut self, names: &[String]) -> Vec<(v1::Pod, Option<Managed>)> {
        let mut taken: Vec<_> =
            self.pods.extract_if(.., |pod| names.contains(&pod.record.name)).collect();
        // Their accounts are settled up to now, without cutting anyone else's tick short.
        let elapsed = self.last_tick.elapsed();
        self.node.record(None);
        taken.iter_mut().for_each(|pod| pod.sample(elapsed, &self.node, &mut self.gpu_numbers));
        self.node.tick(elapsed, &mut taken);
        self.parting = taken.iter().filter_map(Managed::parting_fallback).collect();
        self.reshare();
        let idle = self.waiting.extract_if(.., |record| {
            record.leaving |= names.contains(&record.name);
            record.leaving && record.original.is_none()
        });
        let idle = idle.map(|record| (self.view.waiting(&record), None));
        idle.chain(taken.into_iter().map(|pod| (self.view.pod(&pod), Some(pod)))).collect()
    }

    /// Says that the pods last taken have their own limits back, but for the `stuck`, which wait.
    pub(crate) fn note_released(&mut self, stuck: Vec<Record>) {
        self.parting.clear();
        self.waiting.extend(stuck);
        (self.fallbacks_changed, self.snapshot) = (true, None);
    }

    /// The pods whose GPU backend has not opened yet.
    pub(crate) fn without_gpu(&self) -> Vec<Record> {
        let lacking = self.pods.iter().filter(|pod| pod.gpu.is_none() && pod.record.gpu.is_some());
        lacking.map(|pod| pod.record.clone()).collect()
    }

    pub(crate) fn with_pod(&mut self, name: &str, change: impl FnOnce(&mut Managed)) {
        if let Ok(index) = self.find(name) {
            change(&mut self.pods[index]);
            self.snapshot = None;
        }
    }

    /// Whether any pod waits to be taken up or let go.
    pub(crate) fn has_loose_ends(&self) -> bool {
        !self.waiting.is_empty() || !self.gone.is_empty()
    }

    pub(crate) fn take_gone(&mut self) -> Vec<(v1::Pod, Managed)> {
        self.gone.drain(..).map(|pod| (self.view.pod(&pod), pod)).collect()
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        self.pods.iter().map(Managed::to_record).chain(self.waiting.iter().cloned()).collect()
    }

    /// One pod, which is then read at the next tick.
    pub(crate) fn show(&mut self, name: &str) -> Result<v1::Pod> {
        if let Some(record) = self.waiting.iter().find(|record| record.name == name) {
            return Ok(self.view.waiting(record));
        }
        let index = self.find(name)?;
        self.pods[index].pod.wake();
        Ok(self.view.pod(&self.pods[index]))
    }

    /// Every pod.
    pub(crate) fn snapshot(&mut self) -> Arc<[v1::Pod]> {
        let waiting = self.waiting.iter().map(|record| self.view.waiting(record));
        let build = || self.pods.iter().map(|pod| self.view.pod(pod)).chain(waiting).collect();
        Arc::clone(self.snapshot.get_or_insert_with(build))
    }
}

pub(crate) fn unknown_pod(name: &str) -> crate::Error {
    ErrorKind::NotFound.because(format!("there is no pod named {name:?}"))
}
