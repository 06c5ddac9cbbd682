//! One pod while it is steered.

mod account;
mod health;
mod limits;
mod sampling;
mod weight;

use std::time::Duration;

use ration_policy::{CPU_LANE, Mode, Node, Percent, Pod};
use tracing::Level;

use self::health::Health;
pub(super) use self::weight::Scale;
use super::messages::{Effect, Turn};
use crate::model::{
    Bandwidth, CpuTotals, Found, GpuReading, Meter, Monotonic, Op, Part, PodId, PodView, Problem,
    Record, Result, Spec, Steering,
};

pub(super) struct Running {
    pub(super) id: PodId,
    pub(super) record: Record,
    pub(super) pod: Pod,
    /// One for each of the pod's lanes, in their order.
    meters: Vec<Meter>,
    /// What each tick needs of the spec, which lies elsewhere in memory.
    has_gpu_source: bool,
    is_unit: bool,
    /// Whether it has a lane whose resting limit has not been worked out.
    pub(super) has_new_lane: bool,
    health: Health,
    is_starved: bool,
    age: Duration,
    /// The part of the current tick that had passed when the pod arrived, and earns it nothing.
    head_start: Duration,
    /// The readings for the coming tick. A pod that is left out of it has none of its CPU.
    cpu: Option<Result<CpuTotals>>,
    gpus: GpuReading,
    /// The host's running cores, and the highest limit that the cgroup's ancestors allow.
    whole_host: Percent,
    highest: Percent,
    /// The CPU limit last written, as the policy and the kernel have it.
    written: Option<(Percent, Bandwidth)>,
    /// The CPU that the pod had used when its limits were last read back.
    used_at_read_back: Duration,
    /// Whether a changed limit may be the guard's doing.
    was_away: bool,
    /// How it is weighed, unless it keeps its own weight, and whether its last was refused.
    scale: Option<Scale>,
    weight_was_refused: bool,
    can_idle: bool,
    /// Whether others' GPU memory has lowered its cap.
    is_crowded: bool,
}

impl AsRef<Pod> for Running {
    fn as_ref(&self) -> &Pod {
        &self.pod
    }
}

impl AsMut<Pod> for Running {
    fn as_mut(&mut self) -> &mut Pod {
        &mut self.pod
    }
}

impl Running {
    /// It has no account until it has been read and resumed.
    pub(super) fn new(
        id: PodId,
        record: Record,
        found: Found,
        node: &Node,
        turn: &mut Turn,
    ) -> Result<Self> {
        let mut pod = Pod::new(record.spec.terms_in_force(), node)?;
        pod.set_enforceable(CPU_LANE, Bandwidth::LEAST, found.highest);
        let mut running = Self {
            id,
            pod,
            meters: vec![Meter::for_cpu(found.cpu, found.host_cpu[1])],
            has_gpu_source: record.spec.gpu.is_some(),
            is_unit: record.spec.is_unit(),
            has_new_lane: false,
            health: Health::default(),
            is_starved: false,
            age: record.account.age,
            head_start: Duration::ZERO,
            cpu: None,
            gpus: GpuReading::default(),
            whole_host: found.host_cpu[0],
            highest: found.highest,
            written: None,
            used_at_read_back: Duration::ZERO,
            was_away: false,
            scale: None,
            can_idle: found.can_idle,
            weight_was_refused: false,
            is_crowded: false,
            record,
        };
        running.note_gpu_opened(found.gpu.map(drop), turn);
        running.record.resume_weight(found.weight, running.spec().earned_weight(node.prices()));
        running.resume_meter(CPU_LANE);
        Ok(running)
    }

    pub(super) fn spec(&self) -> &Spec {
        &self.record.spec
    }

    pub(super) fn name(&self) -> &str {
        &self.spec().name
    }

    fn ask(&self, op: Op, turn: &mut Turn) {
        turn.push(Effect::Do(self.id, op));
    }

    pub(super) fn follow_spec(&mut self, observe: bool, turn: &mut Turn) {
        let terms = self.spec().terms_in_force();
        if *self.pod.terms() != terms
            && let Err(error) = self.pod.set_terms(terms)
        {
            turn.log(Level::WARN, Some(self.name()), error);
        }
        self.pod.set_enforced(CPU_LANE, !self.spec().cpu_left_alone());
        self.written.take_if(|_| self.record.spec.cpu_left_alone());
        let is_paused = self.spec().paused || self.spec().is_paused_by_annotation();
        let steered = if is_paused { Mode::Paused } else { Mode::Steered };
        self.pod.set_mode(if observe { Mode::Observed } else { steered });
    }

    pub(super) fn set_starved(&mut self, starved: bool) {
        self.is_starved = starved;
        self.pod.set_starved(starved);
    }

    pub(super) fn note_gpu_opened(&mut self, outcome: Result<()>, turn: &mut Turn) {
        self.health.note(&self.record.spec.name, Part::GpuOpen, outcome.err(), turn);
    }

    pub(super) fn lacks_gpu_backend(&self) -> bool {
        self.health.is_failing(Part::GpuOpen)
    }

    /// The memory that it holds on a GPU, and its recent use of that.
    pub(super) fn use_of(&self, gpu: &str) -> Option<(u64, Percent)> {
        let (meter, lane) = self.meters.iter().zip(self.pod.lanes()).find(|it| it.0.id == gpu)?;
        Some((meter.memory_bytes.unwrap_or(0), lane.usage()))
    }

    pub(super) fn view(&self, now: Monotonic, outside_cpu: Percent) -> PodView {
        let failures = self.health.failures(now).chain(self.is_starved.then_some(Problem::Starved));
        let debt = self.pod.is_deep_in_debt().then_some(Problem::Debt);
        PodView {
            id: self.id,
            spec: self.record.spec.clone(),
            ledger: self.pod.ledger(),
            age: self.age,
            held_back: self.record.account.held_back + self.pod.held_back(),
            purse: None,
            problems: failures.chain(self.gpus.problems.iter().cloned()).chain(debt).collect(),
            steering: Some(Steering {
                mode: self.pod.mode(),
                resources: self.meters.iter().cloned().zip(self.pod.lanes().to_vec()).collect(),
                needed_tokens: self.pod.needed_tokens(),
                writes: self.health.writes,
                weight: self.record.hold.and_then(|hold| Some(hold.weights?.held)),
                outside_cpu,
            }),
        }
    }
}
