//! A host in memory: cgroups, a GPU for each, a disk and a guard.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ration_policy::{HostLoad, Percent, Terms};
use tracing::Level;

use super::group::Group;
pub(crate) use super::group::{GPU, OWN_WEIGHT};
use crate::config::Config;
use crate::engine::{Effect, Engine, Errand, Input, Ticket};
use crate::model::{
    Answer, Asker, Bandwidth, Cgroup, Change, Command, CpuTotals, Device, Entry, ErrorKind,
    Fallback, Found, GpuReading, Monotonic, NewPod, Notice, Op, Opening, Origin, Outcome, PodId,
    PodView, Record, Remains, Result, Spec, State,
};

pub(crate) const CORES: f64 = 8.0;
pub(crate) const NO_LIMIT: Bandwidth =
    Bandwidth { quota_us: None, period_us: 100_000, burst_us: 0 };
const UPKEEP: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoreFault {
    /// The old file stands.
    Lost,
    /// The new file is in place, but could not be made durable.
    Unsynced,
}

struct Files {
    spec: Arc<Spec>,
    identity: u64,
    /// A shim counts from when it is served.
    gpu_start: Duration,
}

pub(crate) struct World {
    pub(crate) now: Monotonic,
    pub(crate) config: Arc<Config>,
    pub(crate) gpus: Vec<Device>,
    /// By the last part of their path.
    pub(crate) groups: BTreeMap<String, Group>,
    pub(crate) disk: State,
    /// The coming stores fail in these ways, or with none succeed.
    pub(crate) faults: VecDeque<Option<StoreFault>>,
    /// Whether the last store was lost, and how many have reached the disk.
    pub(crate) is_behind: bool,
    pub(crate) stores: usize,
    pub(crate) plan: Vec<Fallback>,
    /// Whether the guard hears of a plan at once, or only after all that waits before it.
    pub(crate) guard_is_ahead: bool,
    /// The agent dies once it has carried out this many more effects.
    pub(crate) fuse: Option<usize>,
    pub(crate) answers: HashMap<Ticket, Result<Answer>>,
    pub(crate) warnings: Vec<String>,
    pub(crate) ended: Vec<PodView>,
    pub(crate) ledger: Vec<Entry>,
    pub(crate) engine: Option<Engine>,
    files: BTreeMap<PodId, Files>,
    waiting: VecDeque<Effect>,
    last_upkeep: Monotonic,
    serial: u64,
}

pub(crate) fn cgroup(name: &str) -> Cgroup {
    let dir = std::path::Path::new("/cpu").join(name);
    Cgroup::V1 { cpu: dir.clone(), cpuacct: dir }
}

fn name_of(cgroup: &Cgroup) -> &str {
    cgroup.dir().to_str().unwrap().strip_prefix("/cpu/").unwrap()
}

pub(crate) fn spec(name: &str, tokens: f64) -> Spec {
    Spec::new(name, Terms::new(tokens.try_into().unwrap()), cgroup(name), Origin::Adopted)
}

pub(crate) fn add(spec: Spec) -> Command {
    Command::Add(NewPod::from(spec).into())
}

pub(crate) fn change(name: &str, change: Change) -> Command {
    Command::Change(name.to_owned(), change.into(), Asker::root())
}

pub(crate) fn reserve(name: &str, tokens: f64) -> Command {
    change(name, Change::Reserve { reservation: tokens.try_into().ok(), force: false })
}

pub(crate) fn gpu() -> Device {
    Device {
        uuid: GPU.into(),
        index: 0,
        name: "card".into(),
        minor: None,
        memory_bytes: 8 << 30,
        reserved_bytes: 0,
        mig: false,
        healthy: true,
    }
}

impl World {
    /// A running agent with these settings, and a cgroup for each of the `names`.
    pub(crate) fn new(settings: &str, names: &[&str]) -> Self {
        Self::with(Arc::new(toml::from_str(settings).unwrap()), names)
    }

    pub(crate) fn with(config: Arc<Config>, names: &[&str]) -> Self {
        let now = Monotonic(Duration::from_secs(1000));
        let mut world = Self {
            now,
            config,
            gpus: Vec::new(),
            groups: BTreeMap::new(),
            disk: State::default(),
            faults: VecDeque::new(),
            is_behind: false,
            stores: 0,
            plan: Vec::new(),
            guard_is_ahead: false,
            fuse: None,
            answers: HashMap::new(),
            warnings: Vec::new(),
            ended: Vec::new(),
            ledger: Vec::new(),
            engine: None,
            files: BTreeMap::new(),
            waiting: VecDeque::new(),
            last_upkeep: now,
            serial: 0,
        };
        names.iter().for_each(|name| world.make(name, NO_LIMIT));
        world.start();
        world
    }

    /// Makes a cgroup, in place of any of that name.
    pub(crate) fn make(&mut self, name: &str, limit: Bandwidth) {
        self.serial += 1;
        self.groups.insert(name.to_owned(), Group::new(self.serial, limit));
    }

    pub(crate) fn group(&mut self, name: &str) -> &mut Group {
        self.groups.get_mut(name).unwrap()
    }

    /// A cgroup's CPU limit, in percent.
    pub(crate) fn limit(&self, name: &str) -> f64 {
        self.groups[name].limit.percent()
    }

    pub(crate) fn pod(&self, name: &str) -> Option<PodView> {
        self.engine.as_ref().unwrap().pod(name).ok()
    }

    /// What keeps the node from being ready.
    pub(crate) fn problems(&self) -> String {
        self.engine.as_ref().unwrap().snapshot().problems.join("; ")
    }

    pub(crate) fn start(&mut self) {
        let (config, gpus) = (self.config.clone(), self.gpus.clone());
        self.engine = Some(Engine::new(self.now, config, CORES, gpus, self.disk.clone()));
        self.send(Command::TakeUp);
        self.send(Command::Checkpoint);
        self.settle();
    }

    pub(crate) fn stop(&mut self) {
        self.feed(Input::Stop);
        let stopped = self.engine.take();
        while stopped.is_some() && self.work() {}
        self.kill();
    }

    /// Ends the agent where it stands. The guard has yet to notice.
    pub(crate) fn kill(&mut self) {
        (self.engine, self.fuse) = (None, None);
        self.files.clear();
        self.waiting.clear();
        self.groups.values_mut().for_each(|group| group.gpu_limit = group.gpu_resting);
    }

    /// The guard does as its plan says, and ends.
    pub(crate) fn guard(&mut self) {
        for pod in std::mem::take(&mut self.plan) {
            if let Some(group) = self.find(&pod.cgroup, pod.identity) {
                group.limit = pod.cpu.unwrap_or(group.limit);
                pod.weights.into_iter().for_each(|weights| _ = group.swap_weight(weights));
            }
        }
    }

    pub(crate) fn send(&mut self, command: Command) -> Ticket {
        self.serial += 1;
        let ticket = Ticket(self.serial);
        self.feed(Input::Command(Some(ticket), command));
        ticket
    }

    pub(crate) fn ask(&mut self, command: Command) -> Result<Answer> {
        let ticket = self.send(command);
        self.settle();
        self.answers.remove(&ticket).expect("every command is answered")
    }

    pub(crate) fn tell(&mut self, notice: Notice) {
        self.feed(Input::Notice(notice));
    }

    /// Lets the processes run, while the agent does nothing.
    pub(crate) fn pass(&mut self, time: Duration) -> Percent {
        self.now.0 += time;
        self.groups.values_mut().map(|group| group.run(time)).sum()
    }

    /// One interval, in which no effect that may wait is carried out.
    pub(crate) fn tick(&mut self) {
        let busy = self.pass(self.config.interval);
        self.feed(Input::Tick(Some(HostLoad { capacity: Percent::WHOLE * CORES, busy })));
        if self.now - self.last_upkeep >= UPKEEP {
            self.last_upkeep = self.now;
            self.tell(Notice::Gpus(self.gpus.clone()));
            self.feed(Input::Upkeep);
        }
    }

    /// Runs for this long, with a quick disk.
    pub(crate) fn run(&mut self, seconds: f64) {
        let end = Monotonic(self.now.0 + Duration::from_secs_f64(seconds));
        while self.now < end {
            self.tick();
            self.settle();
        }
    }

    pub(crate) fn settle(&mut self) {
        while self.work() {}
    }

    fn survives_an_effect(&mut self) -> bool {
        let is_due = self.fuse == Some(0);
        self.fuse = self.fuse.map(|left| left.saturating_sub(1));
        if is_due {
            self.kill();
        }
        !is_due
    }

    pub(crate) fn feed(&mut self, input: Input) {
        let Some(engine) = &mut self.engine else { return };
        for effect in engine.handle(self.now, input) {
            if self.engine.is_none() || !self.survives_an_effect() {
                return;
            }
            match effect {
                Effect::Do(id, op) => {
                    self.carry_out(id, op).into_iter().for_each(|it| self.feed(Input::Done(id, it)))
                }
                Effect::Then(step) => self.feed(Input::Step(step)),
                Effect::Log(level, _, text) => {
                    self.warnings.extend((level == Level::WARN).then_some(text))
                }
                Effect::Ended(pod) => self.ended.push(*pod),
                Effect::Guard(None) => {}
                Effect::Errand(Errand::Tend(pods))
                    if pods.iter().all(|pod| pod.1.created().is_none()) => {}
                Effect::Guard(Some(plan)) if self.guard_is_ahead => self.plan = plan,
                slow => self.waiting.push_back(slow),
            }
        }
    }

    /// Carries out the next effect that may wait, if there is one.
    pub(crate) fn work(&mut self) -> bool {
        let Some(effect) = self.waiting.pop_front().filter(|_| self.survives_an_effect()) else {
            return false;
        };
        match effect {
            Effect::Guard(Some(plan)) => self.plan = plan,
            Effect::Errand(errand) => self.run_errand(errand),
            other => panic!("{other:?} never waits"),
        }
        true
    }

    fn run_errand(&mut self, errand: Errand) {
        match errand {
            Errand::Tend(pods) => {
                let commands = pods.iter().filter(|pod| pod.1.created().is_some());
                let left = commands.map(|(id, it)| (*id, self.groups[name_of(&it.cgroup)].remains));
                self.feed(Input::Tended(left.collect()));
            }
            Errand::Reply(ticket, answer) => _ = self.answers.insert(ticket, answer),
            Errand::Open(pods) => {
                let found = pods.into_iter().map(|(id, it)| (id, self.open(id, it))).collect();
                self.feed(Input::Opened(found));
            }
            Errand::OpenGpu(id, opening) => {
                let opened = self.groups[name_of(&opening.spec.cgroup)]
                    .read_gpu(Duration::ZERO, &opening.spec);
                self.feed(Input::GpuOpened(id, opened.map(drop)));
            }
            Errand::Close(id, record) => {
                let record = record.filter(|_| self.files.contains_key(&id));
                record.into_iter().for_each(|record| _ = self.release(&record));
                self.files.remove(&id);
            }
            Errand::Release(pods) => {
                let release = |(id, mut record, earned): (PodId, Record, u64)| {
                    if self.files.remove(&id).is_none() {
                        let group = self.groups.get(name_of(&record.spec.cgroup));
                        record.resume_weight(group.map(|group| group.weight), earned);
                    }
                    self.release(&record)
                };
                let outcomes = pods.into_iter().map(release).collect();
                self.feed(Input::Released(outcomes));
            }
            Errand::Enter(entries) => self.ledger.extend(entries),
            Errand::Store(state) => {
                let fault = self.faults.pop_front().flatten();
                self.is_behind = fault == Some(StoreFault::Lost);
                if !self.is_behind {
                    (self.disk, self.stores) = (state, self.stores + 1);
                }
                let full = ErrorKind::Failed.because("the disk is full");
                self.feed(Input::Stored(fault.map_or(Ok(()), |_| Err(full))));
            }
        }
    }

    fn find(&mut self, cgroup: &Cgroup, identity: u64) -> Option<&mut Group> {
        self.groups.get_mut(name_of(cgroup)).filter(|group| group.identity == identity)
    }

    fn open(&mut self, id: PodId, opening: Opening) -> Result<Found> {
        let will_do =
            |group: &&Group| opening.accepts(group.identity, || group.remains == Remains::Nothing);
        let spec = opening.spec.clone();
        let group = self.groups.get(name_of(&spec.cgroup)).filter(will_do).ok_or_else(gone)?;
        group.check_unlocked()?;
        let gpu_start = if spec.shim().is_some() { group.used[1] } else { Duration::ZERO };
        let found = Found {
            identity: group.identity,
            limit: group.limit,
            weight: Some(group.weight),
            can_idle: true,
            cpu: CpuTotals { used: group.used[0], throttled: None },
            highest: Percent(f64::INFINITY),
            limited_descendant: None,
            host_cpu: [Percent::WHOLE * CORES; 2],
            gpu: match spec.gpu {
                Some(_) => group.read_gpu(gpu_start, &spec),
                None => Ok(GpuReading::default()),
            },
        };
        self.files.insert(id, Files { spec, identity: group.identity, gpu_start });
        Ok(found)
    }

    fn release(&mut self, record: &Record) -> Result<Vec<String>> {
        let cgroup = &record.spec.cgroup;
        if let Some(group) = record.hold.and_then(|hold| self.find(cgroup, hold.identity)) {
            group.check_unlocked()?;
            group.limit = record.owed_limit().unwrap_or(group.limit);
            record.owed_weight().into_iter().for_each(|weights| _ = group.swap_weight(weights));
            (group.gpu_limit, group.gpu_resting) = (Percent::WHOLE, Percent::WHOLE);
        }
        Ok(Vec::new())
    }

    fn carry_out(&mut self, id: PodId, op: Op) -> Option<Outcome> {
        let Files { spec, identity, gpu_start } = &self.files[&id];
        let group = self.groups.get_mut(name_of(&spec.cgroup));
        let Some(group) = group.filter(|group| group.identity == *identity) else {
            return (op == Op::ReadCpu).then(|| Outcome::Cpu(Err(gone())));
        };
        group.carry_out(op, spec, *gpu_start)
    }
}

fn gone() -> crate::Error {
    ErrorKind::NotFound.because("the cgroup is gone")
}
