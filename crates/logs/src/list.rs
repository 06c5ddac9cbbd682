//! Small tables that people type, with names as well as numbers.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};

use crate::number::{self, DecimalMarks};
use crate::records::{Record, Records};
use crate::sheet::{is_data, places};
use crate::text::Text;

const MOST_ROWS: usize = 100_000;

/// One row of a list, with the cells of the columns that were asked for.
pub struct Entry {
    /// Where in the file it is.
    pub line: u64,
    /// Each column's name and cell.
    cells: Vec<(String, String)>,
}

impl Entry {
    /// A cell, which is empty if its column is not there.
    pub fn text(&self, column: &str) -> &str {
        self.cells.iter().find(|(name, _)| name == column).map_or("", |(_, cell)| cell)
    }

    /// A cell's number, which must be in this range.
    pub fn number(&self, column: &str, range: RangeInclusive<f64>) -> Result<f64> {
        let (cell, line) = (self.text(column), self.line);
        number::plain(cell).filter(|value| range.contains(value)).with_context(|| {
            let found =
                if cell.is_empty() { "empty".to_owned() } else { format!("\"{cell:.40}\"") };
            let (least, most) = range.into_inner();
            format!("line {line}: {column} must be a number from {least} to {most}, not {found}")
        })
    }

    /// The same for a whole number, up to a billion.
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "checked")]
    pub fn whole(&self, column: &str, range: RangeInclusive<u32>) -> Result<u64> {
        let value = self.number(column, f64::from(*range.start())..=f64::from(*range.end()))?;
        ensure!(value.fract() == 0.0, "line {}: {column} must be whole, not {value}", self.line);
        Ok(value as u64)
    }
}

/// The rows of a list, and the names of the columns that were not asked for.
pub struct List {
    /// At least one.
    pub entries: Vec<Entry>,
    /// Those that have a name.
    pub unread: Vec<String>,
}

/// The column that is spelt just so, or else the one that differs only in case and punctuation.
fn place(header: &Record, column: &str) -> Result<Option<usize>> {
    let mut found = Vec::from_iter(places(header, column));
    if found.iter().any(|place| header.get(*place) == column) {
        found.retain(|place| header.get(*place) == column);
    }
    ensure!(found.len() < 2, "two columns are named {column}");
    Ok(found.pop())
}

impl Text {
    /// The `needed` columns of every row, and the `optional` ones that are there.
    pub fn list(self, needed: &[&str], optional: &[&str]) -> Result<List> {
        let Some((layout, header)) = self.header(needed) else {
            let lacking = needed.iter().filter(|column| !self.has(&[column])).copied();
            match Vec::from_iter(lacking) {
                all if all.is_empty() => bail!("no header with the columns {}", needed.join(",")),
                lacking => bail!("no column is named {}", lacking.join(" or ")),
            }
        };
        let mut columns: Vec<(&str, usize)> = Vec::new();
        for &column in needed.iter().chain(optional) {
            let Some(place) = place(&header, column)? else { continue };
            if let Some((other, _)) = columns.iter().find(|(_, taken)| *taken == place) {
                bail!("the column {} could be {other} or {column}", header.get(place));
            }
            columns.push((column, place));
        }
        let (mut entries, mut marks) = (Vec::new(), DecimalMarks::default());
        let mut records = Records::new(self.into_reader(), layout);
        while let Some(record) = records.next()? {
            let line = record.line;
            if !is_data(record, &header, entries.is_empty()) {
                continue;
            }
            ensure!(!record.overflows(header.cells.len()), "line {line}: {}", layout.too_wide());
            ensure!(entries.len() < MOST_ROWS, "there are more than 100,000 rows");
            let cells =
                columns.iter().map(|(name, at)| ((*name).to_owned(), record.get(*at).to_owned()));
            let cells = Vec::from_iter(cells);
            let numbers = cells.iter().filter(|(_, cell)| number::plain(cell).is_some());
            numbers.for_each(|(_, cell)| marks.note(line, cell));
            entries.push(Entry { line, cells });
        }
        marks.check(layout)?;
        ensure!(!entries.is_empty(), "there is no row below the header");
        let unread = header.cells.iter().enumerate().filter(|(place, name)| {
            !name.is_empty() && columns.iter().all(|(_, read)| read != place)
        });
        Ok(List { entries, unread: unread.map(|(_, name)| name.to_owned()).collect() })
    }
}
