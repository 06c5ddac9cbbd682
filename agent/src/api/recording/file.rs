//! One pod's recording: a CSV file of running totals, which never outgrows a fixed number of rows.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use ration_proto::v1;

use crate::model::nanos;

const HEADER: &str = "time_s,cpu_total_ns,gpu_total_ns,cpu_throttled_ns,gpu_throttled_ns\n";
/// A row has at most 100 bytes.
const MOST_ROWS: usize = 50_000;
/// A full file that spans less than this loses every other row. One that spans more loses its older half.
const DAY: Duration = Duration::from_secs(86_400);

/// The columns of a row.
type Totals = [Duration; 5];

/// A file that a pod's totals are added to.
pub struct Recording {
    file: File,
    rows: usize,
    totals: Totals,
    /// The pod's own totals when it was last seen.
    seen: Option<Totals>,
    /// The time of the last row, and the least time between rows.
    written: Duration,
    step: Duration,
}

fn totals_of(pod: &v1::Pod) -> Totals {
    let sum = |resources: &[v1::Resource]| {
        let used = resources.iter().map(|each| each.used_seconds).sum::<f64>();
        (used, resources.iter().filter_map(|each| each.throttled_seconds).sum::<f64>())
    };
    let (cpu, gpu) = (sum(pod.cpu.as_slice()), sum(&pod.gpus));
    [pod.age_seconds, cpu.0, gpu.0, cpu.1, gpu.1]
        .map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

fn format_row([time, counters @ ..]: &Totals) -> String {
    let counters = counters.map(|counter| nanos(counter).to_string()).join(",");
    format!("{}.{:06},{counters}\n", time.as_secs(), time.subsec_micros())
}

fn parse_row(line: &str) -> Option<Totals> {
    let (time, counters) = line.strip_suffix('\n')?.split_once(',')?;
    let time = Duration::try_from_secs_f64(time.parse().ok()?).ok();
    let counters = counters.split(',').map(|cell| cell.parse().ok().map(Duration::from_nanos));
    std::iter::once(time).chain(counters).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// Whether a file is a recording, or the start of one.
pub(super) fn is_recording(path: &Path) -> bool {
    let mut start = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(HEADER.len() as u64).read_to_end(&mut start));
    read.is_ok() && HEADER.as_bytes().starts_with(&start)
}

impl Recording {
    /// Carries on from the whole rows in `file`, which must be open for reading and writing.
    pub fn resume(file: File) -> io::Result<Self> {
        let (totals, zero) = (Totals::default(), Duration::ZERO);
        let mut recording = Self { file, rows: 0, totals, seen: None, written: zero, step: zero };
        let mut rows = recording.read()?;
        if rows.is_empty() {
            rows.push(totals);
        }
        recording.rewrite(&rows)?;
        recording.totals = rows[rows.len() - 1];
        recording.written = recording.totals[0];
        Ok(recording)
    }

    /// Adds what the pod has used since it was last seen. A row is written if one is due.
    pub fn add(&mut self, pod: &v1::Pod) -> io::Result<()> {
        let now = totals_of(pod);
        let before = self.seen.replace(now).unwrap_or(now);
        for ((total, now), before) in self.totals.iter_mut().zip(now).zip(before) {
            *total = total.saturating_add(now.saturating_sub(before));
        }
        if self.totals[0] - self.written >= self.step { self.flush() } else { Ok(()) }
    }

    /// Writes a row for whatever has been added since the last.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.totals[0] - self.written < Duration::from_micros(2) {
            return Ok(());
        }
        if self.rows >= MOST_ROWS {
            self.halve()?;
        }
        let end = self.file.stream_position()?;
        self.file.write_all(format_row(&self.totals).as_bytes()).inspect_err(|_| {
            // Part of a row would read as a wrong one.
            let _ = self.file.set_len(end).and_then(|()| self.file.seek(io::SeekFrom::Start(end)));
        })?;
        (self.rows, self.written) = (self.rows + 1, self.totals[0]);
        Ok(())
    }

    /// The rows are totals, so leaving some out loses detail but no use.
    fn halve(&mut self) -> io::Result<()> {
        let mut rows = self.read()?;
        let span = self.totals[0].saturating_sub(rows.first().map_or(Duration::ZERO, |row| row[0]));
        if span < DAY {
            rows = rows.into_iter().step_by(2).collect();
            self.step = span.mul_f64(0.9 / rows.len().max(1) as f64);
        } else {
            rows.drain(..rows.len() / 2);
        }
        self.rewrite(&rows)
    }

    fn read(&mut self) -> io::Result<Vec<Totals>> {
        let mut bytes = Vec::new();
        self.file.rewind()?;
        (&self.file).take(128 * MOST_ROWS as u64).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        // A rewrite that was cut off leaves earlier rows after the last.
        let mut latest = None;
        let is_later = |row: &Totals| {
            let before = latest;
            latest = latest.max(Some(row[0]));
            latest > before
        };
        Ok(text.split_inclusive('\n').filter_map(parse_row).filter(is_later).collect())
    }

    fn rewrite(&mut self, rows: &[Totals]) -> io::Result<()> {
        let text: String =
            std::iter::once(HEADER.to_owned()).chain(rows.iter().map(format_row)).collect();
        self.rows = rows.len();
        // Over the old rows, so that neither a kill nor a full disk leaves the file empty.
        self.file.rewind()?;
        self.file.write_all(text.as_bytes())?;
        self.file.set_len(text.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pod that has used half a core all its life.
    fn pod_at(age_seconds: f64) -> v1::Pod {
        let cpu = v1::Resource { used_seconds: age_seconds / 2.0, ..Default::default() };
        v1::Pod { age_seconds, cpu: Some(cpu), ..Default::default() }
    }

    fn rows_after(samples: u32, step: f64) -> Vec<Totals> {
        let mut recording = Recording::resume(tempfile::tempfile().unwrap()).unwrap();
        (0..=samples).for_each(|sample| recording.add(&pod_at(f64::from(sample) * step)).unwrap());
        recording.flush().unwrap();
        let rows = recording.read().unwrap();
        assert!(rows.len() <= MOST_ROWS);
        assert_eq!(rows[rows.len() - 1][1], Duration::from_secs_f64(step / 2.0) * samples);
        rows
    }

    #[test]
    fn a_full_file_loses_detail_and_after_a_day_its_start() {
        let thinned = rows_after(52_000, 0.125);
        assert_eq!((thinned[0], thinned.len()), (Totals::default(), 26_001));
        assert_eq!(rows_after(52_000, 2.0)[0][0], Duration::from_secs(50_000));
    }

    #[test]
    fn a_rewrite_that_was_cut_off_loses_no_use() {
        let mut file = tempfile::tempfile().unwrap();
        write!(
            file,
            "{HEADER}0.000000,0,0,0,0\n4.000000,40,0,0,0\n0,20,0,0,0\n3.000000,30,0,0,0\n"
        )
        .unwrap();
        let rows = Recording::resume(file).unwrap().read().unwrap();
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row[1].as_nanos())), [0, 40]);
    }

    #[test]
    fn a_recording_carries_on_after_a_torn_row_and_new_counters() {
        let mut file = tempfile::tempfile().unwrap();
        write!(file, "{HEADER}0.000000,0,0,0,0\n5.000000,70,8,0,0\n6.000000,90,8,0,1").unwrap();
        let mut recording = Recording::resume(file).unwrap();
        [1.0, 3.0].into_iter().for_each(|age| recording.add(&pod_at(age)).unwrap());
        recording.file.rewind().unwrap();
        assert_eq!(
            io::read_to_string(&recording.file).unwrap(),
            format!("{HEADER}0.000000,0,0,0,0\n5.000000,70,8,0,0\n7.000000,1000000070,8,0,0\n")
        );
    }
}
