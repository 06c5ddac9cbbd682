//! The agent's Unix socket.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use ration_api::{Bearer, Connection, dial};

/// A socket that could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.explain())]
pub struct Unreachable {
    socket: PathBuf,
    cause: io::Error,
}

impl Unreachable {
    /// Whether there is no agent, as opposed to one that is closed to this user.
    pub fn is_absent(&self) -> bool {
        matches!(self.cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
    }

    /// Whether an agent has run here, and so may be about to again.
    pub fn may_be_restarting(&self) -> bool {
        self.is_absent() && self.socket.parent().is_some_and(Path::exists)
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    fn explain(&self) -> String {
        let socket = self.socket.display();
        if self.is_absent() {
            format!(
                "no agent is listening on {socket}: start one with `sudo ration agent`, or name another with --server"
            )
        } else if self.cause.kind() == io::ErrorKind::PermissionDenied {
            format!(
                "no permission to open the agent's socket {socket}: use sudo, or join the agent's socket_group"
            )
        } else {
            format!("cannot reach an agent on {socket}: {}", self.cause)
        }
    }
}

pub fn open(socket: &Path) -> Result<UnixStream, Unreachable> {
    UnixStream::connect(socket).map_err(|cause| Unreachable { socket: socket.to_owned(), cause })
}

pub async fn connect(socket: &Path) -> anyhow::Result<Connection> {
    let stream = open(socket)?;
    stream.set_nonblocking(true)?;
    Ok(dial(tokio::net::UnixStream::from_std(stream)?, None, Bearer::default()).await?)
}
