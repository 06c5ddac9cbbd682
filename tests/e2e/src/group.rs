//! A real cgroup for a test, on v1 or v2. It shares no code with the agent, so that it can judge it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use crate::{Running, sleep, workload};

/// A cgroup that is removed when dropped, after the processes that were started in it.
pub struct Group {
    /// The cpu directory first. On v1 with cpuacct apart, that one follows.
    pub dirs: Vec<PathBuf>,
    processes: Vec<Running>,
}

/// A process's directory under the v1 mount of `controller`, or under the v2 mount.
fn dir_of(pid: &str, controller: Option<&str>) -> Option<PathBuf> {
    let lists = |list: &str| {
        controller.map_or(list.is_empty(), |name| list.split(',').any(|item| item == name))
    };
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let mount = mounts.find(|mount| {
        if controller.is_some() {
            mount[2] == "cgroup" && lists(mount[3])
        } else {
            mount[2] == "cgroup2"
        }
    })?;
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let group = groups
        .lines()
        .map(|line| line.splitn(3, ':').collect::<Vec<_>>())
        .find(|group| lists(group[1]))?;
    Some(PathBuf::from(format!("{}{}", mount[1], group[2].trim_end_matches('/'))))
}

impl Group {
    /// Where this process's new cgroups go.
    pub fn parents() -> Vec<PathBuf> {
        if dir_of("self", Some("cpu")).is_some() {
            return Self::of("self").dirs.clone();
        }
        let gives_cpu = |dir: &&Path| {
            let given = fs::read_to_string(dir.join("cgroup.subtree_control")).unwrap_or_default();
            given.split_whitespace().any(|name| name == "cpu")
        };
        vec![
            dir_of("self", None)
                .unwrap()
                .ancestors()
                .find(gives_cpu)
                .expect("no cpu controller")
                .to_owned(),
        ]
    }

    /// A new cgroup.
    pub fn create() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self::named(&format!(
            "ration-test-{}-{}",
            std::process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        ))
    }

    /// A new cgroup with this name.
    pub fn named(name: &str) -> Self {
        Self::make(&Self::parents(), name)
    }

    /// The cgroup that a process is in, which is left as it is.
    pub fn of(pid: &str) -> std::mem::ManuallyDrop<Self> {
        let mut dirs =
            Vec::from_iter(["cpu", "cpuacct"].iter().filter_map(|it| dir_of(pid, Some(it))));
        dirs.dedup();
        Self::existing(if dirs.is_empty() { vec![dir_of(pid, None).unwrap()] } else { dirs })
    }

    /// Someone else's cgroup, which is left as it is.
    pub fn existing(dirs: Vec<PathBuf>) -> std::mem::ManuallyDrop<Self> {
        std::mem::ManuallyDrop::new(Self { dirs, processes: Vec::new() })
    }

    /// A new cgroup inside this one.
    pub fn child(&self, name: &str) -> Self {
        if self.is_v2() {
            self.write("cgroup.subtree_control", "+cpu");
        }
        Self::make(&self.dirs, name)
    }

    fn make(parents: &[PathBuf], name: &str) -> Self {
        let dirs: Vec<PathBuf> = parents.iter().map(|parent| parent.join(name)).collect();
        dirs.iter().for_each(|dir| fs::create_dir(dir).unwrap());
        Self { dirs, processes: Vec::new() }
    }

    /// The directory that holds the limit.
    pub fn dir(&self) -> &Path {
        &self.dirs[0]
    }

    /// Whether this is a v2 cgroup.
    pub fn is_v2(&self) -> bool {
        self.dir().join("cpu.max").exists()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir().join(file)).unwrap()
    }

    fn write(&self, file: &str, value: impl ToString) {
        fs::write(self.dir().join(file), value.to_string()).unwrap();
    }

    /// The quota (−1 for none), period and burst, in microseconds.
    pub fn bandwidth(&self) -> [i64; 3] {
        let files: &[&str] = if self.is_v2() {
            &["cpu.max", "cpu.max.burst"]
        } else {
            &["cpu.cfs_quota_us", "cpu.cfs_period_us", "cpu.cfs_burst_us"]
        };
        let text: String = files.iter().map(|file| self.read(file)).collect();
        let numbers = text
            .replace("max", "-1")
            .split_whitespace()
            .map(|n| n.parse().unwrap())
            .collect::<Vec<_>>();
        numbers.try_into().unwrap()
    }

    /// Sets the quota alone.
    pub fn set_quota(&self, quota_us: i64) {
        match self.is_v2() {
            true => self.write(
                "cpu.max",
                if quota_us < 0 { "max".to_owned() } else { quota_us.to_string() },
            ),
            false => self.write("cpu.cfs_quota_us", quota_us),
        }
    }

    /// Sets the burst alone.
    pub fn set_burst(&self, burst_us: i64) {
        self.write(if self.is_v2() { "cpu.max.burst" } else { "cpu.cfs_burst_us" }, burst_us);
    }

    /// Sets the quota, period and burst of a cgroup that has no limit yet.
    pub fn set_bandwidth(&self, [quota_us, period_us, burst_us]: [i64; 3]) {
        match self.is_v2() {
            true => self.write("cpu.max", format!("max {period_us}")),
            false => self.write("cpu.cfs_period_us", period_us),
        }
        self.set_quota(quota_us);
        self.set_burst(burst_us);
    }

    /// The limit in percent of a core; infinite if there is none.
    pub fn limit(&self) -> f64 {
        let [quota, period, _] = self.bandwidth();
        if quota < 0 { f64::INFINITY } else { 100.0 * quota as f64 / period as f64 }
    }

    /// Whether it has a limit, and that is well above what an income of `tokens` buys. Only an agent
    /// that is steering an idle pod gives it that.
    pub fn has_saved(&self, tokens: f64) -> bool {
        (1.2 * tokens..f64::INFINITY).contains(&self.limit())
    }

    fn weight_file(&self) -> (&str, f64) {
        if self.is_v2() { ("cpu.weight", 100.0) } else { ("cpu.shares", 1024.0) }
    }

    /// The CPU weight, as the percentage of a core that kubelet would give it for.
    pub fn weight(&self) -> f64 {
        let (file, per_core) = self.weight_file();
        (100.0 * self.read(file).trim().parse::<f64>().unwrap() / per_core).round()
    }

    /// Whether it is in the kernel's idle class.
    pub fn is_idle(&self) -> bool {
        self.read("cpu.idle") == "1\n"
    }

    /// Sets its weight. 0 gives the least weight that there is.
    pub fn set_weight(&self, percent: f64) {
        let (file, per_core) = self.weight_file();
        self.write(file, (percent * per_core / 100.0).round().max(1.0));
    }

    /// The periods so far that ended with the cgroup held back by its quota.
    pub fn throttled_periods(&self) -> u64 {
        let stat = self.read("cpu.stat");
        stat.lines().find_map(|line| line.strip_prefix("nr_throttled ")).unwrap().parse().unwrap()
    }

    /// The CPU time used so far, in seconds.
    pub fn used(&self) -> f64 {
        if self.is_v2() {
            return self
                .read("cpu.stat")
                .split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<f64>()
                .unwrap()
                / 1e6;
        }
        let usage = fs::read_to_string(self.dirs.last().unwrap().join("cpuacct.usage")).unwrap();
        usage.trim().parse::<f64>().unwrap() / 1e9
    }

    /// Each group's use over the next `seconds`, in percent of a core.
    pub fn measure<const N: usize>(groups: [&Self; N], seconds: f64) -> [f64; N] {
        let (start, before) = (Instant::now(), groups.map(Self::used));
        sleep(seconds);
        std::array::from_fn(|at| {
            100.0 * (groups[at].used() - before[at]) / start.elapsed().as_secs_f64()
        })
    }

    /// Starts `command`, moves it into this cgroup, and returns its pid.
    pub fn adopt(&mut self, command: &mut Command) -> u32 {
        let process = Running::start(command);
        let pid = process.0.id();
        self.dirs
            .iter()
            .for_each(|dir| fs::write(dir.join("cgroup.procs"), pid.to_string()).unwrap());
        self.processes.push(process);
        pid
    }

    /// Starts the `workload` program in this cgroup, and returns its pid. A move can take tens of
    /// milliseconds, so the program waits for it, and all of its work is counted here.
    pub fn start(&mut self, arguments: &str) -> u32 {
        self.start_printing(arguments, Stdio::null())
    }

    /// The same, with what it prints going to `stdout`.
    pub fn start_printing(&mut self, arguments: &str, stdout: impl Into<Stdio>) -> u32 {
        let (waiting, moved) = std::io::pipe().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "read moved; exec \"$0\" \"$@\""]).args(workload(arguments));
        let pid = self.adopt(command.stdin(waiting).stdout(stdout));
        drop(moved);
        pid
    }

    /// Ends the processes that were started here.
    pub fn stop_all(&mut self) {
        self.processes.clear();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.stop_all();
        for dir in &self.dirs {
            for _ in 0..100 {
                if fs::remove_dir(dir).is_ok() || !dir.exists() {
                    break;
                }
                sleep(0.02);
            }
        }
    }
}
