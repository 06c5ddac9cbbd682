//! `ration simulate`: policies compared, or a reservation sized, on a model of a node.

mod input;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use ration_policy::{Bounds, Percent, Reservation, Terms};
use ration_sim::{Contender, Machine, Study, Work, sizing_chart, timeline_chart};

use self::input::{MOST_CORES, RequestArgs};
use self::report::Line;
use crate::options::time;
use crate::output::complain;
use crate::replace::replace;

/// The cores of a node that nothing is known of.
pub const USUAL_CORES: f64 = 8.0;
/// The most files, and the most reservations.
const MOST: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// A job, a recording or a request trace, as CSV; - is stdin. Several files share one node
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The reservation, or one for each file. With one file, give a list or none to size it
    #[arg(long, value_name = "N,...", value_delimiter = ',', allow_hyphen_values = true)]
    tokens: Vec<Reservation>,
    /// The policies to compare [default: all, with weights only for several files; for sizing ideal, adaptive and best-static]
    #[arg(long, value_name = "P,...", value_delimiter = ',')]
    policy: Vec<Contender>,
    #[arg(short, long, default_value = "table")]
    output: Format,
    /// Write a chart to this file
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// The node's cores [default: 8, or as many as a recording used]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cores: Option<f64>,
    /// The node's GPUs, dealt to the pods in turn
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u8).range(1..))]
    gpus: u8,
    /// How much income can be saved
    #[arg(long, value_name = "TIME", default_value = "60s", help_heading = "Terms", value_parser = time)]
    bank: Duration,
    /// Start with the bank's worth saved
    #[arg(long, help_heading = "Terms")]
    full_queue: bool,
    /// The lowest CPU limit, in percent of a core [default: 1]
    #[arg(long, value_name = "PERCENT", help_heading = "Terms", allow_negative_numbers = true)]
    cpu_floor: Option<f64>,
    /// The lowest GPU limit, in percent [default: 1]
    #[arg(long, value_name = "PERCENT", help_heading = "Terms", allow_negative_numbers = true)]
    gpu_floor: Option<f64>,
    #[command(flatten)]
    requests: RequestArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub fn run(args: &Args) -> Result<()> {
    let (files, reservations) = (args.files.len(), args.tokens.len());
    ensure!(files.max(reservations) <= MOST, "give at most {MOST} files and {MOST} reservations");
    ensure!(
        files == 1 || [1, files].contains(&reservations),
        "with {files} files, --tokens needs one reservation for all or one for each"
    );
    if let Some(plot) = &args.plot {
        let is_svg = plot.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
        ensure!(is_svg, "--plot writes SVG, so {} must end in .svg", plot.display());
    }
    let study = args.study()?;
    let name = |file: &PathBuf| file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let names: Vec<String> = args.files.iter().map(name).collect();
    if files == 1 && reservations != 1 {
        size(args, &study, &names)
    } else {
        compare(args, &study, &names)
    }
}

impl Args {
    fn terms(&self, pod: usize) -> Result<Terms> {
        // Sizing puts its own reservations in.
        let given = self.tokens.get(pod).or(self.tokens.first()).copied();
        let usual = Terms::new(given.map_or(1.0.try_into(), Ok)?);
        let bounds = |floor: Option<f64>, usual: Bounds| Bounds {
            floor: floor.map_or(usual.floor, Percent),
            ..usual
        };
        let (cpu, gpu) = (bounds(self.cpu_floor, usual.cpu), bounds(self.gpu_floor, usual.gpu));
        let terms = Terms { cpu, gpu, bank: self.bank, ..usual };
        terms.check()?;
        Ok(terms)
    }

    fn study(&self) -> Result<Study> {
        if let Some(cores) = self.cores {
            ensure!(
                (0.1..=MOST_CORES).contains(&cores),
                "--cores must be from 0.1 to {MOST_CORES}"
            );
        }
        let (mut pods, mut recorded_cores) = (Vec::new(), USUAL_CORES);
        for (pod, file) in self.files.iter().enumerate() {
            let terms = self.terms(pod)?;
            let input =
                input::read(file, &self.requests).with_context(|| file.display().to_string())?;
            if let Some(caveat) = input.caveat {
                complain(format!("warning: {}: {caveat}", file.display()));
            }
            recorded_cores = recorded_cores.max(input.cores);
            pods.push((input.work, terms));
        }
        let cores = self.cores.unwrap_or(recorded_cores);
        let is_too_wide = |(work, _): &(Work, Terms)| matches!(work, Work::Job(job) if job.phases().iter().any(|phase| phase.demand[0] > 100.001 * cores));
        if self.cores.is_none() && pods.iter().any(is_too_wide) {
            complain(format!(
                "warning: a phase wants more than the node's {cores} cores; see --cores"
            ));
        }
        let machine = Machine::with_cores(cores);
        Ok(Study { machine, gpus: self.gpus.into(), full_queue: self.full_queue, pods })
    }

    fn contenders(&self, usual: &[Contender]) -> Vec<Contender> {
        let all = Contender::ALL.into_iter();
        let chosen = if self.policy.is_empty() { usual } else { &self.policy };
        all.filter(|contender| chosen.contains(contender)).collect()
    }

    /// Prints the `report`, and leaves the chart if one is asked for and all goes well.
    fn show(
        &self,
        draw: impl FnOnce() -> Result<String>,
        report: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(path) = &self.plot else { return report() };
        replace(path, draw()?.as_bytes(), report)
    }
}

/// A line for each pod and, within that, each contender.
fn lines<'a>(
    study: &Study,
    names: &'a [String],
    contenders: &[Contender],
) -> Result<Vec<Line<'a>>> {
    for (name, (work, Terms { reservation, .. })) in names.iter().zip(&study.pods) {
        ensure!(
            work.tokens(study.machine.prices) < reservation.get() * Study::HORIZON,
            "with {reservation} tokens, {name} takes more than a week"
        );
    }
    let ideal = study.run(Contender::Ideal)?;
    let outcomes = contenders.iter().map(|each| study.run(*each)).collect::<Result<Vec<_>, _>>()?;
    let mut lines = Vec::new();
    for (index, pod) in names.iter().enumerate() {
        let (tokens, ideal) = (study.pods[index].1.reservation.get(), ideal[index]);
        lines.extend(contenders.iter().zip(&outcomes).map(|(&contender, outcomes)| Line {
            pod,
            contender,
            tokens,
            outcome: outcomes[index],
            ideal,
        }));
    }
    Ok(lines)
}

fn compare(args: &Args, study: &Study, names: &[String]) -> Result<()> {
    // Weights make no difference to a pod that is alone.
    let mut usual = Contender::ALL.to_vec();
    usual.retain(|contender| names.len() > 1 || *contender != Contender::Weights);
    let contenders = args.contenders(&usual);
    let lines = lines(study, names, &contenders)?;
    let usual_pair = [Contender::Adaptive, Contender::BestStatic];
    let drawn = if contenders.len() <= 3 { &contenders } else { usual_pair.as_slice() };
    let draw = || Ok(timeline_chart(study, names, drawn)?);
    args.show(draw, || match args.output {
        Format::Json => report::json(&lines),
        Format::Table => Ok(report::comparison(&lines, contenders.len())?),
    })
}

fn size(args: &Args, study: &Study, names: &[String]) -> Result<()> {
    let contenders =
        args.contenders(&[Contender::Ideal, Contender::Adaptive, Contender::BestStatic]);
    let mut reservations =
        if args.tokens.is_empty() { study.reservations_to_try()? } else { args.tokens.clone() };
    reservations.sort_by(|a, b| a.get().total_cmp(&b.get()));
    let mut all = Vec::new();
    for reservation in reservations {
        all.extend(lines(&study.with_tokens(reservation), names, &contenders)?);
    }
    let draw = || {
        let curve = |&contender: &Contender| {
            let own = all.iter().filter(|line| line.contender == contender);
            (contender, own.filter_map(|line| Some((line.tokens, line.outcome.time()?))).collect())
        };
        let curves: Vec<_> = contenders.iter().map(curve).collect();
        Ok(sizing_chart(&names[0], report::measure(&all[0]), &curves)?)
    };
    args.show(draw, || match args.output {
        Format::Json => report::json(&all),
        Format::Table => {
            Ok(report::sizing(&all, &contenders, study.run(Contender::Unlimited)?[0])?)
        }
    })
}
