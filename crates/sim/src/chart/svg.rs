//! Just enough SVG for charts of values against one axis.

use std::fmt::Write;

pub(super) const WIDTH: f64 = 960.0;
pub(super) const INK: &str = "#1f2933";
pub(super) const MUTED: &str = "#616e7c";
const GRID: &str = "#e4e7eb";

/// A picture on a white page, so that it reads in a dark theme too.
#[derive(Default)]
pub(super) struct Svg(String);

/// A rectangle of the picture, and the values at its right and top edges.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub(super) left: f64,
    pub(super) top: f64,
    pub(super) width: f64,
    pub(super) height: f64,
    pub(super) most: (f64, f64),
}

impl Panel {
    pub(super) fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        let (across, up) = (x / self.most.0, (y / self.most.1).clamp(0.0, 1.0));
        (self.left + self.width * across, self.top + self.height * (1.0 - up))
    }
}

/// A round step that cuts 0 to `most` into no more than `parts`.
fn step(most: f64, parts: f64) -> f64 {
    let decade = 10f64.powf((most / parts).log10().floor());
    let steps = [1.0, 2.0, 5.0].map(|step| step * decade);
    steps.into_iter().find(|step| step * parts >= most * 0.999).unwrap_or(10.0 * decade)
}

/// The round number at or above `most` on which a vertical axis ends.
pub(super) fn round_up(most: f64) -> f64 {
    let most = most.max(1e-3);
    (most / step(most, 4.0) - 1e-6).ceil() * step(most, 4.0)
}

fn marks(most: f64, parts: f64) -> impl Iterator<Item = f64> {
    let step = step(most, parts);
    (0..=10).map(move |mark| f64::from(mark) * step).filter(move |mark| *mark <= most * 1.001)
}

/// A number with no more than three decimals, and no trailing zeros.
pub(super) fn plain(value: f64) -> String {
    format!("{}", (value * 1000.0).round() / 1000.0)
}

impl Svg {
    pub(super) fn text(&mut self, (x, y): (f64, f64), style: &str, text: &str) {
        let text: String = text.chars().filter(|c| !c.is_control()).collect();
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let _ = writeln!(self.0, r#"<text x="{x:.1}" y="{y:.1}" {style}>{text}</text>"#);
    }

    pub(super) fn heading(&mut self, at: (f64, f64), size: u32, text: &str) {
        self.text(at, &format!(r#"font-size="{size}" font-weight="bold" fill="{INK}""#), text);
    }

    fn path(&mut self, points: impl IntoIterator<Item = (f64, f64)>, style: &str) {
        let mut places: Vec<String> =
            points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        places.dedup();
        let _ = writeln!(self.0, r#"<polyline points="{}" {style}/>"#, places.join(" "));
    }

    pub(super) fn line(&mut self, points: impl IntoIterator<Item = (f64, f64)>, colour: &str) {
        let style = r#"fill="none" stroke-width="1.5" stroke-linejoin="round""#;
        self.path(points, &format!(r#"{style} stroke="{colour}""#));
    }

    pub(super) fn area(&mut self, points: impl IntoIterator<Item = (f64, f64)>, colour: &str) {
        self.path(points, &format!(r#"fill="{colour}""#));
    }

    pub(super) fn dot(&mut self, (x, y): (f64, f64), colour: &str) {
        let _ = writeln!(self.0, r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#);
    }

    /// One entry of a legend: a block of colour, or with `height` 2 a line.
    pub(super) fn key(&mut self, (x, y): (f64, f64), height: f64, colour: &str, label: &str) {
        let (top, bottom) = (y - 4.0 - height / 2.0, y - 4.0 + height / 2.0);
        self.area([(x, top), (x + 18.0, top), (x + 18.0, bottom), (x, bottom)], colour);
        self.text((x + 24.0, y), "", label);
    }

    /// Level lines across a panel, with their values at the left.
    pub(super) fn grid(&mut self, panel: &Panel) {
        for mark in marks(panel.most.1, 4.0) {
            let (x, y) = panel.place((0.0, mark));
            self.path([(x, y), (x + panel.width, y)], &format!(r#"stroke="{GRID}""#));
            self.text((x - 6.0, y + 4.0), r#"text-anchor="end""#, &plain(mark));
        }
    }

    /// The values and the name of the axis under a panel.
    pub(super) fn axis(&mut self, panel: &Panel, name: &str) {
        let centred = r#"text-anchor="middle""#;
        for mark in marks(panel.most.0, 7.0) {
            let (x, y) = panel.place((mark, 0.0));
            self.text((x, y + 17.0), centred, &plain(mark));
        }
        self.text((panel.left + panel.width / 2.0, panel.top + panel.height + 34.0), centred, name);
    }

    pub(super) fn finish(self, height: f64) -> String {
        let size = format!(r#"width="{WIDTH}" height="{height}""#);
        let font =
            format!(r#"font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{MUTED}""#);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} viewBox=\"0 0 {WIDTH} {height}\" {font}>\n\
             <rect {size} fill=\"white\"/>\n{}</svg>\n",
            self.0
        )
    }
}
