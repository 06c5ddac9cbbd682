//! The shim's end of the channel.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::control::Control;
use crate::mapping::{Mapping, READ_WRITE};
use crate::message::{self, REPLY_LEN, Reply};
use crate::usage::Usage;
use crate::{MAX_PROCESSES, SOCKET_FILE, TERMS_FILE, VERSION, clock, socket};

/// One process's view of its pod's pages.
pub struct Link {
    control: Mapping<Control>,
    usage: Mapping<Usage>,
    slot: usize,
    stream: Option<UnixStream>,
}

/// A hello that awaits its reply.
pub struct Knock(UnixStream);

impl Knock {
    /// Says hello to the agent that serves `dir`.
    pub fn new(dir: &Path) -> io::Result<Self> {
        let stream = match socket::connect(&dir.join(SOCKET_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                let dir = File::options().read(true).custom_flags(libc::O_PATH).open(dir)?;
                socket::connect(&socket::path_of(&dir).join(SOCKET_FILE))
            }
            other => other,
        }?;
        socket::send(&stream, &message::hello(VERSION))?;
        Ok(Self(stream))
    }

    /// Waits up to `nanos`, and says whether the agent has replied or hung up.
    pub fn answered(&self, nanos: u64) -> bool {
        let deadline = clock::now().saturating_add(nanos);
        loop {
            // A signal ends the wait early.
            if socket::poll([self.0.as_raw_fd()], deadline.saturating_sub(clock::now())) == [true] {
                return true;
            }
            if clock::now() >= deadline {
                return false;
            }
        }
    }

    /// Maps the pages in the reply. An agent of another version gives `Unsupported`.
    pub fn enter(self) -> io::Result<Link> {
        let mut bytes = [0; REPLY_LEN];
        let (length, files) = socket::receive_with_files(&self.0, &mut bytes)?;
        match (bytes.get(..length).and_then(Reply::parse), &files[..]) {
            (Some(Reply::Welcome { slot }), [control, usage])
                if (slot as usize) < MAX_PROCESSES =>
            {
                Ok(Link {
                    control: Mapping::shared(control, libc::PROT_READ)?,
                    usage: Mapping::shared(usage, READ_WRITE)?,
                    slot: slot as usize,
                    stream: Some(self.0),
                })
            }
            (Some(Reply::WrongVersion { agent }), _) => Err(io::Error::new(
                io::ErrorKind::Unsupported,
                format!("the agent speaks channel version {agent} and this shim speaks {VERSION}"),
            )),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }
}

impl AsRawFd for Knock {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl Link {
    /// Private pages that hold the terms which an agent last saved in `dir`.
    pub fn from_saved_terms(dir: &Path) -> io::Result<Self> {
        let file =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(dir.join(TERMS_FILE))?;
        let mut bytes = Vec::new();
        file.take(size_of::<Control>() as u64).read_to_end(&mut bytes)?;
        let control = Mapping::<Control>::private()?;
        if !control.restore(&bytes) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Self { control, usage: Mapping::private()?, slot: 0, stream: None })
    }

    /// The control page.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// The usage page.
    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    /// This process's place in each account; less than [`MAX_PROCESSES`].
    pub fn slot(&self) -> usize {
        self.slot
    }

    /// Whether an agent holds the other end.
    pub fn connected(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| socket::poll([stream.as_raw_fd()], 0) == [false])
    }

    /// Asks the agent to look at the pod's claims.
    pub fn nudge(&self) {
        if let Some(stream) = &self.stream {
            // A full buffer already says the same, and `connected` finds a broken socket.
            let _ = socket::send(stream, &[0]);
        }
    }
}
