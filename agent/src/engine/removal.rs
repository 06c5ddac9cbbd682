//! The end of steering. A pod's own limits stay on disk until they have been put back.

use std::collections::BTreeSet;
use std::sync::Arc;

use tracing::Level;

use super::Engine;
use super::commands::Stage;
use super::messages::{Effect, Errand};
use super::pods::Lifecycle;
use crate::model::{
    Answer, Command, Entry, Error, PodId, PodView, Record, Remains, Removal, Result,
};

impl Engine {
    /// A Kubernetes pod that someone has removed is not adopted again.
    pub(super) fn begin_removal(&mut self, removal: &Removal) -> Result<Stage> {
        let chosen = self.pods.all().filter(|(id, pod)| match removal {
            Removal::Finished(finished, _) => finished == id,
            Removal::Named(name, _) => pod.record().spec.name == *name,
            Removal::All => true,
            Removal::Ended(ids) => ids.contains(id),
        });
        let pods: Vec<PodId> = chosen.clone().map(|(id, _)| id).collect();
        if let Removal::Named(_, asker) = removal {
            chosen
                .clone()
                .try_for_each(|(_, pod)| self.check_right(&pod.record().spec, None, asker))?;
        }
        let uids = chosen.filter_map(|(_, pod)| pod.record().spec.uid().map(str::to_owned));
        let uids: Vec<String> = uids.filter(|_| !matches!(removal, Removal::Ended(_))).collect();
        if let &Removal::Finished(id, status) = removal {
            let pod = self.pods.get(id).ok_or_else(Error::ended)?;
            Arc::make_mut(&mut pod.record_mut().spec).job.exit_status = Some(status);
            // After a crash it is taken up and found empty, so nothing needs to be on disk first.
            return Ok(self.read_last(pods, uids));
        }
        if let (Removal::Named(name, _), []) = (removal, pods.as_slice()) {
            return Err(Error::unknown_pod(name));
        }
        let mut marks = self.marks.clone();
        marks.removed.extend(uids.clone());
        let state = self
            .pods
            .state(self.last_tick, (marks, self.accounts()), |id| pods.binary_search(&id).is_ok());
        let must_store = matches!(removal, Removal::Named(..));
        Ok(self.store(state, Stage::Marking { pods, uids, must_store }))
    }

    pub(super) fn begin_checkpoint(&mut self) -> Stage {
        let (mut leaving, mut tended) = (Vec::new(), Vec::new());
        for (id, pod) in self.pods.all() {
            let record = pod.record();
            match pod {
                Lifecycle::Leaving(_) => leaving.push(id),
                Lifecycle::Running(pod) if pod.lacks_gpu_backend() => {
                    self.turn.send(Errand::OpenGpu(id, self.opening(&record.spec, record.hold)))
                }
                _ => {}
            }
            if record.spec.created().is_some() || record.spec.shim().is_some() {
                tended.push((id, record.spec.clone()));
            }
        }
        self.turn.send(Errand::Tend(tended));
        if leaving.is_empty() {
            return self.store(self.state(), Stage::Saving(Answer::default()));
        }
        self.release(&leaving)
    }

    /// Ends the pods whose command is over, if `ration run` is no longer there to say so.
    pub(super) fn remove_abandoned(&mut self, commands: &[(PodId, Remains)]) {
        let over = commands.iter().filter(|(_, left)| *left == Remains::Nothing);
        let ids: BTreeSet<PodId> = over.map(|(id, _)| *id).collect();
        if !ids.is_empty() {
            self.queue(None, Command::Remove(Removal::Ended(ids)));
        }
    }

    pub(super) fn read_last(&mut self, pods: Vec<PodId>, uids: Vec<String>) -> Stage {
        self.marks.removed.extend(uids);
        for pod in self.pods.running().filter(|pod| pods.binary_search(&pod.id).is_ok()) {
            pod.read_gpus(!self.machine.gpus.is_empty(), &mut self.turn);
            pod.read_cpu(&mut self.turn);
        }
        self.then(Stage::Parting(pods))
    }

    /// The pods' accounts are settled up to now, without cutting anyone else's tick short.
    pub(super) fn release(&mut self, pods: &[PodId]) -> Stage {
        let (now, elapsed) = (self.turn.now, self.turn.now - self.last_tick);
        let chosen = self.pods.running().filter(|pod| pods.binary_search(&pod.id).is_ok());
        let mut running = Vec::from_iter(chosen);
        self.parting = running.iter().filter_map(|pod| pod.parting_fallback()).collect();
        let was_steering = !running.is_empty();
        if was_steering {
            running.iter_mut().for_each(|pod| pod.sample(elapsed));
            self.node.settle(elapsed, &mut running);
        }
        let chosen = self.pods.all().filter(|(id, _)| pods.binary_search(id).is_ok());
        let (last_seen, mut records) =
            (chosen.map(|(id, pod)| self.view(id, pod)).collect(), Vec::new());
        for &id in pods {
            let Some(pod) = self.pods.get(id) else { continue };
            let record = pod.settled(now);
            records.push((id, record.clone(), record.spec.earned_weight(self.node.prices())));
            *pod = Lifecycle::Leaving(record);
        }
        if was_steering {
            self.reshare();
        }
        // The guard must no longer limit what is about to be freed.
        self.update_guard();
        // The ledger has them before their counters go, and before the state forgets them.
        let entry =
            |(_, record, _): &(_, Record, _)| Entry { record: record.clone(), has_ended: true };
        self.turn.send(Errand::Enter(records.iter().map(entry).collect()));
        self.turn.send(Errand::Release(records));
        Stage::Releasing(last_seen)
    }

    /// A pod that is stuck stays on record, and each checkpoint tries again.
    pub(super) fn forget(
        &mut self,
        last_seen: Vec<PodView>,
        outcomes: Vec<Result<Vec<String>>>,
    ) -> Stage {
        let (mut answer, mut problem) = (Answer::default(), None);
        for (pod, outcome) in last_seen.into_iter().zip(outcomes) {
            let name = &pod.spec.name;
            self.obstacles.remove(&pod.id);
            let note = |error| {
                problem = Some(format!("cannot free pod {name:?} yet: {error}"));
                self.obstacles.insert(pod.id, error);
            };
            let Ok(warnings) = outcome.map_err(note) else {
                answer.not_yet_freed.push(name.clone());
                continue;
            };
            answer.warnings.extend(warnings.iter().map(|warning| format!("{name}: {warning}")));
            self.pods.take(pod.id);
            if self.commands.ticket.is_none() {
                self.turn.log(Level::INFO, Some(name), "freed");
            }
            self.turn.push(Effect::Ended(pod.clone().into()));
            answer.pods.push(pod);
        }
        if problem.is_some()
            || !self.pods.all().any(|(_, pod)| matches!(pod, Lifecycle::Leaving(_)))
        {
            self.set_problem("removal", problem);
        }
        self.plan_is_stale |= !std::mem::take(&mut self.parting).is_empty();
        self.update_guard();
        self.store(self.state(), Stage::Saving(answer))
    }

    /// Lets go of a pod whose cgroup has been removed. A unit's waits for the next.
    pub(super) fn let_vanish(&mut self, id: PodId) {
        let Some(pod) = self.pods.take(id) else { return };
        let mut record = pod.settled(self.turn.now);
        let has_ended = !record.spec.is_unit();
        self.turn.send(Errand::Enter(vec![Entry { record: record.clone(), has_ended }]));
        let (name, is_unit) = (Some(record.spec.name.as_str()), record.spec.is_unit());
        let why = if is_unit { "its unit has stopped" } else { "its cgroup is gone" };
        self.turn.log(Level::INFO, name, why);
        self.turn.send(Errand::Close(id, Some(record.clone().into())));
        if is_unit {
            record.lapse();
            self.pods.put(id, Lifecycle::Waiting(record));
        } else if pod.as_running().is_some() {
            // The record has the income of the time since the pod was last read.
            let last_seen = PodView { ledger: record.account.ledger, ..self.view(id, &pod) };
            self.turn.push(Effect::Ended(last_seen.into()));
        }
        self.plan_is_stale = true;
    }
}
