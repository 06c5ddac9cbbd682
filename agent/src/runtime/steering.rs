//! The thread that owns the engine and the pods' open files.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use ration_policy::Percent;
use tokio::sync::watch;
use tracing::Level;

use super::message::{Files, Message, Overview, Relayed, Task};
use crate::config::Config;
use crate::engine::{Effect, Engine, Errand, Input, Ticket};
use crate::host::gpu::Gpus;
use crate::host::load::LoadMeter;
use crate::host::now;
use crate::model::{Answer, Monotonic, Notice, PodView, Result, Snapshot};

/// The guard's heartbeat, and how soon a unit that has been started again is back under its budget.
const UPKEEP_EVERY: Duration = Duration::from_millis(250);
/// The kernel counts in hundredths of a second, so the host's use over less would be mostly rounding.
const SHORTEST_SPAN: Duration = Duration::from_millis(500);
/// Ended pods are remembered, for collectors, for this long and up to this many.
const ENDED_KEPT: (Duration, usize) = (Duration::from_secs(24 * 3600), 100);

pub(super) struct Steering {
    engine: Engine,
    config: watch::Receiver<Arc<Config>>,
    interval: Duration,
    gpus: Arc<Gpus>,
    files: Files,
    tasks: Sender<Relayed>,
    askers: HashMap<Ticket, Sender<Result<Answer>>>,
    last_ticket: u64,
    /// Built when first asked for, and kept until the next input.
    snapshot: Option<Arc<Snapshot>>,
    ended: VecDeque<Arc<(SystemTime, PodView)>>,
    cpu_usage: (LoadMeter, Percent),
}

impl Steering {
    pub(super) fn new(
        engine: Engine,
        config: watch::Receiver<Arc<Config>>,
        gpus: Arc<Gpus>,
        tasks: Sender<Relayed>,
    ) -> Self {
        let (files, askers, snapshot, ended, last_ticket, interval) = Default::default();
        let cpu_usage = (LoadMeter::open(now()), Percent::ZERO);
        Self {
            engine,
            config,
            interval,
            gpus,
            files,
            tasks,
            askers,
            last_ticket,
            snapshot,
            ended,
            cpu_usage,
        }
    }

    pub(super) fn run(mut self, inbox: &Receiver<Message>, helpers: [JoinHandle<()>; 2]) {
        let mut host = LoadMeter::open(now());
        let (mut last_due, mut last_upkeep) = (now(), now());
        while !helpers.iter().any(JoinHandle::is_finished) {
            self.interval = self.config.borrow().interval;
            let (time, interval) = (now(), self.interval);
            if time - last_due >= interval {
                self.feed(time, Input::Tick(host.load(time)));
                // Ticks keep their phase against the CFS period. One that is very late is not made up for.
                let is_on_time = time - last_due < interval * 3 / 2;
                last_due = if is_on_time { Monotonic(last_due.0 + interval) } else { time };
            }
            if time - last_upkeep >= UPKEEP_EVERY {
                last_upkeep = time;
                self.feed(time, Input::Notice(Notice::Gpus(self.gpus.devices())));
                self.feed(time, Input::Notice(Notice::Outsiders(self.gpus.outsiders())));
                self.feed(time, Input::Upkeep);
            }
            let next = Monotonic((last_due.0 + interval).min(last_upkeep.0 + UPKEEP_EVERY));
            match inbox.recv_timeout(next - now()) {
                Ok(Message::Stop(asker)) => return drop(asker.send(self.stop(inbox, helpers))),
                Ok(message) => self.take(message),
                Err(_) => {}
            }
        }
    }

    fn take(&mut self, message: Message) {
        let input = match message {
            Message::Input(input) => input,
            Message::Opened(input, files) => {
                self.files.extend(files);
                input
            }
            Message::GpuOpened(id, opened) => {
                let files = self.files.get_mut(&id);
                Input::GpuOpened(id, opened.map(|gpu| _ = files.map(|files| files.gpu = gpu)))
            }
            Message::Ask(command, asker) => {
                self.last_ticket += 1;
                self.askers.insert(Ticket(self.last_ticket), asker);
                Input::Command(Some(Ticket(self.last_ticket)), command)
            }
            Message::Look(asker) => return drop(asker.send(Ok(self.overview()))),
            Message::State(asker) => return drop(asker.send(Ok(self.engine.state()))),
            Message::Show(name, asker) => return drop(asker.send(self.engine.pod(&name))),
            Message::Ping(asker) | Message::Stop(asker) => return drop(asker.send(Ok(()))),
        };
        self.feed(now(), input);
    }

    /// Gives the engine an input, and carries out all that follows from it.
    fn feed(&mut self, time: Monotonic, input: Input) {
        self.snapshot = None;
        for effect in self.engine.handle(time, input) {
            match effect {
                Effect::Do(id, op) => {
                    let files = self.files.get_mut(&id);
                    if let Some(outcome) =
                        files.and_then(|files| files.carry_out(op, self.interval))
                    {
                        self.feed(time, Input::Done(id, outcome));
                    }
                }
                Effect::Then(step) => self.feed(time, Input::Step(step)),
                Effect::Log(Level::INFO, pod, text) => tracing::info!(pod, "{text}"),
                Effect::Log(_, pod, text) => tracing::warn!(pod, "{text}"),
                Effect::Ended(pod) => {
                    self.ended.push_front((SystemTime::now(), *pod).into());
                    self.ended.truncate(ENDED_KEPT.1);
                }
                Effect::Guard(plan) => _ = self.tasks.send(Relayed::Beat(plan)),
                Effect::Errand(errand) => self.hand_over(errand),
            }
        }
    }

    fn hand_over(&mut self, errand: Errand) {
        let (closed, asker) = match &errand {
            Errand::Close(id, _) => (vec![*id], None),
            Errand::Release(pods) => (pods.iter().map(|pod| pod.0).collect(), None),
            Errand::Reply(ticket, _) => (Vec::new(), self.askers.remove(ticket)),
            _ => (Vec::new(), None),
        };
        let files = closed.iter().filter_map(|id| self.files.remove_entry(id)).collect();
        let _ = self.tasks.send(Relayed::Task(Task { errand, files, asker }));
    }

    fn overview(&mut self) -> Overview {
        let (host, usage) = &mut self.cpu_usage;
        if now() - host.read_at >= SHORTEST_SPAN {
            *usage = host.load(now()).map_or(*usage, |load| load.busy.max(Percent::ZERO));
        }
        self.ended.retain(|pod| !pod.0.elapsed().is_ok_and(|time| time > ENDED_KEPT.0));
        let node = self.snapshot.get_or_insert_with(|| self.engine.snapshot().into()).clone();
        Overview { node, ended: self.ended.iter().cloned().collect(), cpu_usage: *usage }
    }

    /// Returns how the last store went, once the files are closed and the guard has stood down.
    fn stop(mut self, inbox: &Receiver<Message>, helpers: [JoinHandle<()>; 2]) -> Result<()> {
        self.feed(now(), Input::Stop);
        drop(self);
        helpers.into_iter().for_each(|thread| drop(thread.join()));
        let stores = inbox.try_iter().filter_map(|message| match message {
            Message::Input(Input::Stored(outcome)) => Some(outcome),
            _ => None,
        });
        stores.last().unwrap_or(Ok(()))
    }
}
