//! Charts, as SVG.

mod sizing;
mod svg;
mod timeline;

pub use sizing::sizing_chart;
pub use timeline::timeline_chart;

use crate::contender::Contender;

/// A contender's name for someone who has not read the manual.
fn title(contender: Contender) -> &'static str {
    match contender {
        Contender::Adaptive => "Ration",
        Contender::Static => "Fixed limits",
        Contender::BestStatic => "Best fixed limits",
        Contender::Ideal => "Ideal",
        Contender::Unlimited => "No limits",
        Contender::Weights => "Weights and no limits",
        other => other.name(),
    }
}
