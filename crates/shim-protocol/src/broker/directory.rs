//! A pod's directory. The pod may be able to write in it, so no link there is followed.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use crate::socket::path_of;
use crate::{SOCKET_FILE, TERMS_FILE};

const DRAFT_FILE: &str = "terms.new";

pub(super) struct Directory(File);

fn open_unfollowed(path: &Path, flags: i32) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | flags).open(path)
}

impl Directory {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        // A trailing slash would make the kernel follow a link in spite of `O_NOFOLLOW`.
        let path: PathBuf = path.components().collect();
        let missing = fs::symlink_metadata(&path).is_err();
        if missing {
            fs::create_dir_all(&path)?;
        }
        let dir = open_unfollowed(&path, libc::O_DIRECTORY)?;
        if missing {
            dir.set_permissions(Permissions::from_mode(0o755))?;
        }
        Ok(Self(dir))
    }

    fn path(&self, name: &str) -> PathBuf {
        path_of(&self.0).join(name)
    }

    /// Binds a new socket, to which any user may connect.
    pub(super) fn listen(&self) -> io::Result<UnixListener> {
        let path = self.path(SOCKET_FILE);
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        let node = open_unfollowed(&path, libc::O_PATH)?;
        let metadata = node.metadata()?;
        if !metadata.file_type().is_socket() || metadata.nlink() != 1 {
            return Err(io::Error::other("the socket was replaced"));
        }
        fs::set_permissions(path_of(&node), Permissions::from_mode(0o666))?;
        Ok(listener)
    }

    pub(super) fn save_terms(&self, bytes: &[u8]) -> io::Result<()> {
        let draft = self.path(DRAFT_FILE);
        let _ = fs::remove_file(&draft);
        let mut file = File::create_new(&draft)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(bytes)?;
        fs::rename(draft, self.path(TERMS_FILE))
    }

    pub(super) fn clear(self) {
        for name in [SOCKET_FILE, TERMS_FILE, DRAFT_FILE] {
            let _ = fs::remove_file(self.path(name));
        }
    }
}
