//! Pages mapped into memory.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};

/// A layout that another process may write at any time.
///
/// # Safety
/// The type is `repr(C)` and holds only atomic integers, with no padding, so any bytes are a valid value.
pub(crate) unsafe trait Page: Sync {}

/// One mapped page, unmapped on drop.
pub(crate) struct Mapping<T: Page>(NonNull<T>);

// SAFETY: the mapping gives out only `&T`, and `T` is `Sync`.
unsafe impl<T: Page> Send for Mapping<T> {}
// SAFETY: as above.
unsafe impl<T: Page> Sync for Mapping<T> {}

pub(crate) const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

impl<T: Page> Mapping<T> {
    /// A zeroed page of this process's own.
    pub(crate) fn private() -> io::Result<Self> {
        Self::map(READ_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
    }

    /// Maps a file whose size is sealed. Reading past the end of a shorter one would raise `SIGBUS`.
    pub(crate) fn shared(file: &File, protection: i32) -> io::Result<Self> {
        if file.metadata()?.len() < size_of::<T>() as u64 {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the shared page is too short"));
        }
        Self::map(protection, libc::MAP_SHARED, file.as_raw_fd())
    }

    fn map(protection: i32, flags: i32, fd: i32) -> io::Result<Self> {
        // SAFETY: a new mapping at an address of the kernel's choice disturbs no other.
        let address =
            unsafe { libc::mmap(ptr::null_mut(), size_of::<T>(), protection, flags, fd, 0) };
        NonNull::new(address.cast())
            .filter(|_| address != libc::MAP_FAILED)
            .map(Self)
            .ok_or_else(io::Error::last_os_error)
    }

    /// Makes a zeroed page to share. Nobody can resize it, and with `F_SEAL_FUTURE_WRITE` among `seals`
    /// only the returned mapping can write it.
    #[cfg(feature = "broker")]
    pub(crate) fn create(name: &std::ffi::CStr, seals: i32) -> io::Result<(Self, File)> {
        use crate::socket::check;
        use std::os::fd::FromRawFd;

        // SAFETY: `name` is a C string, and the new descriptor has no other owner.
        let file = unsafe {
            File::from_raw_fd(check(libc::memfd_create(
                name.as_ptr(),
                libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
            ))?)
        };
        file.set_len(size_of::<T>() as u64)?;
        let mapping = Self::shared(&file, READ_WRITE)?;
        let seals = seals | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
        // SAFETY: this command takes an integer.
        check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) })?;
        Ok((mapping, file))
    }
}

impl<T: Page> Deref for Mapping<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the memory stays mapped until drop, is page-aligned, and `Page` allows any contents.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Page> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: no borrow of the page outlives `self`.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of::<T>()) };
    }
}
