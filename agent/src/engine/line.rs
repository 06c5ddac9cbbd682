//! The commands that wait for room, in the order in which they first asked.

use std::time::Duration;

use super::cards;
use super::shortage::{Shortage, Want};
use crate::model::{ErrorKind, Monotonic, NewPod, Result};

/// A command keeps its place by asking again.
const PLACE_KEPT: Duration = Duration::from_secs(3);

struct Waiter {
    runner: u32,
    want: Want,
    asked_at: Monotonic,
}

#[derive(Default)]
pub(super) struct Line(Vec<Waiter>);

fn would_take(new: &NewPod, want: &Want) -> bool {
    let books_memory = cards::cap(&new.spec) > 0 && !new.spec.booking.gpus.is_empty();
    match want {
        Want::Tokens => new.spec.member.is_none(),
        Want::Memory => books_memory,
        Want::MemoryOf(account) => books_memory && new.spec.account() == Some(account),
    }
}

impl Line {
    /// Lets a pod in unless it has a `shortage`, or would take what an earlier command waits for.
    pub(super) fn ask(
        &mut self,
        now: Monotonic,
        new: &NewPod,
        shortage: Option<Shortage>,
    ) -> Result<()> {
        self.0.retain(|waiter| now - waiter.asked_at < PLACE_KEPT);
        let place = self.0.iter().position(|waiter| Some(waiter.runner) == new.wishes.runner);
        let ahead = self.0[..place.unwrap_or(self.0.len())].iter();
        let ahead = Vec::from_iter(ahead.filter(|waiter| would_take(new, &waiter.want)));
        let is_in_turn = new.wishes.runner.is_some() && !new.force;
        let behind = ahead.first().filter(|_| is_in_turn).map(|first| Shortage {
            want: first.want.clone(),
            why: format!("{} command(s) that came earlier are waiting for room", ahead.len()),
        });
        place.into_iter().for_each(|place| self.0[place].asked_at = now);
        let Some(Shortage { want, why }) = shortage.or(behind) else { return Ok(()) };
        match (new.wishes.runner.filter(|_| new.wishes.waits), place) {
            (Some(_), Some(place)) => self.0[place].want = want,
            (Some(runner), None) => self.0.push(Waiter { runner, want, asked_at: now }),
            (None, _) if is_in_turn => {
                return Err(
                    ErrorKind::Exhausted.because(format!("{why}; --wait waits for its turn"))
                );
            }
            (None, _) => {}
        }
        Err(ErrorKind::Exhausted.because(why))
    }

    pub(super) fn leave(&mut self, runner: Option<u32>) {
        self.0.retain(|waiter| Some(waiter.runner) != runner);
    }
}
