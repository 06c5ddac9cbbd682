//! A pod's token account.

/// Balances and running totals, in tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Ledger {
    /// Saved tokens, or a debt if negative.
    pub queue: f64,
    /// All income so far.
    pub earned: f64,
    /// All charges so far.
    pub paid: f64,
    /// The price of all that the pod really used.
    pub used: f64,
}

impl Ledger {
    pub(crate) fn settle(&mut self, earned: f64, paid: f64, used: f64, bank: f64) {
        self.earned += earned;
        self.paid += paid;
        self.used += used;
        self.queue = (self.queue + earned - paid).min(bank);
    }
}
