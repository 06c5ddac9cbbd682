//! Finish time or latency against the reservation.

use super::svg::{Panel, Svg, WIDTH, round_up};
use super::title;
use crate::contender::Contender;

const COLOURS: [&str; 5] = ["#9aa5b1", "#2b7bc0", "#e0782f", "#3f9142", "#8e44ad"];

/// A chart with a line for each contender through its points of tokens and seconds. `measure` says
/// what the seconds are.
pub fn sizing_chart(name: &str, measure: &str, lines: &[(Contender, Vec<(f64, f64)>)]) -> String {
    let points = || lines.iter().flat_map(|(_, points)| points);
    let most_tokens = points().map(|point| point.0).fold(1.0, f64::max);
    let times = || points().map(|point| point.1);
    // The choice is made where the lines level off, so the steep end may leave the chart.
    let tallest = times().fold(0.0, f64::max).min(10.0 * times().fold(f64::INFINITY, f64::min));
    let most = (most_tokens, round_up(tallest));
    let panel = Panel { left: 70.0, top: 70.0, width: WIDTH - 260.0, height: 320.0, most };

    let mut svg = Svg::default();
    svg.heading((20.0, 30.0), 17, &format!("How many tokens does {name} need?"));
    svg.text((20.0, 52.0), "", &format!("{measure}, in seconds"));
    svg.grid(&panel);
    svg.axis(&panel, "tokens a second");
    let mut key = (WIDTH - 170.0, panel.top + 10.0);
    for ((contender, points), colour) in lines.iter().zip(COLOURS.iter().cycle()) {
        let shown =
            points.iter().filter(|point| point.1 <= most.1).map(|point| panel.place(*point));
        svg.line(shown.clone(), colour);
        shown.for_each(|place| svg.dot(place, colour));
        svg.key(key, 2.0, colour, title(*contender));
        key.1 += 20.0;
    }
    svg.finish(440.0)
}
