//! Replacing a user's file whole, and only once all else has gone well.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};

use crate::output::is_broken_pipe;

/// Gives the file at `path` these `contents`, unless they cannot be written or `then` fails.
pub fn replace(path: &Path, contents: &[u8], then: impl FnOnce() -> Result<()>) -> Result<()> {
    let failure = || format!("cannot write {}", path.display());
    let (target, old) = (path.canonicalize().unwrap_or(path.to_owned()), fs::metadata(path).ok());
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs::write(path, contents).with_context(failure).and_then(|()| then());
    }
    let prepare = || {
        let mut builder = tempfile::Builder::new();
        builder.permissions(Permissions::from_mode(0o666));
        let mut draft = builder.tempfile_in(target.parent().unwrap_or(Path::new(".")))?;
        if let Some(old) = &old {
            // A rename would go past the file's own protection.
            fs::File::options().write(true).open(&target)?;
            let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.as_file_mut().write_all(contents)?;
        io::Result::Ok(draft)
    };
    let draft = prepare().map_err(|error| io::Error::from(error.kind())).with_context(failure)?;
    then().or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })?;
    draft.persist(&target).map(drop).with_context(failure)
}
