//! How the agent's pods differ from the cluster's, and what their owners should be told. It changes
//! nothing, and is handed the time.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use ration_policy::{CPU_LANE, Terms};

use super::allocations::Holding;
use super::claims::Claimed;
use super::manifest::{Manifest, Manifests};
use super::start::Start;
use super::starvation::Starvation;
use super::{slots, wanted};
use crate::config::Config;
use crate::host::cgroup::Thread;
use crate::model::{
    Asker, Cgroup, Change, Command, Error, ErrorKind, Monotonic, NewPod, Notice, Origin, PodView,
    Problem, Removal, Result, Snapshot, Spec,
};

/// How long a new pod is looked for eagerly, and may fail to be adopted without an Event.
const ARRIVING: Duration = Duration::from_secs(10);
/// A pod's terms change at most this often, since each change is a write that refills its quota.
const REVISE_EVERY: Duration = Duration::from_secs(2);
const CHECK_HEALTH_EVERY: Duration = Duration::from_secs(1);
/// A pause would keep a debt from being repaid, so it waits while more income than this is owed.
const PAUSE_DEBT: Duration = Duration::from_secs(2);

/// A pod that is older when it is found has run while Ration was not installed, and owes nothing for that.
const BILLED_BACK: Duration = Duration::from_secs(600);

const NO_TOKENS: &str = "This pod has a part of a GPU but no tokens, so it is held at 1% of its GPUs. Add a limit for ration.dev/token.";

#[derive(Clone, Copy)]
pub(super) struct Seen<'a> {
    pub(super) now: Monotonic,
    pub(super) unix_time: Duration,
    pub(super) config: &'a Config,
    pub(super) node: &'a Snapshot,
    pub(super) manifests: &'a Manifests,
}

/// What costs too much to find out about every pod on every pass.
pub(super) trait Lookup {
    fn cgroup(&mut self, uid: &str) -> Result<Cgroup>;
    /// Kubelet makes a pod's cgroup after it has allocated its devices, so they are known by then.
    fn holding(&mut self, pod: &Manifest, with_init_containers: bool) -> Result<Holding>;
    /// None until kubelet has had its claims prepared, which it does after it has made the cgroup.
    fn claimed(&self, uid: &str) -> Option<Claimed>;
    fn has_processes(&self, cgroup: &Cgroup) -> bool;
    fn threads(&self, cgroup: &Cgroup) -> HashMap<i32, Thread>;
}

#[derive(Debug, PartialEq)]
pub(super) enum Action<'a> {
    /// With the pod whose owner should hear of a refusal, through [`Reconciler::failed`].
    Ask(Option<&'a Manifest>, Command),
    Tell(Notice),
    /// An Event's reason and message.
    Warn(&'a Manifest, &'static str, String),
}

/// All by pod UID.
#[derive(Default)]
pub(super) struct Reconciler {
    /// When a pod that is not steered yet was first wanted.
    wanted_since: HashMap<String, Monotonic>,
    revised: HashMap<String, Monotonic>,
    starvation: HashMap<String, Starvation>,
    starts: HashMap<String, Start>,
    /// The pods that have been let go so as to be adopted with other GPUs, and those GPUs' claims.
    readopted: HashMap<String, Vec<PathBuf>>,
    /// Why a pod that runs is not steered, until it is or has ended.
    unsteered: BTreeMap<String, String>,
    last_health_check: Monotonic,
}

impl Seen<'_> {
    pub(super) fn is_alive(&self, uid: &str) -> bool {
        self.manifests.get(uid).is_some_and(|pod| !pod.finished)
    }
}

impl Reconciler {
    pub(super) fn pass<'a>(&mut self, seen: Seen<'a>, host: &mut impl Lookup) -> Vec<Action<'a>> {
        let Seen { now, config, node, manifests, .. } = seen;
        let pods: HashMap<&str, &PodView> =
            node.pods.iter().filter_map(|pod| Some((pod.spec.uid()?, pod))).collect();
        self.wanted_since.retain(|uid, _| seen.is_alive(uid) && !pods.contains_key(uid.as_str()));
        self.revised.retain(|uid, _| seen.is_alive(uid));
        self.starvation.retain(|uid, _| seen.is_alive(uid));
        self.readopted.retain(|uid, _| seen.is_alive(uid));
        self.starts.retain(|uid, _| seen.is_alive(uid));
        self.unsteered.retain(|uid, _| self.wanted_since.contains_key(uid));

        // A pod that was deleted by force keeps its budget while it runs, unless a new pod needs its name.
        let is_over = |pod: &&PodView| {
            pod.spec.uid().is_some_and(|uid| !seen.is_alive(uid))
                && (config.observe
                    || manifests.values().any(|other| other.name == pod.spec.name)
                    || !host.has_processes(&pod.spec.cgroup))
        };
        let ended: BTreeSet<_> = node.pods.iter().filter(is_over).map(|pod| pod.id).collect();
        let alive = || manifests.values().filter(|pod| !pod.finished);
        let mut actions =
            vec![Action::Tell(Notice::Alive(alive().map(|pod| pod.uid.clone()).collect()))];
        let unsteered = self.unsteered.values().next().cloned();
        actions.push(Action::Tell(Notice::Problem("adoption", unsteered)));
        actions.extend(
            (!ended.is_empty())
                .then_some(Action::Ask(None, Command::Remove(Removal::Ended(ended)))),
        );

        let checks_health = !config.observe && now - self.last_health_check >= CHECK_HEALTH_EVERY;
        if checks_health {
            self.last_health_check = now;
        }
        for manifest in alive().filter(|pod| !node.removed.contains(&pod.uid)) {
            let outcome = if let Some(pod) = pods.get(manifest.uid.as_str()) {
                if checks_health {
                    self.check_health(manifest, pod, host, &mut actions);
                }
                if !config.observe && self.has_new_gpus(manifest, &pod.spec, host) {
                    actions
                        .push(Action::Ask(None, Command::Remove(Removal::Ended([pod.id].into()))));
                    continue;
                }
                self.revise(seen, manifest, pod, &mut actions)
            } else if manifest.tokens > 0.0 || config.observe {
                self.wanted_since.entry(manifest.uid.clone()).or_insert(now);
                self.adopt(seen, manifest, host, &mut actions)
            } else {
                let no_tokens = || Action::Warn(manifest, "NoTokens", NO_TOKENS.to_owned());
                let has_gpu = manifest.slots > 0.0 || host.claimed(&manifest.uid).is_some();
                actions.extend(has_gpu.then(no_tokens));
                Ok(())
            };
            actions.extend(outcome.err().and_then(|error| self.failed(now, manifest, &error)));
        }
        actions
    }

    /// What to say of a pod that could not be adopted or revised, unless it is still arriving.
    pub(super) fn failed<'a>(
        &mut self,
        now: Monotonic,
        pod: &'a Manifest,
        error: &Error,
    ) -> Option<Action<'a>> {
        let is_late = self.wanted_since.get(&pod.uid).is_none_or(|since| now - *since >= ARRIVING);
        if is_late && pod.progress.any_runs && self.wanted_since.contains_key(&pod.uid) {
            let why = format!("cannot take up pod {:?}: {error}", pod.name);
            self.unsteered.insert(pod.uid.clone(), why);
        }
        let text = format!("Ration cannot steer this pod as it should: {error}");
        is_late.then_some(Action::Warn(pod, "NotSteered", text))
    }

    /// Whether a pod is expected at any moment.
    pub(super) fn awaits_a_pod(&self, now: Monotonic) -> bool {
        self.wanted_since.values().any(|since| now - *since < ARRIVING)
    }

    fn is_starting(&mut self, now: Monotonic, pod: &Manifest, config: &Config) -> bool {
        let start = self.starts.entry(pod.uid.clone()).or_insert(Start::new(now, pod.progress));
        start.goes_on(now, pod.progress, config.allow.until_ready)
    }

    /// A pod's GPUs are fixed when it is adopted, which can be before its slots have room or a claim is
    /// handed on to it. Each such change is told once.
    fn has_new_gpus(&mut self, pod: &Manifest, spec: &Spec, host: &mut impl Lookup) -> bool {
        let dirs = match host.claimed(&pod.uid) {
            Some(claimed) if spec.shim().is_none_or(|it| it.aliases != claimed.dirs) => {
                claimed.dirs
            }
            None if pod.slots > 0.0
                && spec.shim().is_none()
                && host.holding(pod, true).is_ok_and(|it| !it.waits) =>
            {
                Vec::new()
            }
            _ => return false,
        };
        self.readopted.insert(pod.uid.clone(), dirs.clone()) != Some(dirs)
    }

    /// Follows changed annotations, and a resize.
    fn revise<'a>(
        &mut self,
        Seen { now, config, node, .. }: Seen,
        manifest: &'a Manifest,
        PodView { spec, ledger, .. }: &PodView,
        actions: &mut Vec<Action<'a>>,
    ) -> Result<()> {
        let Some(before) = spec.kubernetes() else { return Ok(()) };
        let mut wanted =
            wanted::terms(manifest, &spec.cgroup, before.exclusive_cpus, &node.offered, config)?;
        wanted.terms.borrow |= wanted.until_ready && self.is_starting(now, manifest, config);
        actions.extend(
            wanted.warnings.into_iter().map(|(why, text)| Action::Warn(manifest, why, text)),
        );
        let (terms, mut after) =
            (Terms { reservation: spec.terms.reservation, ..wanted.terms }, wanted.pod);
        after.gpus_sold_elsewhere = before.gpus_sold_elsewhere;
        after.paused &= ledger.queue > -(spec.income().rate() * PAUSE_DEBT);
        // A new limits.cpu cannot wait: on v1 the resize fails for as long as the pod's quota is lower.
        let is_due = after.cpu_left_alone != before.cpu_left_alone
            || self.revised.get(&manifest.uid).is_none_or(|at| now - *at >= REVISE_EVERY);
        if is_due && (after != *before || terms != spec.terms) {
            self.revised.insert(manifest.uid.clone(), now);
            let change = Change::Revise(terms, after).into();
            actions.push(Action::Ask(
                Some(manifest),
                Command::Change(spec.name.clone(), change, Asker::root()),
            ));
        }
        Ok(())
    }

    /// Passes a pod's problems on to its owner, and looks whether it is starved.
    fn check_health<'a>(
        &mut self,
        manifest: &'a Manifest,
        pod: &PodView,
        host: &impl Lookup,
        actions: &mut Vec<Action<'a>>,
    ) {
        let is_starved = manifest.cpu_request <= 0.0
            && pod.steering.as_ref().is_some_and(|steering| {
                let (cpu, income) = (&steering.resources[CPU_LANE].1, pod.spec.income().rate());
                let starvation = self.starvation.entry(manifest.uid.clone()).or_default();
                starvation.look(cpu, income, || host.threads(&pod.spec.cgroup))
            });
        if is_starved != pod.problems.contains(&Problem::Starved) {
            actions.push(Action::Tell(Notice::Starved(pod.id, is_starved)));
        }
        let others = pod.problems.iter().filter(|problem| **problem != Problem::Starved);
        for problem in others.chain(is_starved.then_some(&Problem::Starved)) {
            let reason = match problem {
                Problem::Starved => "Starved",
                Problem::Bypass(_) => "ShimBypassed",
                Problem::Debt => "InDebt",
                _ => "SteeringProblem",
            };
            actions.push(Action::Warn(manifest, reason, problem.to_string()));
        }
    }

    /// The scheduler has already found room for the pod.
    fn adopt<'a>(
        &mut self,
        Seen { now, unix_time, config, node, .. }: Seen,
        manifest: &'a Manifest,
        host: &mut impl Lookup,
        actions: &mut Vec<Action<'a>>,
    ) -> Result<()> {
        let cgroup = host.cgroup(&manifest.uid)?;
        let claimed = host.claimed(&manifest.uid);
        // Once it has a process and none is prepared, its claims are all another driver's.
        if claimed.is_none() && !manifest.claims.is_empty() && !host.has_processes(&cgroup) {
            return Err(ErrorKind::NotFound.because("kubelet has not had its claims prepared"));
        }
        let holding = if config.observe {
            Holding::default()
        } else {
            host.holding(manifest, !node.offered.is_empty())?
        };
        let mut slots = holding.containers.values().flat_map(|granted| &granted.slots);
        if let Some(slot) =
            slots.find(|slot| !node.gpus.iter().any(|gpu| gpu.uuid == slots::gpu_of(slot)))
        {
            return Err(ErrorKind::NotFound
                .because(format!("NVML does not list the GPU of its slot {slot}")));
        }
        let mut wanted =
            wanted::terms(manifest, &cgroup, holding.exclusive_cpus, &node.offered, config)?;
        wanted.terms.borrow |= wanted.until_ready && self.is_starting(now, manifest, config);
        actions.extend(
            wanted.warnings.into_iter().map(|(why, text)| Action::Warn(manifest, why, text)),
        );
        // Until all have room, each container stays under the cap of its own slots.
        let gpu = wanted::shim(manifest, &holding, claimed.unwrap_or_default(), node, config)?
            .filter(|_| !config.observe && !holding.waits);
        let spec = Spec {
            gpu,
            ..Spec::new(&manifest.name, wanted.terms, cgroup, Origin::Kubernetes(wanted.pod))
        };
        // A reboot gives it a new cgroup.
        let age = manifest.arrived.map(|time| unix_time.saturating_sub(time).min(now.0));
        let is_billed = !config.observe && !self.readopted.contains_key(&manifest.uid);
        let age = age.filter(|age| is_billed && *age <= BILLED_BACK);
        let new = NewPod { full_queue: wanted.full_queue, force: true, age, ..spec.into() };
        actions.push(Action::Ask(Some(manifest), Command::Add(new.into())));
        Ok(())
    }
}
