//! An agent inside a command: `ration run` with no agent to ask, and the off switch.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ration_proto::v1;

use super::view::Viewer;
use super::{calls, jobs};
use crate::config::Config;
use crate::host::held::HeldDir;
use crate::host::now;
use crate::host::scratch::{self, loadable_temp_dir};
use crate::host::state::Store;
use crate::model::{ErrorKind, OnFile, Result, State};
use crate::runtime::{self, Handle};
use crate::sources::local::Caller;

/// How often an heir looks whether its pods have ended.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The directory for its state.
const BEQUEST: &str = "bequest";

/// An agent for this process alone, which stores nothing. Its methods block.
pub struct Standalone {
    handle: Handle,
    /// Holds the shim's files, until it is left to an heir.
    scratch: HeldDir,
}

fn resume(scratch: &Path, state: State) -> Result<Handle> {
    let mut config = Config::default();
    config.shim.install_dir = Some(scratch.to_owned());
    runtime::resume(config, state, None)
}

impl Standalone {
    /// Starts steering, with the default settings and no pod.
    pub fn start() -> Result<Self> {
        let scratch = loadable_temp_dir()?;
        Ok(Self { handle: resume(scratch.path(), State::default())?, scratch })
    }

    /// Moves a child of this process into a new cgroup, and steers that.
    pub fn start_pod(&self, request: &v1::StartPodRequest) -> Result<v1::StartPodResponse> {
        let started = jobs::start(&self.handle, request, Caller::myself())?;
        started
            .pod
            .iter()
            .try_for_each(|pod| scratch::keep_for(self.scratch.path(), &pod.cgroup))?;
        Ok(started)
    }

    /// One pod. It is read at the next tick, so a caller who keeps asking sees every one.
    pub fn pod(&self, name: &str) -> Result<v1::Pod> {
        Ok(Viewer::of(&self.handle).pod(&self.handle.pod(name)?))
    }

    /// Says how a pod's command has ended.
    pub fn finish(&self, request: &v1::FinishPodRequest) -> Result<v1::FinishPodResponse> {
        jobs::finish(&self.handle, request, Caller::myself())
    }

    /// Stops, and leaves its pods in a directory for [`Self::inherit`].
    pub fn bequeath(mut self) -> Result<PathBuf> {
        Store::open(&self.scratch.path().join(BEQUEST))?.save(self.handle.state()?)?;
        self.scratch.leave();
        Ok(self.scratch.path().to_owned())
    }

    /// Steers those pods until the last has ended, and removes the directory.
    pub fn inherit(scratch: &Path) -> Result<()> {
        if !Store::is_in(&scratch.join(BEQUEST)) {
            return Err(ErrorKind::Invalid.because(format!("{} holds no pod", scratch.display())));
        }
        let state = Store::open(&scratch.join(BEQUEST))?.load(now(), false)?;
        let handle = resume(scratch, state)?;
        while !handle.look()?.node.pods.is_empty() {
            std::thread::sleep(LOOK_EVERY);
        }
        handle.stop()?;
        std::fs::remove_dir_all(scratch).on("remove", scratch)
    }
}

impl Drop for Standalone {
    fn drop(&mut self) {
        let _ = self.handle.stop();
    }
}

/// Frees every pod in a state directory that no agent is using.
pub fn free_all_offline(state_dir: &Path) -> Result<v1::RemovePodsResponse> {
    std::fs::metadata(state_dir).on("find the agent's state in", state_dir)?;
    if !Store::is_in(state_dir) {
        return Ok(v1::RemovePodsResponse::default());
    }
    let handle = runtime::start(Config::stand_in(state_dir), Store::open(state_dir)?)?;
    let all = v1::RemovePodsRequest { name: String::new(), all: true };
    let removed = calls::remove(&handle, &all, Caller::myself());
    let _ = handle.stop();
    removed
}
