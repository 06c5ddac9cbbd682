//! The API's Unix socket, which only root and one named group may open.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};

use crate::config::group_id;
use crate::model::{ErrorKind, OnFile, Result};

/// Refuses what [`listen`] would, and changes nothing. Returns the group's id.
pub(crate) fn check(path: &Path, group: Option<&str>) -> Result<Option<u32>> {
    if let Ok(found) = fs::symlink_metadata(path) {
        if !found.file_type().is_socket() {
            return Err(ErrorKind::Conflict
                .because(format!("{} exists, and is not a socket", path.display())));
        }
        if UnixStream::connect(path).is_ok() {
            return Err(ErrorKind::Conflict
                .because(format!("another agent is already listening on {}", path.display())));
        }
    }
    SocketAddr::from_pathname(path).on("listen on", path)?;
    group.map(group_id).transpose()
}

/// The socket's file. It is removed when this is dropped, unless another agent has put its own there.
pub(crate) struct SocketFile(PathBuf, Option<(u64, i64)>);

fn identity(path: &Path) -> Option<(u64, i64)> {
    fs::symlink_metadata(path).ok().map(|about| (about.ino(), about.mtime_nsec()))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if identity(&self.0) == self.1 {
            let _ = fs::remove_file(&self.0);
        }
    }
}

/// Binds the socket, replacing one that a dead agent left. Call it before starting any thread that makes files,
/// since it changes the umask for a moment.
pub(crate) fn listen(path: &Path, group: Option<&str>) -> Result<(UnixListener, SocketFile)> {
    let gid = check(path, group)?;
    let _ = fs::remove_file(path);
    if let Some(dir) = path.parent() {
        fs::create_dir_all(dir).on("create", dir)?;
    }
    let usual = umask(Mode::from_bits_truncate(0o177));
    let listener = UnixListener::bind(path);
    umask(usual);
    let listener = listener.on("listen on", path)?;
    let file = SocketFile(path.to_owned(), identity(path));
    if gid.is_some() {
        std::os::unix::fs::chown(path, None, gid).on("set the group of", path)?;
        fs::set_permissions(path, Permissions::from_mode(0o660)).on("set the mode of", path)?;
    }
    listener.set_nonblocking(true).on("listen on", path)?;
    Ok((listener, file))
}
