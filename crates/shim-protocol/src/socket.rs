//! The socket calls that the standard library lacks. None blocks, except `poll`, and none raises `SIGPIPE`.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{io, mem, ptr};

use crate::clock;

const SEND_FLAGS: i32 = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;

pub(crate) fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A short path to an open file, whatever has since happened to its name.
pub(crate) fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Fails with `InvalidInput` if the path is too long for a socket address.
pub(crate) fn connect(path: &Path) -> io::Result<UnixStream> {
    let mut address = libc::sockaddr_un { sun_family: 1, sun_path: [0; 108] };
    const { assert!(libc::AF_UNIX == 1) };
    let bytes = path.as_os_str().as_bytes();
    if bytes.len() >= address.sun_path.len() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    for (to, &from) in address.sun_path.iter_mut().zip(bytes) {
        *to = libc::c_char::from_ne_bytes([from]);
    }
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the new descriptor has no other owner, and `address` is as long as stated.
    unsafe {
        let stream = UnixStream::from_raw_fd(check(libc::socket(libc::AF_UNIX, kind, 0))?);
        check(libc::connect(
            stream.as_raw_fd(),
            (&raw const address).cast(),
            const { socklen::<libc::sockaddr_un>() },
        ))?;
        Ok(stream)
    }
}

#[allow(clippy::cast_possible_truncation, reason = "socket structures are small")]
const fn socklen<T>() -> libc::socklen_t {
    size_of::<T>() as libc::socklen_t
}

pub(crate) fn send(stream: &UnixStream, bytes: &[u8]) -> io::Result<()> {
    // SAFETY: the buffer is as long as stated.
    check(unsafe { libc::send(stream.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), SEND_FLAGS) })
        .map(drop)
}

/// A control message that carries two descriptors.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fds: [RawFd; 2],
}

fn header(data: &mut libc::iovec, rights: &mut Rights) -> libc::msghdr {
    // SAFETY: zero is valid for every field.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    header.msg_iov = data;
    header.msg_iovlen = 1;
    header.msg_control = ptr::from_mut(rights).cast();
    header.msg_controllen = size_of::<Rights>();
    header
}

#[cfg(feature = "broker")]
pub(crate) fn send_with_files(
    stream: &UnixStream,
    bytes: &[u8],
    files: [&File; 2],
) -> io::Result<()> {
    let mut rights = Rights {
        header: libc::cmsghdr {
            cmsg_len: size_of::<Rights>(),
            cmsg_level: libc::SOL_SOCKET,
            cmsg_type: libc::SCM_RIGHTS,
        },
        fds: files.map(AsRawFd::as_raw_fd),
    };
    let mut data = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: the header points at live buffers of the stated lengths, which the call only reads.
    check(unsafe { libc::sendmsg(stream.as_raw_fd(), &header(&mut data, &mut rights), SEND_FLAGS) })
        .map(drop)
}

/// Returns the number of bytes read, and up to two files that came with them.
pub(crate) fn receive_with_files(
    stream: &UnixStream,
    buffer: &mut [u8],
) -> io::Result<(usize, Vec<File>)> {
    let mut rights =
        Rights { header: libc::cmsghdr { cmsg_len: 0, cmsg_level: 0, cmsg_type: 0 }, fds: [-1; 2] };
    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let flags = libc::MSG_CMSG_CLOEXEC | libc::MSG_DONTWAIT;
    // SAFETY: the header points at live buffers of the stated lengths.
    let length = check(unsafe {
        libc::recvmsg(stream.as_raw_fd(), &mut header(&mut data, &mut rights), flags)
    })?;
    let fds =
        rights.fds.into_iter().filter(|&fd| fd >= 0 && rights.header.cmsg_type == libc::SCM_RIGHTS);
    // SAFETY: the kernel has just made these descriptors for us.
    Ok((length.cast_unsigned(), fds.map(|fd| unsafe { File::from_raw_fd(fd) }).collect()))
}

/// The pid that connected, in this process's namespace; zero if it has none there.
#[cfg(feature = "broker")]
pub(crate) fn peer_pid(stream: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = socklen::<libc::ucred>();
    // SAFETY: `peer` is as long as stated.
    check(unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    })?;
    Ok(peer.pid.cast_unsigned())
}

/// Waits up to `nanos` for input or a hang-up, and says which descriptors have one. Negative ones are skipped.
pub(crate) fn poll(fds: impl IntoIterator<Item = RawFd>, nanos: u64) -> Vec<bool> {
    let mut fds: Vec<_> =
        fds.into_iter().map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
    // SAFETY: the array is as long as stated. A failure leaves every `revents` at zero.
    unsafe {
        libc::ppoll(
            fds.as_mut_ptr(),
            fds.len() as libc::nfds_t,
            &clock::timespec(nanos),
            ptr::null(),
        )
    };
    fds.iter().map(|fd| fd.revents != 0).collect()
}
