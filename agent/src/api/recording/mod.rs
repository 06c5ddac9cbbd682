//! Saving what observed pods use, for `ration simulate`. It runs on a thread of its own, and reads
//! the same snapshots as any client.

mod file;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use ration_proto::v1;

pub use self::file::Recording;
use self::file::is_recording;
use super::view;
use crate::model::Result;
use crate::runtime::{Handle, spawn};

const EVERY: Duration = Duration::from_secs(1);

/// The directory of recordings.
struct Shelf {
    dir: PathBuf,
    most_files: usize,
    /// The recordings of the pods that are here.
    open: BTreeMap<PathBuf, Recording>,
}

/// Starts to record, if the agent observes.
pub(crate) fn start(handle: &Handle) -> Result<()> {
    let config = handle.config();
    if !config.observe || config.recordings == 0 {
        return Ok(());
    }
    let dir = config.state_dir.join("recordings");
    let mut shelf = Shelf { dir, most_files: config.recordings, open: BTreeMap::new() };
    let handle = handle.clone();
    let keep_recording = move || {
        let mut failing = false;
        while let Ok(pods) = view::pods(&handle) {
            let saved = shelf.save(&pods);
            if let (Err(error), false) = (&saved, failing) {
                tracing::warn!("cannot record every pod in {}: {error}", shelf.dir.display());
            }
            failing = saved.is_err();
            std::thread::sleep(EVERY);
        }
    };
    spawn("recording", keep_recording).map(drop)
}

impl Shelf {
    /// Adds to every pod's recording, whatever happens to the others', and returns the last error.
    fn save(&mut self, pods: &[v1::Pod]) -> io::Result<()> {
        // A pod's full name can be longer than a file's may.
        let path = |pod: &v1::Pod| {
            self.dir.join(format!("{:.250}.csv", pod.full_name().replace('/', "_")))
        };
        let pods: BTreeMap<PathBuf, &v1::Pod> = pods.iter().map(|pod| (path(pod), pod)).collect();
        self.open.retain(|path, _| pods.contains_key(path));
        let mut outcome = Ok(());
        for (path, pod) in &pods {
            let saved = match self.open.get_mut(path) {
                Some(recording) => recording.add(pod),
                None => self.begin(path, |other| pods.contains_key(other)).and_then(|recording| {
                    self.open.entry(path.clone()).or_insert(recording).add(pod)
                }),
            };
            outcome = saved.and(outcome);
        }
        outcome
    }

    /// Opens a recording. A new one takes the place of the oldest whose pod is gone, if it must.
    fn begin(&self, path: &PathBuf, is_here: impl Fn(&PathBuf) -> bool) -> io::Result<Recording> {
        let full = || io::Error::other("there are more pods than the recordings setting allows");
        if self.open.len() >= self.most_files {
            return Err(full());
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        if !path.exists() {
            let files = fs::read_dir(&self.dir)?.flatten().map(|entry| entry.path());
            let files = files.filter(|file| file.extension().is_some_and(|ending| ending == "csv"));
            let files = files.filter(|file| is_recording(file));
            let (here, mut gone): (Vec<_>, Vec<_>) = files.partition(is_here);
            let room = self.most_files.checked_sub(here.len() + 1).ok_or_else(full)?;
            gone.sort_by_cached_key(|file| file.metadata().and_then(|data| data.modified()).ok());
            gone.iter().rev().skip(room).try_for_each(fs::remove_file)?;
        } else if !is_recording(path) {
            return Err(io::Error::other(format!("{} is no recording", path.display())));
        }
        let mut options = File::options();
        options.read(true).write(true).create(true).custom_flags(libc::O_NOFOLLOW);
        Recording::resume(options.open(path)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_pod_takes_the_place_of_one_that_is_gone_and_of_no_other() {
        let dir = tempfile::tempdir().unwrap();
        let mut shelf = Shelf { dir: dir.path().into(), most_files: 2, open: BTreeMap::new() };
        let mut save = |names: &[&str]| {
            let pod = |name: &&str| v1::Pod {
                name: (*name).to_owned(),
                namespace: "team".to_owned(),
                ..Default::default()
            };
            let saved = shelf.save(&names.iter().map(pod).collect::<Vec<_>>());
            let mut files: Vec<_> =
                fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().file_name()).collect();
            files.sort();
            (saved.is_ok(), files.join(" ".as_ref()).into_string().unwrap())
        };
        assert_eq!(save(&["b", "c"]), (true, "team_b.csv team_c.csv".to_owned()));
        assert_eq!(save(&["a", "b", "c"]), (false, "team_b.csv team_c.csv".to_owned()));
        assert_eq!(save(&["a", "b"]), (true, "team_a.csv team_b.csv".to_owned()));

        fs::write(dir.path().join("team_x.csv"), "someone's own").unwrap();
        assert_eq!(save(&["d", "e"]), (true, "team_d.csv team_e.csv team_x.csv".to_owned()));
        assert!(!save(&["x"]).0);
        assert_eq!(fs::read(dir.path().join("team_x.csv")).unwrap(), b"someone's own");
    }
}
