//! Limits through a Gemini scheduler's file, which all of a GPU's clients share.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fs, thread};

use parking_lot::Mutex;
use ration_policy::Percent;

use super::files::ClientDir;
use super::gemini_format::Client;
use super::nvml::Watch;
use super::tally::LATEST_SAMPLE;
use super::{GpuBackend, thousandths};
use crate::model::{Error, ErrorKind, Format, GpuLimit, GpuReading, GpuTerms, OnFile, Result};

/// How often the file is compared with what it should hold.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// The time allowed for the other clients' changes of the same tick to arrive.
const GATHER: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Wanted {
    clients: BTreeMap<String, Client>,
    /// Clients to write once more and then leave alone. Gemini keeps a dropped client in force.
    leaving: BTreeMap<String, Client>,
    failure: Option<Error>,
    repairs: u64,
}

/// A scheduler's file, and the thread that writes it so that the tick never waits for a disk.
pub(super) struct GeminiFile {
    format: Format,
    wanted: Arc<Mutex<Wanted>>,
    writer: Option<(SyncSender<()>, JoinHandle<()>)>,
}

/// The files that are in use.
#[derive(Default)]
pub(super) struct GeminiFiles(Mutex<HashMap<PathBuf, Weak<GeminiFile>>>);

impl GeminiFiles {
    pub(super) fn open(&self, path: &Path, format: Format) -> Result<Arc<GeminiFile>> {
        let mut files = self.0.lock();
        files.retain(|_, file| file.strong_count() > 0);
        if let Some(file) = files.get(path).and_then(Weak::upgrade) {
            let clash =
                format!("{} is already in use as a {} file", path.display(), file.format.name());
            return if file.format == format {
                Ok(file)
            } else {
                Err(ErrorKind::Conflict.because(clash))
            };
        }
        updated(path, format, &BTreeMap::new())?;
        let wanted = Arc::<Mutex<Wanted>>::default();
        let (wake, woken) = mpsc::sync_channel(1);
        let (owned, shared) = (path.to_owned(), Arc::clone(&wanted));
        let thread = thread::Builder::new().name("gemini-file".into());
        let thread = thread.spawn(move || keep_written(&owned, format, &shared, &woken));
        let writer = Some((wake, thread.on("start a writer for", path)?));
        let file = Arc::new(GeminiFile { format, wanted, writer });
        files.insert(path.to_owned(), Arc::downgrade(&file));
        Ok(file)
    }
}

impl GeminiFile {
    fn change(&self, change: impl FnOnce(&mut Wanted)) {
        change(&mut self.wanted.lock());
        if let Some((wake, _)) = &self.writer {
            let _ = wake.try_send(());
        }
    }
}

impl Drop for GeminiFile {
    /// Waits for the last limits to be written.
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.writer.take() {
            drop(wake);
            let _ = thread.join();
        }
    }
}

fn keep_written(path: &Path, format: Format, wanted: &Mutex<Wanted>, woken: &Receiver<()>) {
    let mut last = BTreeMap::new();
    while woken.recv_timeout(CHECK_EVERY) != Err(RecvTimeoutError::Disconnected) {
        thread::sleep(GATHER);
        let clients = {
            let mut wanted = wanted.lock();
            let mut clients = std::mem::take(&mut wanted.leaving);
            clients.extend(wanted.clients.clone());
            clients
        };
        if clients.is_empty() {
            continue;
        }
        let outcome = updated(path, format, &clients).and_then(|text| match text {
            Some(text) => replace(path, &text).on("replace", path).map(|()| true),
            None => Ok(false),
        });
        let mut wanted = wanted.lock();
        wanted.repairs +=
            u64::from(outcome == Ok(true) && clients == last && wanted.failure.is_none());
        wanted.failure = outcome.err();
        last = clients;
    }
}

/// Sets one client's limit, and waits for the disk.
pub(super) fn write_once(
    path: &Path,
    format: Format,
    name: &str,
    limit: Percent,
    memory_cap_bytes: Option<u64>,
) -> Result<()> {
    let limit = thousandths(limit);
    let client = Client { request: limit, limit, memory_cap_bytes, whole_memory_bytes: None };
    let text = updated(path, format, &[(name.to_owned(), client)].into())?;
    text.map_or(Ok(()), |text| replace(path, &text).on("replace", path))
}

/// The file's text with the clients set, if that differs from what it holds.
fn updated(
    path: &Path,
    format: Format,
    clients: &BTreeMap<String, Client>,
) -> Result<Option<String>> {
    let invalid = |why: &str| {
        ErrorKind::Invalid.because(format!(
            "{} is not a {} file: {why}",
            path.display(),
            format.name()
        ))
    };
    let about = fs::symlink_metadata(path).on("open", path)?;
    if !about.is_file() || about.len() > 1 << 20 {
        return Err(invalid("it must be a plain file of at most 1 MiB"));
    }
    let old = fs::read_to_string(path).on("read", path)?;
    let new = format.update(&old, clients).map_err(|why| invalid(&why))?;
    Ok((new != old).then_some(new))
}

/// Renames a new file into place and only then closes it. Gemini 2 must never see half a file, and
/// Gemini 1.x reloads only when a file of the right name is closed after writing.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let old = fs::metadata(path)?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("/")))?;
    new.write_all(text.as_bytes())?;
    new.as_file().set_permissions(old.permissions())?;
    // Only root can give a file away; for anyone else it stays their own.
    let _ = std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
    let still_open = new.persist(path)?;
    drop(still_open);
    Ok(())
}

/// Where a Gemini client's usage comes from.
pub(super) enum Usage {
    Directory(ClientDir),
    Nvml(Watch),
}

pub(super) struct GeminiBackend {
    gpu: String,
    file: Arc<GeminiFile>,
    name: String,
    /// The client's settings; a limit of 0 means that none has been set.
    client: Client,
    usage: Usage,
    repairs_seen: u64,
}

impl GeminiBackend {
    pub(super) fn new(
        gpu: &str,
        file: Arc<GeminiFile>,
        name: &str,
        memory_cap_bytes: Option<u64>,
        whole_memory_bytes: Option<u64>,
        usage: Usage,
    ) -> Self {
        let client = Client { request: 0, limit: 0, memory_cap_bytes, whole_memory_bytes };
        let repairs_seen = file.wanted.lock().repairs;
        Self { gpu: gpu.to_owned(), file, name: name.to_owned(), client, usage, repairs_seen }
    }
}

impl GpuBackend for GeminiBackend {
    fn read(&mut self, _interval: Duration) -> Result<GpuReading> {
        let (used, lag) = match &self.usage {
            Usage::Directory(dir) => (dir.total_runtime()?, Duration::ZERO),
            Usage::Nvml(watch) => {
                let used = watch.fresh_tally()?.get(&self.gpu).map(|seen| seen.used);
                (used.unwrap_or_default(), LATEST_SAMPLE)
            }
        };
        let terms =
            GpuTerms { lag, memory_cap_bytes: self.client.memory_cap_bytes, ..GpuTerms::default() };
        Ok(GpuReading::of_one(&self.gpu, used, terms))
    }

    fn set_limit(&mut self, _id: &str, new: GpuLimit) -> Result<bool> {
        let [limit, request] = [new.limit, new.guaranteed].map(thousandths);
        let differs = (self.client.limit, self.client.request) != (limit, request);
        if differs {
            (self.client.limit, self.client.request) = (limit, request);
            self.file.change(|wanted| _ = wanted.clients.insert(self.name.clone(), self.client));
        }
        self.file.wanted.lock().failure.clone().map_or(Ok(differs), Err)
    }

    fn was_changed(&mut self) -> Result<bool> {
        let repairs = self.file.wanted.lock().repairs;
        Ok(std::mem::replace(&mut self.repairs_seen, repairs) != repairs)
    }

    fn release(self: Box<Self>) -> Result<()> {
        self.file.change(|wanted| {
            wanted.clients.remove(&self.name);
            wanted
                .leaving
                .insert(self.name.clone(), Client { request: 0, limit: 1000, ..self.client });
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

    use super::*;

    /// Gemini 1.x watches the directory for this event, and compares the name.
    #[test]
    fn the_file_is_whole_when_a_close_under_its_own_name_is_seen() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("resource-config.txt");
        fs::write(&path, "0\n").unwrap();
        let before = fs::metadata(&path).unwrap();
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK).unwrap();
        inotify.add_watch(dir.path(), AddWatchFlags::IN_CLOSE_WRITE).unwrap();

        replace(&path, "1\na 0.100 0.100 5\n").unwrap();

        let names: Vec<_> =
            inotify.read_events().unwrap().into_iter().filter_map(|event| event.name).collect();
        assert_eq!(names, ["resource-config.txt"]);
        let after = fs::metadata(&path).unwrap();
        assert_ne!(after.ino(), before.ino(), "the file was written in place");
        assert_eq!(after.mode(), before.mode());
    }
}
