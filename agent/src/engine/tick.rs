//! The tick: read the GPUs, read the CPU counters that matter, decide, and write what has changed.

use std::collections::HashSet;
use std::time::Duration;

use ration_policy::HostLoad;

use super::Engine;
use super::messages::{Effect, Errand, Step};
use super::running::{Running, Scale};
use crate::model::{Outcome, Part, PodId};

/// How often limits are read back to find outside changes.
const READ_BACK_EVERY: Duration = Duration::from_secs(2);
/// A tick that is later than this is no sample: the guard or the shims may have stepped in meanwhile.
const ABSENCE: Duration = Duration::from_millis(750);

impl Engine {
    pub(super) fn begin_tick(&mut self, load: Option<HostLoad>) {
        let elapsed = self.turn.now - std::mem::replace(&mut self.last_tick, self.turn.now);
        self.node.record(load);
        let has_gpus = !self.machine.gpus.is_empty();
        self.pods.running().for_each(|pod| pod.read_gpus(has_gpus, &mut self.turn));
        self.turn.push(Effect::Then(Step::Sample(elapsed)));
    }

    fn is_absence(&self, elapsed: Duration) -> bool {
        elapsed > self.node.interval() + ABSENCE
    }

    pub(super) fn sample(&mut self, elapsed: Duration) {
        let was_away = self.is_absence(elapsed);
        let has_read_back = was_away || self.turn.now - self.last_read_back >= READ_BACK_EVERY;
        for pod in self.pods.running() {
            if was_away || !pod.skip(elapsed, &self.node) {
                pod.read_cpu(&mut self.turn);
            }
            if has_read_back {
                pod.read_back(was_away, &mut self.turn);
            }
        }
        self.turn.push(Effect::Then(Step::Decide { elapsed, has_read_back }));
    }

    pub(super) fn take_outcome(&mut self, id: PodId, outcome: Outcome) {
        let Some(pod) = self.pods.running_one(id) else { return };
        let (turn, weights) = (&mut self.turn, pod.record.owed_weight());
        match outcome {
            Outcome::Cpu(totals) => pod.take_cpu(totals, turn),
            Outcome::Gpus(reading) => pod.take_gpus(reading, &mut self.gpu_ids, turn),
            Outcome::Limits(limits) => pod.take_limits(limits, turn),
            Outcome::Wrote(part, outcome) => {
                self.plan_is_stale |= part == Part::CpuWrite && pod.spec().cpu_left_alone();
                pod.take_write(part, outcome, turn);
            }
            Outcome::Weight(asked, held) => {
                pod.take_weight(asked, held, turn);
                if !pod.is_ranked() {
                    self.node.set_weighted(false);
                }
            }
        }
        self.plan_is_stale |= weights != pod.record.owed_weight();
    }

    pub(super) fn decide(&mut self, elapsed: Duration, has_read_back: bool) {
        let was_away = self.is_absence(elapsed);
        let (mut gone, mut has_new_lane) = (Vec::new(), false);
        for pod in self.pods.running() {
            gone.extend(pod.is_gone().then_some(pod.id));
            if was_away {
                pod.catch_up(elapsed)
            } else {
                pod.sample(elapsed)
            }
            has_new_lane |= pod.has_new_lane;
        }
        gone.into_iter().for_each(|id| self.let_vanish(id));
        if has_new_lane {
            // A crash forfeits savings only for the GPUs that are on record.
            self.commands.hasten_checkpoint();
        }
        if has_read_back {
            self.last_read_back = self.turn.now;
        }
        if was_away {
            return self.reshare();
        }
        if has_read_back || self.leverage.to_bits() != self.node.leverage().to_bits() {
            self.weigh();
        }
        self.node.tick(elapsed, &mut Vec::from_iter(self.pods.running()));
        if has_read_back || has_new_lane {
            self.update_resting();
        }
        self.keep_bookings();
        self.pods.running().for_each(|pod| pod.apply(&mut self.turn));
    }

    /// Puts a change into effect at once.
    pub(super) fn reshare(&mut self) {
        self.plan_is_stale = true;
        self.weigh();
        self.node.share(&mut Vec::from_iter(self.pods.running()));
        self.update_resting();
        self.keep_bookings();
        self.pods.running().for_each(|pod| pod.apply(&mut self.turn));
    }

    /// Sets CPU weights, and tells the node whether they rank all of its pods.
    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "a small power of two"
    )]
    fn weigh(&mut self) {
        self.leverage = self.node.leverage();
        let (prices, mut pods) = (self.node.prices(), Vec::from_iter(self.pods.running()));
        // The weights keep their proportions, so the heaviest must stay within the kernel's range.
        let room =
            |pod: &&mut Running| pod.spec().cgroup.most_weight() / pod.spec().earned_weight(prices);
        let leverage = 1 << pods.iter().map(room).fold(self.leverage as u64, u64::min).ilog2();
        let scale = Scale { is_alone: pods.len() == 1, leverage };
        pods.iter_mut().for_each(|pod| pod.weigh(Some(scale), &mut self.turn));
        let mut parents = pods.iter().map(|pod| pod.spec().cgroup.dir().parent());
        let are_siblings = parents.next().is_none_or(|first| parents.all(|other| other == first));
        self.node.set_weighted(are_siblings && pods.iter().all(|pod| pod.is_ranked()));
    }

    fn update_resting(&mut self) {
        let mut pods: Vec<&mut Running> = self.pods.running().collect();
        let resting = self.node.resting(&pods);
        for (pod, limits) in pods.iter_mut().zip(resting) {
            self.plan_is_stale |= pod.set_resting(limits);
        }
    }

    /// Gives the guard a heartbeat, and its plan if that may have changed.
    pub(super) fn update_guard(&mut self) {
        let plan = std::mem::take(&mut self.plan_is_stale).then(|| {
            let resting = self.pods.running().filter_map(|pod| pod.resting_fallback());
            resting.chain(self.parting.iter().cloned()).collect()
        });
        self.turn.push(Effect::Guard(plan));
    }

    /// Gives every pod its resting limits and its own weight, for the time that nothing steers it.
    pub(super) fn rest(&mut self) {
        self.update_resting();
        self.pods.running().for_each(|pod| pod.rest(&mut self.turn));
        self.turn.push(Effect::Then(Step::Stop));
    }

    /// This replaces a store that is under way, whose command has not been answered.
    pub(super) fn store_for_good(&mut self) {
        let mut state = self.state();
        // The accounts of the pods that wait are older, and no more final than they were.
        let running: HashSet<&str> = self.pods.running().map(|pod| pod.name()).collect();
        for record in state.pods.iter_mut().filter(|record| running.contains(&*record.spec.name)) {
            record.account.is_final = true;
        }
        self.turn.push(Effect::Guard(Some(self.parting.clone())));
        self.turn.send(Errand::Store(state));
    }
}
