//! `ration run --record`: saving what the command uses, as any client of its agent could.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, getegid, getgroups, setegid, seteuid, setgroups};
use ration_agent::Recording;
use ration_proto::v1;

use super::steerer::Steerer;
use super::sudo::SudoUser;
use crate::client::Client;
use crate::output::complain;

/// A little less than a tick, so that none is missed.
const EVERY: Duration = Duration::from_millis(80);

/// The file is left as it was until the command has started.
pub struct Recorder {
    path: PathBuf,
    file: File,
    /// Whether the file was made for this, and has nothing in it yet.
    is_blank: bool,
    /// Or why it had to stop. The command goes on regardless.
    recording: Option<io::Result<Recording>>,
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if self.is_blank {
            let _ = as_caller(|| std::fs::remove_file(self.path.canonicalize()?));
        }
    }
}

impl Recorder {
    /// Must be called before any thread starts.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let (is_blank, file) = as_caller(|| {
                let mut options = File::options();
                (!path.exists(), options.read(true).write(true).create(true).open(path))
            })?;
            let file = file?;
            ensure!(file.metadata()?.is_file(), "it is not a regular file");
            let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            ensure!(!is_taken, "another command is being recorded there");
            Ok(Self { path: path.to_owned(), file, is_blank, recording: None })
        };
        open().with_context(|| format!("cannot record to {}", path.display()))
    }

    /// Replaces what was in the file with the use of the pod while `command` runs.
    pub fn follow<T>(
        &mut self,
        steerer: &Steerer,
        pod: &v1::Pod,
        command: impl FnOnce() -> T,
    ) -> T {
        let emptied = self.file.set_len(0).and_then(|()| self.file.try_clone());
        (self.recording, self.is_blank) = (Some(emptied.and_then(Recording::resume)), false);
        self.add(pod);
        let (running, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut client = None;
                while ended.recv_timeout(EVERY) == Err(RecvTimeoutError::Timeout) {
                    // An agent that is away has the totals again when it is back.
                    match look_up(steerer, &mut client, &pod.name) {
                        Ok(seen) if seen.pid == pod.pid => self.add(&seen),
                        // It has been removed, and another has its name.
                        Ok(_) => {}
                        Err(_) => client = None,
                    }
                }
            });
            let result = command();
            drop(running);
            result
        })
    }

    /// Adds the pod's last totals, and says if the recording is not whole.
    pub fn finish(&mut self, last_seen: Option<&v1::Pod>) {
        last_seen.into_iter().for_each(|pod| self.add(pod));
        self.write(Recording::flush);
        if let Some(Err(error)) = &self.recording {
            complain(format!("warning: {} ends early: {error}", self.path.display()));
        }
    }

    fn add(&mut self, pod: &v1::Pod) {
        self.write(|recording| recording.add(pod));
    }

    fn write(&mut self, write: impl FnOnce(&mut Recording) -> io::Result<()>) {
        if let Some(Err(error)) = self.recording.iter_mut().flatten().next().map(write) {
            self.recording = Some(Err(error));
        }
    }
}

fn look_up(steerer: &Steerer, client: &mut Option<Client>, name: &str) -> Result<v1::Pod> {
    let client = match (steerer, client) {
        (Steerer::Own(agent, _), _) => return Ok(agent.pod(name)?),
        (_, Some(client)) => client,
        (Steerer::Node(server), client) => client.insert(server.connect_agent()?),
    };
    let request = v1::GetPodRequest { name: name.to_owned(), ..Default::default() };
    client.call(client.pods().get_pod(request))
}

/// Under sudo, does `work` with the rights of the user who typed the command, who could otherwise
/// have root overwrite any file.
fn as_caller<T>(work: impl FnOnce() -> T) -> Result<T> {
    let Some(caller) = SudoUser::find()? else { return Ok(work()) };
    let gid = caller.gid.context("SUDO_GID is not set")?;
    let (own_gid, own_groups) = (getegid(), getgroups()?);
    caller.join_groups(gid)?;
    setegid(gid)?;
    seteuid(caller.uid)?;
    let result = work();
    seteuid(Uid::from_raw(0))?;
    setegid(own_gid)?;
    setgroups(&own_groups)?;
    Ok(result)
}
