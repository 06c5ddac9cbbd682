//! Which purse a pod draws on.

/// Names a purse on its node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PurseId(pub usize);

/// How a pod draws on a purse.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Membership {
    /// The purse.
    pub purse: PurseId,
    /// Whether the pod is also held to its own reservation and queue.
    pub has_own_income: bool,
    /// Whether a person types in it.
    pub is_login: bool,
}
