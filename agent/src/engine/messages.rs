//! What goes into the engine, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use ration_policy::HostLoad;
use tracing::Level;

use crate::config::Config;
use crate::model::{
    Answer, Command, Entry, Fallback, Found, Monotonic, Notice, Op, Opening, Outcome, PodId,
    PodView, Record, Remains, Result, Spec, State,
};

/// Pairs a command with its answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ticket(pub(crate) u64);

#[derive(Debug)]
pub(crate) enum Input {
    /// Due at each interval, with the host's load since the last.
    Tick(Option<HostLoad>),
    /// Due four times a second, whatever the interval.
    Upkeep,
    Command(Option<Ticket>, Command),
    Notice(Notice),
    /// New settings, and the cores that the agent may run on.
    Reload(Arc<Config>, f64),
    /// The last input.
    Stop,

    // The rest answer effects.
    Done(PodId, Outcome),
    Step(Step),
    Opened(Vec<(PodId, Result<Found>)>),
    GpuOpened(PodId, Result<()>),
    /// What the user should know about each pod in turn, or why it still has Ration's limit.
    Released(Vec<Result<Vec<String>>>),
    Stored(Result<()>),
    Tended(Vec<(PodId, Remains)>),
}

/// Effects are carried out in their order.
#[derive(Debug)]
pub(crate) enum Effect {
    /// Answered at once with [`Input::Done`]. What that gives goes before the next effect.
    Do(PodId, Op),
    /// Likewise with [`Input::Step`], which so comes when all effects before it are done.
    Then(Step),
    Log(Level, Option<String>, String),
    /// The last state of a pod that is gone for good.
    Ended(Box<PodView>),
    /// A heartbeat for the guard, with what it is to do if that has changed.
    Guard(Option<Vec<Fallback>>),
    Errand(Errand),
}

/// An effect that may wait for a disk, and so is carried out elsewhere. Ticks go on meanwhile.
#[derive(Debug)]
pub(crate) enum Errand {
    Open(Vec<(PodId, Opening)>),
    /// Tries again to open a pod's GPU backend.
    OpenGpu(PodId, Opening),
    /// Closes a pod's files, and with a record undoes what can be undone. It has no answer.
    Close(PodId, Option<Box<Record>>),
    /// Undoes all that Ration did to these pods, and closes their files. With each goes the weight that it
    /// earns.
    Release(Vec<(PodId, Record, u64)>),
    Store(State),
    /// Writes to the ledger. It has no answer.
    Enter(Vec<Entry>),
    /// Renews the pods' links to their shims, and looks for what is left of their commands.
    Tend(Vec<(PodId, Arc<Spec>)>),
    Reply(Ticket, Result<Answer>),
}

/// Where the engine goes on once its reads or writes are done. Nothing else needs to look inside.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Step {
    Sample(Duration),
    Decide { elapsed: Duration, has_read_back: bool },
    Command,
    Stop,
}

/// The time of one input, and its effects so far.
#[derive(Debug, Default)]
pub(super) struct Turn {
    pub(super) now: Monotonic,
    pub(super) effects: Vec<Effect>,
}

impl Turn {
    pub(super) fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(super) fn send(&mut self, errand: Errand) {
        self.push(Effect::Errand(errand));
    }

    pub(super) fn log(&mut self, level: Level, pod: Option<&str>, text: impl ToString) {
        self.push(Effect::Log(level, pod.map(str::to_owned), text.to_string()));
    }
}
