//! An agent inside `ration run`.

use ration_proto::v1;
use tempfile::TempDir;

use super::calls;
use super::view::Viewer;
use crate::config::Config;
use crate::host::gpu::loadable_temp_dir;
use crate::model::Result;
use crate::runtime::{self, Handle};
use crate::sources::local::Caller;

/// An agent for this process alone, which stores nothing. Its methods block.
pub struct Standalone {
    handle: Handle,
    /// Holds the shim's files.
    _scratch: TempDir,
}

impl Standalone {
    /// Starts steering, with the default settings and no pod.
    pub fn start() -> Result<Self> {
        let (scratch, mut config) = (loadable_temp_dir()?, Config::default());
        config.shim.install_dir = Some(scratch.path().to_owned());
        Ok(Self { handle: runtime::start(config, None)?, _scratch: scratch })
    }

    /// Moves a child of this process into a new cgroup, and steers that.
    pub fn start_pod(&self, request: &v1::StartPodRequest) -> Result<v1::StartPodResponse> {
        calls::start(&self.handle, request, Caller::myself())
    }

    /// One pod. It is read at the next tick, so a caller who keeps asking sees every one.
    pub fn pod(&self, name: &str) -> Result<v1::Pod> {
        Ok(Viewer::of(&self.handle).pod(&self.handle.pod(name)?))
    }

    /// Frees one pod, or all of them.
    pub fn remove(&self, request: &v1::RemovePodsRequest) -> Result<v1::RemovePodsResponse> {
        calls::remove(&self.handle, request, Caller::myself())
    }
}

impl Drop for Standalone {
    fn drop(&mut self) {
        let _ = self.handle.stop();
    }
}
