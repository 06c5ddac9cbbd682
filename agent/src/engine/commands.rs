//! One command at a time: it is checked, then stored, and only then put into effect and answered.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ration_policy::{Purse, Terms};

use super::Engine;
use super::messages::{Effect, Errand, Step, Ticket};
use super::rights::sign;
use crate::model::{
    Answer, Asker, Change, Command, Entry, Error, ErrorKind, Found, LEDGER_PROBLEM, Marks,
    Monotonic, NewPod, Origin, Planned, PodId, PodView, Record, Result, Spec, State,
};

/// How often queues are stored. A crash costs a pod at most this much of its savings.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(2);
/// How often the ledger hears of pods that go on. It loses nothing in between, since their totals are stored.
const TALLY_EVERY: Duration = Duration::from_secs(60);
/// A command that takes this many upkeeps, which is 10 s, is waiting for a disk that hangs.
const MOST_UPKEEPS: u32 = 40;
const STATE_PROBLEM: &str = "the state";

/// What the command under way is waiting for.
pub(super) enum Stage {
    /// A new pod's files.
    Admitting(Box<NewPod>),
    /// The files of the pods that wait.
    Reopening,
    /// The store that must come before the first write to these pods.
    Arriving(Vec<(PodId, Record, Found)>),
    /// Their first readings.
    Starting(Vec<PodId>),
    /// The store of a change.
    Changing(PodId, Box<Change>, Asker),
    /// The writes that put it into effect.
    Applying(Vec<PodId>),
    /// The store that marks these pods as leaving, and these UIDs as removed.
    Marking { pods: Vec<PodId>, uids: Vec<String>, must_store: bool },
    /// Their last readings.
    Parting(Vec<PodId>),
    /// Their release.
    Releasing(Vec<PodView>),
    /// The store of the state as it stands.
    Saving(Answer),
    /// The same after a store that failed, since the file may hold the refused change all the same.
    Undoing(Error),
}

pub(super) struct Commands {
    queue: VecDeque<(Option<Ticket>, Command)>,
    /// Whom the command under way answers, unless it is the engine's own.
    pub(super) ticket: Option<Ticket>,
    stage: Option<Stage>,
    /// For how many upkeeps it has been under way.
    upkeeps: u32,
    next_checkpoint: Monotonic,
    next_tally: Monotonic,
    /// What is in the file, if it is known to list no pod. An idle node's file is not rewritten.
    stored_alone: Option<State>,
}

impl Commands {
    pub(super) fn new(now: Monotonic) -> Self {
        Self {
            queue: VecDeque::new(),
            ticket: None,
            stage: None,
            upkeeps: 0,
            next_checkpoint: Monotonic(now.0 + CHECKPOINT_EVERY),
            next_tally: Monotonic(now.0 + TALLY_EVERY),
            stored_alone: None,
        }
    }

    /// Has the state stored soon, even if the file should hold it already.
    pub(super) fn doubt_the_file(&mut self) {
        self.stored_alone = None;
    }

    pub(super) fn hasten_checkpoint(&mut self) {
        self.next_checkpoint = Monotonic::default();
    }
}

impl Engine {
    pub(super) fn queue(&mut self, ticket: Option<Ticket>, command: Command) {
        self.commands.queue.push_back((ticket, command));
        self.begin_next();
    }

    pub(super) fn queue_chores(&mut self) {
        self.commands.upkeeps += u32::from(self.commands.stage.is_some());
        let hangs = "changes wait, since a disk has not answered for 10 s";
        self.set_problem("the disk", (self.commands.upkeeps > MOST_UPKEEPS).then(|| hangs.into()));
        let has_waiting = self.pods.waiting().next().is_some();
        let is_time_to_store = self.turn.now >= self.commands.next_checkpoint;
        let ledger_is_behind = is_time_to_store && self.problems.contains_key(LEDGER_PROBLEM);
        let chores = [
            (Command::TakeUp, has_waiting || self.problems.contains_key("recovery")),
            (Command::Checkpoint, is_time_to_store),
            (Command::Tally, ledger_is_behind || self.turn.now >= self.commands.next_tally),
        ];
        for (chore, is_due) in chores {
            if is_due && !self.commands.queue.iter().any(|(_, queued)| *queued == chore) {
                self.queue(None, chore);
            }
        }
    }

    fn begin_next(&mut self) {
        while self.commands.stage.is_none()
            && let Some((ticket, command)) = self.commands.queue.pop_front()
        {
            self.commands.ticket = ticket;
            let stage = match command {
                Command::Add(new) => self.begin_add(new),
                Command::TakeUp => Ok(self.begin_take_up()),
                Command::Wait(mut new) => {
                    self.consider(&mut new).map(|()| self.then(Stage::Applying(Vec::new())))
                }
                Command::Tally => Ok(self.tally()),
                Command::Change(name, change, asker) => self.begin_change(&name, change, asker),
                Command::Remove(removal) => self.begin_removal(&removal),
                Command::Checkpoint => {
                    self.commands.next_checkpoint = Monotonic(self.turn.now.0 + CHECKPOINT_EVERY);
                    Ok(self.begin_checkpoint())
                }
            };
            self.commands.stage = stage.map_err(|refusal| self.answer(Err(refusal))).ok();
        }
    }

    /// Waits for the next stage of the command, or with an answer or a refusal ends it.
    fn advance(&mut self, next: std::result::Result<Stage, Result<Answer>>) {
        self.commands.stage = next.map_err(|answer| self.answer(answer)).ok();
        self.begin_next();
    }

    /// The guard has the pods as they stand before anyone hears of them.
    fn answer(&mut self, answer: Result<Answer>) {
        self.commands.upkeeps = 0;
        self.update_guard();
        if let Some(ticket) = self.commands.ticket.take() {
            self.turn.send(Errand::Reply(ticket, answer));
        }
    }

    /// Goes on to `stage` as soon as the reads and writes so far are done.
    pub(super) fn then(&mut self, stage: Stage) -> Stage {
        self.turn.push(Effect::Then(Step::Command));
        stage
    }

    pub(crate) fn state(&self) -> State {
        self.pods.state(self.last_tick, (self.marks.clone(), self.accounts()), |_| false)
    }

    fn tally(&mut self) -> Stage {
        self.commands.next_tally = Monotonic(self.turn.now.0 + TALLY_EVERY);
        let entry = |record| Entry { record, has_ended: false };
        self.turn.send(Errand::Enter(self.state().pods.into_iter().map(entry).collect()));
        self.then(Stage::Applying(Vec::new()))
    }

    pub(super) fn store(&mut self, state: State, stage: Stage) -> Stage {
        let is_alone = state.pods.is_empty() && state.leaving.is_empty();
        let alone = is_alone.then(|| state.clone());
        let is_there = is_alone && alone == self.commands.stored_alone;
        self.commands.stored_alone = alone;
        if is_there {
            return self.then(stage);
        }
        self.turn.send(Errand::Store(state));
        stage
    }

    pub(super) fn undo(&mut self, refusal: Error) -> Stage {
        self.store(self.state(), Stage::Undoing(refusal))
    }

    pub(super) fn opened(&mut self, found: Vec<(PodId, Result<Found>)>) {
        let next = match self.commands.stage.take() {
            Some(Stage::Admitting(new)) => self.admit(*new, found).map_err(Err),
            _ => Ok(self.take_up(found)),
        };
        self.advance(next);
    }

    pub(super) fn released(&mut self, outcomes: Vec<Result<Vec<String>>>) {
        if let Some(Stage::Releasing(last_seen)) = self.commands.stage.take() {
            let next = self.forget(last_seen, outcomes);
            self.advance(Ok(next));
        }
    }

    pub(super) fn stored(&mut self, outcome: Result<()>) {
        self.commands.stored_alone.take_if(|_| outcome.is_err());
        let problem = |error| format!("{error}; steering goes on, but changes are refused");
        self.set_problem(STATE_PROBLEM, outcome.as_ref().err().map(problem));
        self.go_on(outcome);
    }

    /// Takes the `outcome` of the store that the stage waited for. One that needed none has succeeded.
    pub(super) fn go_on(&mut self, outcome: Result<()>) {
        let Some(stage) = self.commands.stage.take() else { return };
        let next = match (stage, outcome) {
            (Stage::Arriving(pods), outcome) => Ok(self.arrive(pods, outcome)),
            (Stage::Starting(pods), _) => Ok(self.start(pods)),
            (Stage::Changing(id, change, asker), Ok(())) => {
                self.change(id, &change, &asker).map_err(Err)
            }
            (Stage::Changing(..) | Stage::Marking { must_store: true, .. }, Err(error)) => {
                Ok(self.undo(error))
            }
            (Stage::Applying(ids), _) => {
                let shown = self.pods.all().filter(|(id, _)| ids.binary_search(id).is_ok());
                let pods = shown.map(|(id, pod)| self.view(id, pod)).collect();
                Err(Ok(Answer { pods, ..Answer::default() }))
            }
            (Stage::Marking { pods, uids, .. }, _) => Ok(self.read_last(pods, uids)),
            (Stage::Parting(pods), _) => Ok(self.release(&pods)),
            (Stage::Saving(mut answer), outcome) => {
                answer.warnings.extend(outcome.err().map(|error| error.to_string()));
                Err(Ok(answer))
            }
            (Stage::Undoing(refusal), _) => Err(Err(refusal)),
            (other @ (Stage::Admitting(_) | Stage::Reopening | Stage::Releasing(_)), _) => {
                Ok(other)
            }
        };
        self.advance(next);
    }

    fn begin_change(&mut self, name: &str, change: Box<Change>, asker: Asker) -> Result<Stage> {
        let (id, pod) = self.pods.named(name).ok_or_else(|| Error::unknown_pod(name))?;
        let (before, mut state) = (&pod.record().spec, self.state());
        self.check_right(before, Some(&change), &asker)?;
        if let Some(flaw) = &before.flaw {
            return Err(
                ErrorKind::Failed.because(format!("{name} cannot be changed: {}", flaw.why))
            );
        }
        let mut records = state.pods.iter_mut().chain(&mut state.leaving);
        let after =
            records.find(|it| it.spec.name == name).ok_or_else(|| Error::unknown_pod(name))?;
        make(&change, &asker, after, &mut state.marks);
        match *change {
            Change::Reserve { force, .. } => {
                self.check_new_income(before, &after.spec, force)?;
                if let Some(Purse { income, .. }) = self.purse(before)
                    && after.spec.reserved.is_some_and(|tokens| tokens.rate() > income)
                {
                    let why = format!("{name} draws on an account, which has only {income} tokens");
                    return Err(ErrorKind::Invalid.because(why));
                }
            }
            Change::Plan { ref uid, from_revision, ref to } => {
                let is_as_seen =
                    before.uid() == Some(uid) && before.planned.revision == from_revision;
                if !is_as_seen || to.revision <= from_revision || before.reserved.is_some() {
                    let why = format!("{name} is not as the plan saw it");
                    return Err(ErrorKind::Conflict.because(why));
                }
                self.check_new_income(before, &after.spec, false)?;
            }
            Change::Pause(false) if before.is_paused_by_annotation() => {
                let why = format!("{name} stays paused by its ration.dev/pause annotation");
                return Err(ErrorKind::Failed.because(why));
            }
            Change::Pause(_) | Change::Revise(..) | Change::Exit(_) => {}
        }
        Ok(self.store(state, Stage::Changing(id, change, asker)))
    }

    fn check_new_income(&self, before: &Spec, after: &Spec, force: bool) -> Result<()> {
        self.check_affordable(after)?;
        let is_raise = after.booked() > before.booked() && !force;
        match self.lack_of_tokens(after).filter(|_| is_raise) {
            Some(lack) => Err(ErrorKind::Exhausted.because(lack.why)),
            None => Ok(()),
        }
    }

    fn change(&mut self, id: PodId, change: &Change, asker: &Asker) -> Result<Stage> {
        make(
            change,
            asker,
            self.pods.get(id).ok_or_else(Error::ended)?.record_mut(),
            &mut self.marks,
        );
        self.follow_spec(id);
        self.reshare();
        Ok(self.then(Stage::Applying(vec![id])))
    }
}

/// Makes a change: first to what is to be stored, and then to the pod itself.
fn make(change: &Change, asker: &Asker, record: &mut Record, marks: &mut Marks) {
    let owed_a_limit = record.owed_limit().is_some();
    let spec = Arc::make_mut(&mut record.spec);
    sign(&mut spec.changes, change, asker);
    match change {
        Change::Exit(status) => spec.job.exit_status = Some(*status),
        Change::Pause(paused) => spec.paused = *paused,
        Change::Reserve { reservation, .. } => {
            spec.reserved = *reservation;
            if let Some(uid) = spec.uid() {
                marks.reserved.remove(uid);
                marks.reserved.extend(reservation.map(|reserved| (uid.to_owned(), reserved)));
                let revision = spec.planned.revision.saturating_add(1);
                plan(spec, Planned { figure: None, revision }, marks);
            }
        }
        Change::Plan { to, .. } => plan(spec, to.clone(), marks),
        Change::Revise(terms, pod) => {
            spec.terms = Terms { reservation: spec.terms.reservation, ..terms.clone() };
            spec.origin = Origin::Kubernetes(pod.clone());
        }
    }
    if let Some(hold) = &mut record.hold {
        hold.limit_lingers = owed_a_limit && spec.cpu_left_alone();
    }
}

fn plan(spec: &mut Spec, planned: Planned, marks: &mut Marks) {
    marks.planned.extend(spec.uid().map(|uid| (uid.to_owned(), planned.clone())));
    spec.planned = planned;
}
