//! The start of steering, for a new pod or a stored one. A pod's own limit and weight are on disk before
//! the first write, so no crash can lose them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ration_policy::{Ledger, Percent, Tokens};

use super::Engine;
use super::commands::Stage;
use super::messages::{Effect, Errand};
use super::pods::Lifecycle;
use super::running::Running;
use crate::model::{
    Error, ErrorKind, Found, Hold, Job, Meter, Monotonic, NewPod, Op, Opening, PodId, Record,
    Result, Spec, Statement, Weights, check_pod_name,
};

impl Engine {
    /// Until a pod's use is known, half of its tokens are taken to be for GPUs.
    pub(super) fn opening(&self, spec: &Arc<Spec>, hold: Option<Hold>) -> Opening {
        let gpus = spec.shim().and_then(|shim| shim.grants.as_ref()).map_or(1, Vec::len).max(1);
        let each = spec.income().rate() / 2.0 / gpus as f64 / self.node.prices().gpu();
        let identity = hold.map(|hold| hold.identity);
        Opening {
            spec: spec.clone(),
            identity,
            is_new: false,
            resting_gpu: each.min(Percent::WHOLE),
        }
    }

    /// Checks all that can be known of a new pod before it has a cgroup, and books its GPUs.
    pub(super) fn consider(&mut self, new: &mut NewPod) -> Result<()> {
        new.spec.terms.check()?;
        if let Some((_, other)) = self.pods.named(&new.spec.name) {
            let (Job { owner, .. }, name) = (&new.spec.job, &new.spec.name);
            let namesake = format!("{name}@{}", owner.name);
            let is_anothers = other.record().spec.job.owner.uid != owner.uid;
            if is_anothers && new.wishes.runner.is_some() && check_pod_name(&namesake).is_ok() {
                new.spec.name = namesake;
            }
        }
        if self.pods.named(&new.spec.name).is_some() {
            let taken = format!("there is already a pod named {:?}", new.spec.name);
            return Err(ErrorKind::Conflict.because(taken));
        }
        new.spec.reserved = new.spec.uid().and_then(|uid| self.marks.reserved.get(uid).copied());
        let planned = new.spec.uid().and_then(|uid| self.marks.planned.get(uid));
        new.spec.planned = planned.cloned().unwrap_or_default();
        self.find_room(new)
    }

    pub(super) fn begin_add(&mut self, mut new: Box<NewPod>) -> Result<Stage> {
        self.pods.specs().try_for_each(|other| check_apart(&new.spec, other))?;
        self.consider(&mut new)?;
        self.line.leave(new.wishes.runner);
        new.spec.account().into_iter().for_each(|name| self.fit_account(name));
        let opening = Opening { is_new: true, ..self.opening(&new.spec.clone().into(), None) };
        self.turn.send(Errand::Open(vec![(self.pods.new_id(), opening)]));
        Ok(Stage::Admitting(new))
    }

    pub(super) fn admit(
        &mut self,
        new: NewPod,
        mut found: Vec<(PodId, Result<Found>)>,
    ) -> Result<Stage> {
        let (id, found) = found.pop().ok_or_else(|| Error::unknown_pod(&new.spec.name))?;
        let found = found?;
        let checked = self.check_new(&new, &found);
        let queue = if new.full_queue { new.spec.terms.bank_tokens() } else { Tokens::ZERO };
        let ledger = Ledger { queue, ..Ledger::default() };
        let at = Monotonic(self.turn.now.0.saturating_sub(new.age.unwrap_or_default()));
        let mut account = Statement { at, ledger, ..Statement::default() };
        new.age.inspect(|_| account.count_from(Meter::CPU, Duration::ZERO));
        let mut record = Record { spec: new.spec.into(), hold: None, account };
        if let Err(refusal) = checked {
            self.turn.send(Errand::Close(id, Some(record.into())));
            return Err(refusal);
        }
        self.take_hold(&mut record, &found);
        let mut state = self.state();
        state.pods.push(record.clone());
        Ok(self.store(state, Stage::Arriving(vec![(id, record, found)])))
    }

    fn check_new(&self, NewPod { spec, .. }: &NewPod, found: &Found) -> Result<()> {
        let enforces = !self.config.observe;
        if let Some(below) =
            found.limited_descendant.as_ref().filter(|_| enforces && spec.uid().is_none())
        {
            return Err(ErrorKind::Invalid.because(format!(
                "{} has a CPU limit of its own, and cgroup v1 lets no parent go below that: lift it first",
                below.display()
            )));
        }
        found.gpu.as_ref().map_err(Error::clone)?;
        self.check_affordable(spec)
    }

    /// Notes what the cgroup has now as its own, and its counters as the ones to bill from, but for
    /// what is known of it already.
    fn take_hold(&self, record: &mut Record, found: &Found) {
        let identity = found.identity;
        if record.hold.is_some_and(|hold| hold.identity != identity) {
            record.lapse();
        }
        let new = Hold { identity, original: None, limit_lingers: false, weights: None };
        let hold = record.hold.get_or_insert(new);
        if !self.config.observe {
            hold.original.get_or_insert(found.limit);
            hold.weights = hold.weights.or(found.weight.map(|own| Weights { own, held: own }));
            let gpus =
                found.gpu.iter().flat_map(|it| &it.gpus).map(|gpu| (gpu.id.as_str(), gpu.used));
            for (id, total) in [(Meter::CPU, found.cpu.used)].into_iter().chain(gpus) {
                record.account.count_from(id, total);
            }
        }
    }

    pub(super) fn begin_take_up(&mut self) -> Stage {
        let waiting = self.pods.waiting().map(|(id, it)| (id, self.opening(&it.spec, it.hold)));
        self.turn.send(Errand::Open(waiting.collect()));
        Stage::Reopening
    }

    /// The pods that cannot be opened go on waiting, and hold nobody up.
    pub(super) fn take_up(&mut self, found: Vec<(PodId, Result<Found>)>) -> Stage {
        let (mut arriving, mut must_store, mut problem) = (Vec::new(), false, None);
        for (id, found) in found {
            let Some(mut record) = self.pods.get(id).map(|pod| pod.record().clone()) else {
                continue;
            };
            self.obstacles.remove(&id);
            match found {
                Ok(found) => {
                    let stored = record.hold;
                    self.take_hold(&mut record, &found);
                    // Once it runs again, it can spend savings that a final account would give back.
                    must_store |= record.hold != stored || record.account.is_final;
                    arriving.push((id, record, found));
                }
                Err(error) if !error.is_not_found() => {
                    self.turn.send(Errand::Close(id, None));
                    problem = Some(cannot_take_up(&record, &error));
                    self.obstacles.insert(id, error);
                }
                Err(_) if record.spec.is_unit() && record.hold.is_none() => {}
                Err(_) => self.let_vanish(id),
            }
        }
        if problem.is_some() || !must_store {
            self.set_problem("recovery", problem);
        }
        if !must_store {
            return self.then(Stage::Arriving(arriving));
        }
        let mut state = self.state();
        let names: BTreeSet<_> = arriving.iter().map(|(_, record, _)| &record.spec.name).collect();
        state.pods.retain(|record| !names.contains(&record.spec.name));
        for (_, record, _) in &arriving {
            let account = Statement { is_final: false, ..record.account.clone() };
            state.pods.push(Record { account, ..record.clone() });
        }
        self.store(state, Stage::Arriving(arriving))
    }

    /// If they could not be `stored`, those whose own limit is on disk already are steered all the same.
    pub(super) fn arrive(
        &mut self,
        pods: Vec<(PodId, Record, Found)>,
        stored: Result<()>,
    ) -> Stage {
        let mut started = Vec::new();
        for (id, mut record, found) in pods {
            if let Err(error) = &stored {
                let Some(on_disk) = self.pods.get(id).map(|pod| pod.record().hold) else {
                    self.turn.send(Errand::Close(id, Some(Record { hold: None, ..record }.into())));
                    return self.undo(error.clone());
                };
                let limit = |hold: Option<Hold>| hold.map(|hold| (hold.identity, hold.original));
                if limit(on_disk) != limit(record.hold) && !self.config.observe {
                    self.turn.send(Errand::Close(id, None));
                    self.set_problem("recovery", Some(cannot_take_up(&record, error)));
                    self.obstacles.insert(id, error.clone());
                    continue;
                }
                record.hold = on_disk.filter(|_| !self.config.observe).or(record.hold);
            }
            let Ok(pod) = Running::new(id, record, found, &self.node, &mut self.turn) else {
                self.turn.send(Errand::Close(id, None));
                continue;
            };
            if let Some(own) = pod.record.owed_limit().filter(|_| !self.config.observe) {
                self.turn.push(Effect::Do(id, Op::NoteOwn(own)));
            }
            pod.read_gpus(!self.machine.gpus.is_empty(), &mut self.turn);
            pod.read_cpu(&mut self.turn);
            self.pods.put(id, Lifecycle::Running(pod));
            started.push(id);
        }
        if self.pods.waiting().next().is_none() {
            self.set_problem("recovery", None);
        }
        self.then(Stage::Starting(started))
    }

    pub(super) fn start(&mut self, pods: Vec<PodId>) -> Stage {
        for &id in &pods {
            let membership = self.membership(id);
            if let Some(pod) = self.pods.running_one(id) {
                // Its account pays for the absence.
                pod.pod.set_membership(membership);
                pod.resume(self.turn.now, self.turn.now - self.last_tick);
                pod.follow_spec(self.config.observe, &mut self.turn);
            }
        }
        if !pods.is_empty() {
            self.reshare();
        }
        self.then(Stage::Applying(pods))
    }
}

fn cannot_take_up(record: &Record, error: &Error) -> String {
    format!("cannot take up pod {:?} yet: {error}", record.spec.name)
}

/// Refuses a new pod that would share its cgroup or GPU limit with `other`.
fn check_apart(new: &Spec, other: &Spec) -> Result<()> {
    let (dir, other_dir, name) = (new.cgroup.dir(), other.cgroup.dir(), &other.name);
    let shown = dir.display();
    let clash = if dir == other_dir {
        format!("{shown} is already managed, as pod {name:?}")
    } else if dir.starts_with(other_dir) {
        format!("{shown} is nested in the cgroup of pod {name:?}, which is already managed")
    } else if other_dir.starts_with(dir) {
        format!("{shown} contains the cgroup of pod {name:?}, which is already managed")
    } else if new.gpu.iter().zip(&other.gpu).any(|(new, other)| new.collides_with(other)) {
        format!("those GPU files are already managed, for pod {name:?}")
    } else {
        return Ok(());
    };
    Err(ErrorKind::Conflict.because(clash))
}
