//! The state file: one versioned JSON document, replaced whole and made durable on every change.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use ration_policy::Reservation;
use serde::{Deserialize, Serialize};

use crate::error::{ErrorKind, OnFile, Result};
use crate::kubernetes::NodeFacts;
use crate::record::Record;

/// Raised only by a change that an older agent would misread. Added fields do not raise it.
const FORMAT: u32 = 1;
const GUARD_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    format: u32,
    /// Cgroups, counters and the monotonic clock mean nothing after a reboot.
    boot_id: String,
    pub(crate) pods: Vec<Record>,
    #[serde(default)]
    pub(crate) kubernetes: Marks,
}

/// What is known of Kubernetes pods and their node apart from any cgroup, and so outlives a reboot.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Marks {
    /// The UIDs of pods that an operator has removed, and that must not be adopted again.
    pub(crate) removed: BTreeSet<String>,
    /// Operators' reservations, by pod UID.
    pub(crate) reserved: BTreeMap<String, Reservation>,
    pub(crate) node: Option<NodeFacts>,
    /// How many slots each GPU was cut into when pods were given theirs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gpu_slots: Option<u32>,
}

impl State {
    pub(crate) fn is_from_this_boot(&self) -> bool {
        self.boot_id == boot_id()
    }
}

fn boot_id() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default().trim().to_owned()
}

/// The state directory, which one agent holds at a time.
#[derive(Debug)]
pub(crate) struct Store {
    dir: File,
    path: PathBuf,
}

impl Store {
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        // Users pass through it to the shim, but cannot open it, and so cannot hold its lock.
        fs::DirBuilder::new().recursive(true).mode(0o711).create(dir).on("create", dir)?;
        let lock = File::open(dir).on("open", dir)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { dir: lock, path: dir.join("state.json") }),
            Err(TryLockError::WouldBlock) => Err(ErrorKind::Conflict
                .because(format!("another agent is already using the state in {}", dir.display()))),
            Err(TryLockError::Error(error)) => Err(error).on("lock", dir),
        }
    }

    /// Gives the guard of an agent that has just died time to finish, so that it undoes nothing that
    /// this one does. Returns the lock for this agent's guard to hold.
    pub(crate) fn outlast_guard(&self) -> Option<File> {
        let path = self.path.with_file_name("guard.lock");
        let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let (lock, start) = (File::open(path).ok()?, Instant::now());
        while lock.try_lock().is_err() && start.elapsed() < GUARD_PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
        }
        Some(lock)
    }

    /// Reads the state. A damaged file is set aside and reported; one from a newer agent is refused.
    pub(crate) fn load(&self) -> Result<State> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let bytes = match fs::read(&self.path).on("read", &self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(State::default()),
            bytes => bytes?,
        };
        let path = self.path.display();
        if let Ok(Header { format }) = serde_json::from_slice(&bytes)
            && format > FORMAT
        {
            return Err(ErrorKind::Failed.because(format!(
                "{path} is in format {format}, and this agent reads up to {FORMAT}: upgrade Ration"
            )));
        }
        serde_json::from_slice(&bytes).or_else(|damage| {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
            let aside = self.path.with_extension(format!("json.damaged-{now}"));
            fs::rename(&self.path, &aside).on("set aside", &self.path)?;
            tracing::error!(
                "{path} is damaged ({damage}); kept it as {}, and starting empty",
                aside.display()
            );
            Ok(State::default())
        })
    }

    /// Returns once `pods` are on disk. On failure the old file stands.
    pub(crate) fn save(&self, pods: Vec<Record>, kubernetes: Marks) -> Result<()> {
        let state = State { format: FORMAT, boot_id: boot_id(), pods, kubernetes };
        let next = self.path.with_extension("json.next");
        let write = || -> std::io::Result<()> {
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&next)?;
            file.write_all(&serde_json::to_vec_pretty(&state)?)?;
            file.sync_all()?;
            fs::rename(&next, &self.path)?;
            self.dir.sync_all()
        };
        write().map_err(|error| {
            let _ = fs::remove_file(&next);
            ErrorKind::Failed
                .because(format!("cannot store the change in {}: {error}", self.path.display()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Put together by hand, to have what only Kubernetes and cgroup v2 give.
    const FORMAT_1: &str = include_str!("../../tests/golden/d371d57/state/assembled.json");
    /// With those that a release wrote. Every later one must open them whole.
    const RELEASED: [&str; 3] = [
        FORMAT_1,
        include_str!("../../tests/golden/d371d57/state/observing.json"),
        include_str!("../../tests/golden/d371d57/state/steering.json"),
    ];

    fn load(text: &str) -> (tempfile::TempDir, Result<State>) {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("state.json"), text).unwrap();
        let state = Store::open(dir.path()).unwrap().load();
        (dir, state)
    }

    /// The places of whatever is in `old` and not in `new`.
    fn lost(place: &str, new: &serde_json::Value, old: &serde_json::Value) -> Vec<String> {
        match old {
            serde_json::Value::Object(fields) => fields
                .iter()
                .flat_map(|(key, old)| lost(&format!("{place}/{key}"), &new[key], old))
                .collect(),
            serde_json::Value::Array(items) => items
                .iter()
                .enumerate()
                .flat_map(|(at, old)| lost(&format!("{place}/{at}"), &new[at], old))
                .collect(),
            _ if new == old => Vec::new(),
            _ => vec![place.to_owned()],
        }
    }

    #[test]
    fn released_files_open_whole_even_with_fields_added() {
        for file in RELEASED {
            // `load` would only log why a file counts as damaged.
            serde_json::from_str::<State>(file).unwrap();
            let extended = file.replace("\"paused\"", "\"added_later\": [1], \"paused\"");
            for text in [file, &extended] {
                let reread = serde_json::to_value(load(text).1.unwrap()).unwrap();
                let lost = lost("", &reread, &serde_json::from_str(file).unwrap());
                assert!(lost.is_empty(), "{lost:#?}");
            }
        }
    }

    #[test]
    fn a_newer_format_is_refused_and_left_alone() {
        let (dir, state) = load(r#"{"format": 2, "pods": {}}"#);
        assert!(state.unwrap_err().to_string().contains("format 2"));
        assert!(dir.path().join("state.json").exists());
    }

    #[test]
    fn a_damaged_file_is_set_aside() {
        let (dir, state) = load(&FORMAT_1[..200]);
        assert!(state.unwrap().pods.is_empty());
        let kept = fs::read_dir(dir.path()).unwrap().next().unwrap().unwrap().path();
        assert!(kept.to_string_lossy().contains("damaged"));
        assert_eq!(fs::read_to_string(kept).unwrap(), FORMAT_1[..200]);
    }

    #[test]
    fn fuzz_state() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        ration_fuzz::bytes(&[FORMAT_1.as_bytes()], |bytes| {
            fs::write(&store.path, bytes).unwrap();
            for record in store.load().map(|state| state.pods).unwrap_or_default() {
                let _ = (record.current_terms().check(), record.own_limit(), record.booked());
            }
            let kept = fs::read_dir(dir.path()).unwrap().next().unwrap().unwrap().path();
            assert_eq!(fs::read(&kept).unwrap(), bytes);
            fs::remove_file(kept).unwrap();
        });
    }
}
