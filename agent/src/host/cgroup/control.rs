//! One cgroup's CPU counters and limit, through descriptors that stay open.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ration_policy::Percent;

use super::files::{self, ControlFile, CpuStat};
use super::{ancestors, claim, enable_cpu, subtree};
use crate::model::{Bandwidth, Cgroup, CpuTotals, ErrorKind, OnFile, Result};

const REREAD: Duration = Duration::from_millis(1500);

/// Every method fails with [`ErrorKind::NotFound`] once the cgroup has been removed.
#[derive(Debug)]
pub(crate) struct CpuControl {
    cgroup: Cgroup,
    stat: ControlFile,
    /// `cpuacct.usage`, on v1.
    usage: Option<ControlFile>,
    quota: ControlFile,
    /// Whether `quota` is open for writing. The claim ends when that is closed.
    is_claimed: bool,
    last: Cell<Option<(CpuTotals, Instant)>>,
    /// What the kernel held when it was last read or written.
    held: Bandwidth,
}

impl CpuControl {
    /// Opens a cgroup and changes nothing in it. With `enforce`, also claims it for writing.
    pub(crate) fn open(cgroup: &Cgroup, enforce: bool) -> Result<Self> {
        let quota = ControlFile::open(cgroup.dir().join(cgroup.quota_file()), enforce)?;
        if enforce {
            claim::claim(cgroup, &quota.file)?;
        }
        let usage = match cgroup {
            Cgroup::V1 { cpuacct, .. } => {
                Some(ControlFile::open(cpuacct.join("cpuacct.usage"), false)?)
            }
            Cgroup::V2 { .. } => None,
        };
        Ok(Self {
            cgroup: cgroup.clone(),
            stat: ControlFile::open(cgroup.dir().join("cpu.stat"), false)?,
            usage,
            last: Cell::default(),
            held: read_bandwidth(cgroup, cgroup.dir(), &quota)?,
            quota,
            is_claimed: enforce,
        })
    }

    /// Tells this cgroup from one made later under the same name, until the next boot.
    pub(crate) fn identity(&self) -> Result<u64> {
        Ok(self.stat.file.metadata().on("inspect", self.cgroup.dir())?.ino())
    }

    pub(crate) fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    pub(crate) fn held(&self) -> Bandwidth {
        self.held
    }

    /// The highest limit that has an effect here: no ancestor gives more.
    pub(crate) fn highest(&self) -> Percent {
        let limits = ancestors(self.cgroup.dir()).filter_map(|dir| self.limit_of(dir));
        Percent(limits.fold(f64::INFINITY, f64::min))
    }

    /// On v1, a cgroup below with a limit of its own, under which the kernel will not let this go.
    pub(crate) fn limited_descendant(&self) -> Option<PathBuf> {
        let below = if self.cgroup.is_v2() { Vec::new() } else { subtree(self.cgroup.dir()) };
        below.into_iter().skip(1).find(|dir| self.limit_of(dir).is_some_and(f64::is_finite))
    }

    fn limit_of(&self, dir: &Path) -> Option<f64> {
        let quota = ControlFile::open(dir.join(self.cgroup.quota_file()), false).ok()?;
        read_bandwidth(&self.cgroup, dir, &quota).ok().map(Bandwidth::percent)
    }

    pub(crate) fn totals(&self) -> Result<CpuTotals> {
        let Some(usage) = &self.usage else {
            return self.stat.read(|text| {
                let CpuStat { usage, throttled } = CpuStat::parse(text);
                Some(CpuTotals { used: usage?, throttled })
            });
        };
        let used = Duration::from_nanos(usage.read(files::number)?);
        // The kernel books throttled time as it lets a cgroup run again, so an idle one has none to read.
        // But only that read shows that its cpu directory has gone, where cpuacct is apart.
        let stands = |(last, at): &(CpuTotals, Instant)| last.used == used && at.elapsed() < REREAD;
        if let Some((last, _)) = self.last.get().filter(stands) {
            return Ok(last);
        }
        let throttled = self.stat.read(|text| Some(CpuStat::parse(text).throttled))?;
        self.last.set(Some((CpuTotals { used, throttled }, Instant::now())));
        Ok(CpuTotals { used, throttled })
    }

    /// Reads the limit back, to see what others have done to it.
    pub(crate) fn refresh(&mut self) -> Result<Bandwidth> {
        self.held = read_bandwidth(&self.cgroup, self.cgroup.dir(), &self.quota)?;
        Ok(self.held)
    }

    /// Whether the quota alone is still what it was, which is far cheaper to read than the rest.
    pub(crate) fn holds_same_quota(&self) -> bool {
        self.quota.read(files::quota_and_period).is_ok_and(|(quota, _)| quota == self.held.quota_us)
    }

    /// On v2, gets the limit's file back after the parent has taken the cpu controller away, as systemd
    /// may when it reloads.
    pub(crate) fn regain(&mut self) -> Result<Bandwidth> {
        // While this can be read, the directory is still the same cgroup.
        self.totals()?;
        enable_cpu(&self.cgroup);
        *self = Self::open(&self.cgroup, true)?;
        Ok(self.held)
    }

    /// Writes what differs, and nothing else: each write refills the kernel's bucket.
    pub(crate) fn set(&mut self, limit: Bandwidth) -> Result<()> {
        self.write(limit).or_else(|_| {
            // Someone may have changed the burst or the period since they were last read.
            self.refresh()?;
            self.write(limit)
        })
    }

    /// Puts back the limit that the cgroup had before, even if it was opened only to be observed. On v1
    /// a parent that has since been lowered refuses it. No limit is then the nearest, and the error is
    /// [`ErrorKind::Invalid`].
    pub(crate) fn restore(&mut self, original: Bandwidth) -> Result<()> {
        self.refresh()?;
        if !self.is_claimed {
            self.quota = ControlFile::open(self.cgroup.dir().join(self.cgroup.quota_file()), true)?;
        }
        self.write(original).or_else(|refusal| {
            self.write(Bandwidth { quota_us: None, ..original })?;
            Err(ErrorKind::Invalid.because(refusal))
        })
    }

    /// The kernel refuses a burst above the quota, so the burst goes down first and up last.
    fn write(&mut self, limit: Bandwidth) -> Result<()> {
        if limit.burst_us < self.held.burst_us {
            self.write_burst(limit.burst_us)?;
        }
        if self.cgroup.is_v2() {
            self.write_max(limit)?;
        } else if limit.period_us == self.held.period_us {
            self.write_quota(limit.quota_us)?;
        } else {
            // The state between the two writes must be legal too. This order keeps it below both
            // ends, where no parent can object.
            if limit.period_us < self.held.period_us || limit.quota_us.is_none() {
                self.write_quota(limit.quota_us)?;
            }
            files::write(self.cgroup.dir(), "cpu.cfs_period_us", &limit.period_us.to_string())?;
            self.held.period_us = limit.period_us;
            self.write_quota(limit.quota_us)?;
        }
        if limit.burst_us > self.held.burst_us {
            self.write_burst(limit.burst_us)?;
        }
        Ok(())
    }

    fn write_max(&mut self, Bandwidth { quota_us, period_us, .. }: Bandwidth) -> Result<()> {
        if (quota_us, period_us) != (self.held.quota_us, self.held.period_us) {
            let quota = quota_us.map_or("max".to_owned(), |quota| quota.to_string());
            self.quota.write(&format!("{quota} {period_us}"))?;
            (self.held.quota_us, self.held.period_us) = (quota_us, period_us);
        }
        Ok(())
    }

    fn write_quota(&mut self, quota_us: Option<u64>) -> Result<()> {
        if quota_us != self.held.quota_us {
            self.quota.write(&quota_us.map_or("-1".to_owned(), |quota| quota.to_string()))?;
            self.held.quota_us = quota_us;
        }
        Ok(())
    }

    fn write_burst(&mut self, burst_us: u64) -> Result<()> {
        files::write(self.cgroup.dir(), burst_file(&self.cgroup), &burst_us.to_string())?;
        self.held.burst_us = burst_us;
        Ok(())
    }
}

fn burst_file(cgroup: &Cgroup) -> &'static str {
    if cgroup.is_v2() { "cpu.max.burst" } else { "cpu.cfs_burst_us" }
}

/// Reads the settings of `dir`, which is in the same hierarchy as `cgroup`.
fn read_bandwidth(cgroup: &Cgroup, dir: &Path, quota: &ControlFile) -> Result<Bandwidth> {
    let (quota_us, period_us) = quota.read(files::quota_and_period)?;
    let period_us = match period_us {
        Some(period_us) => period_us,
        None => files::read(dir.join("cpu.cfs_period_us"), files::number)?,
    };
    let burst_us = match files::read(dir.join(burst_file(cgroup)), files::number) {
        // Kernels before 5.14 have no burst.
        Err(error) if error.is_not_found() => 0,
        burst => burst?,
    };
    Ok(Bandwidth { quota_us, period_us, burst_us })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn giving_a_limit_back_keeps_the_claim() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("cpu.max"), "20000 100000\n").unwrap();
        std::fs::write(dir.path().join("cpu.stat"), "usage_usec 0\n").unwrap();
        let cgroup = Cgroup::V2 { dir: dir.path().to_owned() };
        let mut cpu = CpuControl::open(&cgroup, true).unwrap();
        let own = Bandwidth { quota_us: Some(70_000), ..cpu.held() };
        cpu.restore(own).unwrap();
        assert_eq!(cpu.refresh(), Ok(own));
        assert_eq!(CpuControl::open(&cgroup, true).unwrap_err().kind(), ErrorKind::Conflict);
    }
}
