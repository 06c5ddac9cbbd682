//! The commands that wait for room, in the order in which they started.

use std::time::Duration;

use super::cards;
use super::shortage::{Shortage, Want};
use crate::model::{ErrorKind, Monotonic, NewPod, Result, Wishes};

/// A command keeps its place by asking again.
const PLACE_KEPT: Duration = Duration::from_secs(3);
const FORMING: Duration = Duration::from_secs(1);

struct Waiter {
    runner: u32,
    /// Its place is by when it started, and then by its process.
    since: u64,
    title: String,
    want: Want,
    asked_at: Monotonic,
}

pub(super) struct Line {
    waiters: Vec<Waiter>,
    /// Until then, commands that waited under the last agent may not all have asked again.
    formed_at: Monotonic,
}

fn would_take(new: &NewPod, want: &Want) -> bool {
    let books_memory = cards::cap(&new.spec) > 0 && !new.spec.booking.gpus.is_empty();
    match want {
        Want::Tokens => new.spec.member.is_none(),
        Want::Memory => books_memory,
        Want::Turn => new.wishes.waits,
        Want::MemoryOf(account) => books_memory && new.spec.account() == Some(account),
    }
}

impl Line {
    /// Only a node that `was_in_use` can have had a line.
    pub(super) fn new(now: Monotonic, was_in_use: bool) -> Self {
        let forming = if was_in_use { FORMING } else { Duration::ZERO };
        Self { waiters: Vec::new(), formed_at: Monotonic(now.0 + forming) }
    }

    /// Lets a pod in unless it has a `shortage`, or would take what an earlier command waits for.
    pub(super) fn ask(
        &mut self,
        now: Monotonic,
        new: &NewPod,
        shortage: Option<Shortage>,
    ) -> Result<()> {
        self.waiters.retain(|waiter| now - waiter.asked_at < PLACE_KEPT);
        let Wishes { runner, since, waits, .. } = new.wishes;
        let is_in_turn = runner.is_some() && !new.force;
        let is_ahead = |it: &&Waiter| {
            is_in_turn && (it.since, Some(it.runner)) < (since, runner) && would_take(new, &it.want)
        };
        let ahead = Vec::from_iter(self.waiters.iter().filter(is_ahead));
        let behind = ahead.iter().min_by_key(|it| (it.since, it.runner)).map(|first| Shortage {
            want: first.want.clone(),
            why: format!(
                "{} command(s) that came earlier are waiting for room, first {} as process {}",
                ahead.len(),
                first.title,
                first.runner
            ),
        });
        let early = (waits && is_in_turn && now < self.formed_at)
            .then(|| Shortage { want: Want::Turn, why: "the agent has just restarted".to_owned() });
        let Some(Shortage { want, why }) = shortage.or(behind).or(early) else { return Ok(()) };
        if let Some(runner) = runner.filter(|_| waits) {
            self.leave(Some(runner));
            self.waiters.push(Waiter {
                runner,
                since,
                title: new.spec.title(),
                want,
                asked_at: now,
            });
        } else if is_in_turn {
            return Err(ErrorKind::Exhausted.because(format!("{why}; --wait waits for its turn")));
        }
        Err(ErrorKind::Exhausted.because(why))
    }

    pub(super) fn leave(&mut self, runner: Option<u32>) {
        self.waiters.retain(|waiter| Some(waiter.runner) != runner);
    }
}
