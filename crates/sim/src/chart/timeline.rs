//! Demand, use, limits and savings over time, with contenders side by side.

use ration_policy::{InvalidTerms, Terms};

use super::svg::{INK, Panel, Svg, WIDTH, plain, round_up};
use super::title;
use crate::contender::Contender;
use crate::outcome::Outcome;
use crate::study::Study;
use crate::timeline::Point;
use crate::work::Work;

const WANTED: &str = "#f9c9a8";
const USED: &str = "#5b9bd5";
const SAVED: &str = "#7bc47f";
/// The most points across a panel.
const POINTS: f64 = 400.0;
const MARGIN: f64 = 120.0;
const GAP: f64 = 56.0;
const PANEL_HEIGHT: f64 = 96.0;

/// One pod under one contender.
struct Column<'a> {
    contender: Contender,
    outcome: Outcome,
    points: &'a [Point],
}

/// A chart of each pod, under its name in `names`, with a column for each contender.
pub fn timeline_chart(
    study: &Study,
    names: &[String],
    contenders: &[Contender],
) -> Result<String, InvalidTerms> {
    let outcomes = contenders.iter().map(|each| study.run(*each)).collect::<Result<Vec<_>, _>>()?;
    let ends = outcomes.iter().flatten().map(|outcome| outcome.finish.unwrap_or(Study::HORIZON));
    let end = ends.fold(0.1, f64::max);
    let timelines = contenders.iter().map(|each| study.timelines(*each, end / POINTS));
    let timelines = timelines.collect::<Result<Vec<_>, _>>()?;

    let (mut svg, mut top) = (Svg::default(), 0.0);
    for (pod, (name, (work, terms))) in names.iter().zip(&study.pods).enumerate() {
        let heading = format!("{name}, with {} tokens a second", terms.reservation);
        svg.heading((20.0, top + 30.0), 17, &heading);
        let columns = contenders.iter().zip(&outcomes).zip(&timelines);
        let columns: Vec<Column<'_>> = columns
            .map(|((&contender, outcomes), timelines)| Column {
                contender,
                outcome: outcomes[pod],
                points: &timelines[pod],
            })
            .collect();
        top = draw_pod(&mut svg, top + 62.0, &columns, (work, terms), end);
    }
    svg.key((MARGIN, top + 8.0), 12.0, USED, "used");
    svg.key((MARGIN + 80.0, top + 8.0), 12.0, WANTED, "wanted, but held back");
    svg.key((MARGIN + 260.0, top + 8.0), 2.0, INK, "limit");
    svg.key((MARGIN + 340.0, top + 8.0), 12.0, SAVED, "tokens saved for later");
    Ok(svg.finish(top + 28.0))
}

fn verdict(Column { contender, outcome, .. }: &Column<'_>) -> String {
    let result = match (outcome.latency, outcome.finish) {
        (Some(latency), _) => format!("99% answered within {} s", plain(latency.p99)),
        (None, Some(finish)) => format!("done in {finish:.1} s"),
        (None, None) => "not done in a week".to_owned(),
    };
    format!("{}: {result}", title(*contender))
}

/// Draws a row of panels for each resource and one for the queue, and returns where they end.
fn draw_pod(
    svg: &mut Svg,
    mut top: f64,
    columns: &[Column<'_>],
    (work, terms): (&Work, &Terms),
    end: f64,
) -> f64 {
    let width = (WIDTH - MARGIN - 24.0 + GAP) / columns.len() as f64 - GAP;
    let left = |column: usize| MARGIN + column as f64 * (width + GAP);
    for (index, column) in columns.iter().enumerate() {
        svg.heading((left(index), top), 14, &verdict(column));
    }
    // Each row's name and unit, and for a resource, its lane and the percent in that unit.
    let rows = [
        Some(("CPU", "cores", Some((0, 100.0)))),
        work.uses_gpu().then_some(("GPU", "percent", Some((1, 1.0)))),
        Some(("Queue", "tokens", None)),
    ];
    top += 18.0;
    for (name, unit, resource) in rows.into_iter().flatten() {
        svg.heading((20.0, top + PANEL_HEIGHT / 2.0 - 2.0), 13, name);
        svg.text((20.0, top + PANEL_HEIGHT / 2.0 + 14.0), "", unit);
        let highest = |point: &Point| match resource {
            Some((lane, unit)) => point.demand[lane].max(point.usage[lane]) / unit,
            None => point.queue,
        };
        let most = columns.iter().flat_map(|column| column.points).map(highest).fold(0.0, f64::max);
        // Room for limits that are a little above the demand; higher ones run along the top.
        let most = match resource {
            Some((1, _)) => 100.0,
            Some(_) => round_up(1.1 * most),
            // A queue that stays under a second of income is as good as empty, and should look it.
            None => round_up(most.max(terms.reservation.get())),
        };
        for (index, column) in columns.iter().enumerate() {
            let panel =
                Panel { left: left(index), top, width, height: PANEL_HEIGHT, most: (end, most) };
            svg.grid(&panel);
            match resource {
                Some((lane, unit)) => draw_resource(svg, &panel, column.points, lane, unit),
                None => draw_queue(svg, &panel, column),
            }
        }
        top += PANEL_HEIGHT + 22.0;
    }
    top + 34.0
}

fn draw_resource(svg: &mut Svg, panel: &Panel, points: &[Point], lane: usize, unit: f64) {
    svg.area(outline(panel, points, |point| point.demand[lane] / unit), WANTED);
    svg.area(outline(panel, points, |point| point.usage[lane] / unit), USED);
    let limit = outline(panel, points, |point| point.limits[lane] / unit);
    if points.iter().any(|point| point.limits[lane] > 0.0) {
        svg.line(limit[1..limit.len() - 1].iter().copied(), INK);
    }
}

fn draw_queue(svg: &mut Svg, panel: &Panel, column: &Column<'_>) {
    if matches!(column.contender, Contender::Adaptive | Contender::Ideal) {
        svg.area(outline(panel, column.points, |point| point.queue), SAVED);
    } else {
        let middle = panel.place((panel.most.0 / 2.0, 0.55 * panel.most.1));
        svg.text(middle, r#"text-anchor="middle""#, "what is not used is lost");
    }
    svg.axis(panel, "seconds");
}

/// A series as steps, from the axis and back down to it. Level stretches are one step.
fn outline(panel: &Panel, points: &[Point], value: impl Fn(&Point) -> f64) -> Vec<(f64, f64)> {
    let mut corners = vec![panel.place((0.0, 0.0))];
    let mut start = 0.0;
    for level in points.chunk_by(|a, b| (value(a) - value(b)).abs() < 1e-6 * panel.most.1) {
        let (height, end) = (value(&level[0]), level[level.len() - 1].end);
        corners.extend([panel.place((start, height)), panel.place((end, height))]);
        start = end;
    }
    corners.push(panel.place((start, 0.0)));
    corners
}
