//! When a plan has a round, and applying that in the order which keeps its total.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use parking_lot::{Mutex, RwLock};
use ration_kube::token_plan::{TokenPlan, TokenPlanStatus};
use ration_kube::{Note, reference};
use ration_planner::tokens::{
    Grant, ROUND_EVERY, Round, Step, Track, URGENT_ROUND_EVERY, Workload, decide,
};
use ration_proto::v1::PlannedReservation;
use tokio::task::JoinHandle;
use tonic::Code;

use super::latency::{Reader, Reading};
use super::orders::{self, Order};
use super::status::Account;
use super::survey::{Allowed, Survey, Surveyor};
use super::world::{Objects, World, keys};
use crate::kubernetes::writer::{self, Scaling, Write, Writer, outcome};
use crate::nodes::Nodes;
use crate::settings::Planning;

/// What the primary remembers of one generation of a plan.
#[derive(Default)]
struct Memory {
    generation: Option<i64>,
    /// These three are in the order of the workloads.
    tracks: Vec<Track>,
    told: Vec<Option<(i64, i64)>>,
    readings: Vec<Reading>,
    /// Prometheus is asked beside the rounds, so that it holds up no urgent one.
    asking: Option<JoinHandle<Vec<Reading>>>,
    asked: Duration,
    decided: Duration,
}

pub(super) struct Rounds {
    client: Client,
    nodes: Arc<Nodes>,
    events: Writer,
    reader: Reader,
    allowed: Allowed,
    /// None until everything has been listed.
    world: RwLock<Option<World>>,
    /// Both by UID. The watch may not yet show what has just been written.
    memories: Mutex<HashMap<String, Memory>>,
    written: Mutex<HashMap<String, Arc<TokenPlan>>>,
}

/// Whether at least `time` has passed, or the clock has been set back.
fn has_passed(time: Duration, since: Duration, now: Duration) -> bool {
    now.checked_sub(since).is_none_or(|passed| passed >= time)
}

impl Memory {
    fn new(now: Duration, plan: &TokenPlan) -> Self {
        let stored = |kind, name: &str| Some(plan.status.as_ref()?.of(kind, name)?.margin);
        let workloads = plan.spec.workloads.iter();
        let tracks: Vec<_> = workloads
            .map(|it| Track::new(now, stored(it.kind, &it.name).filter(|_| it.goal.is_some())))
            .collect();
        Self {
            generation: plan.metadata.generation,
            told: vec![None; tracks.len()],
            tracks,
            ..Self::default()
        }
    }
}

impl Rounds {
    pub(super) fn new(
        client: Client,
        nodes: Arc<Nodes>,
        events: Writer,
        planning: Planning,
        allowed: Allowed,
    ) -> Self {
        let (world, memories, written) = Default::default();
        Self {
            client,
            nodes,
            events,
            reader: Reader::new(planning),
            allowed,
            world,
            memories,
            written,
        }
    }

    pub(super) fn observe(&self, now: Duration, objects: &Objects) {
        let (mut world, cluster) = (self.world.write(), self.nodes.decisions.cluster.lock());
        let world = world.get_or_insert_default();
        world.observe(now, objects, |pod| cluster.pulse(&pod.node, &pod.name));
        self.memories.lock().retain(|uid, _| world.generations.contains_key(uid));
        self.written.lock().retain(|uid, _| world.generations.contains_key(uid));
    }

    /// Orders for the pods that have a figure from a plan which is gone, or no longer has them.
    pub(super) fn releases(&self) -> Vec<Order> {
        let (planned, world) = (orders::planned_pods(&self.nodes), self.world.read());
        let Some(holders) = world.as_ref().map(World::holders) else { return Vec::new() };
        let left = planned.iter().filter(|pod| {
            let mut plans = holders.get(pod.uid.as_str()).copied().into_iter().flatten();
            !plans.any(|plan| plan.metadata.uid.as_ref() == Some(&pod.plan_uid))
        });
        left.map(Order::release).collect()
    }

    fn latest(&self, plan: &Arc<TokenPlan>) -> Arc<TokenPlan> {
        let version =
            |plan: &TokenPlan| plan.metadata.resource_version.as_ref()?.parse::<u128>().ok();
        let written = self.written.lock();
        let written = plan.metadata.uid.as_ref().and_then(|uid| written.get(uid));
        Arc::clone(written.filter(|it| version(it) > version(plan)).unwrap_or(plan))
    }

    /// Does what is due for one plan, if anything. `now` is Unix time.
    pub(super) async fn take_turn(&self, now: Duration, plan: Arc<TokenPlan>) {
        let (plan, uid) = (self.latest(&plan), plan.uid().unwrap_or_default());
        let memory = self.memories.lock().remove(&uid);
        if !self.nodes.decisions.is_primary() {
            return;
        }
        let memory = memory.filter(|it| it.generation == plan.metadata.generation);
        let mut memory = memory.unwrap_or_else(|| Memory::new(now, &plan));
        if memory.asking.is_none()
            && has_passed(ROUND_EVERY - URGENT_ROUND_EVERY / 2, memory.asked, now)
        {
            let goals = plan.spec.workloads.iter().map(|it| it.goal.clone()).collect();
            let asking =
                self.reader.clone().read_all(now, plan.namespace().unwrap_or_default(), goals);
            (memory.asking, memory.asked) = (Some(tokio::spawn(asking)), now);
        }
        let answered = memory.asking.take_if(|asking| asking.is_finished());
        let is_due = answered.is_some()
            || self.is_urgent(&plan) && has_passed(URGENT_ROUND_EVERY, memory.decided, now);
        if let Some(answered) = answered {
            memory.readings = answered.await.unwrap_or_default();
        }
        if is_due && !memory.readings.is_empty() {
            let turn =
                self.world.read().as_ref().and_then(|world| {
                    Some(Arc::clone(&world.bounded.get(&plan.namespace()?)?.turn))
                });
            let _turn = match turn {
                Some(turn) => Some(turn.lock_owned().await),
                None => None,
            };
            memory.decided = now;
            match self.survey(now, &plan, &memory.readings) {
                Some(survey) => self.run(now, &plan, &survey, &mut memory).await,
                None => memory.asked = Duration::ZERO,
            }
        }
        self.memories.lock().insert(uid, memory);
    }

    fn is_urgent(&self, plan: &TokenPlan) -> bool {
        let is_applied =
            plan.status.iter().flat_map(|it| &it.conditions).any(|it| it.reason == "Applied");
        let world = self.world.read();
        let is_urgent = |key: String| {
            world.iter().filter_map(|it| it.named.get(&key)).any(|it| it.gauge.is_urgent())
        };
        is_applied && keys(plan).any(is_urgent)
    }

    fn survey(&self, now: Duration, plan: &TokenPlan, readings: &[Reading]) -> Option<Survey> {
        let (node, latest) = (&|name: &str| self.nodes.view(name), &|plan: &_| self.latest(plan));
        let world = self.world.read();
        Surveyor { now, world: world.as_ref()?, allowed: self.allowed, node, latest }
            .survey(plan, readings)
    }

    async fn run(&self, now: Duration, plan: &TokenPlan, survey: &Survey, memory: &mut Memory) {
        if plan.spec.dry_run {
            // Nothing is tried, so nothing is learnt.
            memory.tracks = Memory::new(now, plan).tracks;
        }
        let round =
            survey.fault.is_none().then(|| decide(now, &survey.situation, &mut memory.tracks));
        let grant = match round.as_ref().filter(|_| !plan.spec.dry_run) {
            Some(round) => Some(round.grant(&self.resize(plan, survey, &round.lowers).await)),
            None => {
                self.hold_to_quota(plan, survey).await;
                None
            }
        };
        let account = Account { now, plan, survey, round: round.as_ref(), grant: grant.as_ref() };
        // Each raise changes the ledger, so none gets past this without a write.
        if let Some(status) = account.status() {
            if !self.store(plan, status.clone()).await {
                return;
            }
            account.events(&status, &mut memory.told).into_iter().for_each(|note| self.say(note));
        }
        if let Some((round, grant)) = round.zip(grant) {
            self.resize(plan, survey, &grant.raises).await;
            self.scale(plan, survey, &round, &grant).await;
        }
    }

    fn say(&self, note: Note) {
        self.events.send(Write::Note(note));
    }

    /// Whether each step is known to be stored.
    async fn resize(&self, plan: &TokenPlan, survey: &Survey, steps: &[Step]) -> Vec<bool> {
        let order = |&Step { ref uid, from_revision, revision, tokens }: &Step| {
            let (pod, pod_uid, tokens) = (&survey.pods[uid], uid.clone(), Some(tokens));
            let (plan, plan_uid) = (plan.name_any(), plan.uid().unwrap_or_default());
            let change =
                PlannedReservation { pod_uid, from_revision, revision, tokens, plan, plan_uid };
            Order { node: pod.node.clone(), pod: pod.name.clone(), change }
        };
        let outcomes = orders::send(&self.nodes, steps.iter().map(order).collect()).await;
        for (step, refusal) in
            steps.iter().zip(&outcomes).filter_map(|(step, it)| Some((step, it.as_ref().err()?)))
        {
            // The next round sees what has come between.
            if ![Code::Unavailable, Code::AlreadyExists, Code::NotFound].contains(&refusal.code()) {
                let text = format!(
                    "Cannot give {} {} tokens: {}",
                    survey.pods[&step.uid].name,
                    step.tokens,
                    refusal.message()
                );
                self.say(Note::warning(&reference(plan), "ResizeFailed", text).once_for(&step.uid));
            }
        }
        outcomes.iter().map(Result::is_ok).collect()
    }

    /// A plan that changes nothing must not be a way to keep more than a quota leaves.
    async fn hold_to_quota(&self, plan: &TokenPlan, survey: &Survey) {
        let held: f64 = survey.situation.workloads.iter().map(Workload::held).sum();
        if survey.quota.as_ref().is_some_and(|(_, room)| held > *room) {
            let reported =
                survey.pods.values().filter_map(|pod| self.nodes.view(&pod.node)?.pod(&pod.name));
            let above = reported.filter(|pod| {
                Some(&pod.plan_uid) == plan.metadata.uid.as_ref()
                    && pod.reservation > pod.original_reservation
            });
            orders::send(&self.nodes, above.map(|pod| Order::release(&pod)).collect()).await;
        }
    }

    /// Whether it was written on the very version that it was decided from.
    async fn store(&self, plan: &TokenPlan, status: TokenPlanStatus) -> bool {
        let (name, namespace) = (plan.name_any(), plan.namespace().unwrap_or_default());
        let api = Api::<TokenPlan>::namespaced(self.client.clone(), &namespace);
        let new = TokenPlan { status: Some(status), ..plan.clone() };
        let write = async {
            let stored = api.replace_status(&name, &PostParams::default(), &new).await?;
            self.written.lock().insert(stored.uid().unwrap_or_default(), Arc::new(stored));
            Ok(())
        };
        let failed = |why| {
            tracing::warn!(
                namespace,
                name,
                why,
                "cannot write a plan's status, so nothing is raised"
            )
        };
        self.nodes.decisions.is_primary() && outcome(write).await.map_err(failed) == Ok(true)
    }

    async fn scale(&self, plan: &TokenPlan, survey: &Survey, round: &Round, grant: &Grant) {
        for ((aside, count), outcome) in
            survey.asides.iter().zip(&grant.counts).zip(&round.outcomes)
        {
            let Some((object, to)) = aside.object.as_ref().zip(*count) else { continue };
            let need = outcome
                .need
                .map(|need| format!(", for a need of {need:.0} tokens"))
                .unwrap_or_default();
            let reason = format!("by the TokenPlan {}{need}", plan.name_any());
            let scaling =
                Scaling { workload: object.reference.clone(), from: object.replicas, to, reason };
            if let Some(note) = writer::apply(&self.client, &scaling).await {
                let name = object.key.split_once('/').unwrap_or_default().1;
                self.say(Note {
                    about: reference(plan),
                    text: format!("{name}: {}", note.text),
                    ..note.clone()
                });
                self.say(note);
            }
        }
    }
}

#[cfg(test)]
mod tests;
