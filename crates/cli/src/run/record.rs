//! `ration run --record`: saving what the command uses, as any client of its agent could.

use std::fs::File;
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

pub struct Recorder {
    path: PathBuf,
    /// Or why it had to stop. The command goes on regardless.
    recording: io::Result<Recording>,
}

impl Recorder {
    /// Must be called before any thread starts.
    pub fn create(path: &Path) -> Result<Self> {
        let create = || {
            let file = as_caller(|| {
                File::options().read(true).write(true).create(true).truncate(true).open(path)
            })??;
            ensure!(file.metadata()?.is_file(), "it is not a regular file");
            Ok(Recording::resume(file)?)
        };
        let recording = create().with_context(|| format!("cannot record to {}", path.display()))?;
        Ok(Self { path: path.to_owned(), recording: Ok(recording) })
    }

    /// Records the pod while `command` runs.
    pub fn follow<T>(
        &mut self,
        steerer: &Steerer,
        started: &v1::StartPodResponse,
        command: impl FnOnce() -> T,
    ) -> T {
        let Some(pod) = &started.pod else { return command() };
        self.add(pod);
        let (running, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut client = None;
                while ended.recv_timeout(EVERY) == Err(RecvTimeoutError::Timeout) {
                    // An agent that is away has the totals again when it is back.
                    match look_up(steerer, &mut client, &pod.name) {
                        Ok(pod) => self.add(&pod),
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
        if let Err(error) = &self.recording {
            complain(format!("warning: {} ends early: {error}", self.path.display()));
        }
    }

    fn add(&mut self, pod: &v1::Pod) {
        self.write(|recording| recording.add(pod));
    }

    fn write(&mut self, write: impl FnOnce(&mut Recording) -> io::Result<()>) {
        if let Ok(Err(error)) = self.recording.as_mut().map(write) {
            self.recording = Err(error);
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
