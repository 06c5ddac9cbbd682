//! What `ration doctor --gpu` measures, and what each figure should be.

use std::ops::RangeInclusive;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::rig::{Probe, Rig, number};
use super::verdict::Verdict;

/// NVML may show work this much later.
const NVML_LAG: Duration = Duration::from_millis(1400);
const MIB: f64 = (1 << 20) as f64;
const CAP: u64 = 2 << 30;

#[derive(Serialize)]
pub struct Row {
    pub name: &'static str,
    pub verdict: Verdict,
    pub what: String,
    /// `None`, with an `error`, if it could not be measured.
    pub found: Option<f64>,
    pub unit: &'static str,
    pub expected: Option<[f64; 2]>,
    pub error: Option<String>,
}

fn row(
    name: &'static str,
    what: &str,
    found: f64,
    unit: &'static str,
    range: RangeInclusive<f64>,
) -> Row {
    let verdict = if range.contains(&found) { Verdict::Ok } else { Verdict::Fail };
    let (found, expected) =
        (Some((found * 1000.0).round() / 1000.0), Some(range.into_inner().into()));
    Row { name, verdict, what: what.to_owned(), found, unit, expected, error: None }
}

fn share(name: &'static str, what: &str, found: f64, percent: f64) -> Row {
    row(name, what, 100.0 * found, "%", percent - 2.0..=percent + 2.0)
}

pub type Check = (&'static str, &'static str, fn(&Rig, &mut Vec<Row>) -> Result<()>);

pub const CHECKS: [Check; 9] = [
    ("idle", "whether the GPU is idle", idle),
    ("share", "a lone pod's share", alone),
    ("pair", "two pods' shares", pair),
    ("overhead", "the shim's overhead", overhead),
    ("request", "a request beside a busy pod", request),
    ("memory", "the memory cap", memory),
    ("nvml", "billing against NVML", against_nvml),
    ("waits", "waits and autotuning", waits),
    ("copies", "copies", copies),
];

fn idle(rig: &Rig, rows: &mut Vec<Row>) -> Result<()> {
    let found = 100.0 * rig.bare()?.figure("steady 1000 500", "share")?;
    rows.push(row(
        "idle",
        "What a process gets with no shim; less means other work",
        found,
        "%",
        97.0..=101.0,
    ));
    Ok(())
}

/// Spends what a new pod has saved, and then starts a measured job.
fn saturate(probe: &mut Probe, millis: u32) {
    probe.send("steady 1000 300");
    probe.send(&format!("steady 1000 {millis}"));
}

fn alone(rig: &Rig, rows: &mut Vec<Row>) -> Result<()> {
    for (name, percent) in [("share_10", 10.0), ("share_50", 50.0)] {
        let mut probe = rig.limited(percent / 100.0)?;
        saturate(&mut probe, 2500);
        probe.answer()?;
        rows.push(share(
            name,
            &format!("A lone pod's share at a limit of {percent}%"),
            number(&probe.answer()?["share"]),
            percent,
        ));
    }
    Ok(())
}

fn pair(rig: &Rig, rows: &mut Vec<Row>) -> Result<()> {
    let mut probes = [rig.limited(0.3)?, rig.limited(0.7)?];
    probes.iter_mut().for_each(|probe| saturate(probe, 4000));
    let (mut billed, mut truth) = (0.0, 0.0);
    for (probe, (name, percent)) in probes.iter_mut().zip([("pair_30", 30.0), ("pair_70", 70.0)]) {
        let (first, second) = (probe.answer()?, probe.answer()?);
        (billed, truth) =
            (billed + probe.billed(), truth + number(&first["gpu"]) + number(&second["gpu"]));
        rows.push(share(
            name,
            &format!("Of two busy pods, the share of the one at {percent}%"),
            number(&second["share"]),
            percent,
        ));
    }
    rows.push(row(
        "billed",
        "Their bill, over their kernels' length",
        billed / truth,
        "x",
        0.97..=1.03,
    ));
    Ok(())
}

fn overhead(rig: &Rig, rows: &mut Vec<Row>) -> Result<()> {
    let mut probes = [rig.bare()?, rig.limited(1.0)?];
    let mut both = |job: &str, name: &str| {
        let [bare, limited] = &mut probes;
        anyhow::Ok((bare.figure(job, name)?, limited.figure(job, name)?))
    };
    let (bare, with) = both("step 100 1000 90 9", "median")?;
    rows.push(row(
        "step",
        "A step of 100 ms with 90 ms of host work, over no shim",
        with / bare,
        "x",
        0.9..=1.02,
    ));
    let (bare, with) = both("steady 60 1500", "share")?;
    rows.push(row(
        "stream",
        "A stream of 60 us kernels, over no shim",
        bare / with,
        "x",
        0.9..=1.02,
    ));
    // A launch itself takes microseconds, and varies by more than the shim should add.
    let (bare, with) = both("step 200 5 0 300", "launch")?;
    rows.push(row(
        "launch",
        "Time added to a launch",
        (1e9 * (with - bare)).max(0.0),
        "ns",
        0.0..=500.0,
    ));
    Ok(())
}

fn request(rig: &Rig, rows: &mut Vec<Row>) -> Result<()> {
    let median = |mut busy: Probe, mut service: Probe| {
        busy.send("steady 1000 20000");
        service.figure("requests 1 5000 20 60", "median")
    };
    let (bare, with) =
        (median(rig.bare()?, rig.bare()?)?, median(rig.limited(1.0)?, rig.limited(1.0)?)?);
    rows.push(row(
        "request",
        "A 5 ms request beside a busy pod, over no shim",
        with / bare,
        "x",
        0.0..=1.1,
    ));
    Ok(())
}

fn memory(rig: &Rig, rows: &mut Vec<Row>) -> Result<()> {
    let mut probe = rig.capped(CAP)?;
    let watched = probe.watch();
    let found = probe.ask("fill")?;
    let cap = CAP as f64 / MIB;
    rows.push(row(
        "cap_cuda",
        "The memory that CUDA shows under a cap of 2 GiB",
        number(&found["total"]) / MIB,
        "MiB",
        cap..=cap,
    ));
    let wrong = u8::from(found["fits"] != true) + u8::from(found["more_fits"] != false);
    rows.push(row(
        "cap_enforced",
        "Wrong answers to allocating what is free, and more",
        wrong.into(),
        "",
        0.0..=0.0,
    ));
    watched?;
    let totals = [0, 1].map(|form| number(&found["nvml"][form]["total"]));
    rows.push(row(
        "cap_nvml",
        "The memory that NVML shows in the pod",
        totals[0].max(totals[1]) / MIB,
        "MiB",
        cap..=cap,
    ));
    sleep(NVML_LAG / 2);
    let held = probe.meter()?.memory_bytes() as f64 / MIB;
    rows.push(row(
        "cap_held",
        "What the full pod holds by NVML, its context included",
        held,
        "MiB",
        cap - 32.0..=cap + 32.0,
    ));
    Ok(())
}

fn against_nvml(rig: &Rig, rows: &mut Vec<Row>) -> Result<()> {
    let seen = |mut probe: Probe, job: &str| {
        probe.watch()?;
        let truth = probe.figure(job, "gpu")?;
        sleep(NVML_LAG);
        anyhow::Ok((probe.meter()?.used().as_secs_f64(), probe.billed(), truth))
    };
    let (used, billed, _) = seen(rig.limited(0.5)?, "steady 1000 4000")?;
    rows.push(row(
        "nvml_steady",
        "The shim's bill at 50%, over NVML's",
        billed / used,
        "x",
        0.8..=1.2,
    ));
    let (used, _, truth) = seen(rig.bare()?, "requests 200 1000 2300 4")?;
    rows.push(row(
        "nvml_bursts",
        "Bursts with no shim billed from NVML, over their length",
        used / truth,
        "x",
        0.8..=1.2,
    ));
    Ok(())
}

fn waits(rig: &Rig, rows: &mut Vec<Row>) -> Result<()> {
    let mut probe = rig.limited(0.3)?;
    for (name, job, what) in [
        ("host_function", "host-function 20", "20 launches behind a host function"),
        ("wait_value", "wait-value 20", "20 launches behind a wait for a value"),
    ] {
        rows.push(row(name, what, probe.figure(job, "wall")?, "s", 0.0..=1.0));
    }
    let wrong = probe.figure("tune 25", "wrong")? + probe.figure("tune-spinning 25", "wrong")?;
    rows.push(row(
        "autotuning",
        "Of 50 autotuning contests at 30%, those that went wrong",
        wrong,
        "",
        0.0..=2.0,
    ));
    Ok(())
}

fn copies(rig: &Rig, rows: &mut Vec<Row>) -> Result<()> {
    let (bare, limited) = (
        rig.bare()?.figure("copies 700", "rate")?,
        rig.limited(0.3)?.figure("copies 2000", "rate")?,
    );
    rows.push(row(
        "copies",
        "Copies within the GPU at 30%, over no shim",
        100.0 * limited / bare,
        "%",
        26.0..=34.0,
    ));
    Ok(())
}
