//! The reservation that a pod's use so far would have needed.

use std::collections::VecDeque;

use crate::units::{Seconds, TokenRate, Tokens};

const MINUTE: Seconds = Seconds(60.0);
/// The busiest minute is found to within this.
const MARK_EVERY: Seconds = Seconds(1.0);

/// The price of all that the pod had used by an age.
#[derive(Debug, Default, Clone, Copy)]
struct Mark {
    age: Seconds,
    used: Tokens,
}

#[derive(Debug, Default)]
pub(crate) struct Need {
    now: Mark,
    /// The last mark that is a minute old, or the pod's start, and then those since.
    oldest: Mark,
    later: VecDeque<Mark>,
    next_mark: Seconds,
    busiest_minute: TokenRate,
}

impl Need {
    /// Takes in the price of what was `used` in the `elapsed` time.
    pub(crate) fn add(&mut self, used: Tokens, elapsed: Seconds) {
        self.now = Mark { age: self.now.age + elapsed, used: self.now.used + used };
        if self.now.age < self.next_mark {
            return;
        }
        self.next_mark = self.now.age + MARK_EVERY;
        self.later.push_back(self.now);
        let start = self.now.age - MINUTE;
        while let Some(mark) = self.later.pop_front_if(|mark| mark.age <= start) {
            self.oldest = mark;
        }
        if start >= Seconds::ZERO {
            self.busiest_minute = self.get();
        }
    }

    pub(crate) fn get(&self) -> TokenRate {
        self.busiest_minute.max(self.last_minute())
    }

    /// The mean over the last minute, or over all of a shorter life. Use between two marks counts as even.
    fn last_minute(&self) -> TokenRate {
        let span = self.now.age.min(MINUTE);
        let (start, mut before) = (self.now.age - span, self.oldest);
        for &after in self.later.iter().chain([&self.now]) {
            if after.age > start {
                let part = (start - before.age) / (after.age - before.age);
                return (self.now.used - before.used - (after.used - before.used) * part) / span;
            }
            before = after;
        }
        TokenRate::ZERO
    }
}
