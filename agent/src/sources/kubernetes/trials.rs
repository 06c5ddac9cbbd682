//! Observing the pods that have no tokens, in the namespaces that are labelled for the drop-in mode.
//!
//! The engine never hears of such a pod, so nothing can book, store or limit it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ration_kube::drop_in::Labelled;
use ration_policy::{Percent, TokenRate};

use super::manifest::Manifest;
use super::offer::whole;
use super::reconcile::Seen;
use crate::host::onlooker::Onlooker;
use crate::model::{Glance, Monotonic, Result, Size, Trial, TrialPod};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The most workloads that are kept with no pod.
const MOST_ENDED: usize = 256;

#[derive(Default)]
pub(super) struct Trials {
    /// By UID.
    pods: BTreeMap<String, (Onlooker, Watched)>,
    /// By namespace and name, each with when it last had a pod.
    workloads: BTreeMap<(String, String), (Trial, Monotonic)>,
    last_look: Monotonic,
}

#[derive(Default)]
struct Watched {
    last: Glance,
    model: ration_policy::Trial,
    age: Duration,
    /// The most that it has needed on each GPU.
    slots: BTreeMap<String, u32>,
}

impl Watched {
    /// Adds what the pod has done in the `elapsed` time to its workload's `trial`.
    fn add(&mut self, now: Glance, elapsed: Duration, seen: Seen, trial: &mut Trial) -> TrialPod {
        let (config, then) = (seen.config, std::mem::replace(&mut self.last, now));
        let part = |time: Duration, before: Duration| {
            Percent::WHOLE * time.saturating_sub(before).div_duration_f64(elapsed)
        };
        let (cpu, mut gpus) = (part(self.last.cpu, then.cpu), BTreeMap::new());
        for (id, &(used, bytes)) in &self.last.gpus {
            gpus.insert(
                id.clone(),
                part(used, then.gpus.get(id).map_or(Duration::ZERO, |it| it.0)),
            );
            let device = seen.node.gpus.iter().find(|gpu| gpu.uuid == *id);
            let most = self.slots.entry(id.clone()).or_default();
            *most = device.map_or(1, |gpu| gpu.slots_for(bytes, config.node.gpu_slots)).max(*most);
        }
        let used = config.prices().cost(cpu, gpus.values().copied().sum()) * elapsed;
        let held_back =
            self.model.add(used, elapsed, TokenRate(trial.given.tokens), config.defaults.bank);
        // The kernel adds throttled time up over the cores.
        let growth = |(name, time): (_, &Duration)| {
            time.saturating_sub(then.throttled.get(name).copied().unwrap_or_default())
        };
        trial.throttled +=
            self.last.throttled.iter().map(growth).max().unwrap_or_default().min(elapsed);
        trial.held_back += if trial.left_alone.is_none() { held_back } else { Duration::ZERO };
        trial.watched += elapsed;
        self.age += elapsed;
        let needed = Size {
            tokens: self.model.needed_tokens().0.ceil().max(1.0),
            slots: self.slots.values().sum(),
        };
        TrialPod { age: self.age, needed, cpu, gpus, ..TrialPod::default() }
    }
}

fn given(pod: &Manifest, namespace: &Labelled, seen: Seen) -> (Size, Option<&'static str>) {
    let share = namespace
        .gpu_share
        .clone()
        .map_err(|_| "its namespace's ration.dev/gpu-share is not valid");
    match (pod.left_alone, if pod.nvidia_gpus > 0.0 { share } else { Ok(1.0) }) {
        (Some(why), _) | (_, Err(why)) => (Size::default(), Some(why)),
        (None, Ok(share)) => {
            let [tokens, slots] = seen.config.drop_in_rates().for_gpus(pod.nvidia_gpus, share);
            (Size { tokens: pod.converted_tokens + tokens, slots: whole(slots) }, None)
        }
    }
}

impl Trials {
    /// Reads the pods if it is time to, and then returns every workload.
    pub(super) fn look(
        &mut self,
        seen: Seen,
        namespaces: &[Labelled],
        mut open: impl FnMut(&str) -> Result<Onlooker>,
    ) -> Option<Arc<[Trial]>> {
        let elapsed = Some(seen.now - self.last_look).filter(|it| *it >= LOOK_EVERY)?;
        self.last_look = seen.now;
        let labelled = |name: &str| namespaces.iter().find(|it| it.name == name);
        self.workloads.retain(|(namespace, _), _| labelled(namespace).is_some());
        let shown_before = Vec::from_iter(
            self.workloads
                .iter_mut()
                .map(|(key, it)| (key.clone(), std::mem::take(&mut it.0.pods))),
        );
        let mut before = std::mem::take(&mut self.pods);
        let mut pods = Vec::from_iter(
            seen.manifests.values().filter(|pod| !pod.finished && pod.tokens + pod.slots <= 0.0),
        );
        // During a rollout, the newest says what the workload would be given.
        pods.sort_by_key(|pod| pod.admitted);
        for pod in pods {
            let (namespace, name) = pod.name.split_once('/').unwrap_or_default();
            let Some(labelled) = labelled(namespace) else { continue };
            let Some((onlooker, mut watched)) = before.remove(&pod.uid) else {
                let start = |it: Onlooker| Ok((it.glance()?, it));
                if let Some(Ok((last, onlooker))) =
                    pod.progress.any_runs.then(|| open(&pod.uid).and_then(start))
                {
                    self.pods.insert(
                        pod.uid.clone(),
                        (onlooker, Watched { last, ..Watched::default() }),
                    );
                }
                continue;
            };
            let Ok(glance) = onlooker.glance() else { continue };
            let key = (namespace.to_owned(), pod.workload.clone());
            let (trial, last_seen) = self.workloads.entry(key.clone()).or_default();
            ((trial.namespace, trial.workload), *last_seen) = (key, seen.now);
            (trial.given, trial.left_alone) = given(pod, labelled, seen);
            let shown = watched.add(glance, elapsed, seen, trial);
            trial.pods.push(TrialPod {
                name: name.to_owned(),
                labels: pod.labels.clone(),
                ..shown
            });
            self.pods.insert(pod.uid.clone(), (onlooker, watched));
        }
        // A young pod's need is a mean that can still fall, so it is kept only once the pod has ended.
        for (key, pods) in shown_before {
            let Some((trial, _)) = self.workloads.get_mut(&key) else { continue };
            let ended = pods.iter().filter(|pod| trial.pods.iter().all(|it| it.name != pod.name));
            trial.needed = ended.fold(trial.needed, with_need_of);
        }
        self.forget_the_oldest();
        let show = |(it, _): &(Trial, _)| Trial {
            needed: it.pods.iter().fold(it.needed, with_need_of),
            ..it.clone()
        };
        Some(self.workloads.values().map(show).collect())
    }

    fn forget_the_oldest(&mut self) {
        let ended = self.workloads.iter().filter(|(_, (trial, _))| trial.pods.is_empty());
        let mut ended =
            Vec::from_iter(ended.map(|(key, (_, last_seen))| (last_seen.0, key.clone())));
        ended.sort();
        ended.iter().rev().skip(MOST_ENDED).for_each(|(_, key)| _ = self.workloads.remove(key));
    }
}

fn with_need_of(most: Size, pod: &TrialPod) -> Size {
    Size { tokens: most.tokens.max(pod.needed.tokens), slots: most.slots.max(pod.needed.slots) }
}
