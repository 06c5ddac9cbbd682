//! Tables whose columns have fixed names, and whose every cell is a plain number.

use anyhow::{Context, Result, bail, ensure};

use crate::layout::Layout;
use crate::limits::check_count;
use crate::names::{self, letters};
use crate::number::{self, DecimalMarks};
use crate::records::{self, Record, Records};
use crate::text::Text;

/// The header must be among this many first rows.
pub const HEADER_WITHIN: usize = 50;

/// One row's values, in the order in which their columns were asked for.
#[derive(Debug, PartialEq)]
pub struct Row<const N: usize> {
    /// Where in the file it is.
    pub line: u64,
    /// Its numbers.
    pub values: [f64; N],
}

impl<const N: usize> Row<N> {
    /// The value at `place`, which must be from 0 to `most`.
    pub fn within(&self, place: usize, column: &str, most: f64) -> Result<f64> {
        let (line, value) = (self.line, self.values[place]);
        if !(0.0..=most).contains(&value) {
            let shown = if value.abs() < 1e15 { format!("{value}") } else { format!("{value:e}") };
            bail!("line {line}: {column} must be from 0 to {most}, not {shown}");
        }
        Ok(value)
    }

    /// The time since the row `before`, by their first column.
    pub fn since(&self, before: &Self, column: &str) -> Result<f64> {
        let (then, now) = (before.values[0], self.values[0]);
        ensure!(now > then, "line {}: {column} must rise, but {now:?} follows {then:?}", self.line);
        Ok(now - then)
    }
}

pub(crate) fn places<'a>(
    header: &'a Record,
    column: &str,
) -> impl Iterator<Item = usize> + use<'a> {
    let column = letters(column);
    (0..header.cells.len()).filter(move |place| letters(header.get(*place)) == column)
}

/// Whether a record is one of the rows below a header. The first may give units.
pub(crate) fn is_data(record: &Record, header: &Record, is_first: bool) -> bool {
    let is_units = is_first && record.cells.iter().any(names::is_unit);
    let is_words = record.get(0).starts_with("```")
        || is_units && !record.cells.as_slice().contains(char::is_numeric);
    !(record.line <= header.line || record.is_comment || record.cells == header.cells || is_words)
}

impl Text {
    /// Whether a header names all of these columns.
    pub fn has(&self, columns: &[&str]) -> bool {
        self.header(columns).is_some()
    }

    pub(crate) fn header(&self, columns: &[&str]) -> Option<(Layout, Record)> {
        let is_header =
            |record: &Record| columns.iter().all(|column| places(record, column).next().is_some());
        Layout::ALL.into_iter().find_map(|layout| {
            let records = records::first(&self.head, layout, HEADER_WITHIN);
            Some((layout, records.into_iter().find(is_header)?))
        })
    }

    /// The numbers that `column` starts with.
    pub(crate) fn start_of(&self, column: &str) -> Vec<f64> {
        let Some((layout, header)) = self.header(&[column]) else { return Vec::new() };
        let place = places(&header, column).next().unwrap_or_default();
        let records = records::first(&self.head, layout, usize::MAX);
        let rows = records.iter().filter(|record| record.line > header.line);
        rows.filter_map(|record| number::plain(record.get(place))).collect()
    }

    /// The named columns of every row.
    pub fn rows<const N: usize>(self, columns: [&str; N]) -> Result<Vec<Row<N>>> {
        Ok(self.rows_with(columns, &columns, false)?.0)
    }

    /// The same, with zeros for a column that is neither `needed` nor there. A file that `may_be_cut`
    /// loses a last line that is not whole, whose number is returned.
    pub(crate) fn rows_with<const N: usize>(
        self,
        columns: [&str; N],
        needed: &[&str],
        may_be_cut: bool,
    ) -> Result<(Vec<Row<N>>, Option<u64>)> {
        let Some((layout, header)) = self.header(needed) else {
            bail!("no header with the columns {}", needed.join(","))
        };
        for column in columns {
            ensure!(places(&header, column).count() < 2, "two columns are named {column}");
        }
        let places = columns.map(|column| places(&header, column).next());
        let (mut rows, mut cut, mut marks) = (Vec::new(), None, DecimalMarks::default());
        let mut records = Records::new(self.into_reader(), layout);
        while let Some(record) = records.next()? {
            let line = record.line;
            if !is_data(record, &header, rows.is_empty()) {
                continue;
            }
            let is_short = places.iter().flatten().any(|place| record.get(*place).is_empty());
            if may_be_cut && record.is_unended && is_short {
                cut = Some(line);
                break;
            }
            ensure!(!record.overflows(header.cells.len()), "line {line}: {}", layout.too_wide());
            let mut values = [0.0; N];
            for ((value, place), column) in values.iter_mut().zip(places).zip(columns) {
                let Some(cell) = place.map(|place| record.get(place)) else { continue };
                marks.note(line, cell);
                let unit = if column.ends_with("percent") { "%" } else { "" };
                *value =
                    number::plain(cell.trim_end_matches(unit).trim_end()).with_context(|| {
                        format!("line {line}: {column} must be a plain number, not \"{cell:.40}\"")
                    })?;
            }
            rows.push(Row { line, values });
            check_count(N * rows.len(), N)?;
        }
        marks.check(layout)?;
        Ok((rows, cut))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(bytes: &[u8]) -> Result<Vec<[f64; 2]>> {
        Ok(Text::new("", std::io::Cursor::new(bytes.to_vec()))?
            .rows(["time_s", "total_ns"])?
            .into_iter()
            .map(|row| row.values)
            .collect())
    }

    #[test]
    fn files_as_people_save_them_read_the_same() {
        let utf16 = |bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
            "\u{feff}time_s\ttotal_ns\n0.5\t10\n1\t20\n".encode_utf16().flat_map(bytes).collect()
        };
        for saved in [
            b"time_s,total_ns\n0.5,10\n1,20".as_slice(),
            b"\xef\xbb\xbftime_s,total_ns\r\n0.5,10\r\n\r\n,\r\n1,20\r\n",
            b"My run, Monday\n\nTotal ns;note;TIME_S\n10;a;0,5\n2e1;b;1,0\n",
            b"# recorded\r\"time_s\",\"total_ns\",\r 0.5 , 10 ,\r1,20,\r",
            b"time_s;total_ns\n0.5;10\n1.000;20",
            b"time_s;total_ns\n0,500;10,000\n1,000;20",
            b"Caf\xe9\ntime_s,total_ns\n0.5,10\n1,20\n\x1a",
            &utf16(u16::to_le_bytes),
            &utf16(u16::to_be_bytes),
        ] {
            assert_eq!(values(saved).unwrap(), [[0.5, 10.0], [1.0, 20.0]], "{saved:?}");
        }
    }

    #[test]
    fn mistakes_name_the_line_and_the_cause() {
        for (text, expected) in [
            (
                "time_s,total_ns\n1,2\n\n\n2,x\n",
                "line 5: total_ns must be a plain number, not \"x\"",
            ),
            ("time_s,total_ns\n# note\n#DIV/0!,2\n", "line 3: time_s"),
            ("time_s,total_ns\n1\n", "line 2: total_ns"),
            ("time_s,total_ns\nNaN,1\n", "line 2: time_s"),
            ("time_s,total_ns\n0,5,10\n", "line 2: more values than columns"),
            ("time_s,total_ns\n1,\"1,000\"\n", "line 2: 1,000 could be thousands"),
            ("time_s;total_ns\n0,5;1.200\n", "line 2: 1.200 could be thousands"),
            ("time_s\ttotal_ns\n1\t1,200\n", "line 2: 1,200 could be thousands"),
            ("time_s,time_s,total_ns\n", "two columns are named time_s"),
            ("time_s,total_ns,note\n1,2,\"a\n2,3,b\n", "line 2: a quote is opened"),
            ("1,2\n", "no header with the columns time_s,total_ns"),
        ] {
            let message = values(text.as_bytes()).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
