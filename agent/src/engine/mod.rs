//! The node as a state machine: inputs in, effects out. No I/O, no clock and no thread.
//!
//! `tick` steers the running pods. `commands` takes one change at a time through checking, storing and
//! applying, with `arrival` and `removal` for the two ends of a pod's life.

mod accounts;
mod arrival;
mod capacity;
mod cards;
mod commands;
mod line;
mod messages;
mod pods;
mod readiness;
mod removal;
mod rights;
mod running;
mod shortage;
#[cfg(test)]
pub(crate) mod tests;
mod tick;

use std::collections::BTreeMap;
use std::sync::Arc;

use ration_policy::{Node, Percent, TokenRate};
use tracing::Level;

use self::capacity::Machine;
use self::commands::Commands;
use self::line::Line;
pub(crate) use self::messages::{Effect, Errand, Input, Ticket};
use self::messages::{Step, Turn};
use self::pods::{Lifecycle, Pods};
use crate::config::Config;
use crate::model::{
    Device, Error, Fallback, Marks, Monotonic, Notice, PodId, PodView, Problem, Result, Snapshot,
    State, Trial,
};

pub(crate) struct Engine {
    config: Arc<Config>,
    machine: Machine,
    node: Node,
    pods: Pods,
    marks: Marks,
    /// An account's purse has its place here for an id.
    account_names: Vec<String>,
    line: Line,
    commands: Commands,
    /// What keeps the agent from being ready, by subject.
    problems: BTreeMap<&'static str, String>,
    /// These two are only passed on, in snapshots.
    notes: Vec<String>,
    trials: Arc<[Trial]>,
    /// Why a pod that is only on record could not be taken up or freed.
    obstacles: BTreeMap<PodId, Error>,
    /// The GPUs' ids. A lane names its GPU by its place here.
    gpu_ids: Vec<String>,
    last_tick: Monotonic,
    last_read_back: Monotonic,
    /// The own limits of the pods that are being released, which the guard gives them if the agent dies.
    parting: Vec<Fallback>,
    /// The factor on the CPU weights that were last set.
    leverage: f64,
    /// Whether the guard's plan may be out of date.
    plan_is_stale: bool,
    turn: Turn,
}

impl Engine {
    /// An engine on a machine with these `cores` and `gpus`. The pods of `state` wait to be taken up.
    pub(crate) fn new(
        now: Monotonic,
        config: Arc<Config>,
        cores: f64,
        gpus: Vec<Device>,
        state: State,
    ) -> Self {
        let (mut pods, line) = (Pods::default(), Line::new(now, !state.pods.is_empty()));
        let waiting = state.pods.into_iter().map(Lifecycle::Waiting);
        for pod in waiting.chain(state.leaving.into_iter().map(Lifecycle::Leaving)) {
            let id = pods.new_id();
            pods.put(id, pod);
        }
        let gpu_slots = config.kubernetes.sells_slots().then_some(config.node.gpu_slots);
        let mut engine = Self {
            node: Node::new(Percent::WHOLE, config.prices()),
            config,
            machine: Machine { cores, gpus, outsiders: Vec::new(), nvidia_listens: false },
            pods,
            marks: Marks { gpu_slots, ..state.marks },
            account_names: Vec::new(),
            line,
            leverage: 1.0,
            commands: Commands::new(now),
            problems: BTreeMap::new(),
            notes: Vec::new(),
            trials: Arc::default(),
            obstacles: BTreeMap::new(),
            gpu_ids: Vec::new(),
            last_tick: now,
            last_read_back: now,
            parting: Vec::new(),
            plan_is_stale: false,
            turn: Turn { now, effects: Vec::new() },
        };
        engine.fit_node();
        state.accounts.into_iter().for_each(|account| engine.put_account(account));
        engine.fit_accounts();
        engine
    }

    /// Takes one input, and returns what must be done about it.
    pub(crate) fn handle(&mut self, now: Monotonic, input: Input) -> Vec<Effect> {
        self.turn.now = now;
        match input {
            Input::Tick(load) => self.begin_tick(load),
            Input::Step(Step::Sample(elapsed)) => self.sample(elapsed),
            Input::Step(Step::Decide { elapsed, has_read_back }) => {
                self.decide(elapsed, has_read_back)
            }
            Input::Done(id, outcome) => self.take_outcome(id, outcome),
            Input::Upkeep => {
                self.update_guard();
                self.queue_chores();
            }
            Input::Notice(notice) => self.take_notice(notice),
            Input::Reload(config, cores) => {
                (self.config, self.machine.cores) = (config, cores);
                self.fit_node();
                self.fit_accounts();
            }
            Input::Command(ticket, command) => self.queue(ticket, command),
            Input::Opened(found) => self.opened(found),
            Input::GpuOpened(id, outcome) => {
                if let Some(pod) = self.pods.running_one(id) {
                    pod.note_gpu_opened(outcome, &mut self.turn);
                }
            }
            Input::Stored(outcome) => self.stored(outcome),
            Input::Step(Step::Command) => self.go_on(Ok(())),
            Input::Released(outcomes) => self.released(outcomes),
            Input::Tended(commands) => self.remove_abandoned(&commands),
            Input::Stop => self.rest(),
            Input::Step(Step::Stop) => self.store_for_good(),
        }
        std::mem::take(&mut self.turn.effects)
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let mut pods: Vec<_> = self.pods.all().map(|(id, pod)| self.view(id, pod)).collect();
        pods.sort_by(|one, other| one.spec.name.cmp(&other.spec.name));
        let specs = || pods.iter().map(|pod| &*pod.spec);
        Snapshot {
            cpu: self.cpu(),
            tokens: self.tokens(specs()),
            booked: self.bookings("").fold(TokenRate::ZERO, |sum, (_, held)| sum + held),
            booked_memory: (self.machine.gpus.iter())
                .map(|gpu| (gpu.uuid.clone(), self.booked_memory(&gpu.uuid, |_| true)))
                .collect(),
            outside_cpu: self.node.outside(),
            outsiders: self.machine.outsiders.clone(),
            accounts: self.accounts(),
            gpus: self.machine.gpus.clone(),
            sold: self.sold_gpus(specs()).into_iter().map(str::to_owned).collect(),
            offered: self.offered_gpus().cloned().collect(),
            problems: self.problems.values().cloned().chain(self.unsteered(&pods)).collect(),
            notes: self.notes.clone(),
            trials: Arc::clone(&self.trials),
            removed: self.marks.removed.clone(),
            pods,
        }
    }

    pub(crate) fn pod(&self, name: &str) -> Result<PodView> {
        let (id, pod) = self.pods.named(name).ok_or_else(|| Error::unknown_pod(name))?;
        Ok(self.view(id, pod))
    }

    fn view(&self, id: PodId, pod: &Lifecycle) -> PodView {
        let mut view = pod.view(id, self.turn.now, self.node.outside());
        view.problems.extend(self.obstacles.get(&id).cloned().map(Problem::Failure));
        PodView { purse: self.purse(&view.spec), ..view }
    }

    /// Steers a pod by its spec as that now is. The caller shares the node out again.
    fn follow_spec(&mut self, id: PodId) {
        let membership = self.membership(id);
        if let Some(pod) = self.pods.running_one(id) {
            pod.pod.set_membership(membership);
            pod.follow_spec(self.config.observe, &mut self.turn);
        }
    }

    fn take_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Watched(name) => {
                self.pods.running().filter(|pod| pod.name() == name).for_each(|it| it.pod.wake())
            }
            Notice::Starved(id, starved) => {
                self.pods.running_one(id).into_iter().for_each(|pod| pod.set_starved(starved))
            }
            Notice::Alive(uids) => {
                self.marks.removed.retain(|uid| uids.contains(uid));
                self.marks.reserved.retain(|uid, _| uids.contains(uid));
                self.marks.planned.retain(|uid, _| uids.contains(uid));
            }
            Notice::Node(facts, nvidia_listens) => {
                self.marks.node = facts.or(self.marks.node);
                self.machine.nvidia_listens = nvidia_listens;
                self.fit_node();
            }
            Notice::StateInDoubt => self.commands.doubt_the_file(),
            Notice::Gpus(gpus) => self.machine.gpus = gpus,
            Notice::Outsiders(outsiders) => self.machine.outsiders = outsiders,
            Notice::Trials(trials) => self.trials = trials,
            Notice::Notes(notes) => {
                let new = notes.iter().filter(|note| !self.notes.contains(note));
                new.for_each(|note| self.turn.log(Level::WARN, None, note));
                self.notes = notes;
            }
            Notice::Problem(about, problem) => self.set_problem(about, problem),
        }
    }
}
