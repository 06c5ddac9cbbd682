//! What the end-to-end tests and benchmarks share. They run the `ration` that was built beside them,
//! so build the workspace first.

mod agent;
mod api;
mod collector;
mod cost;
mod driver;
mod gpu_files;
mod group;
mod installed;
mod lab;
mod vm;

use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use agent::Agent;
pub use api::Api;
pub use collector::{Collector, FakeAgent, later, made_up_report};
pub use cost::{cpu_seconds, mebibytes};
pub use driver::Driver;
pub use gpu_files::GpuFiles;
pub use group::Group;
pub use installed::assert_holds_to_tokens;
pub use lab::{ANN, BOB, CARL, LAB, Lab};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
pub use ration_cores::{Cores, all_cores, some_cores};
pub use vm::{in_vm, run_in_vm};

/// The user and group `nobody`.
pub const NOBODY: u32 = 65534;

/// A file that cargo built in this profile.
pub fn built(name: &str) -> PathBuf {
    let exe = std::env::current_exe().unwrap();
    let found =
        exe.ancestors().skip(1).take(2).map(|dir| dir.join(name)).find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{name} is not built: run `cargo build --workspace`"))
}

/// A file in the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// `ration` with these space-separated arguments, and none of the caller's own settings.
pub fn ration(arguments: &str) -> Command {
    ration_at(&built("ration"), arguments)
}

/// The same for a copy of `ration`.
pub fn ration_at(program: &Path, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace());
    for name in ["RATION_SERVER", "SUDO_UID", "SUDO_GID"] {
        command.env_remove(name);
    }
    // No test may find the developer's own cluster.
    command.env("KUBECONFIG", "/nonexistent").env_remove("KUBERNETES_SERVICE_HOST");
    command
}

/// The `workload` program with these arguments, as words for a command line.
pub fn workload(arguments: &str) -> Vec<String> {
    let program = built("workload").display().to_string();
    std::iter::once(program).chain(arguments.split_whitespace().map(str::to_owned)).collect()
}

/// A temporary directory that any user may enter.
pub fn public_dir() -> tempfile::TempDir {
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    tempfile::Builder::new().permissions(permissions).tempdir().unwrap()
}

/// Whether a test can run. If not it says so, and with `CI=true` it fails.
pub fn have(what: &str, present: bool) -> bool {
    if !present {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs {what}");
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        // Written directly, since the test runner hides what a passing test prints.
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs {what}");
    }
    present
}

/// Whether this is root, as [`have`].
pub fn have_root() -> bool {
    have("root", nix::unistd::geteuid().is_root())
}

/// Returns from a test that is not run as root.
#[macro_export]
macro_rules! needs_root {
    () => {
        if !$crate::have_root() {
            return;
        }
    };
}

/// A loopback address that nothing listens on. Its port is below those that the kernel hands out, and
/// this process gives it out once, so it stays free until it is used.
pub fn free_address() -> String {
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    let first = 10_000 + std::process::id() % 200 * 100;
    let next = || format!("127.0.0.1:{}", first + GIVEN.fetch_add(1, Ordering::Relaxed));
    std::iter::repeat_with(next).take(1000).find(|at| TcpListener::bind(at).is_ok()).unwrap()
}

/// Where a program is on the path.
pub fn find_program(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.exists())
}

/// Whether these programs are installed, as [`have`].
pub fn have_programs(programs: &[&str]) -> bool {
    programs.iter().all(|program| have(program, find_program(program).is_some()))
}

/// The PromQL of every panel of the dashboard, for all namespaces and nodes.
pub fn dashboard_queries() -> Vec<String> {
    let text = std::fs::read(in_repository("deploy/monitoring/dashboard.json")).unwrap();
    let dashboard: serde_json::Value = serde_json::from_slice(&text).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let filled = |query: &str| {
        query.replace("$namespace", ".*").replace("$node", ".*").replace("$__rate_interval", "1m")
    };
    queries.map(|target| filled(target["expr"].as_str().unwrap())).collect()
}

/// Makes `NAME.crt` and `NAME.key`, signed by `authority` or, with none, as an authority.
pub fn certify(dir: &Path, name: &str, subject: &str, authority: Option<&str>) {
    let mut line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj {subject} -keyout {name}.key -out {name}.crt"
    );
    if let Some(ca) = authority {
        line += &format!(
            " -CA {ca}.crt -CAkey {ca}.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        );
    }
    Command::new("openssl").args(line.split(' ')).current_dir(dir).succeeds();
}

/// Waits for `condition`, and fails if it is still false after `seconds`. A slow look that began before
/// then does not show that.
#[track_caller]
pub fn wait_for(seconds: f64, what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs_f64(seconds);
    loop {
        let is_in_time = Instant::now() < deadline;
        if condition() {
            return;
        }
        assert!(is_in_time, "{what}: not within {seconds} s");
        sleep(0.02);
    }
}

/// Sleeps for `seconds`.
pub fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// Asserts that `value` is in `range`.
#[track_caller]
pub fn assert_within(value: f64, range: std::ops::RangeInclusive<f64>) {
    assert!(range.contains(&value), "{value} is not in {range:?}");
}

/// Checks on a command's outcome.
pub trait Outcome {
    /// Runs it, asserts that it succeeded, and returns its stdout.
    fn succeeds(&mut self) -> String;
    /// Runs it, and asserts that it failed with one line that holds `cause`.
    fn is_refused(&mut self, cause: &str);
}

impl Outcome for Command {
    #[track_caller]
    fn succeeds(&mut self) -> String {
        let Output { status, stdout, stderr } = self.output().unwrap();
        assert!(status.success(), "{self:?}: {status}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    fn is_refused(&mut self, cause: &str) {
        let Output { status, stdout, stderr } = self.output().unwrap();
        let message = String::from_utf8(stderr).unwrap();
        assert!(status.code().is_some_and(|code| code != 0), "{self:?}: {status}: {message}");
        assert!(message.contains(cause) && message.lines().count() == 1, "{self:?}: {message}");
        assert!(stdout.is_empty());
    }
}

/// A child that does not outlive the test.
pub struct Running(pub Child);

impl Running {
    /// Starts `command`.
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }
}

impl Drop for Running {
    /// Asks first, so that `ration run` can clean up.
    fn drop(&mut self) {
        if self.0.try_wait().is_ok_and(|status| status.is_none()) {
            self.signal(Signal::SIGTERM);
        }
        let deadline = Instant::now() + Duration::from_secs(10);
        while self.0.try_wait().is_ok_and(|status| status.is_none()) && Instant::now() < deadline {
            sleep(0.01);
        }
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
