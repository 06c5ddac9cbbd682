//! Drawing `top`. Everything fits in 80 columns, and a wider terminal gives names more room.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Wrap};
use ration_proto::v1::Pod;

use super::model::{Model, Reading, reading};
use crate::explain::explain;
use crate::get::{state, throttled_percent};
use crate::output::{amount, harmless};

/// The width of all columns but the name.
const FIXED_WIDTH: usize = 59;
const SPARK_WIDTH: usize = 6;
const DETAIL_HEIGHT: u16 = 12;

/// The last `width` values as bars, against the largest of them. An open limit would flatten any use.
#[allow(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "saturates, then is clamped"
)]
fn spark(history: &[Reading], width: usize, value: fn(&Reading) -> f64) -> String {
    let recent = &history[history.len().saturating_sub(width)..];
    let top = recent.iter().map(value).fold(1.0, f64::max);
    let bars: Vec<char> = "▁▂▃▄▅▆▇█".chars().collect();
    let line: String =
        recent.iter().map(|one| bars[((7.0 * value(one) / top).round() as usize).min(7)]).collect();
    format!("{line:>width$}")
}

/// Exactly `width` characters. A long name loses its middle, since names differ most at their ends.
fn fit(name: &str, width: usize) -> String {
    let letters: Vec<char> = harmless(name).chars().collect();
    if letters.len() <= width {
        return format!("{:width$}", String::from_iter(letters));
    }
    let (head, tail) = (width / 2, (width - 1) / 2);
    letters[..head].iter().chain(&['…']).chain(&letters[letters.len() - tail..]).collect()
}

fn columns(width: usize, [name, tokens, queue, cpu, gpu, throttled, state]: [&str; 7]) -> String {
    let name = fit(name, width.saturating_sub(FIXED_WIDTH).clamp(8, 60));
    format!("{name} {tokens:>6} {queue:>5} {cpu:<16} {gpu:<14} {throttled:>4} {state}")
}

fn pod_line(model: &Model, pod: &Pod, width: usize) -> Line<'static> {
    let cell = |kind: usize, (usage, limit): Reading, room: usize| {
        format!(
            "{:>room$} {}",
            format!("{usage:.0}/{limit:.0}"),
            spark(&model.history(pod, kind), SPARK_WIDTH, |one| one.0)
        )
    };
    let gpu =
        if pod.gpus.is_empty() { format!("{:>7}", "-") } else { cell(1, reading(&pod.gpus), 7) };
    let in_debt = pod.queue_tokens < -pod.reservation;
    let queue = if in_debt {
        "debt".to_owned()
    } else {
        format!("{:.0}%", 100.0 * pod.queue_tokens.max(0.0) / pod.bank_tokens.max(1.0))
    };
    let (throttled, state) = (throttled_percent(pod), harmless(&state(pod)));
    let name = format!(" {}", pod.full_name());
    let cpu = cell(0, reading(pod.cpu.as_slice()), 9);
    let line = Line::from(columns(
        width,
        [&name, &amount(pod.reservation), &queue, &cpu, &gpu, &format!("{throttled:.0}%"), &state],
    ));
    match (pod.stale, pod.problems.is_empty(), throttled >= 50.0 || in_debt) {
        (true, ..) => line.dim(),
        (_, false, _) => line.red(),
        (_, _, true) => line.yellow(),
        _ => line,
    }
}

/// Draws the rows that fit, keeping the selected one among them. Returns the first row's number.
fn list(frame: &mut Frame, area: Rect, model: &Model, visible: &[&Pod]) -> usize {
    /// A node's pods for its heading, or one pod and whether it is selected.
    enum Row<'a> {
        Node(&'a [&'a Pod]),
        Pod(&'a Pod, bool),
    }
    let selected = visible.get(model.position(visible));
    let mut rows = Vec::new();
    for pods in visible.chunk_by(|a, b| a.node == b.node) {
        rows.push(Row::Node(pods));
        rows.extend(pods.iter().map(|pod| {
            Row::Pod(pod, selected.is_some_and(|selected| std::ptr::eq(*selected, *pod)))
        }));
    }
    let cursor = rows.iter().position(|row| matches!(row, Row::Pod(_, true))).unwrap_or(0);
    let height = usize::from(area.height);
    let scroll =
        model.scroll.min(cursor.saturating_sub(1)).max((cursor + 1).saturating_sub(height));
    let lines = rows.iter().skip(scroll).take(height).map(|row| match row {
        Row::Node(pods) => {
            let tokens = amount(pods.iter().map(|pod| pod.reservation).sum());
            Line::from(format!(
                "{}: {} pod(s), {tokens} tokens",
                harmless(&pods[0].node),
                pods.len()
            ))
            .cyan()
        }
        Row::Pod(pod, selected) => pod_line(model, pod, area.width.into())
            .patch_style(if *selected { Style::new().reversed() } else { Style::new() }),
    });
    frame.render_widget(Paragraph::new(lines.collect::<Vec<_>>()), area);
    scroll
}

fn detail(frame: &mut Frame, area: Rect, model: &Model, pod: &Pod) {
    let width = usize::from(area.width).saturating_sub(20).min(60);
    let mut lines = Vec::new();
    for (kind, name) in
        ["CPU", "GPU"].into_iter().enumerate().take(if pod.gpus.is_empty() { 1 } else { 2 })
    {
        let history = model.history(pod, kind);
        let (usage, limit) = history.last().copied().unwrap_or_default();
        lines.push(
            Line::from(format!(
                "{name} limit {:>6}% {}",
                amount(limit),
                spark(&history, width, |one| one.1)
            ))
            .dim(),
        );
        lines.push(Line::from(format!(
            "{name} use   {:>6}% {}",
            amount(usage),
            spark(&history, width, |one| one.0)
        )));
    }
    lines.extend(explain(pod).iter().map(|line| Line::from(harmless(line))));
    let block = Block::new().borders(Borders::TOP).title(harmless(&format!(
        " {} on {} ",
        pod.full_name(),
        pod.node
    )));
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }).block(block), area);
}

pub fn everything(frame: &mut Frame, model: &mut Model) {
    let visible = model.visible();
    let shown = visible.get(model.position(&visible)).filter(|_| model.detail);
    let (line, pane) = (
        Constraint::Length(1),
        Constraint::Length(if shown.is_some() { DETAIL_HEIGHT } else { 0 }),
    );
    let [title, header, rows, pane, footer] =
        Layout::vertical([line, line, Constraint::Fill(1), pane, line]).areas(frame.area());

    let status = match &model.error {
        Some(error) => Line::from(harmless(&format!("Not updating: {error}"))).red(),
        None => Line::from(format!(
            "{} pod(s), by {}. Use/limit in percent of a core or GPU.",
            visible.len(),
            model.order_name()
        )),
    };
    frame.render_widget(status, title);
    let titles = ["POD", "TOKENS", "QUEUE", "  CPU USE/LIMIT", " GPU USE/LIMIT", "HELD", "STATE"];
    frame.render_widget(Line::from(columns(header.width.into(), titles)).bold(), header);
    let scroll = list(frame, rows, model, &visible);
    if let Some(pod) = shown {
        detail(frame, pane, model, pod);
    }
    let keys = match (model.typing, model.filter.is_empty()) {
        (true, _) => format!("Filter by name, node or state: {}_", harmless(&model.filter)),
        (false, true) => "↑↓ select   Enter details   s sort   / filter   q quit".to_owned(),
        (false, false) => format!(
            "Filter: {}   Esc clear   Enter details   s sort   q quit",
            harmless(&model.filter)
        ),
    };
    frame.render_widget(Line::from(keys).dim(), footer);
    model.scroll = scroll;
}
