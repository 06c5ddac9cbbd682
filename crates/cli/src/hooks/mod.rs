//! What the chart's hooks run.

pub mod certificates;
pub mod check;
pub mod uninstall;
