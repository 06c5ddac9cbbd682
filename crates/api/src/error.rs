//! The one error that is not a gRPC status.

/// A listener or a connection that cannot be set up. The message names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);
