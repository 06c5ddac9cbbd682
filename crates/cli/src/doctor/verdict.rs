//! How a check came out.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::output::table;

/// With its subject, and what was found.
pub type Finding = (Verdict, &'static str, String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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

pub fn show(findings: &[Finding]) -> Result<ExitCode> {
    let row = |(verdict, subject, detail): &Finding| {
        vec![verdict.word().to_owned(), (*subject).to_owned(), detail.clone()]
    };
    table(&findings.iter().map(row).collect::<Vec<_>>())?;
    Ok(Verdict::exit_code(findings.iter().map(|finding| finding.0)))
}
