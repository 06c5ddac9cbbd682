//! The effects that may wait.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use super::message::{Files, Message, Task};
use crate::engine::{Effect, Input};
use crate::host::cgroup;
use crate::host::gpu::{Gpus, link_aliases};
use crate::host::guard::Guard;
use crate::host::pod::{Opener, release};
use crate::host::state::Store;
use crate::model::{Command, Notice, PodId, Removal, Spec};

/// Keeps the guard informed, and passes each other task on once the guard has heard all before it.
pub(super) fn relay(
    mut guard: Guard,
    tasks: &Receiver<Task>,
    worker: &Sender<Task>,
    inbox: &Sender<Message>,
) {
    let mut last = None;
    for task in tasks {
        if let Effect::Guard(plan) = task.effect {
            let problem = guard.beat(plan).err().map(|error| {
                format!("pods might not get their resting limits if the agent died: {error}")
            });
            if std::mem::replace(&mut last, problem.clone()) != problem {
                let _ = inbox
                    .send(Message::Input(Input::Notice(Notice::Problem("the guard", problem))));
            }
        } else if worker.send(task).is_err() {
            return;
        }
    }
}

pub(super) struct Worker {
    pub(super) store: Option<Store>,
    pub(super) gpus: Arc<Gpus>,
    pub(super) enforces: bool,
    pub(super) inbox: Sender<Message>,
}

impl Worker {
    pub(super) fn run(self, tasks: &Receiver<Task>) {
        for message in tasks.iter().filter_map(|task| self.carry_out(task)) {
            let _ = self.inbox.send(message);
        }
    }

    fn carry_out(&self, Task { effect, mut files, asker }: Task) -> Option<Message> {
        let opener = Opener { gpus: &self.gpus, enforces: self.enforces };
        Some(match effect {
            Effect::Open(pods) => {
                let mut opened = Files::new();
                let found = pods.into_iter().map(|(id, opening)| {
                    let found = opener.open(&opening).map(|(files, found)| {
                        opened.insert(id, files);
                        found
                    });
                    (id, found)
                });
                Message::Opened(Input::Opened(found.collect()), opened)
            }
            Effect::OpenGpu(id, opening) => Message::GpuOpened(id, opener.open_gpu(&opening)),
            Effect::Release(pods) => {
                let outcomes = pods.into_iter().map(|(id, mut record, earned)| {
                    let files = files
                        .remove(&id)
                        .map_or_else(|| opener.reopen(&mut record, earned), |open| Ok(Some(open)));
                    files.and_then(|files| release(files, &record))
                });
                Message::Input(Input::Released(outcomes.collect()))
            }
            Effect::Store(state) => Message::Input(Input::Stored(
                self.store.as_ref().map_or(Ok(()), |it| it.save(state)),
            )),
            Effect::Tend(pods) => {
                pods.iter().filter_map(|(_, spec)| spec.shim()).for_each(link_aliases);
                let ended: BTreeSet<PodId> =
                    pods.iter().filter(|pod| is_abandoned(&pod.1)).map(|pod| pod.0).collect();
                let removal =
                    Command::Remove(Removal::Ended((!ended.is_empty()).then_some(ended)?));
                Message::Input(Input::Command(None, removal))
            }
            Effect::Close(id, record) => {
                let _ = release(files.remove(&id), &*record?);
                return None;
            }
            Effect::Reply(_, answer) => {
                let _ = asker?.send(answer);
                return None;
            }
            Effect::Do(..)
            | Effect::Then(_)
            | Effect::Log(..)
            | Effect::Ended(_)
            | Effect::Guard(_) => {
                return None;
            }
        })
    }
}

fn is_abandoned(pod: &Spec) -> bool {
    let has_left = |runner: u32| !Path::new(&format!("/proc/{runner}")).exists();
    pod.created().is_some_and(|created| has_left(created.runner) && cgroup::is_empty(&pod.cgroup))
}
