//! The shim's files on the host: the library, and the directories through which pods reach the agent.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use ration_shim_protocol::{SOCKET_FILE, TERMS_FILE};
use tempfile::TempDir;

use crate::model::{ErrorKind, OnFile, Result, ShimSource};

/// The shim's file name.
pub(crate) const LIBRARY: &str = "libgemini_shim.so";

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

fn allows_libraries(dir: &Path) -> bool {
    statvfs(dir).is_ok_and(|about| !about.flags().contains(FsFlags::ST_NOEXEC))
}

/// A temporary directory from which any user can load a library.
pub fn loadable_temp_dir() -> Result<TempDir> {
    let open_to_all = |dir: &PathBuf| {
        dir.ancestors().all(|dir| fs::metadata(dir).is_ok_and(|about| about.mode() & 1 == 1))
    };
    let places = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    let mut usable = places
        .iter()
        .filter(|dir| open_to_all(dir) && allows_libraries(dir) && fits_ld_preload(dir));
    let made =
        usable.find_map(|dir| tempfile::Builder::new().prefix("ration-").tempdir_in(dir).ok());
    let dir = made.ok_or_else(|| {
        ErrorKind::Failed
            .because("no temporary directory allows libraries to be loaded: set TMPDIR")
    })?;
    make_public_dir(dir.path())?;
    Ok(dir)
}

/// The loader splits its list at spaces and colons, and has no escape for them.
fn fits_ld_preload(dir: &Path) -> bool {
    dir.is_absolute() && dir.to_str().is_some_and(|dir| !dir.contains([' ', ':']))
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
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("/")))?;
        draft.write_all(contents)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o755))?;
        draft.persist(path)?;
        Ok(())
    };
    write().on("write", path)
}

/// Writes the shim that this binary carries into `dir`, and returns its path.
pub(crate) fn install_library(dir: &Path) -> Result<PathBuf> {
    make_public_dir(dir)?;
    if !allows_libraries(dir) || !fits_ld_preload(dir) {
        return Err(ErrorKind::Invalid.because(format!(
            "the shim cannot be loaded from {}, which is mounted noexec or has a space or colon in its path: set shim.install_dir",
            dir.display()
        )));
    }
    let path = dir.join(LIBRARY);
    install_file(&path, ration_shim_embed::SHIM)?;
    Ok(path)
}
