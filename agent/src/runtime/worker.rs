//! Carrying out errands.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use super::message::{Files, Message, Relayed, Task};
use crate::engine::{Errand, Input};
use crate::host::gpu::{Gpus, install_library, is_in_place, is_installed, link_aliases};
use crate::host::guard::Guard;
use crate::host::ledger::{JobRow, Ledger};
use crate::host::pod::{Opener, release};
use crate::host::state::Store;
use crate::host::{cgroup, now, unix_time};
use crate::model::{ErrorKind, LEDGER_PROBLEM, Notice, PodId, Remains, Spec};

/// Keeps the guard informed, and passes each task on once the guard has heard all before it.
pub(super) fn relay(
    mut guard: Guard,
    relayed: &Receiver<Relayed>,
    worker: &Sender<Task>,
    inbox: &Sender<Message>,
) {
    let mut last = None;
    for item in relayed {
        match item {
            Relayed::Beat(plan) => {
                let problem = guard.beat(plan).err().map(|error| {
                    format!("pods might not get their resting limits if the agent died: {error}")
                });
                if std::mem::replace(&mut last, problem.clone()) != problem {
                    let notice = Notice::Problem("the guard", problem);
                    let _ = inbox.send(Message::Input(Input::Notice(notice)));
                }
            }
            Relayed::Task(task) => {
                let Ok(()) = worker.send(task) else { return };
            }
        }
    }
}

pub(super) struct Worker {
    pub(super) store: Option<Store>,
    pub(super) ledger: Option<Ledger>,
    pub(super) gpus: Arc<Gpus>,
    pub(super) enforces: bool,
    pub(super) shim_dir: PathBuf,
    pub(super) inbox: Sender<Message>,
}

impl Worker {
    pub(super) fn run(mut self, tasks: &Receiver<Task>) {
        for task in tasks {
            let _ = self.carry_out(task).map(|message| self.inbox.send(message));
        }
    }

    /// Puts back what has been deleted, or has the engine do so.
    fn mend(&mut self, pods: &[(PodId, Arc<Spec>)]) {
        let tell = |input| drop(self.inbox.send(Message::Input(input)));
        if self.store.as_ref().is_some_and(|store| !store.looks_well()) {
            tell(Input::Notice(Notice::StateInDoubt));
        }
        if let Some(Err(error)) = self.ledger.as_mut().map(Ledger::mend) {
            tell(Input::Notice(Notice::Problem(LEDGER_PROBLEM, Some(error.to_string()))));
        }
        let shims = pods.iter().filter_map(|(id, spec)| Some((*id, spec.shim()?)));
        let lost =
            Vec::from_iter(shims.clone().filter(|(_, shim)| self.enforces && !is_in_place(shim)));
        if self.enforces && shims.clone().next().is_some() && !is_installed(&self.shim_dir) {
            let _ = install_library(&self.shim_dir);
        }
        for (id, shim) in lost {
            let gone = format!("{} has been deleted", shim.dir.display());
            tell(Input::GpuOpened(id, Err(ErrorKind::Failed.because(gone))));
        }
        shims.for_each(|(_, shim)| link_aliases(shim));
    }

    fn carry_out(&mut self, Task { errand, mut files, asker }: Task) -> Option<Message> {
        let state_dir = self.store.as_ref().map(Store::path);
        let opener = Opener { gpus: &self.gpus, enforces: self.enforces, state_dir };
        Some(match errand {
            Errand::Open(pods) => {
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
            Errand::OpenGpu(id, opening) => Message::GpuOpened(id, opener.open_gpu(&opening)),
            Errand::Release(pods) => {
                let outcomes = pods.into_iter().map(|(id, mut record, earned)| {
                    let files = files
                        .remove(&id)
                        .map_or_else(|| opener.reopen(&mut record, earned), |open| Ok(Some(open)));
                    files.and_then(|files| release(files, &record))
                });
                Message::Input(Input::Released(outcomes.collect()))
            }
            Errand::Store(state) => Message::Input(Input::Stored(
                self.store.as_mut().map_or(Ok(()), |it| it.save(state)),
            )),
            Errand::Enter(entries) => {
                let time = (now(), unix_time());
                let jobs = entries.iter().map(|entry| JobRow::of(entry, time));
                let failure = self.ledger.as_mut()?.enter(jobs, time.1).err();
                let problem = failure.map(|error| error.to_string());
                Message::Input(Input::Notice(Notice::Problem(LEDGER_PROBLEM, problem)))
            }
            Errand::Tend(pods) => {
                self.mend(&pods);
                let commands = pods.iter().filter_map(|(id, spec)| Some((*id, remains(spec)?)));
                Message::Input(Input::Tended(commands.collect()))
            }
            Errand::Close(id, record) => {
                let _ = release(files.remove(&id), &*record?);
                return None;
            }
            Errand::Reply(_, answer) => {
                let _ = asker?.send(answer);
                return None;
            }
        })
    }
}

fn remains(pod: &Spec) -> Option<Remains> {
    let runner = format!("/proc/{}", pod.created()?.runner);
    Some(if pod.job.exit_status.is_none() && Path::new(&runner).exists() {
        Remains::Runner
    } else if cgroup::is_empty(&pod.cgroup) {
        Remains::Nothing
    } else {
        Remains::Processes
    })
}
