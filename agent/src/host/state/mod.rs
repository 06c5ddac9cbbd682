//! The state file: one versioned JSON document, replaced whole and made durable on every change.

mod format1;

use std::fs::{self, File, TryLockError};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::Deserialize;

use self::format1::{FORMAT, SavedState};
use super::{job_id, users};
use crate::model::{ErrorKind, Monotonic, OnFile, Record, Result, State};

/// How long the guard of an agent that has just died may hold a lock.
const GUARD_PATIENCE: Duration = Duration::from_secs(2);

/// The state directory, which one agent holds at a time.
#[derive(Debug)]
pub(crate) struct Store {
    dir: File,
    path: PathBuf,
    boot_id: String,
}

fn lock_patiently(file: &File) -> std::result::Result<(), TryLockError> {
    let start = Instant::now();
    while start.elapsed() < GUARD_PATIENCE && file.try_lock().is_err() {
        std::thread::sleep(Duration::from_millis(5));
    }
    file.try_lock()
}

/// For a pod that was stored with no owner. A command's is whoever runs its `ration run`, and any other's root.
fn give_job(record: &mut Record, now: Monotonic) {
    let runner = record.hold.and(record.spec.created()).and_then(|it| users::status(it.runner));
    let job = &mut Arc::make_mut(&mut record.spec).job;
    job.id = job_id(record.account.age.saturating_add(now - record.account.at));
    job.owner = users::user(runner.map_or(0, |runner| runner.euid));
}

impl Store {
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        // Users pass through it to the shim, but cannot open it, and so cannot hold its lock.
        fs::DirBuilder::new().recursive(true).mode(0o711).create(dir).on("create", dir)?;
        let lock = File::open(dir).on("open", dir)?;
        let boot_id = procfs::sys::kernel::random::boot_id().unwrap_or_default().trim().to_owned();
        // A guard that is still being started has all of its agent's descriptors.
        match lock_patiently(&lock) {
            Ok(()) => Ok(Self { dir: lock, path: dir.join("state.json"), boot_id }),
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
        let lock = File::open(path).ok()?;
        let _ = lock_patiently(&lock);
        Some(lock)
    }

    /// Reads the state. A damaged file is set aside and reported; one from a newer agent is refused.
    pub(crate) fn load(&self, now: Monotonic) -> Result<State> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let bytes = match fs::read(&self.path).on("read", &self.path) {
            Err(error) if error.is_not_found() => return Ok(State::default()),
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
        let saved = serde_json::from_slice::<SavedState>(&bytes);
        let state = saved.map(|saved| {
            let is_from_this_boot = saved.boot_id == self.boot_id;
            let mut state = State::from(saved);
            if !is_from_this_boot {
                state.reboot(now);
            }
            let records = state.pods.iter_mut().chain(&mut state.leaving);
            records
                .filter(|record| record.spec.job.id == 0)
                .for_each(|record| give_job(record, now));
            state
        });
        state.or_else(|damage| {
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

    /// Returns once `state` is on disk. After a failure the file may hold either it or the one before.
    pub(crate) fn save(&self, state: State) -> Result<()> {
        let state = SavedState::new(state, self.boot_id.clone());
        let next = self.path.with_extension("json.next");
        let write = || -> std::io::Result<()> {
            let file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&next)?;
            let mut buffered = BufWriter::with_capacity(64 << 10, &file);
            serde_json::to_writer_pretty(&mut buffered, &state)?;
            buffered.flush()?;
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
    use ration_policy::{Purse, TokenRate, Tokens};

    use super::*;
    use crate::model::{Account, Marks, Member, Weights};

    /// Put together by hand, to have what only Kubernetes and cgroup v2 give.
    const FORMAT_1: &str = include_str!("../../../../tests/golden/d371d57/state/assembled.json");
    /// With those that a release wrote. Every later one must open them whole.
    const RELEASED: [&str; 3] = [
        FORMAT_1,
        include_str!("../../../../tests/golden/d371d57/state/observing.json"),
        include_str!("../../../../tests/golden/d371d57/state/steering.json"),
    ];

    fn load(text: &str) -> (tempfile::TempDir, Result<State>) {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("state.json"), text).unwrap();
        let state = Store::open(dir.path()).unwrap().load(Monotonic::default());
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
    fn a_lock_that_a_dead_agents_child_still_holds_is_waited_for() {
        let dir = tempfile::tempdir().unwrap();
        let inherited = Store::open(dir.path()).unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(50));
            drop(inherited);
        });
        Store::open(dir.path()).unwrap();
    }

    #[test]
    fn released_files_open_whole_even_with_fields_added() {
        for file in RELEASED {
            let extended = file.replace("\"paused\"", "\"added_later\": [1], \"paused\"");
            for text in [file, &extended] {
                let saved: SavedState = serde_json::from_str(text).unwrap();
                let boot_id = saved.boot_id.clone();
                let reread = serde_json::to_value(SavedState::new(saved.into(), boot_id)).unwrap();
                let lost = lost("", &reread, &serde_json::from_str(file).unwrap());
                assert!(lost.is_empty(), "{lost:#?}");
                assert_eq!(load(text).1.unwrap().pods.len(), text.matches("\"account\"").count());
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
    fn a_time_is_read_to_the_nanosecond_and_one_that_overflows_is_damage() {
        let with_bank =
            |bank: &str| load(&FORMAT_1.replace("\"1m\"", &format!("{bank:?}"))).1.unwrap();
        let longest = with_bank("23h 59m 59s 999ms 999us 999ns");
        assert_eq!(longest.pods[0].spec.terms.bank, Duration::new(86_399, 999_999_999));
        for bank in ["18446744073709551615s 1000000000ns", "18446744073709551615s1000000000ns", ""]
        {
            assert!(with_bank(bank).pods.is_empty(), "{bank}");
        }
    }

    #[test]
    fn slots_keep_their_size_while_a_pod_holds_some() {
        let mut state = State::from(serde_json::from_str::<SavedState>(FORMAT_1).unwrap());
        assert_eq!(state.slots_in_use(), Some(8));
        let damaged = Marks { gpu_slots: Some(0), ..Marks::default() };
        assert_eq!(State { marks: damaged, ..state.clone() }.slots_in_use(), None);
        state.reboot(Monotonic::default());
        assert_eq!(state.slots_in_use(), None);
    }

    #[test]
    fn what_is_saved_is_loaded() {
        let mut state = State::from(serde_json::from_str::<SavedState>(FORMAT_1).unwrap());
        let hold = state.pods[3].hold.as_mut().unwrap();
        (hold.limit_lingers, hold.weights) = (true, Some(Weights { own: 2, held: 39 }));
        state.leaving.push(state.pods.remove(0));
        state.pods[1].lapse();
        for record in state.pods.iter_mut().chain(&mut state.leaving) {
            let spec = Arc::make_mut(&mut record.spec);
            (spec.job.id, spec.job.exit_status, spec.terms.borrow) = (7, Some(3), true);
            spec.member = Some(Member { account: "lab/ann".into(), named_tokens: true });
            (spec.changes.paused_by_root, spec.booking.gpus) = (true, vec!["GPU-a".into()]);
            (record.account.ledger.withheld.0, record.account.held_back) = (5.0, GUARD_PATIENCE);
        }
        let purse = Purse { income: TokenRate(62.0), bank: Tokens(100.0), queue: Tokens(-5.5) };
        state.accounts.push(Account { name: "lab/ann".into(), purse });
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        store.save(state.clone()).unwrap();
        assert_eq!(store.load(Monotonic::default()), Ok(state));
    }

    #[test]
    fn fuzz_state() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        ration_fuzz::bytes(&[FORMAT_1.as_bytes()], |bytes| {
            fs::write(&store.path, bytes).unwrap();
            for record in
                store.load(Monotonic::default()).map(|state| state.pods).unwrap_or_default()
            {
                let _ = (record.spec.terms.check(), record.owed_limit(), record.spec.booked());
            }
            let kept = fs::read_dir(dir.path()).unwrap().next().unwrap().unwrap().path();
            assert_eq!(fs::read(&kept).unwrap(), bytes);
            fs::remove_file(kept).unwrap();
        });
    }
}
