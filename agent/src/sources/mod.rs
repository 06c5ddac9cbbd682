//! Where pods come from. A source reaches the engine only through a `Handle`.

pub(crate) mod kubernetes;
pub(crate) mod local;
