//! Reading what a workload used from the logs, exports and recordings that people have.
//!
//! Every format becomes the same thing: series of samples, each with a name and labels. A table's
//! columns are found by their names, so no tool has a parser of its own.
//!
//! | Step | Modules | Gives |
//! |---|---|---|
//! | Decode and split | `text`, `layout`, `records` | Lines of cells |
//! | Find the samples | `table`, `json`, `prometheus` | Series as the file has them |
//! | Settle units and workloads | `names`, `hints`, `identity`, `rounds`, `series`, `log` | A [`Log`] |
//! | Join the files | `align`, `workload` | A [`Workload`] for each job, container or pod |
//!
//! ```
//! use ration_logs::{Hints, Log, Text, workloads};
//!
//! let text = Text::new("train.csv", "time_s,CPU %\n0,150\n2,50\n".as_bytes())?;
//! let hints = Hints::default();
//! let found = workloads(vec![Log::read(text, &hints)?], &hints)?;
//! assert_eq!((found[0].job.length(), found[0].means), (4.0, [Some(100.0), None]));
//! # anyhow::Ok(())
//! ```

mod align;
mod clock;
mod found;
mod hints;
mod identity;
mod json;
mod layout;
mod limits;
mod list;
mod log;
mod names;
mod number;
mod phases;
pub mod prometheus;
mod recording;
mod records;
mod rounds;
mod series;
mod sheet;
mod sum;
mod table;
mod text;
mod wording;
mod workload;

pub use found::Sample;
pub use hints::{Hints, Seconds, UnitHint};
pub use limits::{LONGEST_S, MOST_CORES, MOST_SAMPLES};
pub use list::{Entry, List};
pub use log::Log;
pub use names::Resource;
pub use series::Summary;
pub use sheet::Row;
pub use text::Text;
pub use wording::{date, span};
pub use workload::{Workload, check_size, workloads};
