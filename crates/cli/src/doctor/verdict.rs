//! How a check came out.

use std::process::ExitCode;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// Worth knowing, but Ration works.
    Note,
    Fail,
}

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Note => "note",
            Self::Fail => "FAIL",
        }
    }

    pub fn exit_code(mut all: impl Iterator<Item = Self>) -> ExitCode {
        if all.any(|verdict| verdict == Self::Fail) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}
