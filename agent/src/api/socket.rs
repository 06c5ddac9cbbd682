//! The API's Unix socket, which only root and one named group may open.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use nix::sys::stat::{Mode, umask};

use crate::config::group_id;
use crate::model::{ErrorKind, OnFile, Result};

/// Binds the socket, replacing one that a dead agent left. Call it before starting any thread, since
/// it changes the umask for a moment.
pub(crate) fn listen(path: &Path, group: Option<&str>) -> Result<UnixListener> {
    let gid = group.map(group_id).transpose()?;
    if let Ok(found) = fs::symlink_metadata(path) {
        if !found.file_type().is_socket() {
            return Err(ErrorKind::Conflict
                .because(format!("{} exists, and is not a socket", path.display())));
        }
        if UnixStream::connect(path).is_ok() {
            return Err(ErrorKind::Conflict
                .because(format!("another agent is already listening on {}", path.display())));
        }
        fs::remove_file(path).on("replace", path)?;
    }

    if let Some(dir) = path.parent() {
        fs::create_dir_all(dir).on("create", dir)?;
    }
    let usual = umask(Mode::from_bits_truncate(0o177));
    let listener = UnixListener::bind(path);
    umask(usual);
    let listener = listener.on("listen on", path)?;
    if gid.is_some() {
        std::os::unix::fs::chown(path, None, gid).on("set the group of", path)?;
        fs::set_permissions(path, Permissions::from_mode(0o660)).on("set the mode of", path)?;
    }
    listener.set_nonblocking(true).on("listen on", path)?;
    Ok(listener)
}
