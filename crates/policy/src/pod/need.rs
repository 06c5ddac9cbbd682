//! The reservation that a pod's use so far would have needed.

use crate::ewma::Ewma;
use crate::units::{Seconds, TokenRate, Tokens};

const MINUTE: Seconds = Seconds(60.0);

#[derive(Debug, Default)]
pub(super) struct Need {
    age: Seconds,
    /// The price of the pod's use over about the last minute, and the most that that has been.
    minute: Ewma<TokenRate>,
    busiest_minute: TokenRate,
}

impl Need {
    /// Takes in the price of what was `used` in the `elapsed` time.
    pub(super) fn add(&mut self, used: Tokens, elapsed: Seconds) {
        self.age += elapsed;
        self.minute.add(used / elapsed, elapsed.0, MINUTE.0);
        if self.age >= MINUTE {
            self.busiest_minute = self.get();
        }
    }

    pub(super) fn get(&self) -> TokenRate {
        self.busiest_minute.max(self.minute.get())
    }
}
