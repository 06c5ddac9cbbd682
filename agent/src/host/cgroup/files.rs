//! Reading and writing the kernel's control files, and parsing what they hold.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::model::{ErrorKind, OnFile, Result};

/// An open control file. Reopening costs four times as much as reading.
#[derive(Debug)]
pub(super) struct ControlFile {
    pub(super) file: File,
    path: PathBuf,
}

impl ControlFile {
    /// Never creates the file: a missing one means that the cgroup or the feature is not there.
    pub(super) fn open(path: PathBuf, writable: bool) -> Result<Self> {
        let file = OpenOptions::new().read(true).write(writable).open(&path).on("open", &path)?;
        Ok(Self { file, path })
    }

    pub(super) fn read<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let mut buffer = [0; 1024];
        let length = self.file.read_at(&mut buffer, 0).on("read", &self.path)?;
        let text = String::from_utf8_lossy(&buffer[..length]);
        parse(&text).ok_or_else(|| {
            let start: String = text.chars().take(40).collect();
            ErrorKind::Failed
                .because(format!("cannot make sense of {}: {start:?}", self.path.display()))
        })
    }

    pub(super) fn write(&self, value: &str) -> Result<()> {
        match self.file.write_all_at(value.as_bytes(), 0) {
            Ok(()) => Ok(()),
            failed => failed.on(&format!("write {value} to"), &self.path),
        }
    }
}

pub(super) fn read<T>(path: PathBuf, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
    ControlFile::open(path, false)?.read(parse)
}

pub(super) fn write(dir: &Path, name: &str, value: &str) -> Result<()> {
    ControlFile::open(dir.join(name), true)?.write(value)
}

pub(super) fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

/// The quota and, on v2, the period. No quota reads `-1` on v1 and `max` on v2.
pub(super) fn quota_and_period(text: &str) -> Option<(Option<u64>, Option<u64>)> {
    let mut fields = text.split_whitespace();
    let quota = match fields.next()? {
        "max" | "-1" => None,
        quota => Some(number(quota)?),
    };
    Some((quota, fields.next().and_then(number)))
}

/// The parts of `cpu.stat` that Ration reads, in either version's units.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct CpuStat {
    pub(super) usage: Option<Duration>,
    pub(super) throttled: Option<Duration>,
}

impl CpuStat {
    pub(super) fn parse(text: &str) -> Self {
        let mut stat = Self::default();
        // A line that the buffer cut short would give a wrong number.
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            match line.split_once(' ') {
                Some(("usage_usec", value)) => {
                    stat.usage = number(value).map(Duration::from_micros)
                }
                Some(("throttled_usec", value)) => {
                    stat.throttled = number(value).map(Duration::from_micros)
                }
                Some(("throttled_time", value)) => {
                    stat.throttled = number(value).map(Duration::from_nanos)
                }
                _ => {}
            }
        }
        stat
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_max_may_have_a_third_field() {
        assert_eq!(quota_and_period("50000 100000 7\n"), Some((Some(50_000), Some(100_000))));
        assert_eq!(quota_and_period("max 100000\n"), Some((None, Some(100_000))));
        assert_eq!(quota_and_period("-1\n"), Some((None, None)));
        assert_eq!(quota_and_period("lots 100000\n"), None);
        assert_eq!(quota_and_period(""), None);
    }

    #[test]
    fn cpu_stat_is_read_by_key_whatever_is_new_or_missing() {
        let ms = |ms| Some(Duration::from_millis(ms));
        let v2 = "core_sched.force_idle_usec 9\nthrottled_usec 7000\nodd\nusage_usec 5000\nnew_key a b\n";
        assert_eq!(CpuStat::parse(v2), CpuStat { usage: ms(5), throttled: ms(7) });
        assert_eq!(CpuStat::parse("usage_usec 5000\n"), CpuStat { usage: ms(5), throttled: None });
        let v1 = "nr_periods 3\nthrottled_time 7000000\n";
        assert_eq!(CpuStat::parse(v1), CpuStat { usage: None, throttled: ms(7) });
        assert_eq!(CpuStat::parse("usage_usec x\nthrottled_usec 12"), CpuStat::default());
    }

    #[test]
    fn fuzz_control_files() {
        let examples =
            ["50000 100000\n", "-1\n", "usage_usec 5000\nthrottled_usec 7\nthrottled_time 9\n"];
        ration_fuzz::text(&examples, |text| {
            assert!(quota_and_period(text).is_none() || !text.trim().is_empty());
            assert!(CpuStat::parse(text).usage.is_none() || text.contains("usage_usec "));
        });
    }
}
