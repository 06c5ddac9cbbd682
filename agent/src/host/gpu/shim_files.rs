//! The shim's files on the host: the library, and the directories through which pods reach the agent.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use ration_shim_embed::entry;
use ration_shim_protocol::{SOCKET_FILE, TERMS_FILE};

use crate::model::{ErrorKind, OnFile, Result, ShimSource};

/// The shim's file name.
pub(crate) const LIBRARY: &str = "libgemini_shim.so";
const DRAFT: &str = ".ration-draft";

fn inode(path: &Path) -> Option<u64> {
    fs::symlink_metadata(path).ok().map(|about| about.ino())
}

/// Hard-links the socket and the saved terms into each alias. Both are replaced now and then, so
/// this is repeated, and a failure is made up for next time.
pub(crate) fn link_aliases(shim: &ShimSource) {
    for (alias, name) in
        shim.aliases.iter().flat_map(|alias| [(alias, TERMS_FILE), (alias, SOCKET_FILE)])
    {
        let (own, link, draft) = (shim.dir.join(name), alias.join(name), alias.join("link.new"));
        if inode(&own) != inode(&link) {
            let _ = fs::remove_file(&draft);
            let _ = fs::hard_link(own, &draft).and_then(|()| fs::rename(draft, link));
        }
    }
}

/// Whether the pod's directory still has its socket.
pub(crate) fn is_in_place(shim: &ShimSource) -> bool {
    shim.dir.join(SOCKET_FILE).exists()
}

/// Empties the aliases, but for any that has been handed to another pod since.
pub(super) fn unlink_aliases(shim: &ShimSource) {
    let names = [SOCKET_FILE, TERMS_FILE];
    let is_own = |alias: &&PathBuf| {
        names.iter().any(|name| {
            inode(&shim.dir.join(name)).is_some_and(|own| inode(&alias.join(name)) == Some(own))
        })
    };
    for alias in shim.aliases.iter().filter(is_own) {
        names.iter().for_each(|name| drop(fs::remove_file(alias.join(name))));
    }
}

/// Removes the pod's files, which frees any shim that is not attached.
pub(crate) fn clear_shim(shim: &ShimSource) {
    unlink_aliases(shim);
    let _ = fs::remove_dir_all(&shim.dir);
}

/// Removes the directories of commands and logins that are not `known`, and that no other agent serves, and any
/// file that was cut off while it was written.
pub(crate) fn sweep_shims(dir: &Path, known: &[&Path]) {
    let places = [dir.to_owned(), dir.join(entry::DIR)];
    for path in places.iter().flat_map(fs::read_dir).flatten().flatten().map(|it| it.path()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let pid =
            ["run-", "login-"].iter().find_map(|it| name.strip_prefix(it)?.parse::<u32>().ok());
        if name.starts_with(DRAFT) {
            let _ = fs::remove_file(&path);
        } else if pid.is_some() && !known.contains(&&*path) && is_abandoned(&path) {
            let _ = fs::remove_dir_all(&path);
        }
    }
}

fn is_abandoned(dir: &Path) -> bool {
    let is_ours = |file: fs::DirEntry| {
        [SOCKET_FILE, TERMS_FILE]
            .iter()
            .any(|it| file.file_name().to_string_lossy().starts_with(it))
    };
    let is_served = || UnixStream::connect(dir.join(SOCKET_FILE)).is_ok();
    fs::read_dir(dir).is_ok_and(|files| files.flatten().all(is_ours)) && !is_served()
}

/// The loader splits its list at spaces and colons, and has no escape for them.
pub(crate) fn is_loadable(dir: &Path) -> bool {
    dir.is_absolute()
        && dir.to_str().is_some_and(|dir| !dir.contains([' ', ':']))
        && statvfs(dir).is_ok_and(|about| !about.flags().contains(FsFlags::ST_NOEXEC))
}

pub(crate) fn make_public_dir(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir)
        .and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o755)))
        .on("create", dir)
}

/// Writes a file that any user may read and run, unless it is there. Processes that have the old one
/// mapped keep it.
pub fn install_file(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == contents) {
        return Ok(());
    }
    let write = || -> std::io::Result<()> {
        let mut draft = tempfile::NamedTempFile::with_prefix_in(
            DRAFT,
            path.parent().unwrap_or(Path::new("/")),
        )?;
        draft.write_all(contents)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o755))?;
        draft.persist(path)?;
        Ok(())
    };
    write().on("write", path)
}

/// What to preload for the shim in `dir`.
pub fn preload_in(dir: &Path) -> String {
    dir.join(entry::DIR).join(entry::PRELOAD).display().to_string()
}

pub(crate) fn is_installed(dir: &Path) -> bool {
    let is_there = |(name, _): (String, _)| dir.join(entry::DIR).join(name).exists();
    dir.join(LIBRARY).exists() && entry::links().all(is_there)
}

/// Writes the shim that this binary carries into `dir`, with its entry.
pub fn install_library(dir: &Path) -> Result<()> {
    make_public_dir(dir)?;
    if !is_loadable(dir) {
        return Err(ErrorKind::Invalid.because(format!(
            "the shim cannot be loaded from {}, which is mounted noexec or has a space or colon in its path: set shim.install_dir",
            dir.display()
        )));
    }
    install_file(&dir.join(LIBRARY), ration_shim_embed::SHIM)?;
    let dir = dir.join(entry::DIR);
    make_public_dir(&dir)?;
    entry::files().iter().try_for_each(|(name, bytes)| install_file(&dir.join(name), bytes))?;
    entry::links().try_for_each(|(name, target)| match symlink(target, dir.join(&name)) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
        made => made.on("create", &dir.join(name)),
    })
}
