//! Why a pod does not fit.

use std::fmt::Display;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Want {
    Tokens,
    Memory,
    /// Only that the line has formed.
    Turn,
    /// Room within this account's own maximum, which keeps no other account waiting.
    MemoryOf(String),
}

/// Why a pod does not fit at present.
pub(super) struct Shortage {
    pub(super) want: Want,
    pub(super) why: String,
}

/// Says who holds the most of something, with each amount as it is `shown`.
pub(super) fn largest<T: PartialOrd + Copy, S: Display>(
    holders: impl Iterator<Item = (String, T)>,
    shown: impl Fn(T) -> S,
) -> String {
    const NAMED: usize = 3;
    let mut holders = Vec::from_iter(holders);
    holders.sort_by(|a, b| b.1.partial_cmp(&a.1).unwrap_or(std::cmp::Ordering::Equal));
    let named =
        holders.iter().take(NAMED).map(|(who, held)| format!("{who} holds {}", shown(*held)));
    let rest = holders.len().checked_sub(NAMED + 1).map(|more| format!("and {} more", more + 1));
    Vec::from_iter(named.chain(rest)).join(", ")
}
