//! `ration doctor --gpu`: runs the checks, and reports them.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::checks::{CHECKS, Row};
use super::rig::Rig;
use super::verdict::Verdict;
use crate::output::{say, table};

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

pub fn run(format: Format) -> Result<ExitCode> {
    let (rig, start) = (Rig::new()?, Instant::now());
    let device = rig.bare().context("there is no GPU to check")?.device.clone();
    let rows = measure(&rig)?;
    let [name, cuda] = ["name", "cuda"].map(|key| device[key].as_str().unwrap_or_default());
    match format {
        Format::Table => {
            say(format!("{name}, with a driver for CUDA {cuda}"))?;
            let titles = ["", "CHECK", "FOUND", "EXPECTED"].map(str::to_owned).into();
            table(&Vec::from_iter([titles].into_iter().chain(rows.iter().map(cells))))?;
            if rows.iter().any(|row| row.verdict == Verdict::Fail) {
                say(
                    "If the GPU was idle, please report this with the output of `ration doctor --gpu -o json`.",
                )?;
            }
        }
        Format::Json => {
            let line = |path| {
                std::fs::read_to_string(path)
                    .ok()
                    .and_then(|text| Some(text.lines().next()?.to_owned()))
            };
            let report = json!({
                "ration": env!("CARGO_PKG_VERSION"),
                "gpu": name,
                "cuda": cuda,
                "driver": line("/proc/driver/nvidia/version"),
                "kernel": line("/proc/sys/kernel/osrelease"),
                "architecture": std::env::consts::ARCH,
                "seconds": start.elapsed().as_secs(),
                "checks": rows,
            });
            serde_json::to_string_pretty(&report)?.lines().try_for_each(say)?;
        }
    }
    Ok(Verdict::exit_code(rows.iter().map(|row| row.verdict)))
}

fn measure(rig: &Rig) -> Result<Vec<Row>> {
    let progress = ProgressBar::new(CHECKS.len() as u64);
    progress.set_style(ProgressStyle::with_template("{spinner} {pos}/{len} done; checking {msg}")?);
    progress.enable_steady_tick(Duration::from_millis(200));
    let mut rows = Vec::new();
    for (name, what, check) in CHECKS {
        progress.set_message(what);
        if let Err(error) = check(rig, &mut rows) {
            let (what, error) = (format!("Checking {what}"), Some(format!("{error:#}")));
            rows.push(Row {
                name,
                verdict: Verdict::Fail,
                what,
                found: None,
                unit: "",
                expected: None,
                error,
            });
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(rows)
}

fn cells(row: &Row) -> Vec<String> {
    let decimals = match row.unit {
        "x" | "s" => 2,
        "%" => 1,
        _ => 0,
    };
    let found =
        row.found.map_or("-".to_owned(), |found| format!("{found:.decimals$} {}", row.unit));
    let expected = match row.expected {
        Some([least, most]) if least < most => format!("{least} to {most}"),
        Some([only, _]) => only.to_string(),
        None => row.error.clone().unwrap_or_default(),
    };
    vec![row.verdict.word().to_owned(), row.what.clone(), found, expected]
}
