//! The benchmark of the DRL Knative autoscaler (Trần Minh Ngọc, doi:10.1016/j.future.2024.06.019), where
//! a new size is a new revision beside the old one. Its slips are kept, so that rewards compare.
//!
//! The search is backward induction. A service that changes its profile forgets its past, so all states
//! that agree on the services which keep theirs share one list of moves.

use std::collections::HashMap;

use super::{Choice, NoPlan, Profile, Profiled, Step, pods_for, step_count};

/// The most states in one step, and the most states times sets of services in all steps.
const MOST_STATES: f64 = 2e7;
const MOST_WORK: f64 = 4e8;
const OVER_THE_TOTAL: f64 = -100.0;
/// The factor on a reward if old and new pods fit the total together, and if not.
const FACTORS: [f64; 2] = [200.0, 100.0];

/// Where a service starts, and when its revision may grow in place.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rollout {
    /// Its profile and pods.
    pub start: Choice,
    /// What those hold.
    pub start_tokens: u64,
    /// Only a profile with at most this latency grows.
    pub grow_latency_ms: f64,
    /// It does so by at most this many pods.
    pub grow_replicas: Option<u64>,
}

/// One service's profile, pods and tokens.
type State = (usize, u64, u64);

/// What a profile does to one service in one state.
#[derive(Clone, Copy)]
struct Move {
    profile: usize,
    wanted: f64,
    kept: f64,
    /// Its goal over the latency.
    speed: f64,
    /// Without and with shedding: its place among the next step's states, and the tokens that it adds.
    leads_to: [(usize, f64); 2],
}

/// One service before one step.
#[derive(Default)]
struct Stage {
    states: Vec<State>,
    /// For each profile, a new revision of it.
    revisions: Vec<Move>,
    /// For each state, keeping its profile.
    stays: Vec<Move>,
}

impl Stage {
    /// Works out its moves, and returns the stage that they lead to.
    fn advance(&mut self, service: &Profiled, rollout: &Rollout, load: f64) -> Self {
        let (mut next, mut places) = (Self::default(), HashMap::new());
        let mut reach = |state: State, added: u64| {
            let place = *places.entry(state).or_insert_with(|| {
                next.states.push(state);
                next.states.len() - 1
            });
            (place, added as f64)
        };
        for (profile, it) in service.profiles.iter().enumerate() {
            let pods = pods_for(load, it);
            let tokens = pods.saturating_mul(it.tokens);
            let (wanted, speed) = ((tokens - tokens % 100) as f64, service.goal_ms / it.latency_ms);
            let leads_to = [reach((profile, pods, tokens), tokens); 2];
            self.revisions.push(Move { profile, wanted, kept: wanted, speed, leads_to });
        }
        for &state @ (profile, pods, held) in &self.states {
            let (it @ &Profile { tokens, latency_ms, .. }, mut stay) =
                (&service.profiles[profile], self.revisions[profile]);
            let needed = pods_for(load, it);
            if needed < pods {
                (stay.kept, stay.leads_to[0]) = (held as f64, reach(state, 0));
            } else if needed == pods {
                stay.leads_to = [reach(state, 0); 2];
            } else if latency_ms <= rollout.grow_latency_ms
                && rollout.grow_replicas.is_none_or(|most| needed - pods <= most)
            {
                let added = (needed - pods).saturating_mul(tokens);
                stay.leads_to = [reach((profile, needed, held.saturating_add(added)), added); 2];
            }
            self.stays.push(stay);
        }
        next
    }
}

/// What one move of each service comes to.
struct Outcome {
    /// The place of the state that it leads to.
    state: usize,
    added: f64,
    tokens: f64,
    /// If old and new pods fit the total together, and if not.
    rewards: [f64; 2],
}

/// The joint states before one step. A state's place has a digit for each service, the first one highest.
struct Layer<'a> {
    stages: &'a [Stage],
    next: &'a [Stage],
    total: f64,
}

/// A move of every service, as one of a list that is sorted by worth.
#[derive(Clone, Copy)]
struct Candidate {
    worth: f64,
    /// It is worth that much only if the total has room for this beside what is held.
    room: f64,
    /// Its profiles, as digits.
    action: usize,
    /// The place of the next one that needs less room.
    roomier: usize,
}

/// The digits of a number, the lowest first, in the bases that are given highest first.
fn digits(
    mut number: usize,
    bases: impl DoubleEndedIterator<Item = usize> + ExactSizeIterator,
) -> impl Iterator<Item = (usize, usize)> {
    bases.enumerate().rev().map(move |(place, base)| {
        let digit = number % base;
        number /= base;
        (place, digit)
    })
}

/// Calls `visit` with every list of digits in these bases.
fn count(bases: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut digits = vec![0; bases.len()];
    loop {
        visit(&digits);
        let Some(place) = (0..bases.len()).rfind(|at| digits[*at] + 1 < bases[*at]) else { return };
        digits[place] += 1;
        digits[place + 1..].fill(0);
    }
}

fn state_count(stages: &[Stage]) -> f64 {
    stages.iter().map(|stage| stage.states.len() as f64).product()
}

impl Layer<'_> {
    fn outcome(&self, moves: &[Move]) -> Outcome {
        let sheds = moves.iter().map(|it| it.wanted).sum::<f64>() <= self.total
            && moves.iter().take(2).map(|it| it.kept).sum::<f64>() > self.total;
        let (mut state, mut added, mut tokens, mut speed) = (0, 0.0, 0.0, 0.0);
        for (one, next) in moves.iter().zip(self.next) {
            let (place, more) = one.leads_to[usize::from(sheds)];
            state = state * next.states.len() + place;
            (added, tokens) = (added + more, tokens + next.states[place].2 as f64);
            speed += one.speed;
        }
        let earned = |factor: f64| factor * (speed + 9.0 * self.total / tokens);
        let rewards = if tokens > self.total { [OVER_THE_TOTAL; 2] } else { FACTORS.map(earned) };
        Outcome { state, added, tokens, rewards }
    }

    /// The moves in which the services that have a state in `staying` keep its profile, and the others
    /// start a revision.
    fn list_candidates(
        &self,
        staying: &[Option<usize>],
        later: &[f64],
        candidates: &mut Vec<Candidate>,
    ) {
        let both = || self.stages.iter().zip(staying);
        let bases = Vec::from_iter(both().map(|(it, stay)| stay.map_or(it.revisions.len(), |_| 1)));
        let mut moves = Vec::with_capacity(bases.len());
        candidates.clear();
        count(&bases, |profiles| {
            moves.clear();
            moves.extend(both().zip(profiles).map(|((stage, stay), profile)| {
                stay.map_or(stage.revisions[*profile], |state| stage.stays[state])
            }));
            let action = (moves.iter().zip(self.stages))
                .fold(0, |action, (one, stage)| action * stage.revisions.len() + one.profile);
            let Outcome { state, added, rewards, .. } = self.outcome(&moves);
            for (reward, room) in rewards.into_iter().zip([added, f64::NEG_INFINITY]) {
                candidates.push(Candidate {
                    worth: reward + later[state],
                    room,
                    action,
                    roomier: 0,
                });
            }
        });
        candidates.sort_by(|a, b| b.worth.total_cmp(&a.worth));
        for place in (0..candidates.len()).rev() {
            let mut next = place + 1;
            while candidates.get(next).is_some_and(|it| it.room >= candidates[place].room) {
                next = candidates[next].roomier;
            }
            candidates[place].roomier = next;
        }
    }

    /// The best of the `candidates` in a state, in which no service that is to change has its profile already.
    fn pick(
        &self,
        candidates: &[Candidate],
        states: &[usize],
        staying: &[Option<usize>],
    ) -> Option<Candidate> {
        let state = |place: usize| self.stages[place].states[states[place]];
        let room = self.total - (0..states.len()).map(|place| state(place).2 as f64).sum::<f64>();
        let mut place = 0;
        loop {
            let candidate = candidates.get(place)?;
            let mut profiles =
                digits(candidate.action, self.stages.iter().map(|it| it.revisions.len()));
            if candidate.room > room {
                place = candidate.roomier;
            } else if profiles.any(|(at, profile)| staying[at].is_none() && state(at).0 == profile)
            {
                place += 1;
            } else {
                return Some(*candidate);
            }
        }
    }

    /// Each state's worth and best action, given the worth of each `later` state.
    #[allow(clippy::cast_possible_truncation, reason = "there are fewer actions than states")]
    fn solve(&self, later: &[f64]) -> (Vec<f64>, Vec<u32>) {
        let sizes = Vec::from_iter(self.stages.iter().map(|stage| stage.states.len()));
        let all = sizes.iter().product();
        let (mut worths, mut actions) = (vec![f64::NEG_INFINITY; all], vec![0; all]);
        let (mut candidates, mut states) = (Vec::new(), vec![0; sizes.len()]);
        // Each service's digit is a state that it stays in, or one more than those if it changes.
        count(&Vec::from_iter(sizes.iter().map(|size| size + 1)), |group| {
            let staying = group.iter().zip(&sizes).map(|(at, size)| (at < size).then_some(*at));
            let staying = Vec::from_iter(staying);
            self.list_candidates(&staying, later, &mut candidates);
            let free = staying.iter().zip(&sizes).map(|(stay, size)| stay.map_or(*size, |_| 1));
            count(&Vec::from_iter(free), |others| {
                let mut place = 0;
                for (at, size) in sizes.iter().enumerate() {
                    states[at] = staying[at].unwrap_or(others[at]);
                    place = place * size + states[at];
                }
                let best = self.pick(&candidates, &states, &staying);
                if let Some(best) = best.filter(|best| best.worth > worths[place]) {
                    (worths[place], actions[place]) = (best.worth, best.action as u32);
                }
            });
        });
        (worths, actions)
    }

    /// Takes an action in the state at `place`, which moves on.
    fn play(&self, place: &mut usize, action: usize) -> Step {
        let states = digits(*place, self.stages.iter().map(|it| it.states.len()));
        let profiles = digits(action, self.stages.iter().map(|it| it.revisions.len()));
        let (mut moves, mut held) = (Vec::new(), 0.0);
        for ((at, state), (_, profile)) in states.zip(profiles) {
            let Stage { states, revisions, stays } = &self.stages[at];
            moves.insert(
                0,
                if states[state].0 == profile { stays[state] } else { revisions[profile] },
            );
            held += states[state].2 as f64;
        }
        let Outcome { state, added, tokens, rewards } = self.outcome(&moves);
        *place = state;
        let reached = digits(state, self.next.iter().map(|it| it.states.len()));
        let reached = reached.map(|(at, state)| self.next[at].states[state]);
        let mut choices =
            Vec::from_iter(reached.map(|(profile, replicas, _)| Choice { profile, replicas }));
        choices.reverse();
        Step { choices, tokens, score: rewards[usize::from(held + added > self.total)] }
    }
}

/// The profiles for each step whose rewards have the greatest sum. Each service has a rollout.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a bounded count")]
pub fn most_reward(
    services: &[Profiled],
    rollouts: &[Rollout],
    total: f64,
) -> Result<Vec<Step>, NoPlan> {
    let start = |Rollout { start, start_tokens, .. }: &Rollout| Stage {
        states: vec![(start.profile, start.replicas, *start_tokens)],
        ..Stage::default()
    };
    let (mut stages, mut work) = (vec![Vec::from_iter(rollouts.iter().map(start))], 0.0);
    for step in 0..step_count(services) {
        let each = stages[step].iter_mut().zip(services.iter().zip(rollouts));
        let next = Vec::from_iter(
            each.map(|(stage, (it, rollout))| stage.advance(it, rollout, it.load[step])),
        );
        work += state_count(&next) * (services.len() as f64).exp2();
        if state_count(&next) > MOST_STATES || work > MOST_WORK {
            return Err(NoPlan::TooLarge("give fewer steps, services or profiles"));
        }
        stages.push(next);
    }
    let layers =
        Vec::from_iter(stages.array_windows().map(|[stages, next]| Layer { stages, next, total }));
    let mut worths = vec![0.0; state_count(&stages[layers.len()]) as usize];
    let mut best_actions = Vec::new();
    for layer in layers.iter().rev() {
        let actions;
        (worths, actions) = layer.solve(&worths);
        best_actions.push(actions);
    }
    let mut place = 0;
    let play = |(layer, actions): (&Layer, &Vec<u32>)| {
        let action = actions[place] as usize;
        layer.play(&mut place, action)
    };
    Ok(layers.iter().zip(best_actions.iter().rev()).map(play).collect())
}
