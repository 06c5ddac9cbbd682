//! Adopting the node's pods, following changes to them, and letting them go.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{IDLE, Reconciler};
use crate::cgroup::Cgroup;
use crate::error::{ErrorKind, Result};
use crate::gpu::Device;
use crate::kubernetes::allocations::{self, Holding};
use crate::kubernetes::manifest::Manifest;
use crate::kubernetes::wanted::{self, Wanted};
use crate::kubernetes::{slots, uninstall};
use crate::record::Record;

/// How long a new pod is looked for eagerly, and may fail to be adopted without an Event.
const ARRIVING: Duration = Duration::from_secs(10);
/// A pod's terms change at most this often, since each change is a write that refills its quota.
const REVISE_EVERY: Duration = Duration::from_secs(2);
/// A pause would keep a debt from being repaid, so it waits while more seconds of income are owed.
const PAUSE_DEBT_S: f64 = 2.0;

const NO_TOKENS: &str = "This pod has GPU slots but no tokens, so it is held at 1% of its GPUs. Add a limit for ration.dev/token.";
const STARVED: &str = "This pod cannot get the CPU that its tokens buy: with no CPU request, busy neighbours go first. It is charged only \
    for what it gets. Set resources.requests.cpu to about what it uses.";

type Manifests = BTreeMap<String, Manifest>;

impl Reconciler<'_> {
    /// Returns whether a pod is expected at any moment.
    pub(super) fn follow_pods(&mut self, manifests: &Manifests) -> Result<bool> {
        let agent = &self.shared.agent;
        let outcome = if uninstall::is_asked(manifests) {
            uninstall::free_this_node(agent)
        } else {
            self.let_go(manifests)
        };
        agent.set_problem("state", outcome.err().map(|error| error.to_string()));
        if uninstall::is_asked(manifests) {
            return Ok(false);
        }
        let gpus =
            self.shared.offer.borrow().as_ref().map(|offer| offer.gpus.clone()).unwrap_or_default();
        let (records, removed) = (self.records()?, agent.removed_pods());
        let mut holdings = None;
        let mut eager = false;
        for manifest in
            manifests.values().filter(|pod| !pod.finished && !removed.contains(&pod.uid))
        {
            let outcome = if let Some(record) = records.get(&manifest.uid) {
                self.revise(manifest, record, &gpus)
            } else if manifest.tokens > 0.0 || agent.config().observe {
                let arriving =
                    self.touched.entry(manifest.uid.clone()).or_insert_with(Instant::now).elapsed()
                        < ARRIVING;
                let adopted = self.cgroups.find(&manifest.uid).and_then(|found| match found {
                    Some(cgroup) => self.adopt(manifest, cgroup, &gpus, &mut holdings),
                    None => Err(ErrorKind::NotFound.because("its cgroup cannot be found")),
                });
                eager |= arriving && adopted.is_err();
                adopted.or_else(|error| if arriving { Ok(()) } else { Err(error) })
            } else {
                if manifest.slots > 0.0 {
                    self.warn(manifest, "NoTokens", NO_TOKENS);
                }
                Ok(())
            };
            if let Err(error) = outcome {
                self.warn(
                    manifest,
                    "NotSteered",
                    &format!("Ration cannot steer this pod as it should: {error}"),
                );
            }
        }
        if self.last_health_check.elapsed() >= IDLE && !agent.config().observe {
            self.last_health_check = Instant::now();
            self.check_health(manifests, &records)?;
        }
        Ok(eager)
    }

    /// An observing agent leaves no trace, not even an Event.
    fn warn(&mut self, manifest: &Manifest, reason: &'static str, message: &str) {
        if !self.shared.agent.config().observe {
            self.events.warn(manifest, reason, message);
        }
    }

    fn tell(&mut self, manifest: &Manifest, wanted: &Wanted) {
        wanted.warnings.iter().for_each(|(reason, message)| self.warn(manifest, reason, message));
    }

    /// Frees the pods that have ended. One that was deleted by force keeps its budget for as long as it
    /// runs, unless a new pod needs its name.
    fn let_go(&mut self, manifests: &Manifests) -> Result<()> {
        let alive = |uid: &str| manifests.get(uid).is_some_and(|pod| !pod.finished);
        self.events.forget_all_but(alive);
        self.touched.retain(|uid, _| alive(uid));
        self.starvation.retain(|uid, _| alive(uid));
        let observe = self.shared.agent.config().observe;
        self.shared.agent.retire(alive, |record| {
            observe
                || manifests.values().any(|pod| pod.name == record.name)
                || record.cgroup.pids().is_empty()
        })
    }

    /// Kubelet makes a pod's cgroup after it has allocated its devices, so they are known by now.
    fn adopt(
        &mut self,
        manifest: &Manifest,
        cgroup: Cgroup,
        gpus: &[Device],
        holdings: &mut Option<BTreeMap<String, Holding>>,
    ) -> Result<()> {
        let agent = &self.shared.agent;
        let mut holding = Holding::default();
        if !agent.config().observe {
            if holdings.as_ref().is_none_or(|listed| !listed.contains_key(&manifest.name)) {
                *holdings = Some(self.list_holdings()?);
            }
            let listed = holdings.as_mut().and_then(|listed| listed.remove(&manifest.name));
            holding =
                listed.ok_or_else(|| ErrorKind::NotFound.because("kubelet does not list it"))?;
            if !gpus.is_empty() {
                let stored = allocations::checkpoint(self.shared.settings()).remove(&manifest.uid);
                holding.containers.extend(stored.into_iter().flat_map(|stored| stored.containers));
            }
        }
        let known = agent.gpus().devices();
        let mut slots = holding.containers.values().flat_map(|granted| &granted.slots);
        if let Some(slot) =
            slots.find(|slot| !known.iter().any(|gpu| gpu.uuid == slots::gpu_of(slot)))
        {
            return Err(ErrorKind::NotFound
                .because(format!("NVML does not list the GPU of its slot {slot}")));
        }
        let mut wanted = wanted::terms(manifest, &cgroup, holding.exclusive_cpus, gpus, agent)?;
        wanted.admitted.gpu =
            wanted::shim(manifest, &holding, gpus, agent).filter(|_| !agent.config().observe);
        self.tell(manifest, &wanted);
        self.touched.remove(&manifest.uid);
        agent.adopt(wanted.admitted, cgroup)
    }

    /// Follows changed annotations, and a resize.
    fn revise(&mut self, manifest: &Manifest, record: &Record, gpus: &[Device]) -> Result<()> {
        let agent = &self.shared.agent;
        let Some(before) = &record.kubernetes else { return Ok(()) };
        let mut wanted =
            wanted::terms(manifest, &record.cgroup, before.exclusive_cpus, gpus, agent)?;
        self.tell(manifest, &wanted);
        let Some(mut after) = wanted.admitted.kubernetes.take() else { return Ok(()) };
        after.gpus_sold_elsewhere = before.gpus_sold_elsewhere;
        after.paused &= record.account.queue > -PAUSE_DEBT_S * record.income().get();
        let terms = (&wanted.admitted.terms).into();
        let unchanged = after == *before && terms == record.terms;
        // A new limits.cpu cannot wait: on v1 the resize fails for as long as the pod's quota is lower.
        let urgent = after.cpu_left_alone != before.cpu_left_alone;
        if unchanged
            || (!urgent
                && self.touched.get(&manifest.uid).is_some_and(|at| at.elapsed() < REVISE_EVERY))
        {
            return Ok(());
        }
        self.touched.insert(manifest.uid.clone(), Instant::now());
        agent.revise(&record.name, terms, after)
    }

    /// Passes each pod's problems on to its owner, and looks for starved pods.
    fn check_health(
        &mut self,
        manifests: &Manifests,
        records: &BTreeMap<String, Record>,
    ) -> Result<()> {
        let agent = &self.shared.agent;
        let pods = agent.pods()?;
        for (uid, record) in records {
            let shown = pods.iter().find(|pod| pod.cgroup == record.cgroup.dir().to_string_lossy());
            let (Some(manifest), Some(pod)) = (manifests.get(uid), shown) else { continue };
            for problem in pod.problems.iter().filter(|problem| *problem != STARVED) {
                self.warn(
                    manifest,
                    if pod.shim_bypassed { "ShimBypassed" } else { "SteeringProblem" },
                    problem,
                );
            }
            let starved = manifest.cpu_request <= 0.0
                && pod.cpu.as_ref().is_some_and(|cpu| {
                    self.starvation.entry(uid.clone()).or_default().look(
                        &record.cgroup,
                        cpu,
                        pod.reservation,
                    )
                });
            if starved != pod.starved {
                agent.set_starved(&record.name, starved.then_some(STARVED))?;
            }
            if starved {
                self.warn(manifest, "Starved", STARVED);
            }
        }
        Ok(())
    }
}
