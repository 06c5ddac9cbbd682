//! Reading a table of numbers as people and spreadsheets save it: in UTF-8 or UTF-16, with commas,
//! semicolons or tabs, with the columns in any order and case, and with titles and blank rows.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

const LARGEST_FILE_BYTES: u64 = 256 << 20;
/// The header must be among this many first rows.
const HEADER_WITHIN: usize = 50;

/// One row's values, in the order in which their columns were asked for.
#[derive(Debug, PartialEq)]
pub struct Row<const N: usize> {
    pub line: u64,
    pub values: [f64; N],
}

/// A file's text.
pub struct Sheet(String);

/// A header, and the records after it.
struct Table<'a> {
    header: csv::StringRecord,
    records: csv::StringRecordsIntoIter<&'a [u8]>,
    delimiter: u8,
}

impl Sheet {
    /// Reads a file, or stdin if the path is `-`.
    pub fn open(path: &Path) -> Result<Self> {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(std::io::stdin())
        } else {
            Box::new(std::fs::File::open(path)?)
        };
        let mut bytes = Vec::new();
        source.take(LARGEST_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE_BYTES, "the file is larger than 256 MiB");
        Ok(Self(decode(&bytes)))
    }

    /// Whether a header names all of these columns.
    pub fn has(&self, columns: &[&str]) -> bool {
        self.table(columns).is_some()
    }

    fn table(&self, columns: &[&str]) -> Option<Table<'_>> {
        let is_header = |record: &csv::StringRecord| {
            columns.iter().all(|column| record.iter().any(|cell| same_name(cell, column)))
        };
        b",;\t|".iter().find_map(|&delimiter| {
            let mut builder = csv::ReaderBuilder::new();
            builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
            let mut records = builder.from_reader(self.0.as_bytes()).into_records();
            let header = records.by_ref().take(HEADER_WITHIN).flatten().find(is_header)?;
            Some(Table { header, records, delimiter })
        })
    }

    /// The named columns of every row.
    pub fn rows<const N: usize>(&self, columns: [&str; N]) -> Result<Vec<Row<N>>> {
        let Some(Table { header, records, delimiter }) = self.table(&columns) else {
            bail!("no header with the columns {}", columns.join(","))
        };
        let mut places = [0; N];
        for (place, column) in places.iter_mut().zip(columns) {
            let mut named = header.iter().enumerate().filter(|(_, cell)| same_name(cell, column));
            *place = named.next().map_or(0, |(place, _)| place);
            ensure!(named.next().is_none(), "two columns are named {column}");
        }
        let (mut rows, mut marks) = (Vec::new(), DecimalMarks::default());
        for record in records {
            let record = record?;
            // A bare # would also match a spreadsheet's #DIV/0!.
            let is_comment = record.get(0).is_some_and(|cell| cell.starts_with("# "));
            if is_comment || record.iter().all(str::is_empty) || record == header {
                continue;
            }
            let line = line_of(&record, &self.0);
            ensure!(
                record.iter().skip(header.len()).all(str::is_empty),
                "line {line}: more values than columns; if these are decimal commas, separate columns with semicolons"
            );
            let mut values = [0.0; N];
            for ((value, place), column) in values.iter_mut().zip(places).zip(columns) {
                let cell = record.get(place).unwrap_or_default();
                marks.note(line, cell);
                *value = number(cell, delimiter != b',').with_context(|| {
                    format!("line {line}: {column} must be a plain number, not \"{cell:.40}\"")
                })?;
            }
            rows.push(Row { line, values });
        }
        marks.check(delimiter)?;
        Ok(rows)
    }
}

/// What a file's numbers say about its point and its comma. 1.200 and 1,200 can each mean two things.
#[derive(Default)]
struct DecimalMarks {
    /// Whether some number can only be read with that mark as the decimal one.
    proven: [bool; 2],
    /// The first line and number in which that mark could also group thousands.
    doubtful: [Option<(u64, String)>; 2],
}

impl DecimalMarks {
    fn note(&mut self, line: u64, cell: &str) {
        for (index, mark) in ['.', ','].into_iter().enumerate() {
            let Some((whole, fraction)) = cell.split_once(mark) else { continue };
            if (1..=3).contains(&whole.len()) && !whole.starts_with('0') && fraction.len() == 3 {
                self.doubtful[index].get_or_insert_with(|| (line, cell.to_owned()));
            } else {
                self.proven[index] = true;
            }
        }
    }

    /// Points are decimal between commas, and commas between semicolons unless points are.
    fn check(self, delimiter: u8) -> Result<()> {
        let usual = [delimiter == b',', delimiter == b';' && !self.proven[0]];
        for ((doubtful, proven), usual) in self.doubtful.into_iter().zip(self.proven).zip(usual) {
            if let Some((line, cell)) = doubtful.filter(|_| !proven && !usual) {
                bail!(
                    "line {line}: {cell} could be thousands or a decimal; write it with no mark, or with a fourth decimal"
                );
            }
        }
        Ok(())
    }
}

fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.trim_end_matches('\u{1a}').replace("\r\n", "\n").replace('\r', "\n")
}

fn same_name(cell: &str, column: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    letters(cell) == letters(column)
}

/// The reader places a record at the start of the blank lines before it.
fn line_of(record: &csv::StringRecord, text: &str) -> u64 {
    let Some(position) = record.position() else { return 0 };
    let rest = usize::try_from(position.byte())
        .ok()
        .and_then(|start| text.get(start..))
        .unwrap_or_default();
    position.line() + rest.lines().take_while(|line| line.is_empty()).count() as u64
}

fn number(cell: &str, decimal_comma: bool) -> Option<f64> {
    let cell = if decimal_comma { cell.replace(',', ".") } else { cell.to_owned() };
    cell.parse().ok().filter(|value: &f64| value.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(bytes: &[u8]) -> Result<Vec<[f64; 2]>> {
        Ok(Sheet(decode(bytes))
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
            assert_eq!(values(saved).unwrap(), [[0.5, 10.0], [1.0, 20.0]], "{}", decode(saved));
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
            ("time_s,total_ns\n1,\"1,000\"\n", "line 2: total_ns"),
            ("time_s;total_ns\n0,5;1.200\n", "line 2: 1.200 could be thousands"),
            ("time_s\ttotal_ns\n1\t1,200\n", "line 2: 1,200 could be thousands"),
            ("time_s,time_s,total_ns\n", "two columns are named time_s"),
            ("1,2\n", "no header with the columns time_s,total_ns"),
        ] {
            let message = values(text.as_bytes()).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
