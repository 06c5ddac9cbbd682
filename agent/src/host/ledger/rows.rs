//! What the ledger's tables hold.

use std::collections::BTreeMap;
use std::time::Duration;

use rusqlite::Row;

use crate::model::{Entry, Meter, Monotonic, Usage, User};

/// The columns that both tables add up, in the order of [`Sums`].
pub(super) const SUMMED: [&str; 7] = [
    "earned_tokens",
    "paid_tokens",
    "used_tokens",
    "borrowed_tokens",
    "cpu_seconds",
    "gpu_seconds",
    "held_back_seconds",
];

/// Tokens earned, paid, used and borrowed; and seconds of CPU, of GPU and of being held back.
pub(crate) type Sums = [f64; SUMMED.len()];

/// A part of a statement for each of those columns.
pub(super) fn each_summed(part: impl Fn(&str) -> String) -> String {
    SUMMED.map(part).join(", ")
}

pub(super) fn read_sums(row: &Row) -> rusqlite::Result<Sums> {
    let mut sums = Sums::default();
    for (sum, column) in sums.iter_mut().zip(SUMMED) {
        *sum = row.get(column)?;
    }
    Ok(sums)
}

/// What totals are kept apart by.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Payer {
    pub(crate) account: String,
    pub(crate) owner: String,
    pub(crate) namespace: String,
}

impl Payer {
    pub(super) fn read(row: &Row) -> rusqlite::Result<Self> {
        let (account, owner) = (row.get("account")?, row.get("owner")?);
        Ok(Self { account, owner, namespace: row.get("namespace")? })
    }
}

/// Times are Unix seconds.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct JobRow {
    pub(crate) id: i64,
    pub(crate) payer: Payer,
    pub(crate) name: String,
    pub(crate) uid: u32,
    pub(crate) command: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) policy: String,
    pub(crate) tokens: f64,
    pub(crate) started: f64,
    pub(crate) updated: f64,
    pub(crate) has_ended: bool,
    pub(crate) exit_status: Option<i32>,
    pub(crate) sums: Sums,
    /// Of CPU and of GPU.
    pub(crate) borrowed_seconds: [f64; 2],
}

impl JobRow {
    /// `now` is one moment on both clocks.
    pub(crate) fn of(Entry { record, has_ended }: &Entry, now: (Monotonic, Duration)) -> Self {
        let (spec, account, ledger) = (&record.spec, &record.account, record.account.ledger);
        let ((namespace, name), User { uid, name: owner }) =
            (spec.split_name(), spec.job.owner.clone());
        let seconds = |of: fn(&Usage) -> Duration| {
            let usage =
                |is_cpu| account.usage.iter().filter(move |it| (it.id == Meter::CPU) == is_cpu);
            [true, false]
                .map(|is_cpu| usage(is_cpu).fold(0.0, |sum, it| sum + of(it).as_secs_f64()))
        };
        let ([cpu, gpu], started) = (seconds(|usage| usage.used), spec.job.start());
        // The monotonic clock says nothing of a pod from before a reboot.
        let updated = match record.hold {
            None if *has_ended => started.saturating_add(account.age),
            _ => now.1.saturating_sub(now.0 - account.at).max(started),
        };
        let [earned, paid, used, borrowed] =
            [ledger.earned, ledger.paid, ledger.used, ledger.borrowed].map(|tokens| tokens.0);
        let (account_name, namespace) =
            (spec.account().unwrap_or_default().into(), namespace.into());
        Self {
            id: spec.job.id,
            payer: Payer { account: account_name, owner, namespace },
            name: name.to_owned(),
            uid,
            command: spec.job.command.clone(),
            labels: spec.labels().clone(),
            policy: spec.terms.policy.name().to_owned(),
            tokens: spec.income().get(),
            started: started.as_secs_f64(),
            updated: updated.as_secs_f64(),
            has_ended: *has_ended,
            exit_status: spec.job.exit_status,
            sums: [earned, paid, used, borrowed, cpu, gpu, account.held_back.as_secs_f64()],
            borrowed_seconds: seconds(|usage| usage.borrowed),
        }
    }

    pub(super) fn read(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            payer: Payer::read(row)?,
            name: row.get("name")?,
            uid: row.get("uid")?,
            command: row.get("command")?,
            labels: serde_json::from_str(&row.get::<_, String>("labels")?).unwrap_or_default(),
            policy: row.get("policy")?,
            tokens: row.get("tokens")?,
            started: row.get("started")?,
            updated: row.get("updated")?,
            has_ended: row.get::<_, Option<f64>>("ended")?.is_some(),
            exit_status: row.get("exit_status")?,
            sums: read_sums(row)?,
            borrowed_seconds: [row.get("borrowed_cpu_seconds")?, row.get("borrowed_gpu_seconds")?],
        })
    }
}

/// What one payer used in a span.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Total {
    pub(crate) payer: Payer,
    pub(crate) span: [f64; 2],
    pub(crate) jobs: u32,
    pub(crate) sums: Sums,
}
