//! What the runtime's threads send each other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::SystemTime;

use ration_policy::Percent;

use crate::engine::{Errand, Input};
use crate::host::gpu::GpuBackend;
use crate::host::pod::PodFiles;
use crate::model::{Answer, Command, Fallback, PodId, PodView, Result, Snapshot, State};

pub(super) type Files = BTreeMap<PodId, PodFiles>;

/// To the steering thread.
pub(super) enum Message {
    Input(Input),
    /// An input, and the files that were opened for it.
    Opened(Input, Files),
    GpuOpened(PodId, Result<Option<Box<dyn GpuBackend>>>),
    Ask(Command, Sender<Result<Answer>>),
    Look(Sender<Result<Overview>>),
    Show(String, Sender<Result<PodView>>),
    State(Sender<Result<State>>),
    Ping(Sender<Result<()>>),
    Stop(Sender<Result<()>>),
}

/// To the heartbeat thread.
pub(super) enum Relayed {
    Beat(Option<Vec<Fallback>>),
    Task(Task),
}

/// An errand, with the files that it closes or the way to whom it answers.
pub(super) struct Task {
    pub(super) errand: Errand,
    pub(super) files: Files,
    pub(super) asker: Option<Sender<Result<Answer>>>,
}

pub(crate) struct Overview {
    pub(crate) node: Arc<Snapshot>,
    /// The last state of the pods that have ended lately, newest first.
    pub(crate) ended: Vec<Arc<(SystemTime, PodView)>>,
    /// The use of the whole host, by pods and everything else.
    pub(crate) cpu_usage: Percent,
}
