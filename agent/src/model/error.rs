//! The one error type that reaches users: a line that names the cause, and a kind for programs.

use std::fmt::Display;
use std::path::Path;

/// What sort of failure an [`Error`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request or setting is wrong in itself.
    Invalid,
    /// The pod, cgroup, unit or process does not exist.
    NotFound,
    /// The name or cgroup is taken.
    Conflict,
    /// The caller may not do this.
    Denied,
    /// The node has too few tokens, or too little GPU memory, at present.
    Exhausted,
    /// The system did not do what was asked of it.
    Failed,
}

/// A refusal or failure.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.kind == ErrorKind::NotFound
    }

    pub(crate) fn ended() -> Self {
        ErrorKind::NotFound.because("the pod has ended")
    }

    pub(crate) fn unknown_pod(name: &str) -> Self {
        ErrorKind::NotFound.because(format!("there is no pod named {name:?}"))
    }
}

impl ErrorKind {
    pub(crate) fn because(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }
}

impl From<ration_policy::InvalidTerms> for Error {
    fn from(error: ration_policy::InvalidTerms) -> Self {
        ErrorKind::Invalid.because(error)
    }
}

/// Says which operation on which file failed.
pub(crate) trait OnFile<T> {
    fn on(self, operation: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> OnFile<T> for std::result::Result<T, E> {
    fn on(self, operation: &str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let kind = match error.raw_os_error() {
                // An open descriptor of a removed cgroup answers ENODEV.
                Some(libc::ENOENT | libc::ENODEV) => ErrorKind::NotFound,
                Some(libc::EACCES | libc::EPERM | libc::EROFS) => ErrorKind::Denied,
                _ => ErrorKind::Failed,
            };
            kind.because(format!("cannot {operation} {}: {error}", path.display()))
        })
    }
}
