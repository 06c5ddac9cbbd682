//! What the primary remembers of a plan, and when that is due for a round. It outlasts edits of the plan, so
//! that none can put a round off.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use kube::ResourceExt;
use ration_kube::token_plan::{Goal, TokenPlan};
use ration_planner::tokens::{ROUND_EVERY, Round, Track, URGENT_ROUND_EVERY};
use tokio::task::JoinSet;

use super::latency::{Reader, Reading};
use super::survey::{Survey, bound};
use super::world::keys;

/// An older latency is none.
const READINGS_LAST: Duration = Duration::from_secs(60);
/// A pod that is in the ledger, and that no watch has shown for this long, has gone.
const WATCH_LAG: Duration = Duration::from_secs(60);

pub(super) struct Memory {
    /// Until when each pod in the ledger may only have yet to show, by UID.
    awaited: HashMap<String, Duration>,
    /// These three are by workload key. The last are those that a round has found no way to help.
    tracks: HashMap<String, Track>,
    pub(super) told: HashMap<String, (i64, i64)>,
    stuck: HashSet<String>,
    /// Prometheus is asked beside the rounds, so that it holds none up.
    asking: JoinSet<Vec<(Goal, Reading)>>,
    readings: Vec<(Goal, Reading)>,
    asked: Option<Duration>,
    answered: Duration,
    decided: Duration,
    /// The generation that the last round was for, unless another is owed.
    pub(super) done_for: Option<i64>,
}

/// Whether at least `time` has passed, or the clock has been set back.
fn has_passed(time: Duration, since: Duration, now: Duration) -> bool {
    now.checked_sub(since).is_none_or(|passed| passed >= time)
}

fn goals(plan: &TokenPlan) -> impl Iterator<Item = &Goal> {
    plan.spec.workloads.iter().filter_map(|workload| workload.goal.as_ref())
}

impl Memory {
    pub(super) fn new(now: Duration) -> Self {
        let (awaited, tracks, told, stuck, asking, readings, asked, done_for) = Default::default();
        Self {
            awaited,
            tracks,
            told,
            stuck,
            asking,
            readings,
            asked,
            answered: now,
            decided: now,
            done_for,
        }
    }

    fn reading(&self, goal: &Goal) -> Option<&Reading> {
        self.readings.iter().find(|(asked, _)| asked == goal).map(|(_, reading)| reading)
    }

    fn knows_every_goal(&self, plan: &TokenPlan) -> bool {
        goals(plan).all(|goal| self.reading(goal).is_some())
    }

    /// Takes in Prometheus's answers, and asks again when it is time.
    pub(super) fn keep_asking(&mut self, now: Duration, plan: &TokenPlan, reader: &Reader) {
        if let Some(answer) = self.asking.try_join_next() {
            (self.readings, self.answered, self.done_for) = (answer.unwrap_or_default(), now, None);
        }
        let wait = if self.knows_every_goal(plan) {
            ROUND_EVERY - URGENT_ROUND_EVERY / 2
        } else {
            URGENT_ROUND_EVERY
        };
        if self.asking.is_empty() && self.asked.is_none_or(|asked| has_passed(wait, asked, now)) {
            let (namespace, goals) =
                (plan.namespace().unwrap_or_default(), goals(plan).cloned().collect());
            self.asking.spawn(reader.clone().read_all(namespace, goals));
            self.asked = Some(now);
        }
    }

    /// `is_running_out` takes a workload's key.
    pub(super) fn is_due(
        &self,
        now: Duration,
        plan: &TokenPlan,
        is_running_out: impl Fn(&str) -> bool,
    ) -> bool {
        let is_owed = self.done_for.is_none() || self.done_for != plan.metadata.generation;
        let is_urgent = || keys(plan).any(|key| !self.stuck.contains(&key) && is_running_out(&key));
        has_passed(ROUND_EVERY + URGENT_ROUND_EVERY, self.decided, now)
            || has_passed(URGENT_ROUND_EVERY, self.decided, now)
                && self.knows_every_goal(plan)
                && (is_owed || is_urgent())
    }

    /// In the order of the workloads, as are the tracks.
    pub(super) fn readings(&self, now: Duration, plan: &TokenPlan) -> Vec<Reading> {
        let late = || Reading::missing("Prometheus has not answered in time".to_owned());
        let is_fresh = !has_passed(READINGS_LAST, self.answered, now);
        let reading = |goal| self.reading(goal).filter(|_| is_fresh).cloned().unwrap_or_else(late);
        plan.spec
            .workloads
            .iter()
            .map(|it| it.goal.as_ref().map(reading).unwrap_or_default())
            .collect()
    }

    pub(super) fn tracks(&self, now: Duration, plan: &TokenPlan) -> Vec<Track> {
        let tracks = plan.spec.workloads.iter().zip(keys(plan)).map(|(it, key)| {
            let stored = plan.status.as_ref().and_then(|status| status.of(it.kind, &it.name));
            let margin = stored.filter(|_| it.goal.is_some()).map(|stored| stored.margin);
            self.tracks.get(&key).copied().unwrap_or_else(|| Track::new(now, margin))
        });
        tracks.collect()
    }

    /// Has the survey count what another primary has given to pods that this one has not seen yet.
    pub(super) fn count_unseen(&mut self, now: Duration, plan: &TokenPlan, survey: &mut Survey) {
        let before = std::mem::take(&mut self.awaited);
        self.awaited.extend(survey.pods.keys().map(|uid| (uid.clone(), Duration::ZERO)));
        let Some(status) = &plan.status else { return };
        for uid in status.ledger.keys().filter(|uid| !survey.pods.contains_key(*uid)) {
            let until = before.get(uid).copied().unwrap_or(now + WATCH_LAG);
            self.awaited.insert(uid.clone(), until);
            survey
                .situation
                .unseen
                .extend(bound(status, uid).filter(|_| now < until).map(|it| (uid.clone(), it)));
        }
    }

    /// `applied` is the round and its tracks, unless it changes nothing. Nothing is then tried, or learnt.
    pub(super) fn record(
        &mut self,
        now: Duration,
        plan: &TokenPlan,
        applied: Option<(&Round, Vec<Track>)>,
    ) {
        (self.decided, self.done_for) = (now, plan.metadata.generation);
        self.stuck = keys(plan).collect();
        self.told.retain(|key, _| self.stuck.contains(key));
        self.tracks.clear();
        let Some((round, tracks)) = applied else { return };
        for ((key, outcome), track) in keys(plan).zip(&round.outcomes).zip(tracks) {
            if outcome.limit.is_none() && outcome.need.is_some() {
                self.stuck.remove(&key);
            }
            self.tracks.insert(key, track);
        }
    }
}
